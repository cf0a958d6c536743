--- Products, convolutions, pooling, norms and losses in ONNX.
local dl = require("dl.namespace")
local native = require("dl.native")
local shapes = require("dl.export.onnx.shapes")

local C = native.C

local writers = {}

function writers.matmul(g, y, a, b)
  local dtype = shapes.working(y.dtype)
  return g:cast(g.MatMul(a(dtype), b(dtype)), dtype, y.dtype)
end

function writers.linear(g, _, x, weight, bias)
  if #x.shape == 2 and #weight.shape == 2 then return g.Gemm(x(), weight(), bias and bias(), { transB = 1 }) end
  local product = g.MatMul(x(), g.Transpose(weight()))
  return bias and g.Add(product, bias()) or product
end

-- Windows

--- Applies `formula` to `x` with a batch dimension, which it may lack.
---@param g dl.export.Builder
---@param x dl.export.Operand
---@param rank integer of its spatial dimensions
---@param formula fun(a: string): string, string?
---@return string, string?
local function batched(g, x, rank, formula)
  if #x.shape == rank + 2 then return formula(x()) end
  local first, second = formula(g.Unsqueeze(x(), { 0 }))
  return g.Squeeze(first, { 0 }), second and g.Squeeze(second, { 0 })
end

---@param g dl.export.Builder
---@param x { shape: dl.export.Number[] }
---@param rank integer
---@return integer[]
local function spatial(g, x, rank)
  local sizes = {}
  for axis = 1, rank do sizes[axis] = g:fixed(x.shape[#x.shape - rank + axis]) end
  return sizes
end

for name, rank in pairs({ conv1d = 1, conv2d = 2, conv_transpose2d = 2 }) do
  writers[name] = function(g, _, x, weight, bias, options)
    for _, option in ipairs(options) do g:fixed(option) end
    local kernel, pads = spatial(g, weight, rank), {}
    local attributes = { kernel_shape = kernel, pads = pads, strides = { unpack(options, 1, rank) },
      dilations = { unpack(options, 5, 4 + rank) }, group = options[9] }
    for axis = 1, rank do
      local total = options[10] ~= 0 and options[4 + axis] * (kernel[axis] - 1) or 2 * options[2 + axis]
      pads[axis], pads[rank + axis] = math.floor(total / 2), math.ceil(total / 2)
    end
    if name == "conv_transpose2d" then
      if options[7] >= options[1] or options[8] >= options[2] then g:refuse("with output_padding past the stride") end
      attributes.output_padding = { unpack(options, 7, 8) }
    end
    local convolve = attributes.output_padding and g.ConvTranspose or g.Conv
    return batched(g, x, rank, function(a) return convolve(a, weight(), bias and bias(), attributes) end)
  end
end

--- An op that is linear along each spatial dimension, as products with matrices that the engine makes of identities.
---@param g dl.export.Builder
---@param x dl.export.Operand
---@param rank integer
---@param along fun(rows: dl.Tensor, axis: integer): dl.Tensor the op's form for [n, c, length]
---@return string
local function separable(g, x, rank, along)
  local name = x()
  for axis, size in ipairs(spatial(g, x, rank)) do
    local matrix = along(dl.eye(size, { dtype = x.dtype, device = "cpu" }):unsqueeze(0), axis):select(0, 0)
    name = axis == rank and g.MatMul(name, g:tensor(matrix)) or g.MatMul(g:tensor(matrix:t()), name)
  end
  return name
end

--- The windows' sizes, if the result's divide the input's.
---@param g dl.export.Builder
---@param y dl.export.Operand
---@param x dl.export.Operand
---@param rank integer
---@return integer[]?
local function even_windows(g, y, x, rank)
  local sizes, counts = spatial(g, x, rank), spatial(g, y, rank)
  for axis = 1, rank do
    sizes[axis] = sizes[axis] / counts[axis]
    if sizes[axis] % 1 ~= 0 then return nil end
  end
  return sizes
end

for rank = 1, 2 do
  local function max_pool(g, y, x, kernel, stride, padding, dilation)
    stride, padding, dilation = stride or kernel, padding or shapes.filled(rank, 0), dilation or shapes.filled(rank, 1)
    local sizes, counts, pads = spatial(g, x, rank), spatial(g, y, rank), { unpack(padding) }
    for axis = 1, rank do -- runtimes disagree about ceil_mode, so the last window gets the padding that it needs
      local reach = (counts[axis] - 1) * stride[axis] + dilation[axis] * (kernel[axis] - 1) + 1
      pads[rank + axis] = math.max(g:fixed(reach - sizes[axis] - padding[axis]), padding[axis])
      if pads[rank + axis] >= kernel[axis] then g:refuse("with this dilation and ceil_mode") end
    end
    return batched(g, x, rank, function(a)
      local values, places = g:node("MaxPool", y.count, a,
        { kernel_shape = kernel, strides = stride, pads = pads, dilations = dilation })
      return values, places and g.Mod(places, g:scalar(sizes[1] * (sizes[2] or 1), "int64"))
    end)
  end

  local function avg_pool(g, _, x, kernel, stride, padding, ceil_mode, count_include_pad, divisor)
    stride, padding = stride or kernel, padding or shapes.filled(rank, 0)
    if ceil_mode or divisor ~= 0 then
      return separable(g, x, rank, function(rows, axis)
        local own = divisor ~= 0 and (axis == 1 and g:fixed(divisor) or 1) or nil
        return dl.avg_pool1d(rows, g:fixed(kernel[axis]), g:fixed(stride[axis]), g:fixed(padding[axis]), ceil_mode,
          count_include_pad, own)
      end)
    end
    local pads = { unpack(padding) }
    for axis = 1, rank do pads[rank + axis] = padding[axis] end
    return batched(g, x, rank, function(a)
      return g.AveragePool(a,
        { kernel_shape = kernel, strides = stride, pads = pads, count_include_pad = count_include_pad and 1 or 0 })
    end)
  end

  writers[("max_pool%dd"):format(rank)], writers[("avg_pool%dd"):format(rank)] = max_pool, avg_pool

  writers[("adaptive_max_pool%dd"):format(rank)] = function(g, y, x)
    return max_pool(g, y, x, even_windows(g, y, x, rank) or g:refuse("to a size that does not divide the input's"))
  end

  writers[("adaptive_avg_pool%dd"):format(rank)] = function(g, y, x, counts)
    if counts[1] == 1 and counts[rank] == 1 then return batched(g, x, rank, g.GlobalAveragePool) end
    local kernel = even_windows(g, y, x, rank)
    if kernel then return avg_pool(g, y, x, kernel, false, false, false, true, 0) end
    return separable(g, x, rank, function(rows, axis) return dl.adaptive_avg_pool1d(rows, counts[axis]) end)
  end
end

local MODES = { [C.DLR_INTERPOLATE_NEAREST] = "nearest", [C.DLR_INTERPOLATE_NEAREST_EXACT] = "nearest-exact",
  [C.DLR_INTERPOLATE_LINEAR] = "linear", [C.DLR_INTERPOLATE_AREA] = "area" }

function writers.interpolate(g, y, x, sizes, factors, code, align_corners)
  local rank, mode = #x.shape - 2, MODES[code]
  local ratios, is_whole = even_windows(g, x, y, rank), true
  for axis, ratio in ipairs(factors and ratios or {}) do
    is_whole = is_whole and ratio == (factors[axis] or factors[1])
  end
  if ratios and is_whole and mode ~= "area" then -- at other ratios, runtimes round positions in ways of their own
    local scales = g:constant({ 1, 1, unpack(ratios) }, "float32")
    return g.Resize(x(), false, scales, mode ~= "linear"
      and { mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor" }
      or { mode = "linear", coordinate_transformation_mode = align_corners and "align_corners" or "half_pixel" })
  end
  return separable(g, x, rank, function(rows, axis)
    return dl.interpolate(rows, { size = sizes and (sizes[axis] or sizes[1]) or nil, mode = mode,
      scale_factor = factors and g:fixed(factors[axis] or factors[1]) or nil, align_corners = align_corners })
  end)
end

-- Normalisation

---@param g dl.export.Builder
---@param a string
---@param axes integer[]
---@param eps number
---@return string
local function standardised(g, a, axes, eps)
  local deviation = g.Sub(a, g.ReduceMean(a, axes))
  return g.Div(deviation, g.Sqrt(g.Add(g.ReduceMean(g.Mul(deviation, deviation), axes), eps)))
end

---@param g dl.export.Builder
---@param y dl.export.Operand
---@param a string
---@param weight dl.export.Operand|false
---@param bias dl.export.Operand|false
---@return string
local function scaled_by_channel(g, y, a, weight, bias)
  local shape = shapes.filled(#y.shape, 1, 1, -1)
  if weight then a = g.Mul(a, g.Reshape(weight(y.dtype), shape)) end
  return bias and g.Add(a, g.Reshape(bias(y.dtype), shape)) or a
end

function writers.batch_norm(g, y, x, mean, variance, weight, bias, training, _, eps)
  if training then
    if mean then g:refuse("that updates its statistics") end
    return scaled_by_channel(g, y, standardised(g, x(), { 0, unpack(shapes.span(2, #x.shape)) }, eps), weight, bias)
  end
  return g.BatchNormalization(x(), weight and weight(y.dtype) or g.Expand(1, mean.shape),
    bias and bias(y.dtype) or g.Expand(0, mean.shape), mean(y.dtype), variance(y.dtype), { epsilon = eps })
end

function writers.group_norm(g, y, x, groups, weight, bias, eps)
  local normalised = standardised(g, g.Reshape(x(), { 0, groups, -1 }), { 2 }, eps)
  return scaled_by_channel(g, y, g:reshape(normalised, y.shape), weight, bias)
end

function writers.layer_norm(g, y, x, shape, weight, bias, eps)
  return g.LayerNormalization(x(), weight and weight(y.dtype) or g.Expand(1, shape), bias and bias(y.dtype),
    { axis = -#shape, epsilon = eps })
end

for name, kind in pairs({ softmax = "Softmax", log_softmax = "LogSoftmax" }) do
  writers[name] = function(g, y, x, dim)
    return #x.shape > 0 and g[kind](x(), { axis = dim }) or g:reshape(g[kind](shapes.raised(g, x)), y.shape)
  end
end

-- The losses that serve as scores

for name, error_of in pairs({
  mse_loss = function(g, difference) return g.Mul(difference, difference) end,
  l1_loss = function(g, difference) return g.Abs(difference) end,
}) do
  writers[name] = function(g, y, x, target, reduction)
    local errors = error_of(g, g.Sub(x(y.dtype), target(y.dtype)))
    if reduction == C.DLR_LOSS_NONE then return errors end
    return (reduction == C.DLR_LOSS_MEAN and g.ReduceMean or g.ReduceSum)(errors, { keepdims = 0 })
  end
end

return writers
