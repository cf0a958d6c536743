--- dl.parallel: Ways to train on several ranks, beyond an optimiser's `group`. See docs/data-parallel.md.
local catalogue = require("dl.catalogue")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")
local replicas = require("dl.parallel.replicas")

local parallel = { LocalSGD = require("dl.parallel.local_sgd") }

---@param enabled boolean
local function set_sync(enabled) native.C.dlr_set_gradient_sync(native.ctx, enabled) end

--- Calls `action` with the further arguments, and returns its results. Its backward passes stay on this rank.
---@param action function
---@param ... any
---@return any ...
function parallel.no_sync(action, ...)
  if type(action) ~= "function" and type(action) ~= "table" then
    errors.raise("no_sync: expected a function to call, as in dl.parallel.no_sync(function() ... end)")
  end
  return errors.restoring(set_sync, native.C.dlr_set_gradient_sync(native.ctx, false), action, ...)
end

local broadcast_arguments = op("broadcast_state(group: any?, src: int = 0)", function(...) return ... end)

--- Gives a module or tensors the values that they have on rank `src` of `group`, which is dl.world by default.
---@generic T
---@param model T
---@param ... any
---@return T model
function parallel.broadcast_state(model, ...)
  local group, src = broadcast_arguments(...)
  local tensors, modules = parts.tensors("broadcast_state", model)
  replicas.broadcast("broadcast_state", group or dl.world, replicas.list(tensors, modules), src)
  return model
end

return catalogue("dl.parallel", parallel)
