# FedBuff: ten clients of unequal speed stay busy, and the server aggregates every five updates.
algorithm:
  type: fedbuff
clients:
  total_clients: 100
  per_round: 10
  speed_simulation: true
  simulation_distribution: { distribution: pareto, alpha: 1 }
  sleep_simulation: true
  avg_training_time: 10
server:
  synchronous: false
  minimum_clients_aggregated: 5
  staleness_bound: 10
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.01, momentum: 0.9 }
