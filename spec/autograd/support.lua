local dl = require("dl")
local native = require("dl.native")

local support = {}

function support.leaf(values) return dl.tensor(values, { dtype = "float64", requires_grad = true }) end

--- Asserts that no tensor, node or closure is left of `action`.
function support.assert_leaves_nothing(action)
  local function in_use()
    jit.flush() -- traces hold the functions that they called
    native.collect()
    return native.C.dlr_sweep(native.ctx, false)
  end
  local before = in_use()
  action()
  local after = in_use()
  assert(after <= before, ("%d bytes have leaked"):format(after - before))
  assert(native.C.dlr_backward_level(native.ctx) == 0 and dl.is_grad_enabled(), "a pass was left open")
end

--- An op that runs `module` without a graph, and again for its gradient.
support.Recompute = dl.autograd.Function("Recompute")

function support.Recompute.forward(ctx, module, x)
  ctx.module = module
  ctx:save_for_backward(x)
  return module(x)
end

function support.Recompute.backward(ctx, dy)
  local x = ctx.saved_tensors[1]:detach():requires_grad_()
  local gradients = dl.autograd.grad(dl.enable_grad(ctx.module, x), { x, unpack(ctx.module:parameters()) }, dy)
  return nil, unpack(gradients)
end

return support
