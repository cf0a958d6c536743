--- dl.scope, dl.step and dl.keep.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

---@param root any
local function keep_within(root) native.each_tensor(root, native.keep) end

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

local eager = false

--- While this is on, a step only calls its function in a scope, so that each op runs where it is written.
dl.set_eager = op("set_eager(mode: bool)", function(mode) eager = mode end)

--- Returns `action` as a planned step: each call is a scope whose ops are recorded, and then run as one cached plan.
---@generic F: function
---@param action F
---@return F
function dl.step(action)
  check_callable("step", action)
  return function(...)
    local depth, scope = native.open(not (eager or native.C.dlr_detects_anomaly(native.ctx)))
    return finish(depth, scope, pcall(action, ...))
  end
end
