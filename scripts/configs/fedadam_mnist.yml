# FedAdam: the server takes an Adam step along the mean update.
algorithm:
  type: fedadam
clients:
  total_clients: 100
  per_round: 10
server:
  lr: 0.01
  beta1: 0.9
  beta2: 0.99
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.01, momentum: 0.9 }
