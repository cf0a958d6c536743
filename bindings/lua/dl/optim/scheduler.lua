-- What all schedules share: construction from a signature, stepping, and saving.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local op = require("dl.signature")
local owners = require("dl.nn.state").owners
local parts = require("dl.nn.parts")
local saving = require("dl.optim.saving")

--- What the classes of dl.optim.lr_scheduler return.
---@class dl.optim.Scheduler
---@field kind string
---@field optimizer dl.optim.Optimizer
---@field saved string[] the fields that state_dict() holds
---@field last_epoch integer the steps taken
---@field base_lrs number[] each group's rate before any schedule
---@field [string] any
local Scheduler = {}

---@param self any
---@param method string
function Scheduler.check_self(self, method)
  if type(self) ~= "table" or not self.optimizer then
    errors.raise("%s: call it with a colon: scheduler:%s()", method, method)
  end
end

--- Raises unless `holds`; `expected` completes "name must be ...".
---@param holds any
---@param name string
---@param expected string
function Scheduler:check(holds, name, expected)
  if not holds then errors.raise("%s: %s must be %s, got %s", self.kind, name, expected, parts.describe(self[name])) end
end

--- Turns a setting into a list with an entry for each parameter group.
---@param name string
---@param kind string the entries' Lua type
function Scheduler:spread(name, kind)
  local value, groups, list = self[name], self.optimizer.param_groups, {}
  local expected = ("a %s, or a list with one for each of the %d parameter groups"):format(kind, #groups)
  self:check(type(value) ~= "table" or #value == #groups, name, expected)
  for index = 1, #groups do
    list[index] = type(value) == "table" and value[index] or value
    self:check(type(list[index]) == kind, name, expected)
  end
  self[name] = list
end

--- The optimiser's groups, which must be those that the schedule was made for.
---@return table[]
function Scheduler:groups()
  local groups = self.optimizer.param_groups
  if #groups ~= #self.base_lrs then
    errors.raise("%s: made for %d parameter groups, but the optimiser now has %d", self.kind, #self.base_lrs, #groups)
  end
  return groups
end

--- step() Moves to the next epoch, and sets each group's rate.
---@param ... any
function Scheduler:step(...)
  Scheduler.check_self(self, "step")
  if ... ~= nil then errors.raise("%s: step takes no argument; only ReduceLROnPlateau takes a metric", self.kind) end
  local groups = self:groups()
  self.last_epoch = self.last_epoch + 1
  for index, group in ipairs(groups) do
    group.lr = self:rate(group.lr, index)
  end
end

--- Sets the rates of epoch 0.
function Scheduler:start()
  self.last_epoch = -1
  self:step()
end

--- The learning rates as they are now.
---@return number[] rates of the parameter groups
function Scheduler:get_last_lr()
  Scheduler.check_self(self, "get_last_lr")
  local rates = {}
  for index, group in ipairs(self.optimizer.param_groups) do
    rates[index] = group.lr
  end
  return rates
end

--- Plain data: the settings but for functions, the progress, and the rates as they are now.
---@return table<string, any>
function Scheduler:state_dict()
  Scheduler.check_self(self, "state_dict")
  local state = { kind = self.kind, _last_lr = self:get_last_lr() }
  for _, name in ipairs(self.saved) do
    state[name] = saving.copy(self[name])
  end
  owners[state] = self
  return state
end

--- Raises unless `state` could have come from this schedule's state_dict().
---@param state any
function Scheduler:check_state(state)
  if type(state) ~= "table" or state.kind ~= self.kind then
    errors.raise("%s: load_state_dict: expected the state of a %s, got %s", self.kind, self.kind,
      type(state) == "table" and type(state.kind) == "string" and "that of a " .. state.kind or parts.describe(state))
  end
  local own = self:state_dict()
  for _, name in ipairs({ "_last_lr", unpack(self.saved) }) do
    local value, wanted = state[name], type(own[name]) --[[@as string]]
    local fits = type(value) == wanted
    if name == "best" then
      fits, wanted = value == nil or type(value) == "number", "number"
    elseif wanted == "table" then
      value, wanted = value or {}, name == "milestones" and "list of numbers" or ("list of %d"):format(#own[name])
      fits = type(value) == "table" and (name == "milestones" or #value == #own[name])
      for index = 1, fits and #value or 0 do
        fits = fits and type(value[index]) == "number"
      end
    end
    if not fits then
      errors.raise("%s: load_state_dict: %s must be a %s, got %s", self.kind, name, wanted, parts.describe(value))
    end
  end
end

--- Goes on from what state_dict() gave, here or in PyTorch. It also restores the optimiser's rates, so the order of
--- making and loading the two does not matter.
---@param state table<string, any>
function Scheduler:load_state_dict(state)
  Scheduler.check_self(self, "load_state_dict")
  state = require("dl.optim.pytorch_schedules")(self, state)
  self:check_state(state)
  for _, name in ipairs(self.saved) do
    self[name] = saving.copy(state[name]) or (type(self[name]) == "table" and {} or nil)
  end
  for index, group in ipairs(self.optimizer.param_groups) do
    group.lr = state._last_lr[index]
  end
end

--- Makes a class of schedules, called as `Class(optimizer, settings...)`. The settings become fields; then
--- `self:build()` checks them and `self:start()` sets the first rates.
---@param signature string of the settings
---@param saved string the names of the fields to save, beside the progress
---@return any
return function(signature, saved)
  local kind = signature:match("^%w+")
  local class = { kind = kind, saved = {}, base = Scheduler }
  class.__index = class
  for name in ("last_epoch base_lrs " .. saved):gmatch("%S+") do
    class.saved[#class.saved + 1] = name
  end
  local resolve = op(signature, function(...)
    return { ... }
  end)
  ---@param optimizer dl.optim.Optimizer
  ---@param ... any
  ---@return dl.optim.Scheduler
  local function new(_, optimizer, ...)
    if type(optimizer) ~= "table" or dl.is_tensor(optimizer) or type(optimizer.param_groups) ~= "table" then
      errors.raise("%s: expected an optimiser, got %s", kind, parts.describe(optimizer))
    end
    local self = setmetatable({ optimizer = optimizer, base_lrs = {} }, class)
    local values, position = resolve(...), 0
    for name in signature:gmatch("([%w_]+):") do
      position = position + 1
      self[name] = values[position]
    end
    self:build()
    for index, group in ipairs(optimizer.param_groups) do
      group.initial_lr = group.initial_lr or group.lr
      self.base_lrs[index] = group.initial_lr
    end
    self:start()
    return self
  end
  return setmetatable(class, { __index = Scheduler, __call = new })
end
