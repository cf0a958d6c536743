-- The training loop: epochs of planned steps, validation, a schedule, early stopping and checkpoints. Every decision
-- rests on numbers that all ranks share, so they take it alike.
local dl = require("dl")
local errors = require("dl.errors")
local Checkpointer = require("dl.train.checkpointer")
local Tally = require("dl.train.tally")
local checks = require("dl.train.checks")
local draws = require("dl.train.draws")
local pass = require("dl.train.pass")
local ranks = require("dl.train.ranks")
local signals = require("dl.train.signals")
local spoilt_parameter = require("dl.train.state").spoilt_parameter
local stops = require("dl.train.stops")

local loop = {}

local PLOT_INTERVAL = 10 -- seconds

---@class dl.FitResult
---@field history table[] a record per epoch
---@field epoch integer the last one
---@field step integer
---@field best_epoch integer? whose weights the model now has, unless restore_best is false; nil without validation
---@field validation_loss number? of that epoch
---@field stopped_early boolean

---@class dl.train.LoopState the loop's part of a checkpoint
---@field epoch integer how many are finished
---@field step integer
---@field history table[]
---@field current { lr: number, totals: dl.train.Totals }? the epoch under way: its first rate and its losses
---@field best_loss number?
---@field best_epoch integer?
---@field best_weights table<string, dl.Tensor>?

---@class dl.train.Fit
---@field options dl.FitOptions
---@field group dl.train.Group
---@field state dl.train.LoopState
---@field checkpointer dl.Checkpointer
---@field local_sgd dl.parallel.LocalSGD? the optimiser, if the ranks' weights drift apart
---@field interim table[] validations at stops. They are in metrics.jsonl, and have no say in the training
---@field prefix string of its lines in the log
---@field tally dl.train.Tally? of the training pass under way
---@field steps_before integer that pass
---@field checked_step integer? after which the weights were last found finite
local Fit = {}
Fit.__index = Fit

--- The mean loss and metrics over all of `data`, in evaluation mode and without gradients. Ranks share the work, and
--- all get the result.
---@param data dl.Batches
---@param options dl.EvaluateOptions
---@return table<string, number> means under "loss" and the metrics' names
function loop.evaluate(data, options)
  local group = checks.evaluate(data, options)
  ranks.share_buffers("evaluate", group, options.model)
  return pass.evaluate(data, options, group, nil, signals.watcher(group))
end

---@param format string
---@param ... any
function Fit:say(format, ...)
  if not self.options.quiet then dl.printf(format, ...) end
end

--- Stops a run whose numbers are no longer finite. The last checkpoint is from before that.
---@param what string
---@param step integer
function Fit:diverge(what, step)
  local run, saved, kept = self.options.run, self.checkpointer.saved, ""
  if run and saved then
    kept = (" The checkpoint %s epoch %d is kept as %s."):format(saved.pass > 0 and "from within" or "of",
      saved.pass > 0 and saved.epoch + 1 or saved.epoch, run:checkpoint_path())
  end
  errors.raise("%s at step %d (%sepoch %d); a lower learning rate may help.%s", what, step,
    run and run.label and run.label .. ", " or "", self.state.epoch + 1, kept)
end

---@param value number
---@return string
local function spoilt(value)
  return value ~= value and "NaN" or "infinite"
end

function Fit:check_losses()
  local first = self.tally and self.tally.spoilt
  if first then self:diverge("the training loss became " .. spoilt(first.loss), self.steps_before + first.step) end
end

--- Brings the losses up to date, and raises unless they and the weights are finite. The last update comes after the
--- last loss, so the losses alone do not vouch for the weights.
function Fit:check()
  if self.checked_step == self.state.step then return end
  if self.tally then self.tally:settle() end
  self:check_losses()
  local name = spoilt_parameter(self.options.model)
  for _, other in ipairs(self.local_sgd and ranks.gather(self.group, { name }) or {}) do name = other[1] or name end
  if name then self:diverge(("the parameter %s became NaN or infinite"):format(name), self.state.step) end
  self.checked_step = self.state.step
end

--- Computes a batch's gradient in parts. Only the last communicates.
---@param options dl.FitOptions
---@param batch dl.Tensor[]
---@return number weight
---@return dl.Tensor[]? values the means of the whole batch
local function accumulate(options, batch)
  local count, samples, total, sums = options.accumulation_steps, batch[1]:size(0), 0, {}
  for index = 1, count do
    local start, part = math.floor(samples * (index - 1) / count), {}
    for place, tensor in ipairs(batch) do
      part[place] = tensor:narrow(0, start, math.floor(samples * index / count) - start)
    end
    local weight, values = pass.weight(options, unpack(part)), pass.measure(options, unpack(part))
    local function backward() values[1]:backward({ count = weight }) end
    if index < count then dl.parallel.no_sync(backward) else backward() end
    for place = 1, weight > 0 and #pass.names(options) or 0 do
      sums[place] = values[place]:detach() * weight + (sums[place] or 0)
    end
    total = total + weight
  end
  for place, sum in ipairs(sums) do sums[place] = sum / total end
  return total, sums[1] and sums
end

--- Takes one optimiser step. A rank with an empty batch does so too, since the others need it in their collectives.
---@param ... dl.Tensor
function Fit:step(...)
  local options = self.options
  options.optimizer:zero_grad()
  local weight, values
  if (options.accumulation_steps or 1) > 1 then
    weight, values = accumulate(options, { ... })
  else
    weight, values = pass.weight(options, ...), pass.measure(options, ...)
    if self.group.size > 1 or weight == 0 then values[1]:backward({ count = weight }) else values[1]:backward() end
  end
  if options.clip_grad_norm then dl.nn.utils.clip_grad_norm_(options.model, options.clip_grad_norm) end
  options.optimizer:step()
  self.tally:record(weight, values)
end

--- Trains on what is left of the epoch.
---@param label string?
---@return table<string, number> means of the whole epoch
function Fit:train(label)
  local options, state, checkpointer = self.options, self.state, self.checkpointer
  local device, names = pass.device_of(options.model), pass.names(options)
  local data, order = pass.share(options.train, self.group, device, true)
  local next_batch, count = checkpointer:begin_batches(data, options.batch_size, order)
  state.current = state.current or { lr = options.optimizer.param_groups[1].lr, totals = Tally.zeros(#names) }
  local tally = Tally.new(state.current.totals, count, device, self.group)
  self.tally, self.steps_before = tally, state.step
  if self.local_sgd then self.local_sgd:use_own() end
  options.model:train()
  local stepping = true
  local ok, problem = pcall(pass.run, { data = data, next_batch = next_batch, count = count, device = device,
    group = self.group, tally = tally, label = label, step = function(...) self:step(...) end,
    after_step = function()
      state.step, stepping = state.step + 1, false
      if options.scheduler and options.schedule_each_step then options.scheduler:step() end
      if state.step < self.steps_before + count and stops.is_due(options.run, state.epoch, state.step) then
        checkpointer:save()
        error(stops.REACHED)
      end
      if state.step < self.steps_before + count then checkpointer:step(tally.spoilt ~= nil) end
      stepping = true
    end })
  if not ok then
    -- Spoilt weights can make a later step fail in a way that hides the cause.
    if stepping and pcall(tally.read, tally) then self:check_losses() end
    error(problem, 0)
  end
  checkpointer:end_batches()
  self:check()
  self.tally = nil
  ranks.share_buffers("fit", self.group, options.model)
  return tally:means(names)
end

--- A checkpoint from here holds the generator as it was before, since a resumed run validates from the start.
---@param label string?
---@param is_interim boolean? the state is saved, and must not be saved again
---@return table<string, number> means
function Fit:validate(label, is_interim)
  if self.local_sgd then self.local_sgd:use_mean() end
  local before = draws.get()
  local means = pass.evaluate(self.options.validation, self.options, self.group, label, function()
    if is_interim then return end
    local now = draws.get()
    draws.set(before)
    self.checkpointer:step()
    draws.set(now)
  end)
  if not (math.abs(means.loss) < math.huge) then -- luacheck: ignore 581
    self:diverge("the validation loss became " .. spoilt(means.loss), self.state.step)
  end
  return means
end

---@param label string?
---@return table record for metrics.jsonl
function Fit:run_epoch(label)
  local options, record = self.options, { epoch = self.state.epoch + 1 }
  for name, mean in pairs(self:train(label)) do record["train_" .. name] = mean end
  if record.train_loss > (options.loss_limit or math.huge) then
    self:diverge(("the epoch's mean training loss passed %g"):format(options.loss_limit), self.state.step)
  end
  local is_due = record.epoch % (options.validation_interval or 1) == 0 or record.epoch == options.epochs
  for name, mean in pairs(options.validation and is_due and self:validate(label and label .. " validation") or {}) do
    record["validation_" .. name] = mean
  end
  record.step, record.lr = self.state.step, self.state.current.lr
  return record
end

--- Takes in a finished epoch: the history, the best weights and the schedule.
---@param record table
function Fit:advance(record)
  local options, state, loss = self.options, self.state, record.validation_loss
  state.epoch, state.history[record.epoch], state.current = record.epoch, record, nil
  if loss and loss <= (state.best_loss or math.huge) then
    state.best_loss, state.best_epoch = loss, record.epoch
    if options.restore_best ~= false then state.best_weights = options.model:state_dict({ clone = true }) end
  end
  if options.scheduler and not options.schedule_each_step then
    options.scheduler:step(options.scheduler.kind == "ReduceLROnPlateau" and (loss or record.train_loss) or nil)
  end
end

---@param options dl.FitOptions
---@param record table
---@return string
local function describe(options, record)
  local parts = {}
  for _, set in ipairs(record.validation_loss and { "train", "validation" } or { "train" }) do
    for _, name in ipairs({ "loss", unpack(options.metrics or {}) }) do
      parts[#parts + 1] = ("%s %s %#.4g"):format(set, name, record[set .. "_" .. name])
    end
  end
  return ("%s, lr %.3g"):format(table.concat(parts, ", "), record.lr)
end

function Fit:write_metrics()
  local records, interim, taken = {}, self.interim, 0
  for _, record in ipairs(self.state.history) do
    while interim[taken + 1] and interim[taken + 1].step < record.step do
      records[#records + 1], taken = interim[taken + 1], taken + 1
    end
    records[#records + 1] = record
  end
  for index = taken + 1, #interim do records[#records + 1] = interim[index] end
  self.options.run:write_metrics(records)
end

--- Ends a run at its --stop_after, with a validation of that point. The checkpoint is written.
function Fit:stop()
  local options, state = self.options, self.state
  local epoch, interim = state.history[#state.history] or {}, self.interim[#self.interim] or {}
  if options.validation and not (epoch.step == state.step and epoch.validation_loss) and interim.step ~= state.step then
    ranks.share_buffers("fit", self.group, options.model)
    local record = { interim = true, epoch = state.epoch, step = state.step }
    for name, mean in pairs(self:validate(nil, true)) do record["validation_" .. name] = mean end
    table.insert(self.interim, record)
    self:write_metrics()
    self:say("%sstep %d: validation loss %#.4g", self.prefix, state.step, record.validation_loss)
  end
  options.run:plot_losses(state.history, state.best_epoch)
  stops.stop(options.run)
end

--- Says where a resumed run goes on, and puts its metrics back as they were there.
function Fit:announce_resume()
  local options, state = self.options, self.state
  if state.epoch > options.epochs then
    errors.raise("cannot resume %s: it is at epoch %d, and epochs is now %d", options.run.path, state.epoch,
      options.epochs)
  end
  self.interim = options.run:interim_metrics(state.step)
  self:write_metrics()
  if state.current then
    self:say("%sresumes in epoch %d, after step %d", self.prefix, state.epoch + 1, state.step)
  else
    self:say("%sresumes after epoch %d", self.prefix, state.epoch)
  end
end

function Fit:run_epochs()
  local options, state, run, plotted = self.options, self.state, self.options.run, dl.time()
  for epoch in self.checkpointer:epochs(options.epochs) do
    if options.patience and state.epoch - (state.best_epoch or 0) >= options.patience then
      self:say("%sstops early: no better validation loss since epoch %d", self.prefix, state.best_epoch)
      break
    end
    if stops.is_due(run, state.epoch, state.step) then error(stops.REACHED) end
    local began, label = dl.time(), ("%sepoch %d/%d"):format(self.prefix, epoch, options.epochs)
    local record = self:run_epoch(not options.quiet and label or nil)
    self:advance(record)
    self.checkpointer:save()
    if run then self:write_metrics() end
    self:say("%s: %s, %s", label, describe(options, record), dl.progress.duration(dl.time() - began))
    if run and dl.time() - plotted > PLOT_INTERVAL then
      run:plot_losses(state.history, state.best_epoch)
      plotted = dl.time()
    end
  end
  if run then run:plot_losses(state.history, state.best_epoch) end
  self.checkpointer:stop_if_asked()
end

--- Trains `options.model`, and leaves it in evaluation mode with the weights of its best validation loss.
---@param options dl.FitOptions
---@return dl.FitResult
function loop.fit(options)
  local group = checks.fit(options)
  local model, run = options.model, options.run
  local optimizer = options.optimizer --[[@as any]]
  if group.size > 1 then
    dl.parallel.broadcast_state(model, group) -- of which the optimiser may have only a part
    if not optimizer.group then optimizer:set_group(group) end
  elseif options.group == false then
    optimizer.checked = true -- training alone is meant
  end
  local state = { epoch = 0, step = 0, history = {} } ---@type dl.train.LoopState
  local self = setmetatable({ options = options, group = group, state = state, steps_before = 0, interim = {},
    local_sgd = optimizer.use_mean and optimizer,
    prefix = run and run.label and run.label .. " " or "" }, Fit)
  self.checkpointer = Checkpointer.from_fields({
    state = { loop = state, model = model, optimizer = optimizer, scheduler = options.scheduler,
      script = options.state },
    run = run,
    group = group,
    interval = options.checkpoint_interval,
    check = function() self:check() end,
    steady = true,
    common = state,
  })
  if self.checkpointer.resumed then self:announce_resume() end
  self.checkpointer:hold()
  local ok, problem = pcall(self.run_epochs, self)
  self.checkpointer:release(ok)
  if problem == stops.REACHED then self:stop() end
  if not ok then error(problem, 0) end
  if self.local_sgd then self.local_sgd:average() end
  if state.best_weights then model:load_state_dict(state.best_weights) end
  model:eval()
  return { history = state.history, epoch = state.epoch, step = state.step, best_epoch = state.best_epoch,
    validation_loss = state.best_loss, stopped_early = state.epoch < options.epochs }
end

return loop
