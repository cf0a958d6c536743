# SCAFFOLD: control variates correct each client's drift.
algorithm:
  type: scaffold
clients:
  total_clients: 100
  per_round: 10
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.05 }
