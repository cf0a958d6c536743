local define = require("dl.optim.scheduler")
local errors = require("dl.errors")

--- Raises the rate to `max_lr` and lowers it far below its start, while the momentum does the reverse. It steps with
--- every batch.
local OneCycleLR = define("OneCycleLR(max_lr: any, total_steps: int?, epochs: int?, steps_per_epoch: int?, "
  .. 'pct_start: number = 0.3, anneal_strategy: string = "cos", cycle_momentum: bool = true, '
  .. "base_momentum: any = 0.85, max_momentum: any = 0.95, div_factor: number = 25, final_div_factor: number = 1e4, "
  .. "three_phase: bool = false)",
  "max_lr total_steps pct_start anneal_strategy base_momentum max_momentum final_div_factor")

function OneCycleLR:build()
  if not self.total_steps then
    self:check(self.epochs and self.steps_per_epoch, "total_steps", "given, or else epochs and steps_per_epoch")
    self:check(self.epochs >= 1, "epochs", "at least 1")
    self.total_steps = self.epochs * self.steps_per_epoch
  end
  self:check(self.total_steps >= 1, "total_steps", "at least 1")
  self:check(self.pct_start >= 0 and self.pct_start <= 1, "pct_start", "in [0, 1]")
  self:check(self.anneal_strategy == "cos" or self.anneal_strategy == "linear", "anneal_strategy", '"cos" or "linear"')
  for _, name in ipairs({ "div_factor", "final_div_factor" }) do self:check(self[name] > 0, name, "above 0") end
  for _, name in ipairs({ "max_lr", "base_momentum", "max_momentum" }) do self:spread(name, "number") end
  local groups = self.optimizer.param_groups
  self:check(not self.cycle_momentum or groups[1].betas or groups[1].momentum, "cycle_momentum",
    "false for an optimiser without momentum")
  for index, group in ipairs(groups) do group.initial_lr = self.max_lr[index] / self.div_factor end
end

--- The value at this step of a curve that goes from `start` to `peak`, perhaps back, and on to `finish`.
---@param start number
---@param peak number
---@param finish number
---@return number
function OneCycleLR:curve(start, peak, finish)
  local rise, step = self.pct_start * self.total_steps - 1, math.min(self.last_epoch, self.total_steps - 1)
  local first, last, from, to = rise, self.total_steps - 1, peak, finish
  if step <= rise then
    first, last, from, to = 0, rise, start, peak
  elseif self.three_phase and step <= 2 * rise then
    last, to = 2 * rise, start
  elseif self.three_phase then
    first, from = 2 * rise, start
  end
  local done = last > first and (step - first) / (last - first) or 1
  return from + (to - from) * (self.anneal_strategy == "cos" and (1 - math.cos(math.pi * done)) / 2 or done)
end

function OneCycleLR:set_momenta()
  if not self.cycle_momentum then return end
  for index, group in ipairs(self.optimizer.param_groups) do
    local momentum = self:curve(self.max_momentum[index], self.base_momentum[index], self.max_momentum[index])
    if group.betas then group.betas = { momentum, group.betas[2] } else group.momentum = momentum end
  end
end

---@param _ number
---@param group integer
---@return number
function OneCycleLR:rate(_, group)
  return self:curve(self.base_lrs[group], self.max_lr[group], self.base_lrs[group] / self.final_div_factor)
end

---@param ... any
function OneCycleLR:step(...)
  OneCycleLR.check_self(self, "step")
  if self.last_epoch >= self.total_steps then
    errors.raise("OneCycleLR: all %d steps have been taken; total_steps counts batches", self.total_steps)
  end
  OneCycleLR.base.step(self, ...)
  self:set_momenta()
end

---@param state table<string, any>
function OneCycleLR:load_state_dict(state)
  OneCycleLR.base.load_state_dict(self, state)
  self:set_momenta()
end

return OneCycleLR
