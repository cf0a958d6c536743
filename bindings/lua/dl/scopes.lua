--- dl.scope, dl.step and dl.keep.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")

--- Keeps the live tensors in `root`, which is a tensor or tables of them at any depth.
---@param root any
local function keep_within(root)
  if native.is_tensor(root) and native.is_alive(root) then native.keep(root) end
  if type(root) ~= "table" then return end
  local waiting, seen = { root }, { [root] = true }
  while #waiting > 0 do
    for _, value in next, table.remove(waiting) do
      if type(value) ~= "table" then
        keep_within(value)
      elseif not seen[value] then
        seen[value], waiting[#waiting + 1] = true, value
      end
    end
  end
end

--- Lets a tensor, or those in a table, outlive the step or scope that made them.
---@generic T
---@param value T
---@return T value
function dl.keep(value)
  if type(value) ~= "table" then return native.keep(value) end
  keep_within(value)
  return value
end

---@param depth integer
---@param scope number
---@param ok boolean
---@param ... any the function's results, or its error
---@return any ...
local function finish(depth, scope, ok, ...)
  keep_within((...))
  for index = 2, select("#", ...) do
    keep_within((select(index, ...)))
  end
  -- What was recorded before a Lua error still runs, and if that fails, its error is the earlier one.
  if not native.close(depth, scope) then native.raise_pending() end
  if not ok then error((...), 0) end
  return ...
end

---@param name string
---@param action any
local function check_callable(name, action)
  local meta = type(action) == "table" and getmetatable(action)
  if type(action) ~= "function" and not (meta and meta.__call) then
    errors.raise("%s: expected a function, got %s", name, native.describe(action))
  end
end

--- Calls `action` with the further arguments and returns its results. The other tensors that it made are released.
---@param action function
---@param ... any
---@return any ...
function dl.scope(action, ...)
  check_callable("scope", action)
  local depth, scope = native.open(false)
  return finish(depth, scope, pcall(action, ...))
end

--- Returns `action` as a planned step: each call is a scope whose ops are recorded, and then run as one cached plan.
---@generic F: function
---@param action F
---@return F
function dl.step(action)
  check_callable("step", action)
  return function(...)
    local depth, scope = native.open(true)
    return finish(depth, scope, pcall(action, ...))
  end
end
