--- Element-wise functions, each as dl.NAME, x:NAME and, in place, x:NAME_.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

local C, call, run = native.C, native.call, native.run

---@type table<string, integer> the engine's functions by name
local id = setmetatable({}, {
  __index = function(known, name)
    known[name] = C.dlr_function_find(name)
    return known[name]
  end,
})

--- `choose` turns the arguments into the engine's function and its three operands.
---@param name string
---@param parameters string after the input
---@param choose fun(...): integer, any, any, any
local function define_function(name, parameters, choose)
  define.both(("%s(input: value%s)"):format(name, parameters), function(...)
    local chosen, a, b, c = choose(...)
    return call(C.dlr_pointwise, chosen, a, b, c)
  end)
  define.in_place(("%s_(input: tensor%s)"):format(name, parameters), function(...)
    local chosen, a, b, c = choose(...)
    run(C.dlr_pointwise_, chosen, a, b, c)
  end)
end

---@param names string
---@param parameters string
local function define_plain(names, parameters)
  for name in names:gmatch("%S+") do
    local own = id[name]
    define_function(name, parameters, function(a, b, c) return own, a, b, c end)
  end
end

--- dl.neg: Each element with the opposite sign, as `-input` gives.
--- dl.abs: Each element's distance from 0.
--- dl.sign: -1, 0 or 1 for elements below, at or above 0.
--- dl.square: Each element times itself.
--- dl.sqrt: The square root; NaN below 0.
--- dl.rsqrt: One over the square root.
--- dl.reciprocal: One over each element.
--- dl.exp: The number e to the power of each element.
--- dl.expm1: exp(x) - 1, which stays accurate near 0.
--- dl.log, dl.log2, dl.log10: The logarithm to the base e, 2 or 10. It is -inf at 0 and NaN below.
--- dl.log1p: log(1 + x), which stays accurate near 0.
--- dl.sin, dl.cos, dl.tan: The trigonometric function of angles in radians.
--- dl.asin, dl.acos: The angle in radians that has this sine or cosine; NaN outside [-1, 1].
--- dl.atan: The angle from -π/2 to π/2 that has this tangent.
--- dl.sinh, dl.cosh: The odd or the even part of exp(x): half of exp(x) ∓ exp(-x).
--- dl.tanh: sinh(x) / cosh(x), which squashes into (-1, 1).
--- dl.erf: Gauss's error function, which rises from -1 to 1.
--- dl.floor, dl.ceil, dl.trunc: Rounds to a whole number: down, up or towards 0. The type stays.
--- dl.round: The nearest whole number, and of two the even one. There is no `decimals`.
--- dl.sigmoid: 1 / (1 + exp(-x)), which squashes into (0, 1).
--- dl.relu: max(x, 0). In place of `inplace`, there is x:relu_().
--- dl.silu: x * sigmoid(x), also known as swish.
--- dl.isnan, dl.isinf, dl.isfinite: A bool tensor of where the elements are NaN, are infinite, or are neither.
--- dl.logical_not: A bool tensor that is true where the elements are 0 or false.
define_plain(
  [[neg abs sign square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    erf floor ceil round trunc sigmoid relu silu isnan isinf isfinite logical_not]],
  ""
)

--- dl.mul: The element-wise product, as `input * other` gives.
--- dl.floor_divide: The quotient, rounded down. Among integers, dividing by 0 is an error.
--- dl.remainder: What is left by floor division, with the sign of `other`, as `input % other` gives.
--- dl.fmod: What is left by truncating division, with the sign of `input`.
--- dl.atan2: The angle of the point (other, input), from -π to π.
--- dl.minimum, dl.maximum: The smaller or the larger of each pair of elements; NaN if either is.
--- dl.eq, dl.ne, dl.lt, dl.le, dl.gt, dl.ge: Compares element by element, giving bool: =, ≠, <, ≤, > or ≥. Lua's own
--- operators cannot give a tensor, and its `==` asks whether two are the same tensor.
--- dl.logical_and, dl.logical_or, dl.logical_xor: A bool tensor of where both, either or just one are not 0.
define_plain(
  "mul floor_divide remainder fmod atan2 minimum maximum eq ne lt le gt ge logical_and logical_or logical_xor",
  ", other: value"
)

--- dl.pow: Raises to a power, as `input ^ exponent` does.
--- dl.clamp_min, dl.clamp_max: Replaces the elements that lie beyond one bound by that bound.
--- dl.lerp: input + weight * (end - input). As a keyword, `end` is written ["end"].
--- dl.leaky_relu: x above 0, and x * negative_slope below.
--- dl.elu: x above 0, and alpha * (exp(x) - 1) below.
--- dl.softplus: log(1 + exp(beta * x)) / beta, a smooth ReLU. It is x where beta * x is above `threshold`.
define_plain("pow", ", exponent: value")
define_plain("clamp_min", ", min: value")
define_plain("clamp_max", ", max: value")
define_plain("lerp", ", end: value, weight: value")
define_plain("leaky_relu", ", negative_slope: value = 0.01")
define_plain("elu", ", alpha: value = 1")
define_plain("softplus", ", beta: value = 1, threshold: value = 20")

--- dl.add, dl.sub: input ± alpha * other, with broadcasting. Beside an integer tensor a whole number counts as an
--- integer, also if it is written 2.0.
for name, sign in pairs({ add = 1, sub = -1 }) do
  define_function(name, ", other: value, alpha: number = 1", function(a, b, alpha)
    if alpha == 1 then return id[name], a, b, nil end
    return id.add_scaled, a, b, native.number(sign * alpha)
  end)
end

--- dl.div: True division, as `input / other` gives, unless `rounding_mode` is "floor" or "trunc".
define_function("div", ", other: value, rounding_mode: string?", function(a, b, mode)
  if mode and mode ~= "floor" and mode ~= "trunc" then
    errors.raise("div: expected 'floor' or 'trunc' for rounding_mode, got '%s'", mode)
  end
  return mode and id[mode .. "_divide"] or id.div, a, b, nil
end)

--- dl.gelu: x times the standard normal distribution function at x. `approximate` may be "tanh".
define_function("gelu", ', approximate: string = "none"', function(x, approximate)
  if approximate ~= "none" and approximate ~= "tanh" then
    errors.raise("gelu: expected 'none' or 'tanh' for approximate, got '%s'", approximate)
  end
  return approximate == "tanh" and id.gelu_tanh or id.gelu, x, nil, nil
end)

--- dl.clamp, dl.clip: Limits the elements to [min, max], of which one may be left out. NaN stays NaN.
for _, name in ipairs({ "clamp", "clip" }) do
  define_function(name, ", min: value?, max: value?", function(x, min, max)
    if not min and not max then errors.raise("%s: expected min, max or both", name) end
    if min and max then return id.clamp, x, min, max end
    return min and id.clamp_min or id.clamp_max, x, min or max, nil
  end)
end

--- Takes `input` where the bool `condition` holds, and else `other`. Of two Lua numbers it makes float32.
dl.where = op("where(condition: tensor, input: value?, other: value?)", function(condition, a, b)
  if not (a and b) then
    errors.raise("where: expected a condition and two values; mask:nonzero() gives the positions in a mask")
  end
  return call(C.dlr_where, condition, a, b)
end)
--- Tensor.where: Keeps the elements where the bool `condition` holds, and takes the rest from `other`.
Tensor.where = op(
  "where(input: tensor, condition: tensor, other: value)",
  function(x, condition, other) return call(C.dlr_where, condition, x, other) end
)

local LARGEST =
  { [C.DLR_FLOAT64] = (2 - 2 ^ -52) * 2 ^ 1023, [C.DLR_FLOAT16] = 65504, [C.DLR_BFLOAT16] = (2 - 2 ^ -7) * 2 ^ 127 }

--- Replaces NaN and the infinities; those by default with the type's largest and smallest finite values.
define.both("nan_to_num(input: tensor, nan: number = 0, posinf: number?, neginf: number?)", function(x, nan, high, low)
  local largest = LARGEST[tonumber(C.dlr_dtype_of(x))] or (2 - 2 ^ -23) * 2 ^ 127
  return call(C.dlr_nan_to_num, x, nan, high or largest, low or -largest)
end)

local CLOSENESS = "(input: any, other: any, rtol: number = 1e-5, atol: number = 1e-8, equal_nan: bool = false)"

---@param a dl.Tensor
---@param b dl.Tensor
---@param rtol number
---@param atol number
---@param equal_nan boolean
---@return dl.Tensor
local function isclose(a, b, rtol, atol, equal_nan)
  local same = dl.eq(a, b)
  local gap = (a:detach():double() - b:detach()):abs()
  local close = same:logical_or(gap:le(b:detach():double():abs() * rtol + atol):logical_and(gap:isfinite()))
  return equal_nan and close:logical_or(a:isnan():logical_and(b:isnan())) or close
end

---@param name string
---@param compare function
---@return function
local function of_tensors(name, compare)
  return function(a, b, ...)
    native.pointer(a, name)
    native.pointer(b, name)
    return compare(a, b, ...)
  end
end

--- dl.isclose: A bool tensor of where |input - other| ≤ atol + rtol * |other|.
--- dl.allclose: Whether dl.isclose holds everywhere, as a Lua boolean.
--- dl.equal: Whether two tensors have the same shape and values, as a Lua boolean.
define.both("isclose" .. CLOSENESS, of_tensors("isclose", isclose))
define.both("allclose" .. CLOSENESS, of_tensors("allclose", function(...) return isclose(...):all():item() end))
define.both(
  "equal(input: any, other: any)",
  of_tensors(
    "equal",
    function(a, b) return table.concat(a:shape(), " ") == table.concat(b:shape(), " ") and a:eq(b):all():item() end
  )
)
