-- The images, and how they are dealt among the ranks.
local dl = require("dl")
local draws = require("dl.train.draws")

local data = {}

local T = dl.transforms
local MEANS, DEVIATIONS = { 0.4914, 0.4822, 0.4465 }, { 0.2023, 0.1994, 0.2010 }

---@class cifar.Images
---@field train dl.datasets.Samples
---@field test dl.datasets.Samples
---@field labels dl.Tensor of the training images
---@field classes integer
---@field hash string
---@field scaling table

--- Each class is a colour under noise.
---@param count integer
---@param seed integer
---@return dl.Tensor images, dl.Tensor labels
local function generate(count, seed)
  local on_host = { device = "cpu" }
  dl.manual_seed(0)
  local colours = dl.randint(0, 200, { 10, 3, 1, 1 }, on_host)
  dl.manual_seed(seed)
  local labels = dl.randint(0, 10, { count }, on_host)
  return (colours:index_select(0, labels) + dl.randint(0, 56, { count, 3, 32, 32 }, on_host)):to("uint8"), labels
end

--- A permutation that depends only on its arguments, and leaves the generator alone.
---@param count integer
---@param seed integer
---@param epoch integer
---@param stream integer
---@return dl.Tensor
local function permutation(count, seed, epoch, stream)
  local before = draws.get()
  dl.manual_seed(tonumber(dl.io.hash(("%.0f %d %d"):format(seed, epoch, stream)):sub(-12), 16))
  local order = dl.randperm(count, { device = "cpu" })
  draws.set(before)
  return order
end

--- Whether the path is of CIFAR-100's archive or files.
---@param path string
---@return boolean
local function is_hundred(path)
  if dl.io.kind(path) == "file" then return path:lower():find("cifar%W?100[^/]*$") ~= nil end
  local function has(name) return dl.io.kind(path .. "/" .. name) ~= nil end
  return (has("train.bin") or has("cifar-100-binary") or has("cifar-100-binary.tar.gz"))
    and not (has("cifar-10-batches-bin") or has("cifar-10-binary") or has("cifar-10-binary.tar.gz"))
end

---@param train boolean
---@return any
function data.transform(train)
  return T.Compose(train
    and { T.RandomCrop(32, { padding = 4 }), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEANS, DEVIATIONS) }
    or { T.ToTensor(), T.Normalize(MEANS, DEVIATIONS) })
end

---@param flags table
---@return cifar.Images
function data.read(flags)
  local name = flags.data and flags.data:lower():match("^cifar100?$")
  local root = not name and flags.data or flags.data_dir or (name or flags.download) and "data"
  if not root then dl.printf("No --data given: using generated images") end
  if flags.data and not name and is_hundred(root) then name = "cifar100" end
  local result = { classes = name == "cifar100" and 100 or 10, hash = "",
    scaling = { divisor = 255, mean = MEANS, std = DEVIATIONS } }
  for _, train in ipairs({ false, true }) do
    local transform = data.transform(train)
    local set, images, labels
    if root then
      local open = name == "cifar100" and dl.datasets.CIFAR100 or dl.datasets.CIFAR10
      set = open(root, { train = train, transform = transform, download = flags.download })
      images, labels = set.data, set.targets
    else
      images, labels = generate(train and 256 or 64, train and 1 or 2)
      set = dl.datasets.TensorDataset({ images, labels }, { transform = transform })
    end
    result.hash = dl.io.hash(labels, dl.io.hash(images, dl.io.hash(result.hash)))
    local part = train and "train" or "test"
    local most = flags[part .. "_images"]
    if most and most < set:size() then
      local chosen = permutation(set:size(), 0, 0, -2):narrow(0, 0, most) -- the same whatever the seed
      set, labels = set:subset(chosen), labels:index_select(0, chosen)
    end
    result[part], result.labels = set, labels
  end
  dl.printf("%s: %d train, %d test", root and ("CIFAR-%d images in %s"):format(result.classes, root) or "Images",
    result.train:size(), result.test:size())
  return result
end

--- The indices of the images that `world.rank` has in an epoch, shuffled.
---@param labels dl.Tensor
---@param flags table
---@param world { rank: integer, size: integer }
---@param epoch integer
---@return dl.Tensor
function data.indices(labels, flags, world, epoch)
  local count = labels:size(0)
  if flags.partition_data == "none" then return permutation(count, flags.seed, epoch, world.rank) end
  local all = permutation(count, flags.seed, flags.reshuffle_per_epoch and epoch or 0, -1)
  if flags.partition_data == "sorted" then
    local keys = (labels:index_select(0, all) * count + dl.arange(count, { device = "cpu" })):tolist()
    table.sort(keys)
    all = all:index_select(0, dl.remainder(dl.tensor(keys, { dtype = "int64", device = "cpu" }), count))
  end
  local share = math.floor(count / world.size)
  return all:narrow(0, world.rank * share, share):index_select(0, permutation(share, flags.seed, epoch, world.rank))
end

--- This rank's training batches, as a source for dl.train.fit.
---@param images cifar.Images
---@param flags table
---@param world { rank: integer, size: integer }
---@return dl.BatchSource source
---@return integer epoch_steps
---@return integer steps of the whole training
function data.deal(images, flags, world)
  local count, size = images.labels:size(0), flags.batch_size
  local epoch_steps = flags.partition_data == "none" and math.floor(math.ceil(count / size) / world.size)
    or math.ceil(math.floor(count / world.size) / size)
  local steps = flags.stop_criteria == "iteration" and math.floor(flags.num_iterations / world.size)
    or flags.epochs * epoch_steps
  if epoch_steps == 0 then
    dl.flags.fail("%d images in batches of %d leave no step for each of %d ranks", count, size, world.size)
  elseif steps == 0 then
    dl.flags.fail("--num_iterations counts the steps of all ranks, so it must be at least %d", world.size)
  end
  local source = { shard = function(self) return self end }
  function source.batch_count(_, _, order)
    return math.min(epoch_steps, steps - ((order and order.epoch or 1) - 1) * epoch_steps)
  end
  function source.batches(_, _, order)
    local own = images.train:subset(data.indices(images.labels, flags, world, order.epoch))
    return own:batches(size, { epoch = order.epoch, seed = flags.seed })
  end
  return source, epoch_steps, steps
end

return data
