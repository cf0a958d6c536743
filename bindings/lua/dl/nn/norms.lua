-- Normalisation layers.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local init = require("dl.nn.initializers")
local layer = require("dl.nn.layer")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")
local state = require("dl.nn.state")

local layers = {}

--- Sets the scale to 1 and the shift to 0, and forgets any running statistics.
---@param self dl.nn.Module
local function reset_parameters(self)
  if self.weight then init.ones_(self.weight) end
  if self.bias then init.zeros_(self.bias) end
  if self.reset_running_stats then self:reset_running_stats() end
end

---@param self dl.nn.Module
---@param affine boolean
---@param shape integer[]
local function add_scale_and_shift(self, affine, shape)
  layer.check(self, self.eps >= 0, "eps", "at least 0")
  layer.add_weights(self, affine and layer.parameter(self, shape, 1) or nil, shape)
end

local sync_batch_norm = op("sync_batch_norm(group: any, input: tensor, running_mean: tensor?, running_var: tensor?, "
  .. "weight: tensor?, bias: tensor?, momentum: number, eps: number)", function(group, ...)
  return native.call(native.parallel().dlr_sync_batch_norm, require("dl.groups").pointer(group, "sync_batch_norm"), ...)
end)

--- Normalises by the batch's statistics: while a synchronised layer trains, those of all its ranks' batches.
---@param self dl.nn.Module
---@param x dl.Tensor
---@param mean dl.Tensor?
---@param variance dl.Tensor?
---@param momentum number
---@return dl.Tensor
local function by_batch(self, x, mean, variance, momentum)
  local group = self.synchronized and self.training and (self.process_group or dl.world)
  if group and group.size > 1 then
    return sync_batch_norm(group, x, mean, variance, self.weight, self.bias, momentum, self.eps)
  end
  return dl.batch_norm(x, mean, variance, self.weight, self.bias, true, momentum, self.eps)
end

---@param caller string
---@param group any
local function check_group(caller, group)
  if group ~= nil then require("dl.parallel.replicas").check_group(caller, group) end
end

--- Builds a batch norm or an instance norm.
---@param self dl.nn.Module
local function build_channel_norm(self)
  layer.check_sizes(self, 1, "num_features")
  check_group(self.class_name, self.process_group)
  local momentum, shape = self.momentum, { self.num_features }
  layer.check(self, momentum == false or (type(momentum) == "number" and momentum >= 0 and momentum <= 1), "momentum",
    "in [0, 1], or false for a plain average")
  add_scale_and_shift(self, self.affine, shape)
  if self.track_running_stats then
    self:register_buffer("running_mean", dl.zeros(shape, { dtype = self.dtype }))
    self:register_buffer("running_var", dl.ones(shape, { dtype = self.dtype }))
    self:register_buffer("num_batches_tracked", dl.zeros({}, { dtype = "int64" }))
  end
end

--- Sets the running mean to 0, the variance to 1 and the count of batches to 0.
---@param self dl.nn.Module
local function reset_running_stats(self)
  if not self.running_mean then return end
  self.running_mean:fill_(0)
  self.running_var:fill_(1)
  self.num_batches_tracked:fill_(0)
end

---@param name string
---@param shapes string
---@param fewest integer dimensions of an input
---@param most integer
---@param extra? string a further argument
local function define_batch_norm(name, shapes, fewest, most, extra)
  local BatchNorm = layer.define(name .. "(num_features: int, eps: number = 1e-5, momentum: any = 0.1, "
    .. "affine: bool = true, track_running_stats: bool = true, " .. (extra or "") .. "dtype: any?, bias: bool = true)",
    "num_features eps= momentum= affine= bias= track_running_stats=")
  layers[name], BatchNorm.reset_parameters, BatchNorm.synchronized = BatchNorm, reset_parameters, extra ~= nil
  BatchNorm.build, BatchNorm.reset_running_stats = build_channel_norm, reset_running_stats

  ---@param x dl.Tensor
  ---@return dl.Tensor
  function BatchNorm:forward(x)
    if dl.is_tensor(x) and (x:dim() < fewest or x:dim() > most) then
      errors.raise("%s: expected an input of shape %s, got %s", name, shapes, state.shape_text(x))
    end
    local mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
    if mean and not self.training then
      return dl.batch_norm(x, mean, variance, self.weight, self.bias, false, 0, self.eps)
    elseif not (mean and self.track_running_stats) then
      return by_batch(self, x, nil, nil, 0)
    end
    local momentum = self.momentum or (1 / (count:item() + 1))
    local y = by_batch(self, x, mean, variance, momentum)
    count:add_(1) -- afterwards, so that a refused batch is not counted
    return y
  end
end

--- dl.nn.BatchNorm1d, dl.nn.BatchNorm2d: Normalises each channel of [n, c], [n, c, length] or [n, c, h, w]: by the
--- batch in training, and else by running statistics. For PyTorch's `momentum=None`, a plain average, pass false.
--- dl.nn.SyncBatchNorm: A batch norm that trains on the statistics of all ranks' batches, on CPUs too.
define_batch_norm("BatchNorm1d", "[n, c] or [n, c, length]", 2, 3)
define_batch_norm("BatchNorm2d", "[n, c, h, w]", 4, 4)
define_batch_norm("SyncBatchNorm", "[n, c, ...]", 2, native.C.DLR_MAX_DIMS, "process_group: any?, ")

--- Synchronises every batch norm in `module`, in place: layers, parameters and optimisers stay as they are.
---@param module dl.nn.Module
---@param process_group dl.Group? by default dl.world
---@return dl.nn.Module module
function layers.convert_sync_batchnorm(module, process_group)
  if not parts.is_module(module) then
    errors.raise("convert_sync_batchnorm: expected a module, got %s", parts.describe(module))
  end
  check_group("convert_sync_batchnorm", process_group)
  for _, part in ipairs(module:modules()) do
    if part.synchronized ~= nil and part.reset_running_stats then
      local inherited = getmetatable(getmetatable(part).fields)
      -- A user's class that derives from one of ours keeps its methods.
      if inherited.__index == layers[part.class_name] then inherited.__index = layers.SyncBatchNorm end
      part.synchronized, part.process_group = true, process_group
    end
  end
  return module
end
layers.SyncBatchNorm.convert_sync_batchnorm = layers.convert_sync_batchnorm

--- Gives each sample mean 0 and variance 1 over its last dimensions, then a learned scale and shift.
local LayerNorm = layer.define("LayerNorm(normalized_shape: ints, eps: number = 1e-5, elementwise_affine: bool = true, "
  .. "bias: bool = true, dtype: any?)", "normalized_shape eps= elementwise_affine= bias=")
layers.LayerNorm, LayerNorm.reset_parameters = LayerNorm, reset_parameters

function LayerNorm:build()
  layer.check_sizes(self, 0, "normalized_shape")
  add_scale_and_shift(self, self.elementwise_affine, self.normalized_shape)
end

---@param x dl.Tensor
---@return dl.Tensor
function LayerNorm:forward(x)
  return dl.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)
end

--- Divides by the root of the mean square over the last dimensions, and scales.
local RMSNorm = layer.define("RMSNorm(normalized_shape: ints, eps: number?, elementwise_affine: bool = true, "
  .. "dtype: any?)", "normalized_shape eps= elementwise_affine=")
layers.RMSNorm, RMSNorm.reset_parameters = RMSNorm, reset_parameters

function RMSNorm:build()
  layer.check_sizes(self, 0, "normalized_shape")
  layer.check(self, (self.eps or 0) >= 0, "eps", "at least 0")
  if self.elementwise_affine then self.weight = layer.parameter(self, self.normalized_shape, 1) end
end

---@param x dl.Tensor
---@return dl.Tensor
function RMSNorm:forward(x)
  return dl.rms_norm(x, self.normalized_shape, self.weight, self.eps)
end

--- dl.nn.InstanceNorm1d, dl.nn.InstanceNorm2d: Normalises each channel of each sample by its own statistics.
for axes, sizes in ipairs({ "length", "h, w" }) do
  local name = ("InstanceNorm%dd"):format(axes)
  local InstanceNorm = layer.define(name .. "(num_features: int, eps: number = 1e-5, momentum: number = 0.1, "
    .. "affine: bool = false, track_running_stats: bool = false, dtype: any?, bias: bool = true)",
    "num_features eps= momentum= affine= bias= track_running_stats=")
  layers[name], InstanceNorm.reset_parameters = InstanceNorm, reset_parameters
  InstanceNorm.build, InstanceNorm.reset_running_stats = build_channel_norm, reset_running_stats

  ---@param x dl.Tensor
  ---@return dl.Tensor
  function InstanceNorm:forward(x)
    native.pointer(x, name)
    local batched = x:dim() == axes + 2
    if not batched and x:dim() ~= axes + 1 then
      errors.raise("%s: expected an input of shape [n, c, %s] or [c, %s], got %s", name, sizes, sizes,
        state.shape_text(x))
    end
    local y = dl.instance_norm(batched and x or x:unsqueeze(0), self.running_mean, self.running_var, self.weight,
      self.bias, self.training or not self.running_mean, self.momentum, self.eps)
    return batched and y or y:squeeze(0)
  end
end

--- Normalises each sample over groups of adjacent channels, so that the batch's size does not matter.
local GroupNorm = layer.define("GroupNorm(num_groups: int, num_channels: int, eps: number = 1e-5, affine: bool = true, "
  .. "dtype: any?, bias: bool = true)", "num_groups num_channels eps= affine= bias=")
layers.GroupNorm, GroupNorm.reset_parameters = GroupNorm, reset_parameters

function GroupNorm:build()
  layer.check_sizes(self, 1, "num_groups", "num_channels")
  layer.check(self, self.num_channels % self.num_groups == 0, "num_channels",
    ("divisible by num_groups (%d)"):format(self.num_groups))
  add_scale_and_shift(self, self.affine, { self.num_channels })
end

---@param x dl.Tensor
---@return dl.Tensor
function GroupNorm:forward(x)
  return dl.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
end

return layers
