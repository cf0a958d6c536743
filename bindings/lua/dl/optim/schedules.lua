--- dl.optim.lr_scheduler: Schedules for the learning rate; each is a dl.optim.Scheduler. As in PyTorch, most derive
--- each rate from the last one, so that several can act on one optimiser and a rate set by hand carries on. There is no
--- `last_epoch` argument: resume with load_state_dict().
local define = require("dl.optim.scheduler")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local parts = require("dl.nn.parts")

---@param self dl.optim.Scheduler
local function check_gamma(self)
  self:check(self.gamma >= 0 and self.gamma < math.huge, "gamma", "finite and at least 0")
end

--- Multiplies the rate by `gamma` after every `step_size` steps.
local StepLR = define("StepLR(step_size: int, gamma: number = 0.1)", "step_size gamma")

function StepLR:build()
  self:check(self.step_size >= 1, "step_size", "at least 1")
  check_gamma(self)
end

---@param rate number
---@return number
function StepLR:rate(rate)
  return self.last_epoch > 0 and self.last_epoch % self.step_size == 0 and rate * self.gamma or rate
end

--- Multiplies the rate by `gamma` at each of the listed steps.
local MultiStepLR = define("MultiStepLR(milestones: ints, gamma: number = 0.1)", "milestones gamma")
MultiStepLR.build = check_gamma

---@param rate number
---@return number
function MultiStepLR:rate(rate)
  local count = 0
  for _, milestone in ipairs(self.milestones) do
    if milestone == self.last_epoch then count = count + 1 end
  end
  return rate * self.gamma ^ count
end

--- Multiplies the rate by `gamma` at every step.
local ExponentialLR = define("ExponentialLR(gamma: number)", "gamma")
ExponentialLR.build = check_gamma

---@param rate number
---@return number
function ExponentialLR:rate(rate)
  return self.last_epoch > 0 and rate * self.gamma or rate
end

--- Lowers the rate to `eta_min` along half a cosine of `T_max` steps, and then raises it again.
local CosineAnnealingLR = define("CosineAnnealingLR(T_max: int, eta_min: number = 0)", "T_max eta_min")

function CosineAnnealingLR:build()
  self:check(self.T_max >= 1, "T_max", "at least 1")
  self:check(self.eta_min >= 0 and self.eta_min < math.huge, "eta_min", "finite and at least 0")
end

---@param rate number
---@param group integer
---@return number
function CosineAnnealingLR:rate(rate, group)
  local epoch, period, lowest = self.last_epoch, self.T_max, self.eta_min
  if epoch == 0 then return rate end
  if (epoch - 1 - period) % (2 * period) == 0 then -- leaving the bottom, where a ratio would divide by 0
    return rate + (self.base_lrs[group] - lowest) * (1 - math.cos(math.pi / period)) / 2
  end
  local ratio = (1 + math.cos(math.pi * epoch / period)) / (1 + math.cos(math.pi * (epoch - 1) / period))
  return lowest + ratio * (rate - lowest)
end

--- Moves a factor of the rate evenly from `start_factor`, by default 1/3, to `end_factor`; the usual warm-up.
local LinearLR = define("LinearLR(start_factor: number?, end_factor: number = 1, total_iters: int = 5)",
  "start_factor end_factor total_iters")

function LinearLR:build()
  self.start_factor = self.start_factor or (1 / 3)
  self:check(self.start_factor > 0 and self.start_factor <= 1, "start_factor", "in (0, 1]")
  self:check(self.end_factor >= 0 and self.end_factor <= 1, "end_factor", "in [0, 1]")
  self:check(self.total_iters >= 0, "total_iters", "at least 0")
end

---@param rate number
---@return number
function LinearLR:rate(rate)
  local epoch, first, rise = self.last_epoch, self.start_factor, self.end_factor - self.start_factor
  if epoch == 0 then return rate * first end
  if epoch > self.total_iters then return rate end
  return math.max(0, rate * (1 + rise / (self.total_iters * first + (epoch - 1) * rise)))
end

--- Sets the rate to the first one times lr_lambda(epoch), where epochs count from 0. A list gives a function for each
--- group.
local LambdaLR = define("LambdaLR(lr_lambda: any)", "")

function LambdaLR:build()
  self:spread("lr_lambda", "function")
end

---@param _ number
---@param group integer
---@return number
function LambdaLR:rate(_, group)
  local factor = self.lr_lambda[group](self.last_epoch)
  if type(factor) ~= "number" or not (factor >= 0 and factor < math.huge) then
    errors.raise("LambdaLR: lr_lambda must return a finite number, at least 0, got %s for epoch %d",
      parts.describe(factor), self.last_epoch)
  end
  return self.base_lrs[group] * factor
end

--- Hands over from each schedule in a list to the next at the steps in `milestones`.
local SequentialLR = define("SequentialLR(schedulers: any, milestones: ints)", "milestones")

function SequentialLR:build()
  local schedulers, milestones = self.schedulers, self.milestones
  self:check(parts.is_plain_table(schedulers) and #schedulers > 0, "schedulers", "a list of schedules")
  for index, scheduler in ipairs(schedulers) do
    if type(scheduler) ~= "table" or rawget(scheduler, "optimizer") ~= self.optimizer then
      errors.raise("SequentialLR: entry %d of schedulers must be a schedule of the same optimiser", index)
    elseif scheduler.kind == "ReduceLROnPlateau" then
      errors.raise("SequentialLR: cannot hold a ReduceLROnPlateau, whose step needs a metric")
    end
  end
  if #milestones ~= #schedulers - 1 then
    errors.raise("SequentialLR: expected %d milestones for %d schedules, got %d", #schedulers - 1, #schedulers,
      #milestones)
  end
  for index, milestone in ipairs(milestones) do
    self:check(milestone >= (milestones[index - 1] or 0), "milestones", "in rising order, from 0 up")
  end
end

--- Steps the schedule whose turn it is. Each one starts from the base rates.
function SequentialLR:step()
  SequentialLR.check_self(self, "step")
  local groups, turn = self:groups(), 1
  self.last_epoch = self.last_epoch + 1
  while self.milestones[turn] and self.milestones[turn] <= self.last_epoch do
    turn = turn + 1
  end
  if self.last_epoch > (self.milestones[turn - 1] or 0) then
    self.schedulers[turn]:step()
    return
  end
  for index, group in ipairs(groups) do
    group.lr = self.base_lrs[index]
  end
  self.schedulers[turn]:start()
end

---@return table<string, any>
function SequentialLR:state_dict()
  local state = SequentialLR.base.state_dict(self)
  state._schedulers = {}
  for index, scheduler in ipairs(self.schedulers) do
    state._schedulers[index] = scheduler:state_dict()
  end
  return state
end

---@param state any
function SequentialLR:check_state(state)
  SequentialLR.base.check_state(self, state)
  local count = #self.schedulers
  if type(state._schedulers) ~= "table" or #state._schedulers ~= count or #(state.milestones or {}) ~= count - 1 then
    errors.raise("SequentialLR: load_state_dict: expected the state of %d schedules", count)
  end
  for index, scheduler in ipairs(self.schedulers) do
    scheduler:check_state(state._schedulers[index])
  end
end

---@param state table<string, any>
function SequentialLR:load_state_dict(state)
  SequentialLR.check_self(self, "load_state_dict")
  state = require("dl.optim.pytorch_schedules")(self, state)
  SequentialLR.base.load_state_dict(self, state)
  for index, scheduler in ipairs(self.schedulers) do
    scheduler:load_state_dict(state._schedulers[index])
  end
end

-- `best` is nil until a metric has beaten infinity, which JSON cannot hold.
--- Multiplies the rate by `factor` once a metric has not improved for more than `patience` steps.
local ReduceLROnPlateau = define('ReduceLROnPlateau(mode: string = "min", factor: number = 0.1, patience: int = 10, '
  .. 'threshold: number = 1e-4, threshold_mode: string = "rel", cooldown: int = 0, min_lr: any = 0, '
  .. "eps: number = 1e-8)",
  "mode factor patience threshold threshold_mode cooldown min_lr eps best num_bad_epochs cooldown_counter")

function ReduceLROnPlateau:build()
  self:check(self.mode == "min" or self.mode == "max", "mode", '"min" or "max"')
  self:check(self.threshold_mode == "rel" or self.threshold_mode == "abs", "threshold_mode", '"rel" or "abs"')
  self:check(self.factor >= 0 and self.factor < 1, "factor", "in [0, 1)")
  for _, name in ipairs({ "patience", "threshold", "cooldown", "eps" }) do
    self:check(self[name] >= 0, name, "at least 0")
  end
  self:spread("min_lr", "number")
end

function ReduceLROnPlateau:start()
  self.last_epoch, self.num_bad_epochs, self.cooldown_counter = 0, 0, 0
end

---@param metric number
---@return boolean
function ReduceLROnPlateau:is_better(metric)
  local sign = self.mode == "min" and -1 or 1
  local best, margin = self.best or -sign * math.huge, sign * self.threshold
  local bar = self.threshold_mode == "rel" and best * (1 + margin) or best + margin
  return sign * metric > sign * bar
end

--- Notes this epoch's metric, and lowers the rate if that is due.
---@param metric any a number, or a tensor that holds one
function ReduceLROnPlateau:step(metric)
  ReduceLROnPlateau.check_self(self, "step")
  if dl.is_tensor(metric) then metric = metric:item() end
  if type(metric) ~= "number" then
    errors.raise("ReduceLROnPlateau: step needs the metric, as in scheduler:step(loss), got %s", parts.describe(metric))
  end
  local groups = self:groups()
  self.last_epoch, self.num_bad_epochs = self.last_epoch + 1, self.num_bad_epochs + 1
  if self:is_better(metric) then self.best, self.num_bad_epochs = metric, 0 end
  if self.cooldown_counter > 0 then self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0 end
  if self.num_bad_epochs <= self.patience then return end
  for index, group in ipairs(groups) do
    local lower = math.max(group.lr * self.factor, self.min_lr[index])
    if group.lr - lower > self.eps then group.lr = lower end
  end
  self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
end

return {
  CosineAnnealingLR = CosineAnnealingLR,
  ExponentialLR = ExponentialLR,
  LambdaLR = LambdaLR,
  LinearLR = LinearLR,
  MultiStepLR = MultiStepLR,
  OneCycleLR = require("dl.optim.one_cycle"),
  ReduceLROnPlateau = ReduceLROnPlateau,
  SequentialLR = SequentialLR,
  StepLR = StepLR,
}
