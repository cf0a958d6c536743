-- Modules that are Lua lists of layers: `#`, ipairs and positions from 1 work, while keys count from 0 as PyTorch's do.
local Module = require("dl.nn.module")
local class = require("dl.nn.class")
local errors = require("dl.errors")
local parts = require("dl.nn.parts")

local List = class("List")

getmetatable(List).__index = function(_, key)
  if type(key) == "number" and key < 1 then
    errors.raise("layers are a Lua list, from 1 to #layers, got %s; get_submodule(\"0\") takes PyTorch's names", key)
  end
  return Module[key]
end
getmetatable(List).__members = errors.names_in(Module --[[@as table]]) -- for the REPL's completion

---@param ... any a list of modules, or the modules themselves
function List:init(...)
  local first = ...
  if select("#", ...) == 1 and parts.is_plain_table(first) then
    self:extend(first)
  else
    for index = 1, select("#", ...) do
      self:append((select(index, ...)))
    end
  end
end

--- Adds a layer at the end, and returns the container.
---@param layer dl.nn.Module
---@return dl.nn.Module
function List:append(layer)
  if not parts.is_module(layer) then
    local name = type(layer) == "table" and rawget(layer, "class_name")
    errors.raise("%s: expected a module at position %d, got %s", self.class_name, #self + 1,
      name and ("the class %s; write %s(...)"):format(name, name) or parts.describe(layer))
  end
  self[#self + 1] = layer
  return self
end

--- Adds a list of layers at the end, and returns the container.
---@param layers dl.nn.Module[]
---@return dl.nn.Module
function List:extend(layers)
  if type(layers) ~= "table" then
    errors.raise("%s: expected a list of modules, got %s", self.class_name, parts.describe(layers))
  end
  for key in pairs(layers) do
    if type(key) ~= "number" or key < 1 or key % 1 ~= 0 then
      errors.raise("%s: expected a list, since other tables have no order; name layers with add_module(name, layer)",
        self.class_name)
    end
  end
  for index = 1, table.maxn(layers) do
    self:append(layers[index])
  end
  return self
end

--- Called for every assignment to a field. A module given a name joins the list, or replaces the one of that name.
---@param name string
---@param value any
---@return boolean handled
function List:_assign_layer(name, value)
  local record = getmetatable(self) --[[@as dl.nn.Record]]
  local position
  for index = 1, #self do
    if (record.names[index] or tostring(index - 1)) == name then position = index end
  end
  if parts.is_module(value) then
    position = position or #self + 1
    self[position], record.names[position], record.fields[name] = value, name, value
    return true
  end
  if position then
    for index = position, #self do
      record.names[index] = record.names[index + 1]
    end
    table.remove(self, position)
  end
  return false
end

--- dl.nn.Sequential: Calls its layers in turn; they are given as a list or one by one. It is a Lua list, so model[1] is
--- the first, but its keys count from 0 as PyTorch's do: "0.weight".
local Sequential = class("Sequential", List)

---@param x any
---@return any
function Sequential:forward(x)
  for index = 1, #self do
    x = self[index](x)
  end
  return x
end

--- Layers by name, as its fields. Those given in one table are taken in the order of their names.
local ModuleDict = class("ModuleDict")

---@param layers table?
function ModuleDict:init(layers)
  if layers ~= nil then self:update(layers) end
end

--- Adds layers, or replaces those of the same names.
---@param layers table modules by name, or a list of { name, module }
function ModuleDict:update(layers)
  if not parts.is_plain_table(layers) then
    errors.raise("ModuleDict: expected a table of modules by name, got %s", parts.describe(layers))
  end
  for _, pair in ipairs(layers) do
    if not parts.is_plain_table(pair) then
      errors.raise("ModuleDict: expected { name, module } in a list, got %s", parts.describe(pair))
    end
    self:add_module(pair[1], pair[2])
  end
  for _, name in ipairs(errors.names_in(layers)) do self:add_module(name, layers[name]) end
end

---@param name string
function ModuleDict:_assign_layer(name)
  if rawget(ModuleDict, name) then errors.raise("ModuleDict: '%s' is a method; give the layer another name", name) end
end

--- The layers' names, in the order of their adding.
---@return string[] names in order
function ModuleDict:keys()
  local names = {}
  for _, part in ipairs(parts.of(self)) do names[#names + 1] = part.kind == "module" and part.name or nil end
  return names
end

--- The layers, in the order of their adding.
---@return dl.nn.Module[] layers in order
function ModuleDict:values()
  local layers = self:keys() --[[@as any[] ]]
  for index, name in ipairs(layers) do layers[index] = self[name] end
  return layers
end

--- For `for name, layer in dict:items() do`.
---@return fun(): string?, dl.nn.Module? iterator over names and layers
function ModuleDict:items()
  local names, index = self:keys(), 0
  return function()
    index = index + 1
    return names[index], names[index] and self[names[index]]
  end
end

--- dl.nn.ModuleList: Holds layers as a Lua list, from 1, for a forward pass of your own. Its keys count from 0.
return { Sequential = Sequential, ModuleDict = ModuleDict, ModuleList = class("ModuleList", List) }
