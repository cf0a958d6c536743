--- Reductions and sorting in ONNX.
local shapes = require("dl.export.onnx.shapes")

local axis_of, raised, working = shapes.axis, shapes.raised, shapes.working

local writers = {}

--- Defines an op from `formula`, which takes the builder, the input's name, a function that applies one of ONNX's
--- reductions and keeps the dimensions, and the op's last argument.
---@param name string
---@param formula fun(g: dl.export.Builder, a: string, reduce: (fun(op: string, a: string): string), last: any): string
local function define(name, formula)
  writers[name] = function(g, y, x, dims, keepdim, last)
    local axes = #x.shape > 0 and dims and #dims > 0 and dims
    g.dtype = working(y.dtype)
    local a = (name == "any" or name == "all") and g:cast(x("bool"), "bool", g.dtype) or x(g.dtype)
    local result = formula(g, a, function(kind, input) return g["Reduce" .. kind](input, axes) end, last)
    return g:cast(keepdim and result or g:reshape(result, y.shape), g.dtype, y.dtype)
  end
end

for name, kind in pairs({ sum = "Sum", prod = "Prod", mean = "Mean", amin = "Min", amax = "Max", all = "Min",
  any = "Sum", logsumexp = "LogSumExp" }) do
  define(name, function(_, a, reduce) return reduce(kind, a) end)
end

local function variance(g, a, reduce, correction)
  local mean = reduce("Mean", a)
  local deviation, count = g.Sub(a, mean), g:cast(g.Div(g.Size(a), g.Size(mean)), "int64", g.dtype)
  return g.Div(reduce("SumSquare", deviation), g.Max(g.Sub(count, correction), 0))
end

define("var", variance)
define("std", function(g, ...) return g.Sqrt(variance(g, ...)) end)

define("norm", function(g, a, reduce, p)
  if g:fixed(p) == 1 or p == 2 then return reduce("L" .. p, a) end
  if p == 0 then return reduce("Sum", g:cast(g:cast(a, g.dtype, "bool"), "bool", g.dtype)) end
  if math.abs(p) == math.huge then return reduce(p > 0 and "Max" or "Min", g.Abs(a)) end
  return g.Pow(reduce("Sum", g.Pow(g.Abs(a), p)), 1 / p)
end)

function writers.normalize(g, y, x, p, dims, eps)
  return g.Div(x(), g.Max(writers.norm(g, y, x, dims, true, p), eps))
end

for name, kind in pairs({ min = "ArgMin", max = "ArgMax" }) do
  writers["arg" .. name] = function(g, y, x, dims)
    local a, count = raised(g, x, working(x.dtype)), dims and #dims or 0
    if count > 1 and count < #x.shape then g:refuse("over several dimensions") end
    return g:reshape(g[kind](count == 1 and a or g.Reshape(a, { -1 }), { axis = count == 1 and dims[1] or 0 }), y.shape)
  end
  writers[name] = function(g, y, x, dim, keepdim)
    return writers["a" .. name](g, y, x, { dim }, keepdim), writers["arg" .. name](g, y, x, { dim })
  end
end

function writers.topk(g, y, x, k, dim, largest)
  if k == 0 then g:refuse("of no elements") end
  local dtype = working(x.dtype)
  local values, indices = g:node("TopK", 2, raised(g, x, dtype), { k }, { axis = dim, largest = largest and 1 or 0 })
  return g:reshape(g:cast(values, dtype, x.dtype), y.shape), g:reshape(indices, y.shape)
end

function writers.sort(g, y, x, dim, descending)
  return writers.topk(g, y, x, x.shape[axis_of(x, dim) + 1] or 1, dim, descending)
end

function writers.argsort(...) return (select(2, writers.sort(...))) end

function writers.median(g, y, x, dim)
  local middle = math.floor((g:fixed(x.shape[axis_of(x, dim) + 1] or 1) - 1) / 2)
  local results = { writers.sort(g, { shape = #x.shape > 0 and x.shape or { 1 } }, x, dim, false) }
  for index, sorted in ipairs(results) do
    results[index] = g:reshape(g.Gather(sorted, { middle }, { axis = dim }), y.shape)
  end
  return unpack(results)
end

function writers.median_all(g, y, x)
  local count = 1
  for _, size in ipairs(x.shape) do count = count * g:fixed(size) end
  local dtype = working(x.dtype)
  local sorted = g:node("TopK", 2, g.Reshape(x(dtype), { -1 }), { math.ceil(count / 2) }, { largest = 0 })
  return g:cast(g.Gather(sorted, g:scalar(-1, "int64")), dtype, y.dtype)
end

function writers.cumsum(g, y, x, dim)
  return g:reshape(g.CumSum(raised(g, x, y.dtype), g:scalar(dim, "int64")), y.shape)
end

return writers
