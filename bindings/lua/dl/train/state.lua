-- A script's state as a checkpointer sees it: plain tables that hold values, tensors, and objects with a state_dict.
local dl = require("dl")
local errors = require("dl.errors")
local checkpoint = require("dl.train.checkpoint")

local state = {}

---@param value any
---@return boolean
local function is_object(value)
  return type(value) == "table" and getmetatable(value) ~= nil and type(value.state_dict) == "function"
end

---@param ... table
---@return (string|integer)[] keys of all the tables, sorted
local function keys_of(...)
  local keys, seen = {}, {}
  for _, map in ipairs({ ... }) do
    for key in pairs(map) do
      if not seen[key] then keys[#keys + 1], seen[key] = key, true end
    end
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  return keys
end

state.is_object, state.keys_of = is_object, keys_of

---@param path string
function state.raise_missing(path)
  errors.raise("cannot resume: the checkpoint holds no '%s'. Leave that out of the state, or start anew", path)
end

---@param value any
---@return any copy that shares nothing with `value`
function state.copied(value)
  if dl.is_tensor(value) then return value:clone() end
  if type(value) ~= "table" then return value end
  local copy = {}
  for key, item in pairs(value) do copy[key] = state.copied(item) end
  return copy
end

---@param a dl.Tensor
---@param b any
---@return boolean
local function are_alike(a, b)
  return dl.is_tensor(b) and a:dtype() == b:dtype() and table.concat(a:shape(), " ") == table.concat(b:shape(), " ")
end

---@param target any
---@param saved any
---@param path string
---@param filled table what has its values already, since under a second name it may need others; and a list of the
---objects that load after the rest, each with its saved state
---@return any value to take the place of `target`
local function assign(target, saved, path, filled)
  if is_object(target) then
    if saved == nil then state.raise_missing(path) end
    if target.loads_last then table.insert(filled, { target, saved }) else target:load_state_dict(saved) end
  elseif dl.is_tensor(target) and not filled[target] and are_alike(target, saved) then
    filled[target] = true
    target:detach():copy_(saved)
  elseif type(target) == "table" and not filled[target] and type(saved) == "table" then
    filled[target] = true
    for _, key in ipairs(keys_of(target, saved)) do
      target[key] = assign(target[key], saved[key], path == "" and tostring(key) or path .. "/" .. key, filled)
    end
  else
    return checkpoint.moved(state.copied(saved), dl.is_tensor(target) and target:device() or dl.get_default_device())
  end
  return target
end

--- Makes `target` hold what `saved` does. Its objects, tables and tensors are filled in place, so other references to
--- them stay good.
---@param target table
---@param saved table
function state.restore(target, saved)
  dl.scope(function()
    local filled = {}
    assign(target, saved, "", filled)
    for _, late in ipairs(filled) do late[1]:load_state_dict(late[2]) end
  end)
end

--- The name of the first parameter that is not finite, or nil. Waits for the device once.
---@param model dl.nn.Module
---@return string?
function state.spoilt_parameter(model)
  local names = {}
  local counts = dl.step(function()
    local list = {}
    for name, parameter in model:named_parameters() do
      local count = parameter:detach():isfinite():logical_not():sum()
      names[#names + 1], list[#list + 1] = name, list[1] and count:to(list[1]:device()) or count
    end
    return list[1] and dl.stack(list)
  end)()
  for index, count in ipairs(counts and counts:tolist() or {}) do
    if count > 0 then return names[index] end
  end
end

--- The modules in `root`, at any depth.
---@param root table
---@return dl.nn.Module[]
function state.modules(root)
  local modules, waiting, seen = {}, { root }, { [root] = true }
  for _, current in ipairs(waiting) do
    for _, key in ipairs(keys_of(current)) do
      local value = current[key]
      if type(value) == "table" and not seen[value] then
        seen[value] = true
        if dl.nn.is_module(value) then modules[#modules + 1] = value end
        if not getmetatable(value) then waiting[#waiting + 1] = value end
      end
    end
  end
  return modules
end

return state
