-- Layers built around one weight: Linear, the convolutions, PReLU and Embedding.
local Parameter = require("dl.nn.parameter")
local class = require("dl.nn.class")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local init = require("dl.nn.initializers")
local layer = require("dl.nn.layer")
local native = require("dl.native")
local op = require("dl.signature")
local state = require("dl.nn.state")

local layers = {}

--- Draws the weight and the bias uniformly within 1 / sqrt(fan-in).
---@param self dl.nn.Module
local function reset_parameters(self)
  local fan_in = self.weight:numel() / self.weight:size(0)
  local bound = fan_in > 0 and 1 / math.sqrt(fan_in) or 0
  init.uniform_(self.weight, -bound, bound)
  if self.bias then init.uniform_(self.bias, -bound, bound) end
end

--- Multiplies the last dimension by a learned `weight` [out_features, in_features], and adds a `bias`.
local Linear = layer.define("Linear(in_features: int, out_features: int, bias: bool = true, dtype: any?)",
  "in_features= out_features= bias=")
layers.Linear, Linear.reset_parameters = Linear, reset_parameters

function Linear:build()
  layer.check_sizes(self, 0, "in_features", "out_features")
  layer.add_weights(self, layer.parameter(self, { self.out_features, self.in_features }, 0), { self.out_features })
  self:reset_parameters()
end

---@param x dl.Tensor
---@return dl.Tensor
function Linear:forward(x)
  return dl.linear(x, self.weight, self.bias)
end

--- Turns a setting into a list with a size for each axis.
---@param self dl.nn.Module
---@param name string
---@param least integer
local function spread(self, name, least)
  local sizes = type(self[name]) == "table" and self[name] or { self[name] }
  layer.check(self, #sizes == 1 or #sizes == self.axes, name, "a number or a list of " .. self.axes)
  layer.check_sizes(self, least, name)
  self[name] = { sizes[1], self.axes == 2 and sizes[#sizes] or nil }
end

local PADDING_MODES = { zeros = true, reflect = true, replicate = true, circular = true }

---@param self dl.nn.Module
local function build_convolution(self)
  local transposed = self.output_padding ~= nil
  layer.check_sizes(self, 1, "in_channels", "out_channels", "groups")
  for _, name in ipairs({ "in_channels", "out_channels" }) do
    layer.check(self, self[name] % self.groups == 0, name, ("divisible by groups (%d)"):format(self.groups))
  end
  for _, name in ipairs({ "kernel_size", "stride", "dilation" }) do
    spread(self, name, 1)
  end
  if self.padding == "same" then
    layer.check(self, math.max(unpack(self.stride)) == 1, "stride", '1 with padding = "same"')
  elseif self.padding ~= "valid" then
    spread(self, "padding", 0)
  end
  if transposed then
    spread(self, "output_padding", 0)
    layer.check(self, self.padding_mode == "zeros", "padding_mode", '"zeros"')
  end
  layer.check(self, PADDING_MODES[self.padding_mode], "padding_mode", '"zeros", "reflect", "replicate" or "circular"')

  local first, second = self.out_channels, self.in_channels
  if transposed then first, second = second, first end
  local weight = layer.parameter(self, { first, second / self.groups, unpack(self.kernel_size) }, 0)
  if weight.is_cuda and self.axes == 2 then weight = Parameter(state.in_device_order(weight:detach())) end
  layer.add_weights(self, weight, { self.out_channels })
  self:reset_parameters()
end

---@param self dl.nn.Module
---@return string
local function describe_convolution(self)
  local words = { self.in_channels, self.out_channels }
  for _, setting in ipairs({ { "kernel_size" }, { "stride" }, { "padding", 0 }, { "dilation", 1 },
    { "output_padding", 0 }, { "groups", 1 } }) do
    local value, usual = self[setting[1]], setting[2]
    local plain = value == usual or (type(value) == "table" and value[1] == usual and value[#value] == usual)
    if value and not plain then
      words[#words + 1] = setting[1] .. "=" .. (type(value) == "string" and value or layer.show(value))
    end
  end
  if not self.bias then words[#words + 1] = "bias=False" end
  if self.padding_mode ~= "zeros" then words[#words + 1] = "padding_mode=" .. self.padding_mode end
  return table.concat(words, ", ")
end

--- Pads `x` as the convolution would, but in the layer's padding mode.
---@param self dl.nn.Module
---@param x dl.Tensor
---@return dl.Tensor
local function pad_by_mode(self, x)
  local sides = {}
  for axis = self.axes, 1, -1 do
    local total = 0
    if self.padding == "same" then
      total = self.dilation[axis] * (self.kernel_size[axis] - 1)
    elseif self.padding ~= "valid" then
      total = 2 * self.padding[axis]
    end
    sides[#sides + 1], sides[#sides + 2] = math.floor(total / 2), math.ceil(total / 2)
  end
  return dl.pad(x, sides, self.padding_mode)
end

---@param name string
---@param axes integer
---@param settings string the part of the signature that differs
---@param forward function
local function define_convolution(name, axes, settings, forward)
  local Layer = layer.define(name .. "(in_channels: int, out_channels: int, kernel_size: ints, stride: ints = 1, "
    .. settings .. ', padding_mode: string = "zeros", dtype: any?)', nil, forward)
  Layer.axes, Layer.build, Layer.extra_repr = axes, build_convolution, describe_convolution
  layers[name], Layer.reset_parameters = Layer, reset_parameters
end

--- dl.nn.Conv1d, dl.nn.Conv2d: Learned filters over [n, in_channels, length] or [n, in_channels, h, w]; see dl.conv2d.
--- `padding_mode` may also be "reflect", "replicate" or "circular".
for axes, name in ipairs({ "Conv1d", "Conv2d" }) do
  local convolve = dl[name:lower()]
  define_convolution(name, axes, "padding: any = 0, dilation: ints = 1, groups: int = 1, bias: bool = true",
    function(self, x)
      local padding = self.padding
      if self.padding_mode ~= "zeros" then x, padding = pad_by_mode(self, x), 0 end
      return convolve(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)
    end)
end

--- dl.nn.ConvTranspose2d: Learned filters that enlarge [n, in_channels, h, w] by the stride; see dl.conv_transpose2d.
define_convolution("ConvTranspose2d", 2,
  "padding: ints = 0, output_padding: ints = 0, groups: int = 1, bias: bool = true, dilation: ints = 1",
  function(self, x)
    return dl.conv_transpose2d(x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups,
      self.dilation)
  end)

--- ReLU with a learned slope below 0, for all channels or for each.
local PReLU = class("PReLU") -- not by layer.define(), as its settings have the names of methods
layers.PReLU = PReLU

local prelu_settings = op("PReLU(num_parameters: int = 1, init: number = 0.25, device: device?, dtype: any?)",
  function(...) return { ... } end)

---@param ... any
function PReLU:init(...)
  local count, slope, device, dtype = unpack(prelu_settings(...), 1, 4)
  if count < 1 then errors.raise("PReLU: num_parameters must be at least 1, got %d", count) end
  self.first_slope, self.dtype = slope, dtype
  self.weight = native.on(device, layer.parameter, self, { count }, slope)
end

--- Gives every slope its first value.
function PReLU:reset_parameters() init.constant_(self.weight, self.first_slope) end

---@return string
function PReLU:extra_repr() return "num_parameters=" .. self.weight:numel() end

---@param x dl.Tensor
---@return dl.Tensor
function PReLU:forward(x) return dl.prelu(x, self.weight) end

--- A learned table of vectors, looked up by indices that count from 0. Row `padding_idx` starts as zeros and is not
--- trained.
local Embedding = layer.define("Embedding(num_embeddings: int, embedding_dim: int, padding_idx: int?, dtype: any?)")
layers.Embedding = Embedding

function Embedding:build()
  layer.check_sizes(self, 0, "num_embeddings", "embedding_dim")
  local rows, padding = self.num_embeddings, self.padding_idx
  if padding then
    layer.check(self, padding >= -rows and padding < rows, "padding_idx", ("in [%d, %d)"):format(-rows, rows))
    self.padding_idx = padding % rows
  end
  self.weight = layer.parameter(self, { rows, self.embedding_dim }, 0)
  self:reset_parameters()
end

--- Draws standard normal values, and zeroes the padding row.
function Embedding:reset_parameters()
  init.normal_(self.weight)
  if self.padding_idx then self.weight:detach():select(0, self.padding_idx):fill_(0) end
end

--- An Embedding around a given matrix, which is not trained unless `freeze` is false.
Embedding.from_pretrained = op(
  "from_pretrained(embeddings: any, freeze: bool = true, padding_idx: int?)", function(embeddings, freeze, padding_idx)
    local weight = Parameter(embeddings, not freeze)
    if weight:dim() ~= 2 then
      errors.raise("from_pretrained: expected a matrix, got %d dimensions", weight:dim())
    end
    local embedding = Embedding(weight:size(0), 0, padding_idx, weight:device())
    embedding.weight, embedding.embedding_dim = weight, weight:size(1)
    return embedding
  end)

---@return string
function Embedding:extra_repr()
  local padding = self.padding_idx and ", padding_idx=" .. self.padding_idx or ""
  return ("%d, %d%s"):format(self.num_embeddings, self.embedding_dim, padding)
end

---@param indices dl.Tensor
---@return dl.Tensor
function Embedding:forward(indices)
  return dl.embedding(indices, self.weight, self.padding_idx)
end

return layers
