-- Layers without parameters: activations, dropout, pooling and changes of shape. `inplace` is accepted and ignored,
-- since a planned step reuses memory by itself.
local class = require("dl.nn.class")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local layer = require("dl.nn.layer")

local layers = {}

---@param signature string
---@param shown string?
---@param forward fun(self: dl.nn.Module, x: dl.Tensor): any
---@param build? fun(self: dl.nn.Module) checks the settings
local function define(signature, shown, forward, build)
  local Layer = layer.define(signature, shown, forward)
  layers[Layer.class_name], Layer.build = Layer, build
end

--- Returns its input, and ignores its constructor's arguments; a stand-in for a layer that is left out.
layers.Identity = class("Identity")
layers.Identity.init = function() end
layers.Identity.forward = function(_, x) return x end

--- dl.nn.ReLU, dl.nn.SiLU, dl.nn.ELU, dl.nn.LeakyReLU: The activation as a layer; see dl.relu, dl.silu, dl.elu and
--- dl.leaky_relu. `inplace` is ignored, since a planned step reuses memory by itself.
--- dl.nn.ReLU6, dl.nn.Hardtanh, dl.nn.Hardsigmoid, dl.nn.Hardswish, dl.nn.Mish: The activation as a layer; see
--- dl.relu6, dl.hardtanh, dl.hardsigmoid, dl.hardswish and dl.mish. `inplace` is ignored.
--- dl.nn.Sigmoid, dl.nn.Tanh, dl.nn.Softplus, dl.nn.GELU: The activation as a layer; see dl.sigmoid, dl.tanh,
--- dl.softplus and dl.gelu.
--- dl.nn.Softmax, dl.nn.LogSoftmax: Turns scores into probabilities, or their logarithms, along `dim`, which is
--- required.
for _, name in ipairs({ "ReLU", "ReLU6", "SiLU", "Mish" }) do
  local operation = name:lower()
  define(name .. "(inplace: bool = false)", "inplace?", function(_, x) return dl[operation](x) end)
end
define("Hardsigmoid(inplace: bool = false)", nil, function(_, x) return dl.hardsigmoid(x) end)
define("Hardswish(inplace: bool = false)", nil, function(_, x) return dl.hardswish(x) end)
define("Sigmoid()", nil, function(_, x) return dl.sigmoid(x) end)
define("Tanh()", nil, function(_, x) return dl.tanh(x) end)
define("Softmax(dim: int)", "dim=", function(self, x) return dl.softmax(x, self.dim) end)
define("LogSoftmax(dim: int)", "dim=", function(self, x) return dl.log_softmax(x, self.dim) end)

define("ELU(alpha: number = 1, inplace: bool = false)", "alpha= inplace?", function(self, x)
  return dl.elu(x, self.alpha)
end)

define("Hardtanh(min_val: number = -1, max_val: number = 1, inplace: bool = false)", "min_val= max_val= inplace?",
  function(self, x)
    return dl.hardtanh(x, self.min_val, self.max_val)
  end, function(self)
    layer.check(self, self.max_val > self.min_val, "max_val", "greater than min_val")
  end)

define("LeakyReLU(negative_slope: number = 0.01, inplace: bool = false)", "negative_slope= inplace?", function(self, x)
  return dl.leaky_relu(x, self.negative_slope)
end)

define("Softplus(beta: number = 1, threshold: number = 20)", "beta= threshold=", function(self, x)
  return dl.softplus(x, self.beta, self.threshold)
end)

define('GELU(approximate: string = "none")', "approximate=", function(self, x)
  return dl.gelu(x, self.approximate)
end, function(self)
  layer.check(self, self.approximate == "none" or self.approximate == "tanh", "approximate", '"none" or "tanh"')
end)

--- dl.nn.Dropout, dl.nn.Dropout2d: In training mode, zeroes elements, or whole channels, with probability `p` and
--- scales up the rest. `inplace` is ignored.
for _, name in ipairs({ "Dropout", "Dropout2d" }) do
  local operation = name:lower()
  define(name .. "(p: number = 0.5, inplace: bool = false)", "p= inplace=", function(self, x)
    return dl[operation](x, self.p, self.training)
  end, function(self)
    layer.check(self, self.p >= 0 and self.p <= 1, "p", "in [0, 1]")
  end)
end

---@param self dl.nn.Module
local function build_pool(self)
  self.stride = self.stride or self.kernel_size
  layer.check_sizes(self, 1, "kernel_size", "stride", "dilation")
  layer.check_sizes(self, 0, "padding")
end

---@param self dl.nn.Module
local function build_adaptive_pool(self)
  layer.check_sizes(self, 0, "output_size")
end

--- dl.nn.MaxPool1d, dl.nn.MaxPool2d: The largest value of each window; see dl.max_pool2d.
--- dl.nn.AvgPool1d, dl.nn.AvgPool2d: The mean of each window; see dl.avg_pool2d.
--- dl.nn.AdaptiveMaxPool1d, dl.nn.AdaptiveMaxPool2d: Max pooling to `output_size`, whatever the input's size.
--- dl.nn.AdaptiveAvgPool1d, dl.nn.AdaptiveAvgPool2d: Average pooling to `output_size`, whatever the input's size.
for _, axes in ipairs({ "1d", "2d" }) do
  local max, average = "max_pool" .. axes, "avg_pool" .. axes
  local adaptive_max, adaptive_average = "adaptive_" .. max, "adaptive_" .. average
  local window = axes .. "(kernel_size: any, stride: any?, padding: any = 0, "
  local average_window = axes == "1d" and window:gsub("any", "ints") or window -- PyTorch keeps and prints lists here

  define("MaxPool" .. window .. "dilation: any = 1, return_indices: bool = false, ceil_mode: bool = false)",
    "kernel_size= stride= padding= dilation= ceil_mode=", function(self, x)
      return dl[max](x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices)
    end, build_pool)

  define("AvgPool" .. average_window .. "ceil_mode: bool = false, count_include_pad: bool = true"
    .. (axes == "2d" and ", divisor_override: int?)" or ")"), "kernel_size= stride= padding=", function(self, x)
      return dl[average](x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad,
        self.divisor_override)
    end, build_pool)

  define("AdaptiveMaxPool" .. axes .. "(output_size: any, return_indices: bool = false)", "output_size=",
    function(self, x)
      return dl[adaptive_max](x, self.output_size, self.return_indices)
    end, build_adaptive_pool)

  define("AdaptiveAvgPool" .. axes .. "(output_size: any)", "output_size=", function(self, x)
    return dl[adaptive_average](x, self.output_size)
  end, build_adaptive_pool)
end

--- Resizes to `size` or by `scale_factor`; see dl.interpolate.
define('Upsample(size: any?, scale_factor: any?, mode: string = "nearest", align_corners: bool?)', nil,
  function(self, x)
    return dl.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
  end, function(self)
    if (self.size == nil) == (self.scale_factor == nil) then
      errors.raise("Upsample: expected either size or scale_factor, got %s", self.size and "both" or "neither")
    end
    layer.check_sizes(self, 1, "size")
  end)

---@return string
function layers.Upsample:extra_repr()
  local name = self.size and "size" or "scale_factor"
  return ("%s=%s, mode='%s'"):format(name, layer.show(self[name]), self.mode)
end

--- Adds zeros around images: one amount for all sides, or { left, right, top, bottom }.
define("ZeroPad2d(padding: ints)", "padding", function(self, x)
  return dl.pad(x, self.padding)
end, function(self)
  local sides = self.padding
  layer.check(self, #sides == 1 or #sides == 4, "padding", "a number, or { left, right, top, bottom }")
  if #sides == 1 then self.padding = { sides[1], sides[1], sides[1], sides[1] } end
end)

--- Merges a run of dimensions; by default all but the batch's.
define("Flatten(start_dim: int = 1, end_dim: int = -1)", "start_dim= end_dim=", function(self, x)
  return dl.flatten(x, self.start_dim, self.end_dim)
end)

--- Splits `dim` into dimensions of the given sizes.
define("Unflatten(dim: int, unflattened_size: ints)", "dim= unflattened_size=", function(self, x)
  return dl.unflatten(x, self.dim, self.unflattened_size)
end)

return layers
