-- The training and test sets: a public one, generated images of its shape, or those that the user's Lua file returns.
local dl = require("dl")
local errors = require("dl.errors")
local lua_file = require("workloads.federated.lua_file")
local random = require("workloads.federated.random")

---@class federated.Set
---@field samples dl.datasets.Samples
---@field labels integer[]

---@class federated.Data
---@field train federated.Set
---@field test federated.Set
---@field classes integer
---@field shape integer[] of one input
---@field scaling table? how pixels become inputs
---@field hash string

local data = { NAMES = { "MNIST", "FashionMNIST", "CIFAR10", "CIFAR100" } }

local T = dl.transforms
local GREY = { channels = 1, side = 28, mean = { 0.1307 }, std = { 0.3081 } }
local COLOUR = { channels = 3, side = 32, mean = { 0.485, 0.456, 0.406 }, std = { 0.229, 0.224, 0.225 } }
local GENERATED = { train = 6000, test = 1000 } -- images, unless the experiment says how many
local PADDING = 4
local MOST_CLASSES = 10 ^ 6

---@param experiment federated.Experiment
---@param refuse federated.Refuse
function data.check(experiment, refuse)
  local options, classes = experiment.data, experiment.parameters.model.num_classes
  if options.datasource:find("%.lua$") then
    if options.generated then refuse("data.generated", "cannot stand in for the data of %s", options.datasource) end
  elseif classes and classes < (options.datasource == "CIFAR100" and 100 or 10) then
    refuse("parameters.model.num_classes", "is %d, but %s has more classes", classes, options.datasource)
  end
end

--- Each class is a pattern of blocks under noise.
---@param kind table GREY or COLOUR
---@param classes integer
---@param count integer
---@param part string
---@return dl.Tensor images, dl.Tensor labels
local function generate(kind, classes, count, part)
  local bytes, blocks = { dtype = "uint8", device = "cpu" }, kind.side / 4
  local patterns = random.with(0, dl.randint, 0, 128, { classes, kind.channels, blocks, blocks }, bytes)
  local labels = random.with(random.key(0, part), dl.randint, 0, classes, { count }, { device = "cpu" })
  local shape = { count, kind.channels, kind.side, kind.side }
  local noise = random.with(random.key(1, part), dl.randint, 0, 128, shape, bytes)
  return noise:add_(patterns:repeat_interleave(4, 2):repeat_interleave(4, 3):index_select(0, labels)), labels
end

---@param kind table
---@param is_plato boolean or else as NIID-Bench does
---@param images dl.Tensor
---@param labels dl.Tensor
---@param is_train boolean
---@return dl.datasets.Samples
local function prepared(kind, is_plato, images, labels, is_train)
  local steps = {}
  if is_train and kind == COLOUR then
    if not is_plato then images = dl.pad(images, { PADDING, PADDING, PADDING, PADDING }, "reflect") end
    steps = { T.RandomCrop(kind.side, { padding = is_plato and PADDING or 0 }), T.RandomHorizontalFlip() }
  end
  steps[#steps + 1] = T.ToTensor()
  if is_plato then steps[#steps + 1] = T.Normalize(kind.mean, kind.std) end
  local set = dl.datasets.TensorDataset({ images, labels }, { transform = T.Compose(steps) })
  set.targets = labels
  return set
end

---@param experiment federated.Experiment
---@param download boolean?
---@return table sets as a user's file returns them, with `scaling` and `hash`
local function read_public(experiment, download)
  local options = experiment.data
  local name, root, is_plato = options.datasource, options.data_path, options.preprocessing == "plato"
  local kind = name:find("CIFAR") and COLOUR or GREY
  -- MNIST's files and Fashion-MNIST's have the same names, so each has a folder of its own, as in torchvision.
  if kind == GREY and download and not dl.io.kind(root .. "/train-images-idx3-ubyte.gz") then
    root = ("%s/%s/raw"):format(root, name)
  end
  local sets = { classes = name == "CIFAR100" and 100 or 10, hash = "",
    scaling = { divisor = 255, mean = is_plato and kind.mean or nil, std = is_plato and kind.std or nil } }
  for _, part in ipairs({ "train", "test" }) do
    local images, labels
    if options.generated then
      images, labels = generate(kind, sets.classes, options[part .. "set_size"] or GENERATED[part], part)
    else
      local set = dl.datasets[name](root, { train = part == "train", download = download })
      images, labels = set.data, set.targets
    end
    sets.hash = dl.io.hash(images, dl.io.hash(sets.hash))
    sets[part] = prepared(kind, is_plato, images, labels, part == "train")
  end
  return sets
end

---@param experiment federated.Experiment
---@return table sets
local function read_own(experiment)
  local path = experiment.data.datasource
  local given, hash = lua_file("data", path)
  if type(given) == "function" then given = given(experiment) end
  ---@type table<string, any>
  local sets = { classes = type(given) == "table" and tonumber(given.classes) or nil, hash = hash }
  for _, part in ipairs({ "train", "test" }) do
    local set = type(given) == "table" and given[part]
    if type(set) == "table" and not set.subset and #(set.tensors or set) == 2 then
      local tensors = set.tensors or set
      set = dl.datasets.TensorDataset(tensors)
      set.targets, sets.hash = tensors[2], dl.io.hash(tensors[1]:cpu(), sets.hash)
    end
    if type(set) ~= "table" or not set.subset or set:size() == 0 then
      errors.raise("the data file %s must return { train = ..., test = ... }, each a dataset from dl.datasets or "
        .. "{ inputs, labels }, and not empty; its `%s` is not", path, part)
    end
    sets[part] = set
  end
  return sets
end

--- The set's labels, which must count classes from 0.
---@param set dl.datasets.Samples
---@param part string
---@param classes integer?
---@return dl.Tensor
local function labels_of(set, part, classes)
  local batches = { set.targets and set.targets:cpu() }
  if not set.targets then
    for _, labels in set:batches(1024, { seed = 0, device = "cpu" }) do batches[#batches + 1] = labels end
  end
  local labels = batches[1] and dl.cat(batches)
  if not labels or labels:dtype() ~= "int64" or labels:dim() ~= 1 or labels:amin():item() < 0
    or labels:amax():item() >= (classes or MOST_CLASSES) then
    return errors.raise("the labels of the %s set must be an int64 vector of classes from 0%s", part,
      classes and " to " .. classes - 1 or "")
  end
  return labels
end

---@param experiment federated.Experiment
---@param download boolean? fetch a public set's files if they are missing
---@return federated.Data
function data.read(experiment, download)
  local options = experiment.data
  local sets = options.datasource:find("%.lua$") and read_own(experiment) or read_public(experiment, download)
  local parts, classes, hash = {}, sets.classes or 0, sets.hash
  for _, part in ipairs({ "train", "test" }) do
    local set, most = sets[part], options[part .. "set_size"]
    local labels = labels_of(set, part, sets.classes)
    hash, classes = dl.io.hash(labels, hash), math.max(classes, labels:amax():item() + 1)
    if most and most < set:size() then
      local order = random.with(random.key(options.random_seed, part), dl.randperm, set:size(), { device = "cpu" })
      set, labels = set:subset(order:narrow(0, 0, most)), labels:index_select(0, order:narrow(0, 0, most))
    end
    parts[part] = { samples = set, labels = labels:tolist() }
  end
  local input = sets.train:batches(1, { seed = 0, device = "cpu" })()
  return { train = parts.train, test = parts.test, classes = classes, shape = { unpack(input:shape(), 2) },
    scaling = sets.scaling, hash = hash }
end

return data
