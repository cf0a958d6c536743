# FedAvg: the server averages the clients' models, weighted by their samples.
algorithm:
  type: fedavg
clients:
  total_clients: 100
  per_round: 10
data: !include mnist_noniid.yml
trainer: !include lenet5.yml
parameters:
  optimizer: { lr: 0.01, momentum: 0.9 }
