--- Gradients.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")
local passes = require("dl.autograd.passes")

local C, ctx = native.C, native.ctx

--- Has ops on this leaf tracked from now on, or with false no longer.
define.in_place(
  "requires_grad_(input: tensor, requires_grad: bool = true)",
  function(x, requires_grad) native.run(C.dlr_set_requires_grad, x, requires_grad) end
)

-- Every x:backward() uses this one, since the engine reads it only as a pass begins.
---@type any
local single = ffi.new("struct { dlr_derivative derivative; dlr_tensor *tensors[2]; }")
single.derivative.size, single.derivative.root_count = ffi.sizeof("dlr_derivative"), 1
single.derivative.roots, single.derivative.root_gradients = single.tensors, single.tensors + 1

--- Adds this tensor's gradient to the `.grad` of every leaf that requires one.
Tensor.backward = op(
  "backward(input: tensor, gradient: tensor?, retain_graph: bool?, create_graph: bool = false, count: number?)",
  function(x, gradient, retain_graph, create_graph, count)
    local derivative = single.derivative
    single.tensors[0], single.tensors[1] = x, gradient
    if retain_graph == nil then retain_graph = create_graph end
    derivative.retain_graph, derivative.create_graph = retain_graph, create_graph
    passes.run(derivative, count)
  end
)

--- Has a tensor that is no leaf keep its `.grad` too.
Tensor.retain_grad = op("retain_grad(input: tensor)", function(x) native.run(C.dlr_retain_grad, x) end)

--- Apart from register_hook(), so that it does not refer to the tensor.
---@param hook function
---@return dl.Callback
local function callback_for(hook)
  return function(gradients)
    local answer = hook(gradients[1])
    if type(answer) ~= "nil" and not native.is_tensor(answer) then
      errors.raise("backward: expected a hook to return a tensor or nothing, got %s", native.describe(answer))
    end
    return { answer }
  end
end

--- Calls hook(gradient) in every backward pass that reaches this tensor. If that returns a tensor, the pass goes on
--- with it. Returns a handle with the method `remove`.
Tensor.register_hook = op("register_hook(input: tensor, hook: any)", function(x, hook)
  if type(hook) ~= "function" then errors.raise("register_hook: expected a function, got %s", native.describe(hook)) end
  local number = passes.adopt(callback_for(hook), function(data)
    local given = C.dlr_register_hook(ctx, x, C.dlr_ask_binding, data, nil)
    if native.made_room() then given = C.dlr_register_hook(ctx, x, C.dlr_ask_binding, data, nil) end
    native.check()
    return given
  end)
  return {
    remove = function()
      C.dlr_remove_hook(ctx, number)
      passes.forget_retired()
    end,
  }
end)

--- Whether ops are being tracked, as they are outside dl.no_grad.
---@return boolean
function dl.is_grad_enabled() return (C.dlr_grad_enabled(ctx)) end

--- Turns the tracking of ops on or off until the next call.
dl.set_grad_enabled = op("set_grad_enabled(mode: bool)", function(mode) C.dlr_set_grad_enabled(ctx, mode) end)

---@param enabled boolean
local function set_tracking(enabled) C.dlr_set_grad_enabled(ctx, enabled) end

--- dl.no_grad, dl.inference_mode: Calls `action` with the further arguments and returns its results, without tracking
--- any op. `action` may be a module.
--- dl.enable_grad: As dl.no_grad, but with tracking on, also inside dl.no_grad or a gradient.
for name, enabled in pairs({ no_grad = false, enable_grad = true }) do
  ---@param action function
  ---@param ... any
  ---@return any ...
  dl[name] = function(action, ...)
    if type(action) ~= "function" and type(action) ~= "table" then
      errors.raise("%s: expected a function to call, as in dl.%s(function() ... end)", name, name)
    end
    return errors.restoring(set_tracking, C.dlr_set_grad_enabled(ctx, enabled), action, ...)
  end
end
