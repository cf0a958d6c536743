-- Large-batch and local SGD training on CIFAR. See docs/large-batch.md.
local data = require("workloads.cifar.data")
local options = require("workloads.cifar.options")

return {
  MODELS = options.MODELS,
  FLAGS = options.FLAGS,
  settle_flags = options.settle,
  place_ranks = require("workloads.cifar.placement"),
  read = data.read,
  transform = data.transform,
  deal = data.deal,
  schedule = require("workloads.cifar.schedule"),
  sweep = require("workloads.cifar.sweep"),
}
