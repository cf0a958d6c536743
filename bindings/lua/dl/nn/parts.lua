-- What a module is made of: its parameters, buffers and child modules, found in a fixed order.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")

local parts = {}

--- While a profile runs, this calls each module's forward().
---@type false|fun(module: dl.nn.Module, ...: any): ...
parts.caller = false

--- A module is an empty table, so that every assignment is seen, and this is its metatable. A container also holds its
--- layers as a Lua list.
---@class dl.nn.Record
---@field fields table<string, any>
---@field order string[] the fields' names, by first assignment
---@field seen table<string, boolean> the names in `order`
---@field buffers table<string, boolean> for each buffer, whether state_dict() includes it
---@field names table<integer, string> the names that add_module() gave to listed layers
---@field hooks table? see dl.nn.hooks

---@class dl.nn.Part
---@field name string
---@field kind "module"|"parameter"|"buffer"
---@field value any
---@field transient? boolean a buffer that state_dict() leaves out

local records = setmetatable({}, { __mode = "k" })
local parameters = setmetatable({}, { __mode = "k" })

---@param record dl.nn.Record
function parts.register(record)
  records[record] = true
end

--- Whether a value is an instance of a module class.
---@param value any
---@return boolean
function parts.is_module(value)
  return type(value) == "table" and records[getmetatable(value)] == true
end

---@param value any
---@return boolean
function parts.is_parameter(value)
  return parameters[value] == true
end

---@param tensor dl.Tensor
function parts.mark_parameter(tensor)
  parameters[tensor] = true
end

--- Whether `value` is a table of data rather than an object. A JSON library's marks do not count, nor do those on the
--- lists that modules give.
---@param value any
---@return boolean
function parts.is_plain_table(value)
  if type(value) ~= "table" then return false end
  local meta = getmetatable(value)
  return meta == nil or (type(meta) == "table" and not meta.__index and (meta.iterable or not meta.__call))
end

--- For error messages.
---@param value any
---@return string
function parts.describe(value)
  if parts.is_module(value) then return "a " .. value.class_name .. " module" end
  return native.describe(value)
end

---@param prefix string
---@param name string
---@return string
function parts.join(prefix, name)
  return prefix == "" and name or prefix .. "." .. name
end

--- Numbers in order, then strings in order.
---@param a number|string
---@param b number|string
---@return boolean
local function key_order(a, b)
  if type(a) ~= type(b) then return type(a) == "number" end
  return a < b
end

--- Appends the modules and parameters that `value` is or holds. A list's entries are named from 0, as in PyTorch.
---@param found dl.nn.Part[]
---@param name string
---@param value any
---@param open table<table, boolean> the tables being searched, which a cycle would reach again
local function collect(found, name, value, open)
  if parts.is_module(value) or parameters[value] then
    found[#found + 1] = { name = name, kind = parameters[value] and "parameter" or "module", value = value }
  elseif parts.is_plain_table(value) and not open[value] then
    open[value] = true
    local keys = {}
    for key, entry in pairs(value) do
      if type(key) == "number" or type(key) == "string" then
        if type(entry) == "table" or parameters[entry] then keys[#keys + 1] = key end
      else
        local count = #found
        collect(found, name, entry, open)
        if #found > count then
          errors.raise("the table in field '%s' holds layers or parameters, so its keys must be strings or numbers, "
            .. "got a %s", name, type(key))
        end
      end
    end
    table.sort(keys, key_order)
    local first = value[0] == nil and 1 or 0
    for _, key in ipairs(keys) do
      collect(found, name .. "." .. (type(key) == "number" and key - first or key), value[key], open)
    end
    open[value] = nil
  end
end

--- The module's own parts: listed layers, then fields in order of assignment.
---@param module dl.nn.Module
---@return dl.nn.Part[]
function parts.of(module)
  local record = getmetatable(module) --[[@as dl.nn.Record]]
  local found, open = {}, {}
  for index = 1, table.maxn(module) do
    collect(found, record.names[index] or tostring(index - 1), rawget(module, index), open)
  end
  for _, name in ipairs(record.order) do
    local value, saved = rawget(record.fields, name), record.buffers[name]
    if saved == nil then
      collect(found, name, value, open)
    elseif value ~= nil then
      found[#found + 1] = { name = name, kind = "buffer", value = value, transient = not saved }
    end
  end
  return found
end

--- Every part under `root`, itself included, named by its path. Each module comes before its parameters, its buffers
--- and then its children, which is the order of PyTorch's state_dict.
---@param root dl.nn.Module
---@param repeats? boolean list a shared part under each of its names, and not only the first
---@return dl.nn.Part[]
function parts.under(root, repeats)
  local found, seen = {}, {}
  ---@param path string
  ---@param module dl.nn.Module
  local function visit(path, module)
    seen[module] = true
    found[#found + 1] = { name = path, kind = "module", value = module }
    local own = parts.of(module)
    for _, kind in ipairs({ "parameter", "buffer", "module" }) do
      for _, part in ipairs(own) do
        if part.kind == kind and not seen[part.value] then
          part.name = parts.join(path, part.name)
          if kind == "module" then
            visit(part.name, part.value)
          else
            found[#found + 1], seen[part.value] = part, not repeats
          end
        end
      end
    end
    seen[module] = not repeats
  end
  visit("", root)
  return found
end

---@param outer dl.nn.Module
---@param inner dl.nn.Module
---@return string?
function parts.path_between(outer, inner)
  for _, part in ipairs(parts.under(outer)) do
    if part.value == inner then return part.name end
  end
  return nil
end

--- The values and the names of the parts of one kind, without repeats.
---@param list dl.nn.Part[]
---@param kind string
---@return any[] values
---@return string[] names
function parts.select(list, kind)
  local values, names, seen = {}, {}, {}
  for _, part in ipairs(list) do
    if part.kind == kind and not seen[part.value] then
      seen[part.value] = true
      values[#values + 1], names[#names + 1] = part.value, part.name
    end
  end
  return values, names
end

--- The distinct tensors that `source` stands for: a module's parameters, a tensor, or a table of these, in which string
--- keys are taken sorted.
---@param caller string
---@param source any
---@return dl.Tensor[] tensors
---@return dl.nn.Module[] modules those given, and those whose parameters() were
function parts.tensors(caller, source)
  local tensors, modules, seen = {}, {}, {}
  ---@param value any
  local function add(value)
    if seen[value] then return end
    if dl.is_tensor(value) then
      tensors[#tensors + 1], seen[value] = value, true
    elseif parts.is_module(value) then
      modules[#modules + 1] = value
      add((parts.select(parts.under(value), "parameter")))
    elseif parts.is_plain_table(value) then
      seen[value] = true
      modules[#modules + 1] = getmetatable(value) and getmetatable(value).module
      local keys = {}
      for key in pairs(value) do
        if type(key) ~= "number" and type(key) ~= "string" then
          errors.raise("%s: expected a list of tensors, got a table with a %s as a key", caller, type(key))
        end
        keys[#keys + 1] = key
      end
      table.sort(keys, key_order)
      for _, key in ipairs(keys) do
        add(value[key])
      end
    else
      errors.raise("%s: expected a module, a tensor or a list of them, got %s", caller, parts.describe(value))
    end
  end
  add(source)
  return tensors, modules
end

return parts
