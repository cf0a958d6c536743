--- Matrix products and convolutions.
local Tensor = require("dl.tensor")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, call = native.C, native.call

---@param x ffi.cdata*
---@return string
local function shape_text(x)
  local text = C.dlr_shape_text(x)
  return ffi.string(text.text)
end

--- Defines a function and a method: matmul, for operands with the given numbers of dimensions.
---@param name string
---@param other string the second argument's name
---@param left_dims integer
---@param right_dims integer
---@param multiply? fun(a: ffi.cdata*, b: ffi.cdata*): any replaces matmul
local function define_product(name, other, left_dims, right_dims, multiply)
  dl[name] = op(("%s(input: tensor, %s: tensor)"):format(name, other), function(a, b)
    if C.dlr_ndim(a) ~= left_dims or C.dlr_ndim(b) ~= right_dims then
      local message = "%s: expected operands of %d and %d dimensions, got %s and %s"
      errors.raise(message, name, left_dims, right_dims, shape_text(a), shape_text(b))
    end
    if multiply then
      return multiply(a, b)
    end
    return call(C.dlr_matmul, a, b)
  end)
  Tensor[name] = dl[name]
end

--- The matrix product, Python's `@`: [..., m, k] times [..., k, n], whose leading dimensions broadcast. A vector counts
--- as a row on the left and as a column on the right.
dl.matmul = op("matmul(input: tensor, other: tensor)", function(a, b)
  return call(C.dlr_matmul, a, b)
end)
Tensor.matmul = dl.matmul

--- dl.mm: The product of two matrices, without broadcasting.
--- dl.mv: A matrix [m, k] times a vector [k].
--- dl.dot: The sum of the products of two vectors' elements, as a scalar tensor.
--- dl.bmm: The products of matrices [b, m, k] and [b, k, n] in pairs, without broadcasting.
--- dl.outer: The matrix of all products of two vectors' elements.
define_product("mm", "mat2", 2, 2)
define_product("mv", "vec", 2, 1)
define_product("dot", "tensor", 1, 1)
define_product("bmm", "mat2", 3, 3, function(a, b)
  if C.dlr_shape(a)[0] ~= C.dlr_shape(b)[0] then
    errors.raise("bmm: expected batches of one size, got %s and %s", shape_text(a), shape_text(b))
  end
  return call(C.dlr_matmul, a, b)
end)
define_product("outer", "vec2", 1, 1, function(a, b)
  return call(C.dlr_mul, native.pointer(call(C.dlr_unsqueeze, a, 1)), b)
end)

local einsum = op("einsum(equation: string, operands: any)", function(equation, operands)
  for index = 1, table.maxn(operands) do
    native.pointer(operands[index], "einsum: operand " .. index - 1)
  end
  local pointers, count = native.pointers(operands)
  return call(C.dlr_einsum, (equation:gsub("%z", "\\0")), pointers, count)
end)

--- Sums products of tensors by an equation such as "bij,bjk->bik".
---@param equation string
---@param ... any the operands, or one list of them
---@return dl.Tensor
function dl.einsum(equation, ...)
  local first = ...
  local listed = select("#", ...) == 1 and type(first) == "table" and first[1] ~= nil
  return (einsum(equation, listed and first or { ... }))
end

--- `input` [..., in] times the transpose of `weight` [out, in], plus `bias` [out].
dl.linear = op("linear(input: tensor, weight: tensor, bias: tensor?)", function(x, weight, bias)
  return call(C.dlr_linear, x, weight, bias)
end)

local options = ffi.new("dlr_conv_options") --[[@as table]]
options.size = ffi.sizeof("dlr_conv_options")

--- Returns `value` if it is a whole number from `least` up. The engine would take 0 for the default.
---@param name string
---@param option string
---@param value any
---@param least integer
---@return integer
local function checked(name, option, value, least)
  if type(value) ~= "number" or value % 1 ~= 0 or value < least or value > 2 ^ 53 then
    errors.raise("%s: expected %s to be a whole number from %d, got %s", name, option, least, tostring(value))
  end
  return value
end

--- Sets a pair in `options` from a number, or a list with one number or one for each axis.
---@param name string
---@param axes integer
---@param option string
---@param value any
---@param least integer
local function set_pair(name, axes, option, value, least)
  local first, last = value, value
  if type(value) == "table" then
    if #value ~= 1 and #value ~= axes then
      errors.raise("%s: expected %s to be a number or a list of %d, got a list of %d", name, option, axes, #value)
    end
    first, last = value[1], value[#value]
  end
  options[option][0], options[option][1] = checked(name, option, first, least), checked(name, option, last, least)
end

--- Fills and returns the shared option struct.
---@param name string
---@param axes integer
---@param stride integer[]
---@param padding any
---@param dilation integer[]
---@param groups integer
---@param output_padding integer|integer[]
---@return ffi.cdata*
local function conv_options(name, axes, stride, padding, dilation, groups, output_padding)
  local named = type(padding) == "string"
  if named and padding ~= "same" and padding ~= "valid" then
    errors.raise('%s: expected padding to be numbers, "same" or "valid", got "%s"', name, padding)
  end
  options.same = padding == "same"
  options.groups = checked(name, "groups", groups, 1)
  set_pair(name, axes, "stride", stride, 1)
  set_pair(name, axes, "padding", named and 0 or padding, 0)
  set_pair(name, axes, "dilation", dilation, 1)
  set_pair(name, axes, "output_padding", output_padding, 0)
  return options
end

--- dl.conv1d: Slides the filters `weight` [out, in / groups, k] along `input` [n, in, length]. `padding` may also be
--- "same" or "valid".
--- dl.conv2d: Slides the filters `weight` [out, in / groups, kh, kw] over `input` [n, in, h, w]. Options are a number
--- or { height, width }, and `padding` may also be "same" or "valid". The result has PyTorch's shape and values, but
--- its channels come last in memory.
for axes, name in ipairs({ "conv1d", "conv2d" }) do
  local convolve = C["dlr_" .. name]
  dl[name] = op(
    name
      .. "(input: tensor, weight: tensor, bias: tensor?, stride: ints = 1, padding: any = 0, dilation: ints = 1, "
      .. "groups: int = 1)",
    function(x, weight, bias, stride, padding, dilation, groups)
      return call(convolve, x, weight, bias, conv_options(name, axes, stride, padding, dilation, groups, 0))
    end
  )
end

--- The gradient of dl.conv2d as an op, which enlarges `input` [n, in, h, w] by the stride. `weight` is [in, out /
--- groups, kh, kw].
dl.conv_transpose2d = op(
  "conv_transpose2d(input: tensor, weight: tensor, bias: tensor?, stride: ints = 1, padding: ints = 0, "
    .. "output_padding: ints = 0, groups: int = 1, dilation: ints = 1)",
  function(x, weight, bias, stride, padding, output_padding, groups, dilation)
    local settings = conv_options("conv_transpose2d", 2, stride, padding, dilation, groups, output_padding)
    return call(C.dlr_conv_transpose2d, x, weight, bias, settings)
  end
)
