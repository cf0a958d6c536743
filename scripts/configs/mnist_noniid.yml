# The data of the examples on MNIST: each client holds 600 images, mostly of a few classes.
datasource: MNIST
sampler: noniid
concentration: 0.5
partition_size: 600
random_seed: 1
