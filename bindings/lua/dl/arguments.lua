--- The types of dl.signature's parameters. Each checks a value and converts it for C.
local Tensor = require("dl.tensor")
local errors = require("dl.errors")
local native = require("dl.native")

local C = native.C

---@class dl.Parameter
---@field op string
---@field name string
---@field label string such as "conv2d: weight"
---@field type string
---@field optional boolean
---@field default any

---@type table<string, fun(value: any, parameter: dl.Parameter): any>
local arguments = {}

---@param parameter dl.Parameter
---@param expected string
---@param value any
local function refuse(parameter, expected, value)
  local is_method = parameter.name == "input" and Tensor[parameter.op]
  local hint = is_method and ("; as a method it takes a colon, x:%s(...)"):format(parameter.op) or ""
  if type(value) == "function" and value == Tensor[parameter.name] then
    hint = ("; write x:%s(), since it is a method"):format(parameter.name)
  end
  errors.raise("%s: expected %s for %s, got %s%s", parameter.op, expected, parameter.name, native.describe(value), hint)
end

function arguments.any(value, parameter)
  if type(value) == "nil" then refuse(parameter, "a value", value) end
  return value
end

function arguments.tensor(value, parameter)
  if not native.is_tensor(value) then refuse(parameter, "a tensor", value) end
  return (native.pointer(value, parameter.label))
end

-- The wrapper has already turned a number into a tensor, which it keeps alive.
function arguments.value(value, parameter)
  if not native.is_tensor(value) then refuse(parameter, "a tensor or a number", value) end
  return (native.pointer(value, parameter.label))
end

--- As in PyTorch, a tensor with one element may stand for a number, unless that would lose a gradient.
---@param value any
---@return any
local function plain(value)
  if native.is_tensor(value) and value:numel() == 1 and not value.requires_grad then return value:item() end
  return value
end

function arguments.number(value, parameter)
  local number = plain(value)
  if type(number) ~= "number" then refuse(parameter, "a number", value) end
  return number
end

for name, expected in pairs({ string = "a string", bool = "true or false" }) do
  local wanted = name == "bool" and "boolean" or name
  arguments[name] = function(value, parameter)
    if type(value) ~= wanted then refuse(parameter, expected, value) end
    return value
  end
end

---@param value any
---@param parameter dl.Parameter
---@return integer
local function whole(value, parameter)
  if type(value) ~= "number" or value % 1 ~= 0 then refuse(parameter, "a whole number", value) end
  if math.abs(value) > 2 ^ 62 then
    errors.raise("%s: %s is too large: %s overflows", parameter.op, parameter.name, tostring(value))
  end
  return value
end

function arguments.int(value, parameter) return (whole(plain(value), parameter)) end

--- Whether `index` is past the list's end, or is its next key and has a whole number.
---@param list table
---@param index integer
---@return boolean
local function goes_on(list, index)
  if index > #list then return true end
  local key, value = next(list, index > 1 and index - 1 or nil)
  return key == index and type(value) == "number" and value % 1 == 0 and math.abs(value) <= 2 ^ 62
end

--- Whether `list` holds one to four whole numbers and nothing else.
---@param list table
---@return boolean
local function is_short_list(list)
  return #list >= 1 and #list <= 4 and goes_on(list, 1) and goes_on(list, 2) and goes_on(list, 3) and goes_on(list, 4)
    and next(list, #list) == nil
end

function arguments.ints(value, parameter)
  if type(value) == "number" then return { whole(value, parameter) } end
  if type(value) == "table" and is_short_list(value) then return value end
  if type(value) ~= "table" or (#value == 0 and next(value) ~= nil) then
    refuse(parameter, "a whole number or a list of them", value)
  end
  errors.check_list(value, parameter.label)
  for index = 1, #value do
    whole(value[index], parameter)
  end
  return value
end

arguments.sizes = arguments.ints

function arguments.pair(value, parameter)
  local list = arguments.ints(value, parameter)
  if #list == 1 then return { list[1], list[1] } end
  if #list ~= 2 then
    errors.raise("%s: expected one or two numbers for %s, got %d", parameter.op, parameter.name, #list)
  end
  return list
end

local dtypes = { float = C.DLR_FLOAT32, double = C.DLR_FLOAT64, half = C.DLR_FLOAT16 }
dtypes.short, dtypes.int, dtypes.long = C.DLR_INT16, C.DLR_INT32, C.DLR_INT64
for dtype = 0, C.DLR_DTYPE_COUNT - 1 do
  dtypes[require("ffi").string(C.dlr_dtype_name(dtype))] = dtype
end

function arguments.dtype(value, parameter)
  if type(value) ~= "string" then refuse(parameter, 'a type\'s name, such as "float32",', value) end
  if not dtypes[value] then
    errors.raise("%s: unknown type '%s'%s", parameter.op, value, errors.suggest(value, errors.names_in(dtypes)))
  end
  return dtypes[value]
end

function arguments.device(value, parameter)
  if type(value) ~= "string" then refuse(parameter, 'a device\'s name, such as "cpu",', value) end
  return native.device(value, parameter.op)
end

return arguments
