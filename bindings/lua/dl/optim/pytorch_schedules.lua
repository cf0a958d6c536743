-- Turns the state of one of PyTorch's schedules into that of ours.

--- PyTorch's states do not name their class. The first of these fields that one has tells it.
local TELLING = {
  { "step_size", "StepLR" },
  { "_milestones", "SequentialLR" },
  { "milestones", "MultiStepLR" },
  { "T_max", "CosineAnnealingLR" },
  { "start_factor", "LinearLR" },
  { "lr_lambdas", "LambdaLR" },
  { "_schedule_phases", "OneCycleLR" },
  { "num_bad_epochs", "ReduceLROnPlateau" },
  { "max_lrs", "CyclicLR" },
  { "gamma", "ExponentialLR" },
}

local MAX_REPEATS = 1000

---@param state table
---@return string?
local function kind_of(state)
  for _, entry in ipairs(TELLING) do
    if state[entry[1]] ~= nil then return entry[2] end
  end
end

--- The members of a Counter, in order, or false if it is none.
---@param counts any
---@return number[]|false
local function counted(counts)
  if type(counts) ~= "table" then return false end
  local list = {}
  for member, count in pairs(counts) do
    if type(member) ~= "number" or type(count) ~= "number" or count > MAX_REPEATS then return false end
    for _ = 1, count do list[#list + 1] = member end
  end
  table.sort(list)
  return list
end

--- Anything but a state of PyTorch's passes unchanged. Settings that it lacks stay as `scheduler` has them.
---@param scheduler dl.optim.Scheduler
---@param theirs any
---@param rates any those of the SequentialLR that holds it; PyTorch's parts remember older ones
---@return any
local function translate(scheduler, theirs, rates)
  local kind = type(theirs) == "table" and theirs.kind == nil and kind_of(theirs)
  if not kind then return theirs end
  if kind ~= scheduler.kind then return { kind = kind } end
  local state = scheduler:state_dict()
  for _, name in ipairs(scheduler.saved) do
    if theirs[name] ~= nil or name == "last_epoch" then state[name] = theirs[name] end
  end
  state._last_lr = rates or theirs._last_lr
  if kind == "MultiStepLR" then
    state.milestones = counted(theirs.milestones) or "no Counter"
  elseif kind == "ReduceLROnPlateau" then
    state.min_lr = theirs.min_lrs
    if state.best == math.huge or state.best == -math.huge then state.best = nil end
  elseif kind == "SequentialLR" then
    state.milestones, state._schedulers = theirs._milestones, {}
    for index, part in ipairs(type(theirs._schedulers) == "table" and theirs._schedulers or {}) do
      local own = scheduler.schedulers[index]
      state._schedulers[index] = own and translate(own, part, state._last_lr) or part
    end
    state.base_lrs = type(state._schedulers[1]) == "table" and state._schedulers[1].base_lrs or nil
  end
  return state
end

return translate
