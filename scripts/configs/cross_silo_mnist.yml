# Two levels: each silo averages its own clients twice, and then the server averages the silos.
algorithm:
  type: cross_silo
  total_silos: 2
  local_rounds: 2
clients:
  total_clients: 100
  per_round: 10
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.01, momentum: 0.9 }
