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

for name in ("amin amax any all logsumexp argmin argmax"):gmatch("%S+") do
  local action = C["dlr_" .. name]
  define.both(("%s(%s)"):format(name, OVER), function(...) return reduce(action, ...) end)
end

for name in ("sum prod mean"):gmatch("%S+") do
  local action = C["dlr_" .. name]
  define.both(("%s(%s, dtype: dtype?)"):format(name, OVER), function(x, dims, keepdim, dtype)
    if not dtype then return reduce(action, x, dims, keepdim) end
    local y = reduce(action, native.pointer(call(C.dlr_cast, x, dtype)), dims, keepdim)
    return call(C.dlr_cast, native.pointer(y), dtype)
  end)
end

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

define.both("norm(input: tensor, p: any = 2, dim: ints?, keepdim: bool = false)", function(x, p, dims, keepdim)
  if type(p) ~= "number" and p ~= "fro" then
    errors.raise("norm: expected a number or 'fro' for p, got %s", native.describe(p))
  end
  return reduce(C.dlr_norm, x, dims, keepdim, p == "fro" and 2 or p)
end)

-- As in PyTorch, these are three ops: the extreme of all, the extremes along `dim` with their indices, and the
-- element-wise extreme of two tensors.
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
