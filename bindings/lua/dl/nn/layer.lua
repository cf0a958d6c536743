-- What the built-in layers share: constructors declared by a signature, checks of their settings, and printing.
local Parameter = require("dl.nn.parameter")
local class = require("dl.nn.class")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")

local layer = {}

--- A setting as Python would print it.
---@param value any
---@return string
function layer.show(value)
  if value == nil then return "None" end
  if type(value) == "boolean" then return value and "True" or "False" end
  if type(value) == "string" then return "'" .. value .. "'" end
  if type(value) ~= "table" then return tostring(value) end
  return "(" .. table.concat(value, ", ") .. (#value == 1 and ",)" or ")")
end

--- A function that checks arguments against `signature`, which may be empty, and returns them as a list.
---@param signature string
---@return fun(...): any[]
local function resolver(signature)
  if signature:find(":") then return op(signature, function(...) return { ... } end) end
  return function(first)
    if first ~= nil and not (parts.is_plain_table(first) and next(first) == nil) then
      local option = parts.is_plain_table(first) and errors.names_in(first)[1]
      errors.raise("%s: takes no arguments, got %s", signature:match("^[%w_]+"),
        option and ("the option '%s'"):format(option) or parts.describe(first))
    end
    return {}
  end
end

--- Makes a class whose constructor stores its arguments as fields of the same names, and then calls `self:build()`.
---@param signature string as for dl.signature
---@param shown? string the fields that printing shows: "a b= c?" gives "1, b=2", and ", c=True" if c is true
---@param forward? function
---@return any
function layer.define(signature, shown, forward)
  local Layer = class(signature:match("^[%w_]+"))
  signature = signature:gsub("dtype: any", "device: device?, %0")
  local names = {}
  for name in signature:gmatch("([%w_]+):") do
    names[#names + 1] = name
  end
  local resolve -- made on first use, as most programs need few of the layers
  Layer.forward = forward

  ---@param ... any
  function Layer:init(...)
    resolve = resolve or resolver(signature)
    local values = resolve(...)
    for index, name in ipairs(names) do
      self[name] = values[index]
    end
    local device = self.device
    self.device = nil -- to() would leave it stale
    if self.build then native.on(device, self.build, self) end
  end

  ---@return string
  function Layer:extra_repr()
    local words = {}
    for name, mark in (shown or ""):gmatch("([%w_]+)([=?]?)") do
      local value = self[name]
      if name == "bias" then value = value ~= nil end
      if value or mark ~= "?" then words[#words + 1] = (mark == "" and "" or name .. "=") .. layer.show(value) end
    end
    return table.concat(words, ", ")
  end

  return Layer
end

--- Raises unless `holds`; `expected` completes "name must be ...".
---@param self dl.nn.Module
---@param holds any
---@param name string
---@param expected string
function layer.check(self, holds, name, expected)
  if holds then return end
  local value = self[name]
  local listed = parts.is_plain_table(value) and type(value[1]) == "number"
  errors.raise("%s: %s must be %s, got %s", self.class_name, name, expected,
    listed and layer.show(value) or parts.describe(value))
end

--- Checks that the named settings, numbers or lists, are whole and at least `least`.
---@param self dl.nn.Module
---@param least integer
---@param ... string
function layer.check_sizes(self, least, ...)
  for _, name in ipairs({ ... }) do
    local value = self[name]
    for _, size in ipairs(parts.is_plain_table(value) and value or { value }) do
      local whole = type(size) == "number" and size % 1 == 0
      layer.check(self, whole and size >= least, name, "whole and at least " .. least)
    end
  end
end

--- A parameter of the layer's type, filled with `value`.
---@param self dl.nn.Module
---@param shape integer[]
---@param value number
---@return dl.Tensor
function layer.parameter(self, shape, value)
  local tensor = dl.full(shape, value, { dtype = self.dtype })
  layer.check(self, tensor:is_floating_point(), "dtype", "a floating-point type")
  return Parameter(tensor)
end

--- Replaces the `bias` setting by a parameter or nil, after giving the layer its weight.
---@param self dl.nn.Module
---@param weight dl.Tensor?
---@param bias_shape integer[]
function layer.add_weights(self, weight, bias_shape)
  local wanted = weight and self.bias ~= false
  self.bias = nil
  self.weight = weight
  self.bias = wanted and layer.parameter(self, bias_shape, 0) or nil
end

return layer
