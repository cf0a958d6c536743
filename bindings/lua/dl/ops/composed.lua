--- Network ops that are short compositions of others.
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

local EPSILONS = { float32 = 2 ^ -23, float64 = 2 ^ -52 }

---@param sizes integer[]
---@return string
local function text(sizes) return "[" .. table.concat(sizes, ", ") .. "]" end

---@param name string
---@param role string
---@param x any
local function check_float(name, role, x)
  native.pointer(x, name .. ": " .. role)
  if not x:is_floating_point() then errors.raise("%s: expected a floating-point %s, got %s", name, role, x:dtype()) end
end

--- Defines dl.NAME, x:NAME and x:NAME_.
---@param name string
---@param parameters string after the input
---@param formula fun(x: dl.Tensor, ...): dl.Tensor
local function define_activation(name, parameters, formula)
  define.both(("%s(input: any%s)"):format(name, parameters), function(x, ...)
    native.pointer(x, name .. ": input")
    return formula(x, ...)
  end)
  define.in_place(("%s_(input: any%s)"):format(name, parameters), function(x, ...)
    native.pointer(x, name .. "_: input")
    x:copy_(formula(x.requires_grad and x:clone() or x, ...)) -- the gradient may need the old values
  end)
end

--- Unlike clamp, it passes no gradient at the bounds themselves.
---@param x dl.Tensor
---@param low number
---@param high number
---@return dl.Tensor
local function hardtanh(x, low, high)
  if low > high then errors.raise("hardtanh: expected min_val to be at most max_val, got %s and %s", low, high) end
  if not x:is_floating_point() then return x:clamp(math.modf(low), (math.modf(high))) end
  if not x.requires_grad then return x:clamp(low, high) end
  return dl.where(x:le(low), low, dl.where(x:ge(high), high, x))
end

--- dl.hardtanh: Limits the elements to [min_val, max_val]. Unlike dl.clamp's, its gradient is 0 at the bounds.
--- dl.relu6: min(max(x, 0), 6). Its gradient is 0 at 0 and at 6.
define_activation("hardtanh", ", min_val: number = -1, max_val: number = 1", hardtanh)
define_activation("relu6", "", function(x) return hardtanh(x, 0, 6) end)

--- The kinks are found in x, since x + 3 can round to 6. Unlike in hardtanh, NaN gets no gradient, as in PyTorch.
---@param x dl.Tensor
---@return dl.Tensor
local function hardsigmoid(x)
  local limited = x.requires_grad and dl.where(x:detach():abs():lt(3), x, x:detach():clamp(-3, 3)) or x:clamp(-3, 3)
  return (limited + 3) / 6
end

--- dl.hardsigmoid: x / 6 + 1 / 2, limited to [0, 1]. Its gradient is 0 at -3 and at 3.
--- dl.hardswish: x * hardsigmoid(x). Its gradient is 0 at -3, and 1 at 3.
--- dl.mish: x * tanh(softplus(x)).
for name, formula in pairs({
  hardsigmoid = hardsigmoid,
  hardswish = function(x) return x * hardsigmoid(x) end,
  mish = function(x) return x * x:softplus():tanh() end,
}) do
  define_activation(name, "", function(x)
    check_float(name, "input", x)
    return EPSILONS[x:dtype()] and formula(x) or formula(x:float()):to(x:dtype()) -- 16-bit types round only once
  end)
end

--- ReLU with a learned slope below 0: one for all, or one for each channel, which is dimension 1.
define.both("prelu(input: any, weight: any)", function(x, weight)
  check_float("prelu", "input", x)
  check_float("prelu", "weight", weight)
  local channels, shape = x:dim() > 1 and x:size(1) or 1, {}
  if weight:dim() > 1 or weight:numel() ~= 1 and weight:numel() ~= channels then
    errors.raise("prelu: expected a weight of shape [1] or [%d], got %s", channels, text(weight:shape()))
  end
  for d = 1, x:dim() do shape[d] = d == 2 and weight:numel() or 1 end
  return dl.where(x:gt(0), x, x * weight:reshape(shape):to(x:dtype()))
end)

--- Divides by the root of the mean square over the last dimensions. `eps` is by default the spacing of floats at 1.
dl.rms_norm = op("rms_norm(input: any, normalized_shape: ints, weight: any?, eps: number?)",
  function(x, shape, weight, eps)
    check_float("rms_norm", "input", x)
    local first, dims = x:dim() - #shape, {}
    if #shape == 0 or first < 0 or text({ unpack(x:shape(), first + 1) }) ~= text(shape) then
      errors.raise("rms_norm: expected an input whose shape ends in %s, got %s", text(shape), text(x:shape()))
    end
    if weight ~= nil then
      check_float("rms_norm", "weight", weight)
      if text(weight:shape()) ~= text(shape) then
        errors.raise("rms_norm: expected a weight of shape %s, got %s", text(shape), text(weight:shape()))
      end
    end
    for d = 1, #shape do dims[d] = -d end
    local wide = EPSILONS[x:dtype()] and x or x:float()
    local y = wide * (wide:square():mean(dims, true) + (eps or EPSILONS[wide:dtype()])):rsqrt()
    return (weight and y * weight or y):to(x:dtype())
  end)

--- Normalises each channel of each sample of [n, c, ...]. Running statistics move towards the samples' mean ones, or
--- are used in their place if `use_input_stats` is false.
dl.instance_norm = op("instance_norm(input: any, running_mean: any?, running_var: any?, weight: any?, bias: any?, "
  .. "use_input_stats: bool = true, momentum: number = 0.1, eps: number = 1e-5)",
  function(x, mean, variance, weight, bias, use_input_stats, momentum, eps)
    check_float("instance_norm", "input", x)
    if not use_input_stats then return dl.batch_norm(x, mean, variance, weight, bias, false, momentum, eps) end
    if x:dim() < 3 or x:flatten(2):size(2) < 2 then
      errors.raise("instance_norm: expected [n, c, ...] with several values in a channel, got %s", text(x:shape()))
    end
    local y = dl.group_norm(x, x:size(1), weight, bias, eps)
    if mean == nil and variance == nil or x:size(0) == 0 then return y end
    for _, running in ipairs({ mean or false, variance or false }) do
      if not dl.is_tensor(running) or text(running:shape()) ~= text({ x:size(1) }) then
        errors.raise("instance_norm: expected both running statistics or neither, of shape [%d]", x:size(1))
      end
    end
    local values = x:detach():flatten(2):to(mean:dtype())
    mean:lerp_(values:mean({ 0, 2 }), momentum)
    variance:lerp_(values:var(2):mean(0), momentum)
    return y
  end)
