-- The options of fit and evaluate, and their checks.
local dl = require("dl")
local errors = require("dl.errors")
local ranks = require("dl.train.ranks")

local checks = {}

---@alias dl.Batches dl.io.Dataset|dl.BatchSource

---@class dl.BatchSource anything else with these two methods of a dataset
---@field batch_count fun(self, batch_size: integer): integer
---@field batches fun(self, batch_size: integer, options: table?): fun(): dl.Tensor?, ...
---@field shard (fun(self, world: table): dl.BatchSource)? needed on several ranks
---@field resides_on nil

---@class dl.EvaluateOptions
---@field model dl.nn.Module
---@field loss fun(...: dl.Tensor): dl.Tensor, ... takes a batch; gives its mean loss, then the mean of each metric
---@field batch_size integer on each rank
---@field metrics string[]? names for what `loss` returns after the loss
---@field count (fun(...: dl.Tensor): number|dl.Tensor)? how many terms a batch's means have, if not one for each sample
---@field group dl.train.Group|false|nil the ranks that share the batches

---@class dl.FitOptions: dl.EvaluateOptions
---@field optimizer dl.optim.Optimizer|dl.parallel.LocalSGD
---@field train dl.Batches
---@field validation dl.Batches?
---@field validation_interval integer? validate after every this many epochs, and after the last
---@field epochs integer
---@field loss_limit number? an epoch's mean training loss above this counts as divergence
---@field patience integer? stop after this many epochs in a row above the best validation loss
---@field scheduler table? stepped after each epoch, with the validation loss if it is a plateau schedule
---@field schedule_each_step boolean? step the scheduler after each batch instead
---@field accumulation_steps integer? compute each batch's gradient in this many parts
---@field restore_best boolean? false keeps the last weights
---@field clip_grad_norm number?
---@field run dl.Run? where checkpoints, metrics and the plot go
---@field state table? more to save in checkpoints, and to restore in place
---@field checkpoint_interval number? seconds
---@field quiet boolean?

local OPTION_NAMES = { "accumulation_steps", "batch_size", "checkpoint_interval", "clip_grad_norm", "count", "epochs",
  "group", "loss", "loss_limit", "metrics", "model", "optimizer", "patience", "quiet", "restore_best", "run",
  "schedule_each_step", "scheduler", "state", "train", "validation", "validation_interval" }

---@param caller string
---@param name string
---@param value any
local function check_count(caller, name, value)
  if type(value) ~= "number" or value < 1 or value % 1 ~= 0 then
    errors.raise("%s: %s must be a whole number of at least 1, got %s", caller, name, tostring(value))
  end
end

---@param caller string
---@param name string
---@param data any
---@param batch_size integer
---@param group dl.train.Group
local function check_data(caller, name, data, batch_size, group)
  if type(data) ~= "table" or dl.is_tensor(data) or not data.batches or not data.batch_count then
    errors.raise("%s: %s must be a dataset, such as dl.io.dataset({ inputs, targets })", caller, name)
  end
  if data:batch_count(batch_size) == 0 then errors.raise("%s: %s has no samples", caller, name) end
  if group.size > 1 and not data.shard then
    errors.raise("%s: on %d ranks, %s needs a method shard(world) for this rank's part", caller, group.size, name)
  end
end

---@param caller string
---@param options any
local function check_common(caller, options)
  if type(options) ~= "table" then errors.raise("%s: expected a table of options, got %s", caller, type(options)) end
  local known = {}
  for _, name in ipairs(OPTION_NAMES) do known[name] = true end
  for _, name in ipairs(errors.names_in(options)) do
    if not known[name] then
      errors.raise("%s: unknown option '%s'%s", caller, name, errors.suggest(name, OPTION_NAMES))
    end
  end
  if not dl.nn.is_module(options.model) then errors.raise("%s: model must be a module", caller) end
  if type(options.loss) ~= "function" then errors.raise("%s: loss must be a function of a batch", caller) end
  if options.count ~= nil and type(options.count) ~= "function" then
    errors.raise("%s: count must be a function of a batch", caller)
  end
  check_count(caller, "batch_size", options.batch_size)
end

---@param data dl.Batches
---@param options dl.EvaluateOptions
---@return dl.train.Group
function checks.evaluate(data, options)
  check_common("evaluate", options)
  local group = ranks.group("evaluate", options.group)
  check_data("evaluate", "the data", data, options.batch_size, group)
  return group
end

--- The one group that the options, the optimiser and the run name.
---@param options dl.FitOptions
---@return dl.train.Group
local function group_of(options)
  local run, named = options.run, options.group
  local own = options.optimizer.group == false and ranks.group("fit", false) or options.optimizer.group
  if named == nil then named = own or run and run.group end
  local group = ranks.group("fit", named)
  for _, owner in ipairs({ { "optimiser", own }, { "run", run and run.group } }) do
    local other = owner[2]
    if other and other ~= group and (other.size > 1 or group.size > 1) then
      errors.raise("fit: it trains in a group of %d ranks, but the %s has another, of %d; give both the same `group`",
        group.size, owner[1], other.size)
    end
  end
  return group
end

---@param options dl.FitOptions
---@return dl.train.Group
function checks.fit(options)
  check_common("fit", options)
  check_count("fit", "epochs", options.epochs)
  for _, name in ipairs({ "accumulation_steps", "validation_interval" }) do
    if options[name] ~= nil then check_count("fit", name, options[name]) end
  end
  if type(options.optimizer) ~= "table" or not options.optimizer.param_groups then
    errors.raise("fit: optimizer must be one of dl.optim's")
  elseif options.run ~= nil and (type(options.run) ~= "table" or not options.run.load_checkpoint) then
    errors.raise("fit: run must come from dl.train.open_run")
  elseif options.state ~= nil and type(options.state) ~= "table" then
    errors.raise("fit: state must be a table, which a resume fills in place")
  elseif options.loss_limit ~= nil and type(options.loss_limit) ~= "number" then
    errors.raise("fit: loss_limit must be a number")
  elseif (options.validation_interval or 1) > 1
    and (options.patience or options.scheduler and options.scheduler.kind == "ReduceLROnPlateau") then
    errors.raise("fit: patience and ReduceLROnPlateau need every epoch's validation; leave out validation_interval")
  end
  local group = group_of(options)
  check_data("fit", "train", options.train, options.batch_size, group)
  if options.validation then check_data("fit", "validation", options.validation, options.batch_size, group) end
  if options.patience then
    check_count("fit", "patience", options.patience)
    if not options.validation then errors.raise("fit: patience needs a validation set") end
  end
  return group
end

return checks
