# FedNova: clients do unequal work, and their updates are normalised by it.
algorithm:
  type: fednova
  pattern: uniform_random
  max_local_epochs: 5
clients:
  total_clients: 100
  per_round: 10
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.01, momentum: 0.9 }
