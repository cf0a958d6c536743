-- The training loop: epochs of planned steps, validation, a schedule, early stopping and a checkpoint each epoch.
local dl = require("dl")
local errors = require("dl.errors")

local loop = {}

local PLOT_INTERVAL = 10 -- seconds

---@alias dl.Batches dl.io.Dataset|dl.BatchSource

---@class dl.BatchSource anything else with these two methods of a dataset
---@field batch_count fun(self, batch_size: integer): integer
---@field batches fun(self, batch_size: integer, options: table?): fun(): dl.Tensor?, ...

---@class dl.EvaluateOptions
---@field model dl.nn.Module
---@field loss fun(...: dl.Tensor): dl.Tensor, ... takes a batch; gives its mean loss, then the mean of each metric
---@field batch_size integer
---@field metrics string[]? names for what `loss` returns after the loss

---@class dl.FitOptions: dl.EvaluateOptions
---@field optimizer dl.optim.Optimizer
---@field train dl.Batches
---@field validation dl.Batches?
---@field epochs integer
---@field patience integer? stop after this many epochs in a row above the best validation loss
---@field scheduler table? stepped after each epoch, with the validation loss if it is a plateau schedule
---@field schedule_each_step boolean? step the scheduler after each batch instead
---@field clip_grad_norm number?
---@field run dl.Run? where checkpoints, metrics and the plot go
---@field quiet boolean?

---@class dl.FitResult
---@field history table[] a record per epoch
---@field epoch integer the last one
---@field step integer
---@field best_epoch integer? whose weights the model now has; nil without validation
---@field validation_loss number? of that epoch
---@field stopped_early boolean

local OPTION_NAMES = { "batch_size", "clip_grad_norm", "epochs", "loss", "metrics", "model", "optimizer", "patience",
  "quiet", "run", "schedule_each_step", "scheduler", "train", "validation" }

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
local function check_data(caller, name, data, batch_size)
  if type(data) ~= "table" or dl.is_tensor(data) or not data.batches or not data.batch_count then
    errors.raise("%s: %s must be a dataset, such as dl.io.dataset({ inputs, targets })", caller, name)
  end
  if data:batch_count(batch_size) == 0 then errors.raise("%s: %s has no samples", caller, name) end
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
  check_count(caller, "batch_size", options.batch_size)
end

---@param options dl.FitOptions
local function check_fit(options)
  check_common("fit", options)
  check_count("fit", "epochs", options.epochs)
  check_data("fit", "train", options.train, options.batch_size)
  if type(options.optimizer) ~= "table" or not options.optimizer.param_groups then
    errors.raise("fit: optimizer must be one of dl.optim's")
  end
  if options.validation then check_data("fit", "validation", options.validation, options.batch_size) end
  if options.patience then
    check_count("fit", "patience", options.patience)
    if not options.validation then errors.raise("fit: patience needs a validation set") end
  end
end

--- `options.loss`, checked for what it returns.
---@param options dl.EvaluateOptions
---@param ... dl.Tensor
---@return dl.Tensor[] values the loss, then the metrics
local function measure(options, ...)
  local values = { options.loss(...) }
  for index = 1, 1 + #(options.metrics or {}) do
    if not dl.is_tensor(values[index]) or values[index]:numel() ~= 1 then
      errors.raise("the loss function must return the batch's mean %s as a tensor of one element",
        index == 1 and "loss" or options.metrics[index - 1])
    end
  end
  return values
end

--- One pass over `data`. A short last batch weighs less, so the means are over samples.
---@param step fun(...: dl.Tensor): dl.Tensor, ...
---@param data dl.Batches
---@param order table? options of `batches`
---@param options dl.EvaluateOptions
---@param label string?
---@param after_batch (fun(loss: number, batch: integer): boolean?)? returns true to stop
---@return table<string, number> means of `loss` and the metrics
local function pass(step, data, order, options, label, after_batch)
  local names, sums, samples, done = { "loss", unpack(options.metrics or {}) }, {}, 0, 0
  local bar = dl.progress.new(data:batch_count(options.batch_size),
    { label = label, interval = not label and math.huge or nil })
  local function consume(first, ...)
    if first == nil then return false end
    local count, results, values = first:size(0), { step(first, ...) }, {}
    for index, name in ipairs(names) do
      values[index] = results[index]:item()
      sums[name] = (sums[name] or 0) + values[index] * count
    end
    samples, done = samples + count, done + 1
    bar:update(done, sums.loss / samples)
    return not (after_batch and after_batch(values[1], done))
  end
  local next_batch = data:batches(options.batch_size, order)
  local ok, problem = pcall(function()
    while consume(next_batch()) do end
  end)
  bar:finish()
  if not ok then error(problem, 0) end
  for _, name in ipairs(names) do sums[name] = sums[name] / samples end
  return sums
end

---@param data dl.Batches
---@param options dl.EvaluateOptions
---@param label string?
---@return table<string, number>
local function evaluate(data, options, label)
  local step = dl.step(function(...) return unpack(measure(options, ...)) end)
  local training = options.model.training
  options.model:eval()
  local means = dl.no_grad(function() return pass(step, data, { shuffle = false }, options, label) end)
  options.model:train(training)
  return means
end

--- The mean loss and metrics over all of `data`, in evaluation mode and without gradients.
---@param data dl.Batches
---@param options dl.EvaluateOptions
---@return table<string, number> means under "loss" and the metrics' names
function loop.evaluate(data, options)
  check_common("evaluate", options)
  check_data("evaluate", "the data", data, options.batch_size)
  return evaluate(data, options)
end

---@param value number
---@return boolean
local function is_finite(value)
  return math.abs(value) < math.huge
end

--- Stops a run whose numbers are no longer finite. The last checkpoint is from before that.
---@param options dl.FitOptions
---@param state table
---@param what string
local function diverge(options, state, what)
  local run, saved = options.run, ""
  if run and state.epoch > 0 then
    saved = (" The checkpoint of epoch %d is kept as %s."):format(state.epoch, run:checkpoint_path())
  end
  errors.raise("%s at step %d (%sepoch %d); a lower learning rate may help.%s", what, state.step,
    run and run.label and run.label .. ", " or "", state.epoch + 1, saved)
end

---@param value number
---@return string
local function spoilt(value)
  return value ~= value and "NaN" or "infinite"
end

--- The last update of an epoch comes after its last loss, so the loss alone does not vouch for the weights.
---@param options dl.FitOptions
---@param state table
local function check_weights(options, state)
  for name, parameter in options.model:named_parameters() do
    local spoilt_count = dl.scope(function() return parameter:detach():isfinite():logical_not():sum():item() end)
    if spoilt_count > 0 then diverge(options, state, ("the parameter %s became NaN or infinite"):format(name)) end
  end
end

---@param options dl.FitOptions
---@param state table
---@param step function
---@param label string?
---@return table record for metrics.jsonl
local function run_epoch(options, state, step, label)
  local record = { epoch = state.epoch + 1, lr = options.optimizer.param_groups[1].lr }
  options.model:train()
  local means = pass(step, options.train, { shuffle = true, epoch = record.epoch }, options, label, function(loss)
    state.step = state.step + 1
    if not is_finite(loss) then return true end
    if options.scheduler and options.schedule_each_step then options.scheduler:step() end
  end)
  if not is_finite(means.loss) then diverge(options, state, "the training loss became " .. spoilt(means.loss)) end
  for name, mean in pairs(means) do record["train_" .. name] = mean end
  check_weights(options, state)
  if options.validation then
    means = evaluate(options.validation, options, label and label .. " validation")
    if not is_finite(means.loss) then diverge(options, state, "the validation loss became " .. spoilt(means.loss)) end
    for name, mean in pairs(means) do record["validation_" .. name] = mean end
  end
  record.step = state.step
  return record
end

--- Takes in a finished epoch: the history, the best weights and the schedule.
---@param options dl.FitOptions
---@param state table
---@param record table
local function advance(options, state, record)
  state.epoch, state.history[record.epoch] = record.epoch, record
  local loss = record.validation_loss
  if loss and loss <= (state.best_loss or math.huge) then
    state.best_loss, state.best_epoch = loss, record.epoch
    state.best_weights = options.model:state_dict({ clone = true })
  end
  if options.scheduler and not options.schedule_each_step then
    options.scheduler:step(options.scheduler.kind == "ReduceLROnPlateau" and (loss or record.train_loss) or nil)
  end
end

---@param options dl.FitOptions
---@param state table
local function save(options, state)
  options.run:save_checkpoint({
    loop = state,
    model = options.model:state_dict(),
    optimizer = options.optimizer:state_dict(),
    scheduler = options.scheduler and options.scheduler:state_dict(),
    random = dl.get_rng_state(),
  })
  options.run:write_metrics(state.history)
end

--- The loop's state: from the run's checkpoint, which then also sets the model and the rest, or else a new one.
---@param options dl.FitOptions
---@return table state
local function start(options)
  local saved = options.run and options.run:load_checkpoint()
  if not saved then return { epoch = 0, step = 0, history = {} } end
  if saved.loop.epoch > options.epochs then
    errors.raise("cannot resume %s: it is at epoch %d, and epochs is now %d", options.run.path, saved.loop.epoch,
      options.epochs)
  end
  options.model:load_state_dict(saved.model)
  options.optimizer:load_state_dict(saved.optimizer)
  if options.scheduler then options.scheduler:load_state_dict(saved.scheduler) end
  dl.set_rng_state(saved.random)
  options.run:write_metrics(saved.loop.history)
  return saved.loop
end

---@param options dl.FitOptions
---@param record table
---@return string
local function describe(options, record)
  local parts = {}
  for _, set in ipairs(options.validation and { "train", "validation" } or { "train" }) do
    for _, name in ipairs({ "loss", unpack(options.metrics or {}) }) do
      parts[#parts + 1] = ("%s %s %#.4g"):format(set, name, record[set .. "_" .. name])
    end
  end
  return ("%s, lr %.3g"):format(table.concat(parts, ", "), record.lr)
end

--- Trains `options.model`, and leaves it in evaluation mode with the weights of its best validation loss.
---@param options dl.FitOptions
---@return dl.FitResult
function loop.fit(options)
  check_fit(options)
  local model, optimizer, run = options.model, options.optimizer, options.run
  local step = dl.step(function(...)
    optimizer:zero_grad()
    local values = measure(options, ...)
    values[1]:backward()
    if options.clip_grad_norm then dl.nn.utils.clip_grad_norm_(model, options.clip_grad_norm) end
    optimizer:step()
    return unpack(values)
  end)
  local prefix = run and run.label and run.label .. " " or ""
  local function say(...)
    if not options.quiet then dl.printf(...) end
  end
  local state, plotted = start(options), dl.time()
  local function out_of_patience()
    return options.patience ~= nil and state.epoch - (state.best_epoch or 0) >= options.patience
  end

  if state.epoch > 0 then say("%sresumes after epoch %d", prefix, state.epoch) end
  while state.epoch < options.epochs and not out_of_patience() do
    local began, label = dl.time(), ("%sepoch %d/%d"):format(prefix, state.epoch + 1, options.epochs)
    local record = run_epoch(options, state, step, not options.quiet and label or nil)
    advance(options, state, record)
    if run then save(options, state) end
    say("%s: %s, %s", label, describe(options, record), dl.progress.duration(dl.time() - began))
    if run and dl.time() - plotted > PLOT_INTERVAL then
      run:plot_losses(state.history, state.best_epoch)
      plotted = dl.time()
    end
  end

  local stopped_early = state.epoch < options.epochs
  if stopped_early then say("%sstops early: no better validation loss since epoch %d", prefix, state.best_epoch) end
  if run then run:plot_losses(state.history, state.best_epoch) end
  if state.best_weights then model:load_state_dict(state.best_weights) end
  model:eval()
  return { history = state.history, epoch = state.epoch, step = state.step, best_epoch = state.best_epoch,
    validation_loss = state.best_loss, stopped_early = stopped_early }
end

return loop
