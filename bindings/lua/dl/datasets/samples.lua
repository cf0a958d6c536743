-- A dataset whose batches are made on the host, ahead of the step: read, transformed and then sent to the device.
-- The order, the ranks' parts and the place to resume come from a dl.io.dataset of the samples' numbers.
local Pipeline = require("dl.datasets.pipeline")
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local seeding = require("dl.datasets.seeding")
local sharding = require("dl.parallel.sharding")

--- Sets a source's own draws apart from those of its transform's stages, which count from 1.
local SOURCE_STAGE = 0

--- What `read` passes its first tensor through, whole or in parts. Its `rows` are its `samples` as a tensor.
---@alias dl.datasets.Apply fun(images: dl.Tensor, samples: integer[]): dl.Tensor

---@class dl.datasets.Source has one of `read` and `get`
---@field count integer
---@field read (fun(samples: integer[], rows: dl.Tensor, transform: dl.datasets.Apply): dl.Tensor[])? a whole batch
---@field get (fun(sample: integer): ...)? one sample, as tensors and labels

--- What the functions of dl.datasets return: samples that are read and transformed as their batch is made.
---@class dl.datasets.Samples: dl.io.Dataset
---@field source dl.datasets.Source
---@field numbers dl.io.Dataset
---@field transform dl.Transform?
---@field classes string[]? by label + 1
---@field data dl.Tensor? the images as stored, if they are in memory
---@field targets dl.Tensor?
local Samples = {}
Samples.__index = Samples

---@param op string
---@param source dl.datasets.Source
---@param transform any
---@param fields table? for the user, such as `classes`
---@return dl.datasets.Samples
function Samples.new(op, source, transform, fields)
  local self = fields or {}
  self.source, self.transform = source, transform and Pipeline.from(op, transform) or nil
  self.numbers = dl.io.dataset(dl.arange(source.count, { dtype = "int64", device = "cpu" }))
  self.world = self.numbers.world
  return setmetatable(self, Samples)
end

--- A source of tensors on the CPU.
---@param tensors dl.Tensor[]
---@return dl.datasets.Source
function Samples.in_memory(tensors)
  dl.keep(tensors)
  local function read(samples, rows, transform)
    local batch = {}
    for index, tensor in ipairs(tensors) do batch[index] = tensor:index_select(0, rows) end
    batch[1] = transform(batch[1], samples)
    return batch
  end
  return { count = tensors[1]:size(0), read = read }
end

---@param self any
---@return dl.io.Dataset
local function numbers_of(self)
  check.that(getmetatable(self) == Samples, "dataset", "self", "a dataset (call its methods with ':')", self)
  return self.numbers
end

---@param self dl.datasets.Samples
---@param numbers dl.io.Dataset
---@return dl.datasets.Samples
local function copy_with(self, numbers)
  local copy = {}
  for name, value in pairs(self) do copy[name] = value end
  copy.numbers, copy.world = numbers, numbers.world
  return setmetatable(copy, Samples)
end

--- The number of samples, those of other ranks included.
---@return integer
function Samples:size() return numbers_of(self):size() end

--- How many batches an epoch has, which is the same on every rank.
---@param size integer
---@param options? dl.io.BatchOptions
---@return integer
function Samples:batch_count(size, options) return numbers_of(self):batch_count(size, options) end

--- The same samples, of whose batches this rank gets its part.
---@param world { rank: integer, size: integer }
---@return dl.datasets.Samples
function Samples:shard(world) return copy_with(self, numbers_of(self):shard(world)) end

--- Batches are never gathered inside a step.
---@return boolean
function Samples.resides_on() return false end

--- Some of the samples, which keep their draws.
---@param indices dl.Tensor|integer[] from 0
---@param options? { transform?: dl.Transform|function|false } another transform, or false for none
---@return dl.datasets.Samples
function Samples:subset(indices, options)
  local numbers = numbers_of(self)
  options = check.fields("subset", "the options", options, { transform = "any" })
  if not dl.is_tensor(indices) then
    for _, index in ipairs(check.list("subset", "the indices", indices)) do
      check.whole("subset", "an index", index, 0)
    end
    indices = dl.tensor(indices, { dtype = "int64", device = "cpu" })
  end
  local rows = indices:cpu() --[[@as dl.Tensor]]
  local part = copy_with(self, dl.io.dataset(numbers.tensors[1]:index_select(0, rows)):shard(self.world))
  part.numbers.shuffles = numbers.shuffles
  part.data, part.targets = nil, self.targets and dl.keep(self.targets:index_select(0, rows))
  if options.transform ~= nil then
    part.transform = options.transform and Pipeline.from("subset", options.transform) or nil
  end
  return part
end

--- What the source's `get` gives for one sample, as batches of one.
---@param self dl.datasets.Samples
---@param sample integer
---@param key dl.datasets.Key
---@return dl.Tensor[]
local function get_one(self, sample, key)
  local values = { seeding.call(seeding.derive(key, SOURCE_STAGE), sample, self.source.get, sample) }
  for index = 1, math.max(table.maxn(values), 1) do
    local value = values[index]
    if type(value) == "number" and value % 1 == 0 then
      values[index] = dl.tensor({ value }, { dtype = "int64", device = "cpu" })
    else
      check.that(dl.is_tensor(value), "batches", ("value %d of sample %d"):format(index, sample),
        "a tensor or a whole label", value)
      values[index] = value:detach():cpu():unsqueeze(0):clone() -- `get` may use its tensor again
    end
  end
  if self.transform then values[1] = self.transform:apply(values[1], key, { sample }) end
  return values
end

---@param self dl.datasets.Samples
---@param samples integer[]
---@param key dl.datasets.Key
---@return dl.Tensor[]
local function get_each(self, samples, key)
  local function name(position) return ("sample %d"):format(samples[position]) end
  local columns = {}
  for position, sample in ipairs(samples) do
    local values = dl.scope(get_one, self, sample, key)
    if position > 1 and #values ~= #columns then
      errors.raise("batches: %s has %d values, but %s has %d", name(1), #columns, name(position), #values)
    end
    for index, value in ipairs(values) do
      columns[index] = columns[index] or {}
      columns[index][position] = value
    end
  end
  for index, parts in ipairs(columns) do columns[index] = Pipeline.join(parts, name) end
  return columns
end

---@param self dl.datasets.Samples
---@param next_rows fun(): dl.Tensor?
---@param key dl.datasets.Key
---@param device string
---@return dl.Tensor? ...
local function make_batch(self, next_rows, key, device)
  local rows = next_rows()
  if not rows then return nil end
  -- An empty batch takes its shapes from the first sample.
  local empty = rows:size(0) == 0
  if empty then rows = self.numbers.tensors[1]:narrow(0, 0, 1) end
  local samples = rows:tolist() --[[@as integer[] ]]
  local function transform(images, some) return self.transform and self.transform:apply(images, key, some) or images end
  local batch = self.source.read and self.source.read(samples, rows, transform) or get_each(self, samples, key)
  for index, tensor in ipairs(batch) do batch[index] = (empty and tensor:narrow(0, 0, 0) or tensor):to(device) end
  return unpack(batch)
end

--- The seed of the samples' draws, which on all ranks is rank 0's.
---@param self dl.datasets.Samples
---@return dl.datasets.Key
local function shared_seed(self)
  local seed = seeding.state()
  return (self.transform or self.source.get) and sharding.common_seed(self.world, self:size(), seed) or seed
end

--- As a dl.io.dataset's. Without `shuffle` or `epoch`, every pass has the same draws.
---@param size integer
---@param options? dl.io.BatchOptions
---@return fun(): dl.Tensor?, ...
function Samples:batches(size, options)
  Samples.batch_count(self, size, options)
  local order = {}
  for name, value in pairs(options or {}) do order[name] = value end
  local device = dl.device(order.device or dl.get_default_device())
  order.device, order.epoch = "cpu", order.epoch or order.shuffle and self.numbers:next_epoch() or 0
  local next_rows = self.numbers:batches(size, order)
  local key = seeding.derive(order.seed or shared_seed(self), order.epoch)
  return function() return dl.scope(make_batch, self, next_rows, key, device) end
end

return Samples
