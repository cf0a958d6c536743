--- Views, copies, conversions and assignment.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

local C, call, sizes = native.C, native.call, native.sizes

-- Those that take the C function's own arguments.
for signature, action in pairs({
  ["detach(input: tensor)"] = C.dlr_detach,
  ["clone(input: tensor)"] = C.dlr_clone,
  ["narrow(input: tensor, dim: int, start: int, length: int)"] = C.dlr_narrow,
  ["select(input: tensor, dim: int, index: int)"] = C.dlr_select,
  ["transpose(input: tensor, dim0: int, dim1: int)"] = C.dlr_transpose,
  ["unsqueeze(input: tensor, dim: int)"] = C.dlr_unsqueeze,
  ["unfold(input: tensor, dimension: int, size: int, step: int)"] = C.dlr_unfold,
  ["flatten(input: tensor, start_dim: int = 0, end_dim: int = -1)"] = C.dlr_flatten,
}) do
  define.both(signature, function(...) return call(action, ...) end)
end

-- Those that take a list.
for signature, action in pairs({
  ["reshape(input: tensor, shape: sizes)"] = C.dlr_reshape,
  ["view(input: tensor, shape: sizes)"] = C.dlr_view_as_shape,
  ["permute(input: tensor, dims: sizes)"] = C.dlr_permute,
  ["expand(input: tensor, size: sizes)"] = C.dlr_expand,
  ["broadcast_to(input: tensor, size: sizes)"] = C.dlr_expand,
  ["squeeze(input: tensor, dim: sizes?)"] = C.dlr_squeeze,
}) do
  define.both(signature, function(x, list) return call(action, x, sizes(list)) end)
end

for name, action in pairs({ reshape_as = C.dlr_reshape, view_as = C.dlr_view_as_shape, expand_as = C.dlr_expand }) do
  Tensor[name] = op(
    name .. "(input: tensor, other: tensor)",
    function(x, other) return call(action, x, C.dlr_shape(other), C.dlr_ndim(other)) end
  )
end

define.both(
  "slice(input: tensor, dim: int = 0, start: int = 0, stop: int?, step: int = 1)",
  function(x, dim, start, stop, step) return call(C.dlr_slice, x, dim, start, stop or (2 ^ 62), step) end
)

define.both("t(input: tensor)", function(x)
  if C.dlr_ndim(x) > 2 then errors.raise("t: expected at most 2 dimensions, got %d; use transpose", C.dlr_ndim(x)) end
  return call(C.dlr_transpose, x, 0, -1)
end)

define.both("unflatten(input: any, dim: int, sizes: ints)", function(x, dim, parts)
  native.pointer(x, "unflatten")
  local size, shape, known = x:size(dim), x:shape(), 1
  local at = dim % #shape + 1
  for _, part in ipairs(parts) do
    known = known * math.abs(part)
  end
  table.remove(shape, at)
  for index, part in ipairs(parts) do
    table.insert(shape, at + index - 1, part == -1 and known > 0 and size % known == 0 and size / known or part)
  end
  return x:view(shape)
end)

define.both("movedim(input: any, source: int, destination: int)", function(x, source, destination)
  native.pointer(x, "movedim")
  x:size(source)
  x:size(destination)
  local order = {}
  for dim = 0, x:dim() - 1 do
    if dim ~= source % x:dim() then order[#order + 1] = dim end
  end
  table.insert(order, destination % x:dim() + 1, source)
  return x:permute(order)
end)

---@return dl.Tensor
function Tensor:contiguous()
  local x = native.pointer(self, "contiguous")
  return C.dlr_is_contiguous(x) and self or call(C.dlr_contiguous, x)
end

local convert = op("to(input: any, dtype: dtype?, device: device?)", function(x, dtype)
  local tensor = native.pointer(x, "to")
  return (not dtype or C.dlr_dtype_of(tensor) == dtype) and x or call(C.dlr_cast, tensor, dtype)
end)

--- Converts to a type, a device, both, or those of another tensor. Returns the tensor itself if nothing changes.
---@param target string|dl.Tensor|{ dtype: string?, device: string? }
---@param dtype? string after a device
---@return dl.Tensor
function Tensor:to(target, dtype)
  if native.is_tensor(target) then
    return convert(self, Tensor.dtype(target --[[@as dl.Tensor]]))
  end
  local is_device = type(target) == "string" and (target == "auto" or target:find("^c[pu]") or target:find("^gpu"))
  if is_device then return convert(self, dtype, target) end
  return convert(self, target, dtype)
end

Tensor.type_as = Tensor.to

for name, target in pairs({
  float = "float32",
  double = "float64",
  half = "float16",
  bfloat16 = "bfloat16",
  byte = "uint8",
  short = "int16",
  int = "int32",
  long = "int64",
  bool = "bool",
  cpu = "cpu",
  cuda = "cuda",
}) do
  Tensor[name] = function(self) return Tensor.to(self, target) end
end

dl.float, dl.double, dl.half, dl.int, dl.long = "float32", "float64", "float16", "int32", "int64"

define.in_place("copy_(input: tensor, src: value)", function(x, source) native.run(C.dlr_copy_, x, source) end)
define.in_place("fill_(input: tensor, value: value)", function(x, value)
  if C.dlr_numel(value) ~= 1 then errors.raise("fill_: expected one value; copy_ assigns several") end
  native.run(C.dlr_assign, "fill_", x, value)
end)
define.in_place("zero_(input: tensor)", function(x) native.run(C.dlr_assign, "zero_", x, native.number(0)) end)
