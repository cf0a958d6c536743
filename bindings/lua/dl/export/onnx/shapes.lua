--- What the writers of ONNX share about dimensions.
local shapes = {}

--- `dim` counted from 0.
---@param x dl.export.Operand
---@param dim integer
---@return integer
function shapes.axis(x, dim) return dim % math.max(1, #x.shape) end

--- The dimensions from `first` up to, but without, `stop`.
---@param first integer
---@param stop integer
---@return integer[]
function shapes.span(first, stop)
  local dims = {}
  for dim = first, stop - 1 do dims[#dims + 1] = dim end
  return dims
end

--- `count` times `fill`, but for `value` at `axis`.
---@param count integer
---@param fill integer
---@param axis integer?
---@param value dl.export.Number?
---@return dl.export.Number[]
function shapes.filled(count, fill, axis, value)
  local list = {}
  for dim = 0, count - 1 do list[dim + 1] = dim == axis and value or fill end
  return list
end

--- The name of `x` in the given type, with one dimension if it has none: most of ONNX's ops with an axis need that.
---@param g dl.export.Builder
---@param x dl.export.Operand
---@param dtype string?
---@return string
function shapes.raised(g, x, dtype) return #x.shape == 0 and g.Unsqueeze(x(dtype), { 0 }) or x(dtype) end

--- The type to compute in: runtimes lack most ops for bool and the narrow integers.
---@param dtype string
---@return string
function shapes.working(dtype) return dtype:find("float") and dtype or "int64" end

return shapes
