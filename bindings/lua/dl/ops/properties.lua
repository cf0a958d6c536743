--- What a tensor is, and its values as Lua's.
local Tensor = require("dl.tensor")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, ctx, pointer = native.C, native.ctx, native.pointer

-- Lua's tables end at about 130 million entries.
local MAX_LIST_ENTRIES = 1e8

---@type table<integer, string>
local dtype_names = {}
--- dl.float32, dl.float64, dl.float16, dl.bfloat16: A floating-point type. Types are strings: dl.float32 is "float32".
--- dl.int8, dl.int16, dl.int32, dl.int64, dl.uint8, dl.uint16, dl.uint32: An integer type, as a string. Sums wrap.
--- dl.uint64: A type that can be stored, moved and converted, but has no arithmetic.
--- dl.bool: The type of masks and of comparisons' results, as a string.
for dtype = 0, C.DLR_DTYPE_COUNT - 1 do
  local name = ffi.string(C.dlr_dtype_name(dtype))
  dtype_names[dtype], dl[name] = name, name
end

--- dl.is_tensor: Whether a value is one of dl's tensors, for which Lua's type() says "cdata".
dl.is_tensor = native.is_tensor

local Sizes = { __tostring = function(list) return "{" .. table.concat(list, ", ") .. "}" end }

--- A plain list, but for printing as {2, 3}.
---@param array any
---@param count integer
---@return integer[]
local function list_of(array, count)
  local list = setmetatable({}, Sizes)
  for index = 1, count do
    list[index] = tonumber(array[index - 1])
  end
  return list
end

--- The sizes as a Lua list, so x:shape()[1] is x:size(0). It is a method, where PyTorch has a field.
---@return integer[]
function Tensor:shape()
  local x = pointer(self, "shape")
  return list_of(C.dlr_shape(x), C.dlr_ndim(x))
end

--- Tensor.size: The extent of `dim`, counted from 0; without one, the list of all.
--- Tensor.stride: The step in memory along `dim`, in elements; without one, the list of all.
for name, sizes_of in pairs({ size = C.dlr_shape, stride = C.dlr_strides }) do
  Tensor[name] = op(name .. "(input: tensor, dim: int?)", function(x, dim)
    local ndim = C.dlr_ndim(x)
    if not dim then return list_of(sizes_of(x), ndim) end
    if dim < -ndim or dim >= ndim then
      local shape = table.concat(list_of(C.dlr_shape(x), ndim), ", ")
      errors.raise("%s: dimension %.0f is out of range for the shape [%s]", name, dim, shape)
    end
    return tonumber(sizes_of(x)[dim % ndim])
  end)
end

--- The number of dimensions, at most 8.
---@return integer
function Tensor:dim() return C.dlr_ndim(pointer(self, "dim")) end

--- The number of elements: the product of the sizes.
---@return integer
function Tensor:numel()
  return tonumber(C.dlr_numel(pointer(self, "numel"))) --[[@as integer]]
end

--- The element type's name, such as "float32". It is a method, where PyTorch has a field.
---@return string
function Tensor:dtype() return dtype_names[tonumber(C.dlr_dtype_of(pointer(self, "dtype")))] end

--- Where the memory is. It is a method that gives a string, where PyTorch has a field.
---@return string device "cpu" or "cuda:N"
function Tensor:device() return ffi.string(C.dlr_device_of(pointer(self, "device"))) end

--- The bytes of one element.
---@return integer
function Tensor:element_size()
  return tonumber(C.dlr_dtype_size(C.dlr_dtype_of(pointer(self, "element_size")))) --[[@as integer]]
end

--- Whether the type is float32, float64, float16 or bfloat16.
---@return boolean
function Tensor:is_floating_point() return C.dlr_dtype_of(pointer(self, "is_floating_point")) <= C.DLR_BFLOAT16 end

--- Whether the memory is in row-major order without gaps. The result of a convolution is not: its channels come last.
---@return boolean
function Tensor:is_contiguous() return (C.dlr_is_contiguous(pointer(self, "is_contiguous"))) end

dl.numel, dl.is_floating_point = Tensor.numel, Tensor.is_floating_point

--- The value of a tensor with one element: a number, or true or false for bool.
---@return any
function Tensor:item()
  local x = pointer(self, "item")
  local value = native.traced(C.dlr_item)(ctx, x)
  if value ~= value and native.made_room(x) then value = C.dlr_item(ctx, x) end
  if C.dlr_error_status(ctx) ~= C.DLR_OK then native.raise_pending() end
  if C.dlr_dtype_of(x) == C.DLR_BOOL then return value ~= 0 end
  return value
end

--- The values as nested lists; for a scalar, its value.
---@return any
function Tensor:tolist()
  local shape, count, is_bool, entries = self:shape(), self:numel(), self:dtype() == "bool", 1
  for _, size in ipairs(shape) do
    entries = entries * size
    if entries > MAX_LIST_ENTRIES then
      errors.raise(
        "tolist: the shape [%s] is past the limit of %.0f entries",
        table.concat(shape, ", "),
        MAX_LIST_ENTRIES
      )
    end
  end
  local values, next_value = ffi.new("double[?]", count), 0
  native.run(C.dlr_read_numbers, pointer(self), values, count)
  ---@param dim integer
  ---@return any
  local function build(dim)
    if dim > #shape then
      next_value = next_value + 1
      if is_bool then return values[next_value - 1] ~= 0 end
      return values[next_value - 1]
    end
    local list = {}
    for index = 1, shape[dim] do
      list[index] = build(dim + 1)
    end
    return list
  end
  return build(1)
end
