--- Tensors in memory whose first dimension counts samples, served in batches.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local tensor_files = require("dl.io.tensor_files")

--- A batch is returned as multiple values, which Lua limits.
local MAX_TENSORS = 200
--- Sets the shuffles apart from everything else that is drawn with the same seed.
local SHUFFLE_STREAM = ffi.cast("uint64_t", 0x73687566) * 2 ^ 32

---@class dl.io.Dataset
---@field tensors dl.Tensor[]
---@field private epoch integer of the last shuffle
local Dataset = {}
Dataset.__index = Dataset

---@class dl.io.BatchOptions
---@field shuffle? boolean
---@field drop_last? boolean leave out a last short batch
---@field epoch? integer by default one more than that of the last shuffle, starting at 1
---@field seed? integer by default that of dl.manual_seed

local batch_options = { shuffle = "boolean", drop_last = "boolean", epoch = "number", seed = "number" }

--- The number of samples.
---@return integer
function Dataset:size()
  check.that(getmetatable(self) == Dataset, "dataset", "self", "a dataset (call its methods with ':')", self)
  return self.tensors[1]:size(0)
end

--- This rank's part of the data, which in a world of one is all of it.
---@param world { rank: integer, size: integer }
---@return dl.io.Dataset
function Dataset:shard(world)
  check.that(type(world) == "table" and world.size, "shard", "the argument", "a world, such as dl.world", world)
  check.that(world.size == 1, "shard", "the world's size", "1 in this version", world.size)
  return self
end

--- How many batches an epoch has.
---@param size integer
---@param options? dl.io.BatchOptions
---@return integer
function Dataset:batch_count(size, options)
  local samples = Dataset.size(self)
  check.whole("batches", "the batch size", size, 1)
  options = check.fields("batches", "the options", options, batch_options)
  return (options.drop_last and math.floor or math.ceil)(samples / size)
end

--- A permutation that depends only on its arguments, and leaves the generator as it was.
---@param count integer
---@param seed? integer
---@param epoch integer
---@return dl.Tensor
local function shuffled_order(count, seed, epoch)
  local state = ffi.new("uint64_t[2]")
  native.C.dlr_get_random_state(native.ctx, state, state + 1)
  native.C.dlr_set_random_state(native.ctx, SHUFFLE_STREAM + (seed or state[0]), epoch)
  local ok, order = pcall(dl.randperm, count)
  native.C.dlr_set_random_state(native.ctx, state[0], state[1])
  if not ok then error(order, 0) end
  return dl.keep(order)
end

--- Iterates over one epoch, giving a batch of each tensor. Batches are copies.
---@param size integer
---@param options? dl.io.BatchOptions
---@return fun(): dl.Tensor?, ...
function Dataset:batches(size, options)
  local count, samples = Dataset.batch_count(self, size, options), self:size()
  options = options or {}
  local epoch = check.whole("batches", "epoch", options.epoch or self.epoch + 1, 0)
  if options.seed then check.whole("batches", "seed", options.seed, 0) end
  local order
  if options.shuffle then order, self.epoch = shuffled_order(samples, options.seed, epoch), epoch end
  local served = 0
  return function()
    if served == count then return nil end
    local start = served * size
    local length = math.min(size, samples - start)
    local rows, batch = order and order:narrow(0, start, length), {}
    for index, tensor in ipairs(self.tensors) do
      batch[index] = rows and tensor:index_select(0, rows) or tensor:narrow(0, start, length):clone()
    end
    served = served + 1
    return unpack(batch)
  end
end

---@param path string
---@param keys? string|string[]
---@return dl.Tensor[] tensors, string[] names
local function load_tensors(path, keys)
  if keys == nil then
    keys = {}
    for index, entry in ipairs(tensor_files.list(path)) do keys[index] = entry.name end
    if #keys ~= 1 then
      errors.raise("dataset: name the entries to use, in order; %s holds %s", path,
        #keys == 0 and "none" or table.concat(keys, ", ", 1, math.min(#keys, 20)))
    end
  end
  keys = check.list("dataset", "the keys", type(keys) == "string" and { keys } or keys)
  local tensors, names = {}, {}
  for index, key in ipairs(keys) do
    tensors[index], names[index] = tensor_files.load(path, key), key == "" and path or ("'%s'"):format(key)
  end
  return tensors, names
end

--- A dataset of the entries `keys` of a file, of a list of tensors, or of one tensor.
---@param source string|dl.Tensor|dl.Tensor[]
---@param keys? string|string[] needless if the file has one entry
---@return dl.io.Dataset
return function(source, keys)
  local tensors, names = dl.is_tensor(source) and { source } or source, {}
  if type(source) == "string" then
    tensors, names = load_tensors(source, keys)
  else
    check.list("dataset", "the source, unless it is a path,", tensors)
    check.that(keys == nil, "dataset", "the keys", "left out when the source is not a path", keys)
  end
  if #tensors < 1 or #tensors > MAX_TENSORS then
    errors.raise("dataset: expected 1 to %d tensors, got %d", MAX_TENSORS, #tensors)
  end
  local kept = {}
  for index, tensor in ipairs(tensors --[[@as dl.Tensor[] ]]) do
    names[index] = names[index] or ("tensor %d"):format(index)
    local valid = dl.is_tensor(tensor) and #tensor:shape() > 0
    check.that(valid, "dataset", names[index], "a tensor whose first dimension counts samples", tensor)
    if tensor:size(0) ~= tensors[1]:size(0) then
      errors.raise("dataset: %s has %d samples, but %s has %d", names[1], tensors[1]:size(0), names[index],
        tensor:size(0))
    end
    kept[index] = dl.keep(tensor)
  end
  return setmetatable({ tensors = kept, epoch = 0 }, Dataset)
end
