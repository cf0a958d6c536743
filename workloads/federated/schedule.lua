-- The learning rate of each local step. A client's schedule starts anew in each round, unless it is global.
local schedule = {}

--- Plato's "80ep" or "500it"; a bare number counts epochs.
---@param duration any
---@param batches integer in an epoch
---@return number? steps
local function steps_in(duration, batches)
  local count, unit = tostring(duration):match("^%s*(%d+)%s*(%a*)%s*$")
  local length = ({ ep = batches, it = 1, [""] = batches })[unit]
  return length and tonumber(count) * length
end

---@param experiment federated.Experiment
---@param refuse federated.Refuse
function schedule.check(experiment, refuse)
  local options, prefix = experiment.parameters.learning_rate, "parameters.learning_rate."
  for _, name in ipairs({ "milestone_steps", "warmup_steps" }) do
    for _, duration in ipairs(name == "milestone_steps" and options[name] or { options[name] }) do
      if not steps_in(duration, 1) then
        refuse(prefix .. name, "must count epochs or batches, as in 80ep or 500it, got '%s'", tostring(duration))
      end
    end
  end
  if experiment.trainer.lr_scheduler == "MultiStepLR" and not options.milestone_steps then
    refuse("trainer.lr_scheduler", "is MultiStepLR, which needs %smilestone_steps", prefix)
  end
end

--- Whether the rates depend on trainer.rounds.
---@param experiment federated.Experiment
---@return boolean
function schedule.spans_run(experiment)
  return experiment.trainer.global_lr_scheduler and experiment.trainer.lr_scheduler == "CosineAnnealingLR"
    and not experiment.parameters.learning_rate.T_max
end

---@param experiment federated.Experiment
---@param assignment federated.Assignment
---@param batches integer in one of this client's epochs
---@return fun(step: integer): number rate of a step of this assignment, from 0
function schedule.new(experiment, assignment, batches)
  local trainer, options, base = experiment.trainer, experiment.parameters.learning_rate,
    experiment.parameters.optimizer.lr
  local name, first, length = trainer.lr_scheduler, 0, assignment.epochs * batches
  if not name then return function() return base end end
  if trainer.global_lr_scheduler then
    local algorithm = experiment.algorithm
    local rounds = trainer.rounds * (algorithm.type == "cross_silo" and algorithm.local_rounds or 1)
    first, length = (assignment.round - 1) * trainer.epochs * batches, rounds * trainer.epochs * batches
  end
  local warmup = name == "LambdaLR" and steps_in(options.warmup_steps or 0, batches) or 0
  local milestones = {}
  for index, milestone in ipairs(options.milestone_steps or {}) do milestones[index] = steps_in(milestone, batches) end
  return function(step)
    step = first + step
    if name == "CosineAnnealingLR" then
      return options.eta_min + (base - options.eta_min) * (1 + math.cos(math.pi * step / (options.T_max or length))) / 2
    elseif name == "StepLR" or name == "ExponentialLR" then
      return base * options.gamma ^ math.floor(step / (batches * (name == "StepLR" and options.step_size or 1)))
    end
    local rate = step < warmup and base * step / warmup or base
    for _, milestone in ipairs(milestones) do
      if step >= milestone then rate = rate * options.gamma end
    end
    return rate
  end
end

return schedule
