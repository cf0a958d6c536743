-- An optimiser's state for each parameter: making, saving and loading it.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local module_state = require("dl.nn.state")
local native = require("dl.native")
local parts = require("dl.nn.parts")

local saving = {}

--- A deep copy of plain data.
---@generic T
---@param value T
---@return T
function saving.copy(value)
  if type(value) ~= "table" then return value end
  local copy = {}
  for key, entry in pairs(value) do
    copy[key] = saving.copy(entry)
  end
  return copy
end

--- Kept state in the type and memory order that suit `parameter`, with the values of `source` or else zeros.
---@param parameter dl.Tensor
---@param source? dl.Tensor
---@return dl.Tensor
local function new_slot(parameter, source)
  local tensor = dl.keep(native.call(native.C.dlr_optimizer_state, native.pointer(parameter)))
  if source then tensor:copy_(source:detach()) end
  return tensor
end

--- The parameter's state, with each of `slots` present. It follows a parameter whose type or device has changed.
---@param optimizer dl.optim.Optimizer
---@param parameter dl.Tensor
---@param slots string[]
---@return table
function saving.state_for(optimizer, parameter, slots)
  if not optimizer.state[parameter] then optimizer.state[parameter] = { step = 0 } end
  local state = optimizer.state[parameter]
  local wide, device = parameter:dtype() == "float64", parameter:device()
  for _, slot in ipairs(slots) do
    local tensor = state[slot]
    if not tensor or (tensor:dtype() == "float64") ~= wide or tensor:device() ~= device then
      state[slot] = new_slot(parameter, tensor)
    end
  end
  return state
end

--- Parameters are numbered from 0 through all groups, as in PyTorch. `state` is a flat table of tensors, such as
--- "0.step" and "0.exp_avg", which share the optimiser's memory; the rest is plain data.
---@param optimizer dl.optim.Optimizer
---@return { kind: string, param_groups: table[], state: table<string, dl.Tensor> }
function saving.save(optimizer)
  local groups, tensors, number = {}, {}, 0
  for index, group in ipairs(optimizer.param_groups) do
    local saved = { params = {}, name = group.name, initial_lr = group.initial_lr }
    groups[index] = saved
    for _, option in ipairs(optimizer.rule.options) do
      saved[option[1]] = saving.copy(group[option[1]])
    end
    for position, parameter in ipairs(group.params) do
      local state = optimizer.state[parameter]
      if state then
        tensors[number .. ".step"] = dl.keep(dl.full({}, state.step, { dtype = "int64", device = "cpu" }))
        for _, slot in ipairs(optimizer.rule.slots) do
          tensors[number .. "." .. slot] = state[slot]
        end
      end
      saved.params[position], number = number, number + 1
    end
  end
  local saved = { kind = optimizer.rule.name, param_groups = groups, state = tensors }
  module_state.owners[saved] = optimizer
  return saved
end

---@param optimizer dl.optim.Optimizer
---@param format string
---@param ... any
local function refuse(optimizer, format, ...)
  errors.raise("%s: load_state_dict: " .. format, optimizer.rule.name, ...)
end

--- Checks the saved state of one parameter and copies it. Its keys are added to `used`.
---@param optimizer dl.optim.Optimizer
---@param tensors table<string, any>
---@param number integer
---@param parameter dl.Tensor
---@param used table<string, boolean>
---@return table?
local function read_state(optimizer, tensors, number, parameter, used)
  local step = tensors[number .. ".step"]
  if step == nil then return nil end
  local count = dl.is_tensor(step) and step:numel() == 1 and step:item()
  if type(count) ~= "number" or not (count >= 0 and count % 1 == 0 and count < 2 ^ 53) then
    refuse(optimizer, "%d.step must be a tensor that holds one count, got %s", number, parts.describe(count or step))
  end
  used[number .. ".step"] = true
  local state = { step = count } ---@type table<string, any>
  for index, slot in ipairs(optimizer.rule.slots) do
    local key = number .. "." .. slot
    local source, shape = tensors[key], module_state.shape_text(parameter)
    if source ~= nil or (index <= optimizer.rule.required and count > 0) then
      local found = dl.is_tensor(source) and module_state.shape_text(source) or parts.describe(source)
      if found ~= shape then refuse(optimizer, "%s must be a tensor of shape %s, got %s", key, shape, found) end
      state[slot], used[key] = new_slot(parameter, source), true
    end
  end
  return state
end

--- PyTorch nests its state by parameter, counts no steps for SGD, and once had plain counts and fewer options.
---@param optimizer dl.optim.Optimizer
---@param saved table
---@return table saved in our form
local function from_pytorch(optimizer, saved)
  local tensors, groups = {}, saving.copy(saved.param_groups)
  for number, state in pairs(saved.state or {}) do
    if type(number) == "number" and type(state) == "table" then
      for slot, value in pairs(state) do tensors[number .. "." .. tostring(slot)] = value end
      local step = state.step or next(state) and 1
      tensors[number .. ".step"] = type(step) == "number" and dl.full({}, step, { dtype = "float64" }) or step
    else
      tensors[number] = state
    end
  end
  for _, group in ipairs(groups) do
    for _, option in ipairs(type(group) == "table" and optimizer.rule.options or {}) do
      if group[option[1]] == nil and type(option[2]) == "boolean" then group[option[1]] = option[2] end
    end
  end
  return { param_groups = groups, state = tensors }
end

--- Restores options and state from a copy of `saved`. Nothing changes unless all of it fits.
---@param optimizer dl.optim.Optimizer
---@param saved { kind: string?, param_groups: table[], state: table<string, dl.Tensor>? }
function saving.load(optimizer, saved)
  local rule, groups = optimizer.rule, optimizer.param_groups
  if type(saved) ~= "table" or type(saved.param_groups) ~= "table" or type(saved.state or {}) ~= "table" then
    refuse(optimizer, "expected what an optimiser's state_dict() returns, got %s without param_groups and state",
      parts.describe(saved))
  elseif saved.kind ~= nil and saved.kind ~= rule.name then
    refuse(optimizer, "the state was saved by %s", tostring(saved.kind))
  elseif #saved.param_groups ~= #groups then
    refuse(optimizer, "expected %d parameter groups, got %d", #groups, #saved.param_groups)
  end
  if saved.kind == nil then saved = from_pytorch(optimizer, saved) end
  local tensors, states, used, number = saved.state or {}, {}, {}, 0
  for index, group in ipairs(groups) do
    local source = saved.param_groups[index]
    local count = type(source) == "table" and type(source.params or {}) == "table" and #(source.params or {})
    if count ~= #group.params then
      refuse(optimizer, "expected %d parameters in group %d, got %s", #group.params, index, count or "no list")
    end
    optimizer:check_options(source)
    for _, parameter in ipairs(group.params) do
      states[parameter], number = read_state(optimizer, tensors, number, parameter, used), number + 1
    end
  end
  local unexpected = {}
  for key in pairs(tensors) do
    if not used[key] then unexpected[#unexpected + 1] = tostring(key) end
  end
  table.sort(unexpected)
  if unexpected[1] then refuse(optimizer, "unexpected state '%s'", unexpected[1]) end

  optimizer.state = states
  for index, group in ipairs(groups) do
    local source = saved.param_groups[index]
    group.initial_lr = source.initial_lr or group.initial_lr
    for _, option in ipairs(rule.options) do
      group[option[1]] = saving.copy(source[option[1]])
    end
  end
end

return saving
