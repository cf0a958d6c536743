--- Sums, means, extremes and norms.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

local C, call = native.C, native.call

local OVER = "input: tensor, dim: ints?, keepdim: bool = false"

---@param action any
---@param x any
---@param dims integer[]?
---@param ... any
---@return dl.Tensor
local function reduce(action, x, dims, ...)
  local array, count = native.sizes(dims)
  return call(action, x, array, count, ...)
end

--- dl.amin, dl.amax: The extreme values over `dim`, or over everything, without their indices. Ties share the gradient.
--- dl.any, dl.all: Whether some, or every, element over `dim` is not 0. The result is a tensor, which Lua takes for
--- true: write `if mask:any():item() then`.
--- dl.logsumexp: log(sum(exp(x))) over `dim`, or over everything, without overflow.
--- dl.argmin, dl.argmax: The int64 position of the first extreme along `dim`, or in the flattened tensor, counted from
--- 0.
for name in ("amin amax any all logsumexp argmin argmax"):gmatch("%S+") do
  local action = C["dlr_" .. name]
  define.both(("%s(%s)"):format(name, OVER), function(...) return reduce(action, ...) end)
end

--- dl.sum, dl.prod: Adds or multiplies over `dim`, or over everything, after converting to `dtype`. Integers give
--- int64.
--- dl.mean: The average over `dim`, or over everything. Integers need a floating-point `dtype`.
for name in ("sum prod mean"):gmatch("%S+") do
  local action = C["dlr_" .. name]
  define.both(("%s(%s, dtype: dtype?)"):format(name, OVER), function(x, dims, keepdim, dtype)
    if not dtype then return reduce(action, x, dims, keepdim) end
    local y = reduce(action, native.pointer(call(C.dlr_cast, x, dtype)), dims, keepdim)
    return call(C.dlr_cast, native.pointer(y), dtype)
  end)
end

--- dl.var, dl.std: The variance, or its root, over `dim` or over everything. It divides by the count less `correction`,
--- which is 1 unless `unbiased` is false.
for name in ("var std"):gmatch("%S+") do
  local action = C["dlr_" .. name]
  local signature = "%s(input: tensor, dim: ints?, unbiased: bool = true, keepdim: bool = false, correction: number?)"
  define.both(
    signature:format(name),
    function(x, dims, unbiased, keepdim, correction)
      return reduce(action, x, dims, keepdim, correction or unbiased and 1 or 0)
    end
  )
end

--- The vector p-norm over `dim`, or over everything. `p` may be 0, math.huge or "fro", which is 2.
define.both("norm(input: tensor, p: any = 2, dim: ints?, keepdim: bool = false)", function(x, p, dims, keepdim)
  if type(p) ~= "number" and p ~= "fro" then
    errors.raise("norm: expected a number or 'fro' for p, got %s", native.describe(p))
  end
  return reduce(C.dlr_norm, x, dims, keepdim, p == "fro" and 2 or p)
end)

-- As in PyTorch, these are three ops: the extreme of all, the extremes along `dim` with their indices, and the
-- element-wise extreme of two tensors.
--- dl.min, dl.max: The extreme of all elements. With `dim` there are two results, the extremes along it and their
--- indices: `local values, indices = x:max(1)`. With a second tensor it is dl.minimum or dl.maximum.
for name, pairwise in pairs({ min = "minimum", max = "maximum" }) do
  local along, overall = C["dlr_" .. name], C["dlr_a" .. name]
  local extreme = op(name .. "(input: tensor, dim: int?, keepdim: bool = false)", function(x, dim, keepdim)
    if dim then return native.call_pair(along, x, dim, keepdim, native.FURTHER) end
    return reduce(overall, x, nil, keepdim)
  end)
  dl[name] = function(x, other, ...)
    if native.is_tensor(other) then return dl[pairwise](x, other, ...) end
    return extreme(x, other, ...)
  end
  Tensor[name] = dl[name]
end
