--- Pooling, normalisation, dropout, look-ups and losses, with the signatures of torch.nn.functional.
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, call = native.C, native.call

--- An option of a pooling op as a C array with an entry per spatial dimension; one number serves for all.
---@param name string
---@param role string
---@param rank integer
---@param list integer[]?
---@return ffi.cdata*?
local function axes(name, role, rank, list)
  if not list then return nil end
  if #list ~= 1 and #list ~= rank then
    errors.raise("%s: expected %s to be one number or a list of %d, got a list of %d", name, role, rank, #list)
  end
  return (native.sizes({ list[1], list[#list] }))
end

--- dl.max_pool1d, dl.max_pool2d: The largest value of each window. `stride` is by default the window's size. With
--- `return_indices`, their positions are a second result.
--- dl.avg_pool1d, dl.avg_pool2d: The mean of each window. `stride` is by default the window's size.
--- dl.adaptive_max_pool1d, dl.adaptive_max_pool2d: Max pooling with the windows that give `output_size`.
--- dl.adaptive_avg_pool1d, dl.adaptive_avg_pool2d: Average pooling with the windows that give `output_size`.
for rank = 1, 2 do
  local max, avg = ("max_pool%dd"):format(rank), ("avg_pool%dd"):format(rank)
  local adaptive_max, adaptive_avg = "adaptive_" .. max, "adaptive_" .. avg
  local max_pool = C["dlr_" .. max]
  local window = "(input: tensor, kernel_size: ints, stride: ints?, padding: ints?, "

  dl[max] = op(
    max .. window .. "dilation: ints?, ceil_mode: bool = false, return_indices: bool = false)",
    function(x, size, stride, padding, dilation, ceil_mode, return_indices)
      size, stride = axes(max, "kernel_size", rank, size), axes(max, "stride", rank, stride)
      padding, dilation = axes(max, "padding", rank, padding), axes(max, "dilation", rank, dilation)
      if not return_indices then return call(max_pool, x, size, stride, padding, dilation, ceil_mode, nil) end
      return native.call_pair(max_pool, x, size, stride, padding, dilation, ceil_mode, native.FURTHER)
    end
  )

  dl[avg] = op(
    avg .. window .. "ceil_mode: bool = false, count_include_pad: bool = true, divisor_override: int?)",
    function(x, size, stride, padding, ceil_mode, count_include_pad, divisor)
      if divisor == 0 then errors.raise("%s: expected a divisor_override other than 0", avg) end
      size, stride = axes(avg, "kernel_size", rank, size), axes(avg, "stride", rank, stride)
      padding = axes(avg, "padding", rank, padding)
      return call(C["dlr_" .. avg], x, size, stride, padding, ceil_mode, count_include_pad, divisor or 0)
    end
  )

  dl[adaptive_max] = op(
    adaptive_max .. "(input: tensor, output_size: ints, return_indices: bool = false)",
    function(x, size, return_indices)
      size = axes(adaptive_max, "output_size", rank, size)
      if return_indices then return native.call_pair(C["dlr_" .. adaptive_max], x, size, native.FURTHER) end
      return call(C["dlr_" .. adaptive_max], x, size, nil)
    end
  )

  dl[adaptive_avg] = op(adaptive_avg .. "(input: tensor, output_size: ints)", function(x, size)
    return call(C["dlr_" .. adaptive_avg], x, axes(adaptive_avg, "output_size", rank, size))
  end)
end

local MODES = {
  nearest = { code = C.DLR_INTERPOLATE_NEAREST },
  ["nearest-exact"] = { code = C.DLR_INTERPOLATE_NEAREST_EXACT },
  linear = { code = C.DLR_INTERPOLATE_LINEAR, ndim = 3 },
  bilinear = { code = C.DLR_INTERPOLATE_LINEAR, ndim = 4 },
  area = { code = C.DLR_INTERPOLATE_AREA },
}

---@param scale_factor any
---@return ffi.cdata* factors
---@return integer count
local function scale_factors(scale_factor)
  local list = type(scale_factor) == "table" and not dl.is_tensor(scale_factor) and scale_factor or { scale_factor }
  local factors = ffi.new("double[?]", #list)
  for k = 1, #list do
    if type(list[k]) ~= "number" then
      errors.raise("interpolate: expected scale_factor to be a number or a list of numbers, got a %s", type(list[k]))
    end
    factors[k - 1] = list[k]
  end
  return factors, #list
end

--- Resizes [n, c, length] or [n, c, h, w], to `size` or by `scale_factor`. The modes are "nearest", "nearest-exact",
--- "linear", "bilinear" and "area"; there is no bicubic one.
dl.interpolate = op(
  'interpolate(input: tensor, size: ints?, scale_factor: any?, mode: string = "nearest", align_corners: bool = false)',
  function(x, size, scale_factor, name, align_corners)
    local mode, ndim = MODES[name], C.dlr_ndim(x)
    if not mode then
      errors.raise("interpolate: expected mode nearest, nearest-exact, linear, bilinear or area, got %q", name)
    elseif mode.ndim and mode.ndim ~= ndim then
      errors.raise("interpolate: mode %q expects input of %d dimensions, got %d", name, mode.ndim, ndim)
    end
    local sizes, factors, count = nil, nil, 0
    if size then sizes, count = native.sizes(size) end
    if type(scale_factor) ~= "nil" then factors, count = scale_factors(scale_factor) end
    return call(C.dlr_interpolate, x, sizes, factors, count, mode.code, align_corners)
  end
)

--- Binds a C function that takes the signature's arguments as they are.
---@param signature string
---@return function
local function direct(signature)
  local fn = C["dlr_" .. signature:match("^[%w_]+")]
  return op(signature, function(...) return call(fn, ...) end)
end

--- dl.batch_norm: Normalises each channel of [n, c, ...] by the running statistics or, in training, by the batch's,
--- towards which it moves the running ones in place.
dl.batch_norm = direct(
  "batch_norm(input: tensor, running_mean: tensor?, running_var: tensor?, weight: tensor?, bias: tensor?, "
    .. "training: bool = false, momentum: number = 0.1, eps: number = 1e-5)"
)
--- Normalises each sample of [n, c, ...] over groups of adjacent channels, then scales and shifts each channel.
dl.group_norm = direct("group_norm(input: tensor, num_groups: int, weight: tensor?, bias: tensor?, eps: number = 1e-5)")

--- Gives mean 0 and variance 1 over the last dimensions, whose sizes are `normalized_shape`, then scales and shifts.
dl.layer_norm = op(
  "layer_norm(input: tensor, normalized_shape: ints, weight: tensor?, bias: tensor?, eps: number = 1e-5)",
  function(x, shape, weight, bias, eps)
    local sizes, count = native.sizes(shape)
    return call(C.dlr_layer_norm, x, sizes, count, weight, bias, eps)
  end
)

--- Divides by the p-norm over `dim`, which is 1 by default, or by `eps` if that is larger.
dl.normalize = op("normalize(input: tensor, p: number = 2, dim: ints?, eps: number = 1e-12)", function(x, p, dim, eps)
  local dims, count = native.sizes(dim or { 1 })
  return call(C.dlr_normalize, x, p, dims, count, eps)
end)

--- Turns scores into probabilities that sum to 1 along `dim`, which is required.
define.both("softmax(input: tensor, dim: int)", function(x, dim) return call(C.dlr_softmax, x, dim) end)
--- The logarithm of dl.softmax, without its overflow and underflow.
define.both("log_softmax(input: tensor, dim: int)", function(x, dim) return call(C.dlr_log_softmax, x, dim) end)

--- In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p). Ranks with one seed drop
--- different elements.
dl.dropout = direct("dropout(input: tensor, p: number = 0.5, training: bool = true)")
--- As dl.dropout, for whole channels of [n, c, h, w] or [n, c, length].
dl.dropout2d = direct("dropout2d(input: tensor, p: number = 0.5, training: bool = true)")

--- Labels, counted from 0, as int64 [..., num_classes] with a single 1 each. By default it reads the largest label.
dl.one_hot = direct("one_hot(input: tensor, num_classes: int = -1)")

--- The rows of `weight` at the indices in `input`, counted from 0. Row `padding_idx` gets no gradient. The gradient is
--- dense.
dl.embedding = op("embedding(input: tensor, weight: tensor, padding_idx: int?)", function(indices, weight, padding_idx)
  return call(C.dlr_embedding, indices, weight, padding_idx and (native.sizes({ padding_idx })))
end)

local REDUCTIONS = { mean = C.DLR_LOSS_MEAN, sum = C.DLR_LOSS_SUM, none = C.DLR_LOSS_NONE }

---@param name string
---@param reduction string
---@return integer
local function reduction_code(name, reduction)
  return REDUCTIONS[reduction] or errors.raise("%s: expected reduction mean, sum or none, got %q", name, reduction)
end

--- dl.mse_loss, dl.l1_loss: The squared or the absolute differences, reduced by "mean", "sum" or "none". Shapes that
--- differ are an error, where PyTorch warns and broadcasts.
for _, name in ipairs({ "mse_loss", "l1_loss" }) do
  local fn = C["dlr_" .. name]
  dl[name] = op(name .. '(input: tensor, target: tensor, reduction: string = "mean")', function(x, target, reduction)
    return call(fn, x, target, reduction_code(name, reduction))
  end)
end

--- Half the squared difference up to `delta`, and linear with the slope `delta` beyond.
dl.huber_loss = op(
  'huber_loss(input: tensor, target: tensor, reduction: string = "mean", delta: number = 1)',
  function(x, target, reduction, delta)
    return call(C.dlr_huber_loss, x, target, reduction_code("huber_loss", reduction), delta)
  end
)

--- The squared difference over 2 * beta up to `beta`, and linear with the slope 1 beyond.
dl.smooth_l1_loss = op(
  'smooth_l1_loss(input: tensor, target: tensor, reduction: string = "mean", beta: number = 1)',
  function(x, target, reduction, beta)
    return call(C.dlr_smooth_l1_loss, x, target, reduction_code("smooth_l1_loss", reduction), beta)
  end
)

local WEIGHTED = "(input: tensor, target: tensor, weight: tensor?, "

--- dl.binary_cross_entropy: The log loss of probabilities against targets. A value outside [0, 1] is an error.
dl.binary_cross_entropy = op(
  "binary_cross_entropy" .. WEIGHTED .. 'reduction: string = "mean")',
  function(x, target, weight, reduction)
    return call(C.dlr_binary_cross_entropy, x, target, weight, reduction_code("binary_cross_entropy", reduction))
  end
)

--- dl.binary_cross_entropy_with_logits: The log loss of sigmoid(input), without overflow. `pos_weight` scales the term
--- of the positive class.
dl.binary_cross_entropy_with_logits = op(
  "binary_cross_entropy_with_logits" .. WEIGHTED .. 'reduction: string = "mean", pos_weight: tensor?)',
  function(x, target, weight, reduction, pos_weight)
    local code = reduction_code("binary_cross_entropy_with_logits", reduction)
    return call(C.dlr_binary_cross_entropy_with_logits, x, target, weight, code, pos_weight)
  end
)

--- dl.nll_loss: Minus the log probability in `input` [n, classes, ...] of each label, counted from 0. If all labels are
--- ignored the mean is 0, where PyTorch gives NaN.
dl.nll_loss = op(
  "nll_loss" .. WEIGHTED .. 'ignore_index: int = -100, reduction: string = "mean")',
  function(x, target, weight, ignore_index, reduction)
    return call(C.dlr_nll_loss, x, target, weight, ignore_index, reduction_code("nll_loss", reduction))
  end
)

--- dl.cross_entropy: The log loss of logits [n, classes, ...] against integer labels, counted from 0, or against
--- probabilities. If all labels are ignored the mean is 0, where PyTorch gives NaN.
dl.cross_entropy = op(
  "cross_entropy" .. WEIGHTED .. 'ignore_index: int = -100, reduction: string = "mean", label_smoothing: number = 0)',
  function(x, target, weight, ignore_index, reduction, label_smoothing)
    local code = reduction_code("cross_entropy", reduction)
    return call(C.dlr_cross_entropy, x, target, weight, ignore_index, code, label_smoothing)
  end
)
