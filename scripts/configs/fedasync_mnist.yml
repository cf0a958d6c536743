# FedAsync: each update is mixed in as it comes, the less the staler it is.
algorithm:
  type: fedasync
clients:
  total_clients: 100
  per_round: 10
  speed_simulation: true
  simulation_distribution: { distribution: pareto, alpha: 1 }
  sleep_simulation: true
  avg_training_time: 10
server:
  synchronous: false
  staleness_bound: 1000
  mixing_hyperparameter: 0.6
  adaptive_mixing: true
  staleness_weighting_function: { type: polynomial, a: 0.5 }
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.01, momentum: 0.9 }
