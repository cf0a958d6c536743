# FedProx: a penalty keeps each client near the server's model.
algorithm:
  type: fedprox
clients:
  total_clients: 100
  per_round: 10
  proximal_term_penalty_constant: 0.01
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.01, momentum: 0.9 }
