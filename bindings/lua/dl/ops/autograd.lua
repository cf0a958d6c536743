--- Gradients.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

local C, ctx = native.C, native.ctx

define.in_place(
  "requires_grad_(input: tensor, requires_grad: bool = true)",
  function(x, requires_grad) native.run(C.dlr_set_requires_grad, x, requires_grad) end
)

--- Starts a pass, or goes on with one that ran out of memory.
---@param context any
---@param x ffi.cdata*
---@param gradient ffi.cdata*?
---@param retain_graph boolean
---@param count number?
local function start_or_resume(context, x, gradient, retain_graph, count)
  if C.dlr_backward_suspended(context) then return C.dlr_backward_resume(context) end
  if count then return C.dlr_backward_counted(context, x, gradient, retain_graph, count) end
  return C.dlr_backward(context, x, gradient, retain_graph)
end

Tensor.backward = op(
  "backward(input: tensor, gradient: tensor?, retain_graph: bool = false, count: number?)",
  function(x, gradient, retain_graph, count)
    start_or_resume(ctx, x, gradient, retain_graph, count)
    if native.made_room(x, gradient) then start_or_resume(ctx, x, gradient, retain_graph, count) end
    C.dlr_backward_cancel(ctx)
    if C.dlr_error_status(ctx) ~= C.DLR_OK then native.raise_pending() end
  end
)

---@return boolean
function dl.is_grad_enabled() return (C.dlr_grad_enabled(ctx)) end

dl.set_grad_enabled = op("set_grad_enabled(mode: bool)", function(mode) C.dlr_set_grad_enabled(ctx, mode) end)

---@param earlier boolean
---@param ok boolean
---@param ... any
---@return any ...
local function restore(earlier, ok, ...)
  C.dlr_set_grad_enabled(ctx, earlier)
  if not ok then error((...), 0) end
  return ...
end

for name, enabled in pairs({ no_grad = false, enable_grad = true }) do
  --- Calls `action` with the further arguments, and returns its results.
  ---@param action function
  ---@param ... any
  ---@return any ...
  dl[name] = function(action, ...)
    if type(action) ~= "function" and type(action) ~= "table" then
      errors.raise("%s: expected a function to call, as in dl.%s(function() ... end)", name, name)
    end
    return restore(C.dlr_set_grad_enabled(ctx, enabled), pcall(action, ...))
  end
end
