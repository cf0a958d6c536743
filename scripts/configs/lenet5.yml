# The local training of the examples on MNIST.
model_name: lenet5
rounds: 20
epochs: 2
batch_size: 32
optimizer: SGD
