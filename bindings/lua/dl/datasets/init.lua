--- dl.datasets: Public image sets, folders of images, files larger than memory, and sets of your own. See
--- docs/datasets.md.
local Samples = require("dl.datasets.samples")
local catalogue = require("dl.catalogue")
local check = require("dl.io.check")
local cifar = require("dl.datasets.cifar")
local dl = require("dl.namespace")
local mnist = require("dl.datasets.mnist")

local datasets = {
  CIFAR10 = cifar.CIFAR10,
  CIFAR100 = cifar.CIFAR100,
  MNIST = mnist.MNIST,
  FashionMNIST = mnist.FashionMNIST,
  ImageFolder = require("dl.datasets.image_folder"),
  FileDataset = require("dl.datasets.file_dataset"),
}

--- Tensors whose first dimension counts samples. The transform applies to the first.
---@param tensors dl.Tensor|dl.Tensor[]
---@param options? { transform?: dl.Transform|function }
---@return dl.datasets.Samples
function datasets.TensorDataset(tensors, options)
  check.that(type(tensors) ~= "string", "TensorDataset", "the source", "a tensor or a list of them", tensors)
  options = check.fields("TensorDataset", "the options", options, { transform = "any" })
  local on_host = {}
  for index, tensor in ipairs(dl.io.dataset(tensors).tensors) do on_host[index] = tensor:detach():cpu() end
  return Samples.new("TensorDataset", Samples.in_memory(on_host), options.transform)
end

--- `size` samples that `get` makes from their indices, counted from 0.
---@param size integer
---@param get fun(index: integer): ... tensors, and whole numbers as labels
---@param options? { transform?: dl.Transform|function }
---@return dl.datasets.Samples
function datasets.Dataset(size, get, options)
  check.whole("Dataset", "the size", size, 0)
  check.that(type(get) == "function", "Dataset", "the second argument", "a function from an index to a sample", get)
  options = check.fields("Dataset", "the options", options, { transform = "any" })
  return Samples.new("Dataset", { count = size, get = get }, options.transform)
end

return catalogue("dl.datasets", datasets)
