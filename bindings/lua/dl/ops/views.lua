--- Views, copies and assignment.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

local C, call, sizes = native.C, native.call, native.sizes

-- Those that take the C function's own arguments.
for signature, action in pairs({
  --- dl.detach: Shares the memory, but passes no gradient back.
  ["detach(input: tensor)"] = C.dlr_detach,
  --- dl.clone: A writable copy in the same memory order, through which gradients flow.
  ["clone(input: tensor)"] = C.dlr_clone,
  --- dl.narrow: A view of `length` slices along `dim`, from `start` on.
  ["narrow(input: tensor, dim: int, start: int, length: int)"] = C.dlr_narrow,
  --- dl.select: A view of one slice, without `dim`. Python's x[i] is x:select(0, i).
  ["select(input: tensor, dim: int, index: int)"] = C.dlr_select,
  --- dl.transpose: A view with two dimensions exchanged.
  ["transpose(input: tensor, dim0: int, dim1: int)"] = C.dlr_transpose,
  --- dl.unsqueeze: A view with a new dimension of size 1 at `dim`.
  ["unsqueeze(input: tensor, dim: int)"] = C.dlr_unsqueeze,
  --- dl.unfold: A view of all windows of `size` elements, `step` apart, each along a new last dimension. This is
  --- Tensor.unfold, and not the im2col of torch.nn.functional.
  ["unfold(input: tensor, dimension: int, size: int, step: int)"] = C.dlr_unfold,
  --- dl.flatten: Merges a run of dimensions. It may copy, so writing to its result is an error.
  ["flatten(input: tensor, start_dim: int = 0, end_dim: int = -1)"] = C.dlr_flatten,
}) do
  define.both(signature, function(...) return call(action, ...) end)
end

-- Those that take a list.
for signature, action in pairs({
  --- dl.reshape: The same elements in another shape, where one size may be -1. It may copy, so unlike in PyTorch
  --- writing to its result is an error.
  ["reshape(input: tensor, shape: sizes)"] = C.dlr_reshape,
  --- dl.view: As dl.reshape, but writable if it shares memory. Where PyTorch's would fail, it copies.
  ["view(input: tensor, shape: sizes)"] = C.dlr_view_as_shape,
  --- dl.permute: A view whose dimension k is the input's dims[k].
  ["permute(input: tensor, dims: sizes)"] = C.dlr_permute,
  --- dl.expand, dl.broadcast_to: A view that repeats dimensions of size 1 without copying; -1 keeps a size.
  ["expand(input: tensor, size: sizes)"] = C.dlr_expand,
  ["broadcast_to(input: tensor, size: sizes)"] = C.dlr_expand,
  --- dl.squeeze: A view without the dimensions of size 1, or without those of them in `dim`.
  ["squeeze(input: tensor, dim: sizes?)"] = C.dlr_squeeze,
}) do
  define.both(signature, function(x, list) return call(action, x, sizes(list)) end)
end

--- Tensor.reshape_as, Tensor.view_as, Tensor.expand_as: Reshapes, views or expands to the shape of `other`.
for name, action in pairs({ reshape_as = C.dlr_reshape, view_as = C.dlr_view_as_shape, expand_as = C.dlr_expand }) do
  Tensor[name] = op(
    name .. "(input: tensor, other: tensor)",
    function(x, other) return call(action, x, C.dlr_shape(other), C.dlr_ndim(other)) end
  )
end

--- A view of start:stop:step along `dim`, by Python's rules; the step is positive. x[:, 1:5] is x:slice(1, 1, 5).
define.both(
  "slice(input: tensor, dim: int = 0, start: int = 0, stop: int?, step: int = 1)",
  function(x, dim, start, stop, step) return call(C.dlr_slice, x, dim, start, stop or (2 ^ 62), step) end
)

--- A view of a matrix with rows and columns exchanged. A vector stays as it is.
define.both("t(input: tensor)", function(x)
  if C.dlr_ndim(x) > 2 then errors.raise("t: expected at most 2 dimensions, got %d; use transpose", C.dlr_ndim(x)) end
  return call(C.dlr_transpose, x, 0, -1)
end)

--- Splits one dimension into several, of which one size may be -1.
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

--- A view with one dimension moved, and the others in their order.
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

--- The tensor itself if it is row-major, and else a row-major copy. No op needs this.
---@return dl.Tensor
function Tensor:contiguous()
  local x = native.pointer(self, "contiguous")
  return C.dlr_is_contiguous(x) and self or call(C.dlr_contiguous, x)
end

--- Assigns `src`, which is broadcast and converted, and may be on another device. Python's x[i] = y is x:select(0,
--- i):copy_(y).
define.in_place("copy_(input: tensor, src: value)", function(x, source) native.run(C.dlr_copy_, x, source) end)
--- Sets every element to one value.
define.in_place("fill_(input: tensor, value: value)", function(x, value)
  if C.dlr_numel(value) ~= 1 then errors.raise("fill_: expected one value; copy_ assigns several") end
  native.run(C.dlr_assign, "fill_", x, value)
end)
--- Sets every element to 0.
define.in_place("zero_(input: tensor)", function(x) native.run(C.dlr_assign, "zero_", x, native.number(0)) end)
