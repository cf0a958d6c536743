local Parameter = require("dl.nn.parameter")
local class = require("dl.nn.class")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local parts = require("dl.nn.parts")

local copy

--- An instance of the class of `module`, on which init() has not run.
---@param module dl.nn.Module
---@return dl.nn.Module
local function blank_like(module)
  local own = getmetatable(getmetatable(module).fields).__index
  local Blank = class(own.class_name, own)
  Blank.init = function() end
  local blank = Blank()
  getmetatable(getmetatable(blank).fields).__index = own
  return blank
end

---@param target table
---@param source table
---@param copies table<any, any>
local function copy_entries(target, source, copies)
  for key, value in pairs(source) do
    rawset(target, key, copy(value, copies))
  end
end

---@param value any
---@param copies table<any, any> those made so far, so that what is shared stays shared
---@return any
function copy(value, copies)
  if copies[value] then return copies[value] end
  if dl.is_tensor(value) then
    local values = value:detach():clone()
    copies[value] = parts.is_parameter(value) and Parameter(values, value.requires_grad) or dl.keep(values)
  elseif parts.is_module(value) then
    copies[value] = blank_like(value)
    copy_entries(copies[value], value, copies)
    for _, part in ipairs({ "fields", "order", "seen", "buffers", "names" }) do
      copy_entries(getmetatable(copies[value])[part], getmetatable(value)[part], copies)
    end
    getmetatable(copies[value]).hooks = getmetatable(value).hooks
  elseif parts.is_plain_table(value) then
    copies[value] = {}
    copy_entries(copies[value], value, copies)
  end
  return copies[value] or value
end

--- A copy of a module, with layers, parameters and buffers of its own and no gradients. Its hooks, and functions and
--- other objects in its fields, are shared.
---@param module dl.nn.Module
---@return dl.nn.Module
return function(module)
  if not parts.is_module(module) then errors.raise("deepcopy: expected a module, got %s", parts.describe(module)) end
  return copy(module, {})
end
