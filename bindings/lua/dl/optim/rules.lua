-- The optimisers: their options, their state, and the engine's call for each.
local dl = require("dl.namespace")
local ffi = require("ffi")
local layerwise = require("dl.optim.layerwise")
local native = require("dl.native")

local C, run = native.C, native.run

-- Checks return what was expected, or nothing if the value is good.

---@param value any
---@return string?
local function amount(value)
  if type(value) == "number" and value >= 0 and value < math.huge then return nil end
  return "a finite number, at least 0"
end

---@param value any
---@return string?
local function fraction(value)
  return (amount(value) or value > 1) and "in [0, 1]" or nil
end

---@param value any
---@return string?
local function flag(value)
  return type(value) ~= "boolean" and "true or false" or nil
end

---@param value any
---@return string?
local function betas(value)
  if type(value) == "table" and #value == 2 and not (amount(value[1]) or amount(value[2]))
    and math.max(value[1], value[2]) < 1 then
    return nil
  end
  return "two numbers in [0, 1)"
end

---@param name string
---@return any
local function new_options(name)
  local options = ffi.new(name, { size = ffi.sizeof(name) })
  return options
end

---@param tensor dl.Tensor?
---@return ffi.cdata*?
local function pointer(tensor)
  return tensor and native.pointer(tensor)
end

local MAXIMIZE, NO_DECAY = { "maximize", false, flag }, { "weight_decay", 0, amount }

---@type table<string, dl.optim.Rule>
local rules = {}

local sgd, sgd_slots, no_slots = new_options("dlr_sgd_options"), { "momentum_buffer" }, {}
--- dl.optim.SGD: Steps against the gradient, with momentum if that is given.
rules.SGD = {
  name = "SGD",
  options = { { "lr", 1e-3, amount }, { "momentum", 0, amount }, { "dampening", 0, fraction }, NO_DECAY,
    { "nesterov", false, flag }, MAXIMIZE },
  conflict = function(group)
    if not group.nesterov or (group.momentum > 0 and group.dampening == 0) then return nil end
    return ("nesterov needs momentum and no dampening, got %s and %s"):format(group.momentum, group.dampening)
  end,
  slots = sgd_slots,
  required = 0,
  prepare = function(group)
    sgd.lr, sgd.momentum, sgd.dampening = group.lr, group.momentum, group.dampening
    sgd.weight_decay, sgd.nesterov, sgd.maximize = group.weight_decay, group.nesterov, group.maximize
    return sgd, group.momentum > 0 and sgd_slots or no_slots
  end,
  update = function(parameter, gradient, state, step, options)
    run(C.dlr_sgd_step, parameter, gradient, pointer(state.momentum_buffer), step, options)
  end,
}

---@param name string
---@param weight_decay number
---@param decoupled boolean
---@return dl.optim.Rule
local function adam_rule(name, weight_decay, decoupled)
  local adam = new_options("dlr_adam_options")
  local plain_slots, all_slots = { "exp_avg", "exp_avg_sq" }, { "exp_avg", "exp_avg_sq", "max_exp_avg_sq" }
  return {
    name = name,
    options = { { "lr", 1e-3, amount }, { "betas", { 0.9, 0.999 }, betas }, { "eps", 1e-8, amount },
      { "weight_decay", weight_decay, amount }, { "amsgrad", false, flag }, MAXIMIZE,
      { "decoupled_weight_decay", decoupled, flag } },
    slots = all_slots,
    required = 2,
    prepare = function(group)
      adam.lr, adam.beta1, adam.beta2, adam.eps = group.lr, group.betas[1], group.betas[2], group.eps
      adam.weight_decay, adam.decoupled_weight_decay = group.weight_decay, group.decoupled_weight_decay
      adam.amsgrad, adam.maximize = group.amsgrad, group.maximize
      return adam, group.amsgrad and all_slots or plain_slots
    end,
    update = function(parameter, gradient, state, step, options)
      run(C.dlr_adam_step, parameter, gradient, pointer(state.exp_avg), pointer(state.exp_avg_sq),
        pointer(state.max_exp_avg_sq), step, options)
    end,
  }
end

--- dl.optim.Adam: Divides a running mean of the gradient by the root of that of its square. Weight decay joins the
--- gradient.
--- dl.optim.AdamW: Adam with a weight decay that shrinks the weights directly.
rules.Adam, rules.AdamW = adam_rule("Adam", 0, false), adam_rule("AdamW", 1e-2, true)

local rmsprop = new_options("dlr_rmsprop_options")
--- dl.optim.RMSprop: Divides the gradient by the root of a running mean of its square.
rules.RMSprop = {
  name = "RMSprop",
  options = { { "lr", 1e-2, amount }, { "alpha", 0.99, fraction }, { "eps", 1e-8, amount }, NO_DECAY,
    { "momentum", 0, amount }, { "centered", false, flag }, MAXIMIZE },
  slots = { "square_avg", "momentum_buffer", "grad_avg" },
  required = 1,
  prepare = function(group)
    rmsprop.lr, rmsprop.alpha, rmsprop.eps, rmsprop.momentum = group.lr, group.alpha, group.eps, group.momentum
    rmsprop.weight_decay, rmsprop.centered, rmsprop.maximize = group.weight_decay, group.centered, group.maximize
    local slots = { "square_avg", group.momentum > 0 and "momentum_buffer" or nil }
    if group.centered then slots[#slots + 1] = "grad_avg" end
    return rmsprop, slots
  end,
  update = function(parameter, gradient, state, _, options)
    run(C.dlr_rmsprop_step, parameter, gradient, pointer(state.square_avg), pointer(state.momentum_buffer),
      pointer(state.grad_avg), options)
  end,
}

local adadelta, adadelta_slots = new_options("dlr_adadelta_options"), { "square_avg", "acc_delta" }
--- dl.optim.Adadelta: Scales the gradient by the ratio of the recent updates' size to the recent gradients'.
rules.Adadelta = {
  name = "Adadelta",
  options = { { "lr", 1, amount }, { "rho", 0.9, fraction }, { "eps", 1e-6, amount }, NO_DECAY, MAXIMIZE },
  slots = adadelta_slots,
  required = 2,
  prepare = function(group)
    adadelta.lr, adadelta.rho, adadelta.eps = group.lr, group.rho, group.eps
    adadelta.weight_decay, adadelta.maximize = group.weight_decay, group.maximize
    return adadelta, adadelta_slots
  end,
  update = function(parameter, gradient, state, _, options)
    run(C.dlr_adadelta_step, parameter, gradient, pointer(state.square_avg), pointer(state.acc_delta), options)
  end,
}

--- dl.optim.LARS: SGD whose step for each tensor is in proportion to that tensor's norm, for large batches. PyTorch
--- lacks it.
rules.LARS = {
  name = "LARS",
  options = { { "lr", 1, amount }, { "momentum", 0.9, amount }, NO_DECAY, { "nesterov", false, flag },
    { "trust_coefficient", 1e-3, amount }, MAXIMIZE },
  conflict = function(group) return group.nesterov and group.momentum == 0 and "nesterov needs momentum" or nil end,
  slots = sgd_slots,
  required = 0,
  prepare = function(group) return group, group.momentum > 0 and sgd_slots or no_slots end,
  update = function(_, _, state, step, group, parameter) dl.scope(layerwise.lars, parameter, state, step, group) end,
}

local lamb_slots = { "exp_avg", "exp_avg_sq" }
--- dl.optim.LAMB: Adam whose step for each tensor is in proportion to that tensor's norm, for large batches. PyTorch
--- lacks it.
rules.LAMB = {
  name = "LAMB",
  options = { { "lr", 1e-3, amount }, { "betas", { 0.9, 0.999 }, betas }, { "eps", 1e-6, amount }, NO_DECAY, MAXIMIZE },
  slots = lamb_slots,
  required = 2,
  prepare = function(group) return group, lamb_slots end,
  update = function(_, _, state, step, group, parameter) dl.scope(layerwise.lamb, parameter, state, step, group) end,
}

return rules
