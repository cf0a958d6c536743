--- Tensors in memory whose first dimension counts samples, served in batches.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local sharding = require("dl.parallel.sharding")
local tensor_files = require("dl.io.tensor_files")

--- A batch is returned as multiple values, which Lua limits.
local MAX_TENSORS = 200
--- Sets the shuffles apart from everything else that is drawn with the same seed.
local SHUFFLE_STREAM = ffi.cast("uint64_t", 0x73687566) * 2 ^ 32
--- The most of a GPU's free memory that a dataset takes; the model and its steps need the rest.
local DEVICE_SHARE = 0.5
--- The same for the host's memory, which its ranks divide.
local HOST_SHARE = 0.5

--- Tensors whose first dimension counts samples, served in batches. It stands for TensorDataset and DataLoader.
---@class dl.io.Dataset
---@field tensors dl.Tensor[]
---@field world { rank: integer, size: integer, [string]: any } the ranks that share each batch
---@field shuffles table<string, integer> the epoch of the last shuffle, by part; shared with its shards
---@field private copies table<string, dl.Tensor[]|false> by device; false where the tensors do not fit
local Dataset = {}
Dataset.__index = Dataset

---@class dl.io.BatchOptions
---@field shuffle? boolean
---@field drop_last? boolean leave out a last short batch
---@field epoch? integer by default one more than that of the last shuffle, starting at 1
---@field seed? integer by default that of dl.manual_seed
---@field start? integer how many of the epoch's samples to pass over
---@field device? string of the batches; by default the GPU that the tensors are on, or else the default device

local batch_options = { shuffle = "boolean", drop_last = "boolean", epoch = "number", seed = "number",
  start = "number", device = "string" }

--- The number of samples, those of other ranks included.
---@return integer
function Dataset:size()
  check.that(getmetatable(self) == Dataset, "dataset", "self", "a dataset (call its methods with ':')", self)
  return self.tensors[1]:size(0)
end

--- The same data, of whose batches this rank gets its part. Together the ranks' batches of n samples are the batches
--- of n * world.size that one process would get.
---@param world { rank: integer, size: integer }
---@return dl.io.Dataset
function Dataset:shard(world)
  Dataset.size(self)
  check.that(type(world) == "table" and world.size, "shard", "the argument", "a world, such as dl.world", world)
  check.whole("shard", "the world's size", world.size, 1)
  check.whole("shard", "the rank", world.rank, 0)
  check.that(world.rank < world.size, "shard", "the rank", ("below %d"):format(world.size), world.rank)
  if world.size > 1 and dl.world.size > 1 then sharding.in_use = true end
  local shard = { tensors = self.tensors, copies = self.copies, shuffles = self.shuffles, world = world }
  return setmetatable(shard, Dataset)
end

--- The key of `data.shuffles`. A shard that is made anew in each epoch goes on counting, while one rank's pass over the
--- whole does not put it out of step with the others.
---@param data dl.io.Dataset
---@return string
local function part_name(data)
  return ("%d/%d of %d"):format(data.world.rank, data.world.size, data:size())
end

--- The epoch of the next shuffle that names none.
---@return integer
function Dataset:next_epoch()
  return (self.shuffles[part_name(self)] or 0) + 1
end

--- How many batches an epoch has, which is the same on every rank.
---@param size integer
---@param options? dl.io.BatchOptions
---@return integer
function Dataset:batch_count(size, options)
  local samples = Dataset.size(self)
  check.whole("batches", "the batch size", size, 1)
  options = check.fields("batches", "the options", options, batch_options)
  samples = math.max(samples - check.whole("batches", "start", options.start or 0, 0), 0)
  return (options.drop_last and math.floor or math.ceil)(samples / (size * self.world.size))
end

---@param tensors dl.Tensor[]
---@param device string
---@return dl.Tensor[]
local function moved(tensors, device)
  local copies = {}
  for index, tensor in ipairs(tensors) do copies[index] = tensor:to(device) end
  return copies
end

---@param tensors dl.Tensor[]
---@param device string
---@return dl.Tensor[]|false copies
local function copies_if_room(tensors, device)
  local bytes = 0
  for _, tensor in ipairs(tensors) do
    if tensor:device() ~= device then bytes = bytes + tensor:numel() * tensor:element_size() end
  end
  if bytes == 0 then return dl.scope(moved, tensors, device) end
  local stats = dl.stats(device)
  local free = stats.bytes_limit - stats.bytes_in_use
  if device ~= "cpu" then free = math.min(free, dl.cuda.mem_get_info(device) + stats.bytes_cached) end
  if bytes > free * DEVICE_SHARE then return false end
  -- Another process may take the memory first. Any other failure comes again with the first batch.
  local ok, copies = pcall(dl.scope, moved, tensors, device)
  return ok and copies
end

--- Whether batches for `device` are gathered there. The first call copies the data there if they fit.
---@param device string
---@return boolean
function Dataset:resides_on(device)
  Dataset.size(self)
  device = dl.device(device)
  if self.copies[device] == nil then self.copies[device] = copies_if_room(self.tensors, device) end
  return self.copies[device] ~= false
end

--- A permutation that depends only on its arguments, and leaves the generator as it was. Ranks take rank 0's seed.
---@param data dl.io.Dataset
---@param seed? integer
---@param epoch integer
---@param device string
---@return dl.Tensor
local function shuffled_order(data, seed, epoch, device)
  local state = ffi.new("uint64_t[2]")
  native.C.dlr_get_random_state(native.ctx, state, state + 1)
  local key = SHUFFLE_STREAM + (seed or sharding.common_seed(data.world, data:size(), state[0]))
  return dl.keep(native.seeded(key, epoch, dl.randperm, data:size(), { device = device }))
end

---@param tensors dl.Tensor[]
---@param order dl.Tensor?
---@param start integer
---@param length integer
---@param device string? to upload to
---@return dl.Tensor ...
local function take(tensors, order, start, length, device)
  local rows, batch = order and order:narrow(0, start, length), {}
  for index, tensor in ipairs(tensors) do
    if rows and device then rows = rows:to(tensor:device()) end
    local part = rows and tensor:index_select(0, rows) or tensor:narrow(0, start, length):clone()
    batch[index] = device and part:to(device) or part
  end
  return unpack(batch)
end

--- Iterates over one epoch, giving a batch of each tensor. Batches are copies. A last short batch is shared out evenly
--- among the ranks, so on some it may be empty.
---@param size integer
---@param options? dl.io.BatchOptions
---@return fun(): dl.Tensor?, ...
function Dataset:batches(size, options)
  local count, samples = Dataset.batch_count(self, size, options), self:size()
  options = options or {}
  local epoch = check.whole("batches", "epoch", options.epoch or self:next_epoch(), 0)
  if options.seed then check.whole("batches", "seed", options.seed, 0) end
  local first = self.tensors[1]
  local device = dl.device(options.device or first.is_cuda and first:device() or dl.get_default_device())
  local resident = self:resides_on(device)
  local tensors, order = self.copies[device] or self.tensors, nil
  if options.shuffle then
    order = shuffled_order(self, options.seed, epoch, resident and device or "cpu")
    self.shuffles[part_name(self)] = epoch
  end
  local rank, ranks, position, served = self.world.rank, self.world.size, options.start or 0, 0
  return function()
    if served == count then return nil end
    local shared = math.min(size * ranks, samples - position)
    local each, extra = math.floor(shared / ranks), shared % ranks
    local start, length = position + rank * each + math.min(rank, extra), rank < extra and each + 1 or each
    position, served = position + shared, served + 1
    if resident then return take(tensors, order, start, length) end
    return dl.scope(take, tensors, order, start, length, device)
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
    tensors[index] = tensor_files.load(path, key, { device = "cpu" })
    names[index] = key == "" and path or ("'%s'"):format(key)
  end
  return tensors, names
end

--- A dataset that reads its batches from the file, or nil if the entries had better be in memory.
---@param path string
---@param keys? string|string[]
---@return dl.io.Dataset?
local function streamed_if_large(path, keys)
  local wanted, bytes = {}, 0
  for _, key in ipairs(type(keys) == "table" and keys or { keys }) do wanted[tostring(key):gsub("^/", "")] = true end
  for _, entry in ipairs(tensor_files.list(path)) do
    if entry.shape and (keys == nil or wanted[entry.name]) then
      local size = tonumber(entry.dtype:match("%d+") or 8) / 8
      for _, length in ipairs(entry.shape) do size = size * length end
      bytes = bytes + size
    end
  end
  if bytes <= dl.stats("cpu").bytes_limit * HOST_SHARE / dl.world.local_size then return nil end
  return require("dl.datasets.file_dataset")(path, keys)
end

--- A dataset of the entries `keys` of a file, of a list of tensors, or of one tensor.
---@param source string|dl.Tensor|dl.Tensor[]
---@param keys? string|string[] needless if the file has one entry
---@return dl.io.Dataset
return function(source, keys)
  local tensors, names = dl.is_tensor(source) and { source } or source, {}
  if type(source) == "string" then
    -- What cannot be streamed may still load, and if not, loading says why.
    local ok, streamed = pcall(streamed_if_large, source, keys)
    if ok and streamed then return streamed end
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
  return setmetatable({ tensors = kept, copies = {}, shuffles = {}, world = { rank = 0, size = 1 } }, Dataset)
end
