-- Module classes: how instances are made, assigned to and called, and how an error finds the layer that it came from.
local Module = require("dl.nn.module")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local parts = require("dl.nn.parts")

-- Each instance has its own __call function. This maps it back, so that the stack tells which layers are running.
local running = setmetatable({}, { __mode = "kv" })

---@param module dl.nn.Module
---@param name any
---@param value any
local function assign(module, name, value)
  local record = getmetatable(module) --[[@as dl.nn.Record]]
  local kind = module.class_name
  if type(name) ~= "string" then
    if name ~= #module + 1 or not parts.is_module(value) then
      errors.raise("%s: expected a field's name, or a module at position %d, got %s at %s", kind, #module + 1,
        parts.describe(value), parts.describe(name))
    end
    rawset(module, name, value)
    return
  end
  if value ~= nil then
    if record.buffers[name] ~= nil and not dl.is_tensor(value) then
      errors.raise("%s: buffer '%s' takes a tensor or nil, got %s", kind, name, parts.describe(value))
    elseif parts.is_parameter(rawget(record.fields, name)) and not parts.is_parameter(value) then
      errors.raise("%s: parameter '%s' takes an nn.Parameter or nil, got %s; to change its values, copy_ into it "
        .. "under dl.no_grad", kind, name, parts.describe(value))
    elseif type(Module[name]) == "function" and type(value) ~= "function" then
      errors.raise("%s: '%s' is a method of every module; give the field another name", kind, name)
    end
  end
  if module._assign_layer and module:_assign_layer(name, value) then return end
  if value ~= nil then
    if dl.is_tensor(value) or parts.is_plain_table(value) then dl.keep(value) end
    if not record.seen[name] then
      record.seen[name], record.order[#record.order + 1] = true, name
    end
  elseif record.seen[name] and record.buffers[name] == nil then
    for index = #record.order, 1, -1 do
      if record.order[index] == name then table.remove(record.order, index) end
    end
    record.seen[name] = nil
  end
  record.fields[name] = value
end

---@param ... any
---@return any ...
local function pass(...)
  return ...
end

---@param class table
---@param ... any the arguments of init()
---@return dl.nn.Module
local function instantiate(class, ...)
  local fields = setmetatable({ training = true }, { __index = class })
  local record = { fields = fields, order = {}, seen = {}, buffers = {}, names = {} }
  record.__index, record.__newindex, record.__tostring = fields, assign, class.__tostring
  -- pass() keeps this frame on the stack, where a tail call would drop it.
  record.__call = function(self, ...)
    if record.hooks then return pass(record.hooks.call(self, ...)) end
    if parts.caller then return pass(parts.caller(self, ...)) end
    return pass(self:forward(...))
  end
  -- Traces then hold one layer or one op, and are shared. Those of whole models take long to compile, and often fail.
  jit.off(record.__call)
  parts.register(record)
  local module = setmetatable({}, record)
  running[record.__call] = module
  module:init(...)
  local first = type(module.forward) == "function" and debug.getlocal(module.forward, 1)
  if first == "x" or first == "input" then -- which would receive the module
    errors.raise("%s: define forward with a colon, as in function %s:forward(x)", class.class_name, class.class_name)
  end
  return module
end

--- Names the innermost running layer by its path from the outermost.
---@return string?
local function describe_running_layer()
  local chain, level = {}, 2
  local frame = debug.getinfo(level, "f")
  while frame and level < 1000 do
    chain[#chain + 1] = running[frame.func]
    level = level + 1
    frame = debug.getinfo(level, "f")
  end
  if #chain == 0 then return nil end
  local path = ""
  for index = #chain, 2, -1 do
    local step = parts.path_between(chain[index], chain[index - 1])
    if step ~= "" then path = step and parts.join(path, step) or "" end
  end
  local settings = chain[1]:extra_repr()
  local kind = chain[1].class_name .. (settings == "" and "" or "(" .. settings .. ")")
  return path == "" and "in " .. kind or ("in layer %s (%s)"):format(path, kind)
end

-- A faulty extra_repr() must neither hide the error being raised nor describe itself for ever.
local describing = false
table.insert(errors.describers, function()
  if describing then return nil end
  describing = true
  local ok, text = pcall(describe_running_layer)
  describing = false
  return ok and text or nil
end)

--- Makes a class of modules. Define its `init` and `forward`, and call it for an instance.
---@param name string
---@param parent? table a class to inherit from
---@return any
return function(name, parent)
  if type(name) ~= "string" then errors.raise("nn.module: expected a name, got %s", parts.describe(name)) end
  if parent ~= nil and (type(parent) ~= "table" or parts.is_module(parent) or not parent.named_modules) then
    errors.raise("nn.module: expected a class of modules as the parent, got %s", parts.describe(parent))
  end
  return setmetatable({ class_name = name }, { __index = parent or Module, __call = instantiate })
end
