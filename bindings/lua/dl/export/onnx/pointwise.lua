--- The element-wise functions in ONNX. A formula takes the builder and its operands' names, all of the working type.
local dl = require("dl.namespace")
local shapes = require("dl.export.onnx.shapes")

local writers = {}

--- The type that the engine promotes the operands to.
---@param operands dl.export.Operand[]
---@return string
local function promoted(operands)
  local result
  for _, x in ipairs(operands) do
    local stand_in = x.number and x.dtype ~= "bool" and (x.dtype == "int64" and 1 or 0.5)
      or dl.zeros(#x.shape > 0 and { 1 } or {}, { dtype = x.dtype, device = "cpu" })
    result = result and dl.where(dl.tensor(true, { device = "cpu" }), result, stand_in) or stand_in
  end
  return dl.is_tensor(result) and result:dtype() or "float32"
end

---@param name string
---@param is_test boolean
---@param formula string|function the name of ONNX's op, if that takes the same operands
---@param for_integers string|function|nil where that differs
local function define(name, is_test, formula, for_integers)
  writers[name] = function(g, y, ...)
    local operands = { ... }
    g.dtype = shapes.working(is_test and promoted(operands) or y.dtype)
    local chosen, names = g.dtype == "int64" and for_integers or formula, {}
    for index, x in ipairs(operands) do names[index] = x(g.dtype) end
    local result = type(chosen) == "string" and g[chosen](unpack(names)) or chosen(g, unpack(names))
    return g:cast(result, is_test and "bool" or g.dtype, y.dtype)
  end
end

local function truncated(g, a) return g.Mul(g.Sign(a), g.Floor(g.Abs(a))) end
local function holds(g, a) return g:cast(a, g.dtype, "bool") end
local function constantly(answer)
  return function(g, a) return g.Expand(g:scalar(answer, "bool"), g.Shape(a)) end
end

for kind in ("Neg Abs Sign Sqrt Reciprocal Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Erf Sigmoid Add Sub Mul "
  .. "Div Pow"):gmatch("%S+") do
  define(kind:lower(), false, kind)
end

for name, formulas in pairs({
  floor = { "Floor", "Identity" },
  ceil = { "Ceil", "Identity" },
  round = { "Round", "Identity" },
  trunc = { truncated, "Identity" },
  relu = { "Relu", function(g, a) return g.Max(a, 0) end },
  minimum = { "Min" },
  maximum = { "Max" },
  clamp_min = { "Max" },
  clamp_max = { "Min" },
  clamp = { function(g, a, low, high) return g.Min(g.Max(a, low), high) end },
  square = { function(g, a) return g.Mul(a, a) end },
  rsqrt = { function(g, a) return g.Reciprocal(g.Sqrt(a)) end },
  expm1 = { function(g, a) return g.Mul(g.Tanh(g.Mul(a, 0.5)), g.Add(g.Exp(a), 1)) end },
  log1p = { function(g, a)
    return g.Where(g.Less(g.Abs(a), 0.5), g.Mul(g.Atanh(g.Div(a, g.Add(a, 2))), 2), g.Log(g.Add(a, 1)))
  end },
  log2 = { function(g, a) return g.Div(g.Log(a), math.log(2)) end },
  log10 = { function(g, a) return g.Div(g.Log(a), math.log(10)) end },
  silu = { function(g, a) return g.Mul(a, g.Sigmoid(a)) end },
  gelu = { function(g, a) return g.Mul(g.Mul(a, g.Add(g.Erf(g.Div(a, math.sqrt(2))), 1)), 0.5) end },
  gelu_tanh = { function(g, a)
    local inner = g.Mul(g.Add(a, g.Mul(g.Pow(a, 3), 0.044715)), math.sqrt(2 / math.pi))
    return g.Mul(g.Mul(a, 0.5), g.Add(g.Tanh(inner), 1))
  end },
  elu = { function(g, a, alpha) return g.Where(g.Greater(a, 0), a, g.Mul(g.Sub(g.Exp(a), 1), alpha)) end },
  leaky_relu = { function(g, a, slope) return g.Where(g.Greater(a, 0), a, g.Mul(a, slope)) end },
  softplus = { function(g, a, beta, threshold)
    local scaled = g.Mul(a, beta)
    return g.Where(g.Greater(scaled, threshold), a, g.Div(g.Softplus(scaled), beta))
  end },
  lerp = { function(g, a, b, weight) return g.Add(a, g.Mul(weight, g.Sub(b, a))) end },
  add_scaled = { function(g, a, b, factor) return g.Add(a, g.Mul(b, factor)) end },
  trunc_divide = { function(g, a, b) return truncated(g, g.Div(a, b)) end, "Div" },
  floor_divide = {
    function(g, a, b) return g.Floor(g.Div(a, b)) end,
    function(g, a, b) return g.Div(g.Sub(a, g.Mod(a, b)), b) end,
  },
  fmod = {
    function(g, a, b) return g.Mod(a, b, { fmod = 1 }) end,
    function(g, a, b) return g.Sub(a, g.Mul(g.Div(a, b), b)) end,
  },
  remainder = { function(g, a, b)
    local rest = g.Mod(a, b, { fmod = 1 })
    return g.Where(g.Less(g.Mul(g.Sign(rest), g.Sign(b)), 0), g.Add(rest, b), rest)
  end, "Mod" },
  atan2 = { function(g, a, b)
    local angle = g.Where(g.And(g.Equal(a, 0), g.Equal(b, 0)), 0, g.Atan(g.Div(a, b)))
    return g.Where(g.Less(b, 0), g.Add(angle, g.Where(g.Less(a, 0), -math.pi, math.pi)), angle)
  end },
}) do
  define(name, false, formulas[1], formulas[2])
end

for name, formulas in pairs({
  eq = { "Equal" },
  lt = { "Less" },
  le = { "LessOrEqual" },
  gt = { "Greater" },
  ge = { "GreaterOrEqual" },
  ne = { function(g, a, b) return g.Not(g.Equal(a, b)) end },
  isnan = { "IsNaN", constantly(0) },
  isinf = { "IsInf", constantly(0) },
  isfinite = { function(g, a) return g.Not(g.Or(g.IsNaN(a), g.IsInf(a))) end, constantly(1) },
  logical_not = { function(g, a) return g.Not(holds(g, a)) end },
  logical_and = { function(g, a, b) return g.And(holds(g, a), holds(g, b)) end },
  logical_or = { function(g, a, b) return g.Or(holds(g, a), holds(g, b)) end },
  logical_xor = { function(g, a, b) return g.Xor(holds(g, a), holds(g, b)) end },
}) do
  define(name, true, formulas[1], formulas[2])
end

function writers.where(g, y, condition, a, b)
  local dtype = shapes.working(y.dtype)
  return g:cast(g.Where(condition(), a(dtype), b(dtype)), dtype, y.dtype)
end

function writers.masked_fill(g, y, x, mask, value) return writers.where(g, y, mask, value, x) end

-- Runtimes fuse these with the convolution before them.
for name, kind in pairs({ leaky_relu = "LeakyRelu", elu = "Elu" }) do
  local general = writers[name]
  writers[name] = function(g, y, x, alpha)
    if type(alpha.number) ~= "number" then return general(g, y, x, alpha) end
    return g[kind](x(y.dtype), { alpha = alpha.number })
  end
end

function writers.nan_to_num(g, y, x, nan, high, low)
  if not y.dtype:find("float") then return x() end
  local a = x()
  return g.Where(g.IsNaN(a), nan, g.Where(g.IsInf(a), g.Where(g.Greater(a, 0), high, low), a))
end

return writers
