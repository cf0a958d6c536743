# WRN-40-1 on CIFAR-10 until 80% accuracy: the job that Plato is known by.
algorithm:
  type: fedavg
clients:
  total_clients: 3
  per_round: 2
data:
  datasource: CIFAR10
  sampler: iid
  partition_size: 20000
trainer:
  model_name: wideresnet
  num_layers: 40
  rounds: 10000
  target_accuracy: 0.8
  epochs: 1
  batch_size: 128
  optimizer: SGD
  lr_scheduler: CosineAnnealingLR
parameters:
  optimizer: { lr: 0.1, momentum: 0.9, weight_decay: 5e-4 }
  learning_rate: { T_max: 3125 } # batches
