-- Saves a training loop's state on a timer and on SIGTERM or SIGUSR1, and puts a resumed loop back where it was. All
-- ranks make the same calls. It holds the two signals back while there is work that a checkpoint would save.
local dl = require("dl")
local errors = require("dl.errors")
local check = require("dl.io.check")
local Run = require("dl.train.run")
local Vote = require("dl.train.vote")
local draws = require("dl.train.draws")
local links = require("dl.train.links")
local rank_values = require("dl.train.rank_values")
local ranks = require("dl.train.ranks")
local signals = require("dl.train.signals")
local state = require("dl.train.state")
local stops = require("dl.train.stops")

local DEFAULT_INTERVAL = 300 -- seconds
local PLACE = "$place" -- the key of the checkpointer's own part of a checkpoint

---@class dl.CheckpointerOptions
---@field state table what to save and restore
---@field run dl.Run? or else:
---@field folder string?
---@field resume boolean?
---@field interval number? seconds between saves

---@class dl.train.Place where a loop is
---@field epoch integer how many are finished
---@field pass integer which of the next epoch's batch loops, from 1; 0 before the first
---@field samples integer served by that loop to all ranks, counting a last short batch as whole
---@field batch_size integer? of that loop, on each rank
---@field ranks integer? that share its batches
---@field random { now: string, epoch: string }[]? by rank: the generator now, and when the epoch began
---@field in_epochs boolean? whether the script had begun its `epochs`
---@field differences dl.train.Difference[][]? by rank: where its state is not rank 0's

--- Saves and resumes a loop of your own, on a timer and on SIGTERM or SIGUSR1. See docs/checkpoints.md.
---@class dl.Checkpointer
---@field resumed boolean whether the state came from a checkpoint
---@field saved dl.train.Place? of the newest checkpoint
---@field private state table
---@field private run dl.Run?
---@field private owns_run boolean?
---@field private group dl.train.Group
---@field private interval number
---@field private check fun() raises if the state must not be saved
---@field private steady boolean? hold the signals back until `close`
---@field private common table? a part of the state that is known to be the same on all ranks
---@field private links dl.train.Link[]
---@field private in_epochs boolean? whether the script has begun its `epochs`, in this process or an earlier one
---@field private owes_draws boolean? the saved generator waits for the start of the epochs
---@field private has_batches boolean? whether the script is known to take its batches from here
---@field private owes_save boolean? at the end of this epoch
---@field private vote dl.train.Vote
---@field private place dl.train.Place
---@field private awaited table? a checkpoint from within a batch loop, until the script gets there
---@field private epoch_draws string the generator when the epoch began
---@field private phase "outside"|"between"|"batches"|"saved" of the epochs, or in one: "saved" is as a whole
---@field private holding boolean
---@field private due number when the timer asks for a save
local Checkpointer = {}
Checkpointer.__index = Checkpointer

--- Without a run, nothing is written and signals are left alone, but ranks still agree on when to `check`.
---@param fields table the `state`, `run`, `group`, `interval`, `check`, `steady` and `common` of a dl.Checkpointer
---@return dl.Checkpointer
function Checkpointer.from_fields(fields)
  local self = setmetatable(fields, Checkpointer) --[[@as dl.Checkpointer]]
  self.interval = self.interval or self.run and self.run.settings.checkpoint_interval or DEFAULT_INTERVAL
  check.that(type(self.interval) == "number" and self.interval >= 0, "checkpointer", "the interval",
    "a number of seconds from 0", self.interval)
  self.vote, self.place = Vote.new(self.group, self.interval), { epoch = 0, pass = 0, samples = 0 }
  self.phase, self.holding, self.resumed = "outside", false, false
  self.links = self.run and links.find(self.state) or {}
  local saved = self.run and self.run:load_checkpoint({ device = "cpu" })
  if saved then
    self.saved, self.resumed, saved[PLACE] = saved[PLACE], true, nil
    if not self.saved then
      errors.raise("cannot resume: %s was not written by a checkpointer or by fit", self.run:checkpoint_path())
    end
    self.place.epoch, self.awaited = self.saved.epoch, self.saved.pass > 0 and saved or nil
    self.in_epochs, self.owes_draws, self.has_batches = self.saved.in_epochs, self.saved.in_epochs, self.saved.pass > 0
    self:take_own_values(saved)
    self:restore(saved)
  end
  self.epoch_draws, self.due = draws.get(), dl.time() + self.interval
  return self
end

--- Opens the checkpoints of a folder or a run. If that is resuming, `options.state` gets the saved values.
---@param options dl.CheckpointerOptions
---@return dl.Checkpointer
function Checkpointer.new(options)
  options = check.fields("checkpointer", "the options", options,
    { state = "table", run = "table", folder = "string", resume = "boolean", interval = "number" })
  local root, run = options.state, options.run
  if not root or getmetatable(root) or root[1] ~= nil or root[PLACE] ~= nil then
    errors.raise("checkpointer: state must be a table of what to save by name, such as { model = model }")
  elseif (run and getmetatable(run) ~= Run) or not run == not options.folder or (run and options.resume ~= nil) then
    errors.raise("checkpointer: give either a folder, with resume, or a run from dl.train.open_run")
  elseif run and run.settings.stop_after_batches then
    errors.raise("--stop_after_batches needs dl.train.fit; a loop of the script's own can stop with --stop_after")
  end
  run = run or Run.open({ settings = { out = options.folder, resume = options.resume }, data_hash = "" })
  local function check_weights()
    for _, model in ipairs(state.modules(root)) do
      local name = state.spoilt_parameter(model)
      if name then
        errors.raise("the parameter %s became NaN or infinite, so no checkpoint is written and the last one stays; a "
          .. "lower learning rate may help", name)
      end
    end
  end
  local ok, self = pcall(Checkpointer.from_fields, { state = root, run = run, owns_run = not options.run,
    group = run.group, interval = options.interval, check = check_weights })
  if ok then return self end
  if not options.run then run:close() end
  error(self, 0)
end

--- A rank that the saving run did not have takes after rank 0.
---@private
---@return { now: string, epoch: string }
function Checkpointer:saved_draws()
  return self.saved.random[self.group.rank + 1] or self.saved.random[1]
end

--- Makes `saved`, which is rank 0's state, this rank's.
---@private
---@param saved table
function Checkpointer:take_own_values(saved)
  local all = self.saved.differences
  if not all then return end
  if #all == self.group.size then return rank_values.apply(saved, all[self.group.rank + 1]) end
  ranks.warn("the %d ranks that saved %s differed in %s. The run now has %d rank(s), and each takes rank 0's value",
    #all, self.run:checkpoint_path(), rank_values.describe(all), self.group.size)
end

---@private
---@param saved table
function Checkpointer:restore(saved)
  links.restore(self.links, saved)
  links.refresh(self.links, self.state)
  state.restore(self.state, saved)
  if not self.owes_draws then draws.set(self:saved_draws().now) end
end

--- Holds the signals back from here on.
function Checkpointer:hold()
  if self.holding or not self.run then return end
  signals.hold()
  self.holding = true
end

--- Lets the signals act again.
---@param deliver boolean whether one that came meanwhile does so now
function Checkpointer:release(deliver)
  if not self.holding then return end
  self.holding = false
  signals.release(deliver)
end

---@private
---@return integer
function Checkpointer:signal()
  return self.holding and signals.pending() or 0
end

--- Ends the process if any rank has had a signal. All work is saved.
function Checkpointer:stop_if_asked()
  local signal = self.vote:now(self:signal(), false)
  if signal > 0 then signals.stop(signal, self.group, self.run:checkpoint_path()) end
end

--- Writes a checkpoint of `place`.
---@private
---@param place dl.train.Place
function Checkpointer:store(place)
  self:hold()
  self.check()
  if self.run and not self.awaited then
    local contents, saved, replicas = {}, { in_epochs = self.in_epochs }, links.refresh(self.links, self.state)
    if self.common then replicas[self.common] = true end
    for key, value in pairs(self.state) do contents[key] = value end
    for key, value in pairs(place) do saved[key] = value end
    local now = self.owes_draws and self:saved_draws().now or draws.get()
    saved.random = ranks.gather(self.group, { now = now, epoch = place.pass > 0 and self.epoch_draws or now })
    contents[PLACE] = saved
    dl.scope(function()
      saved.differences = rank_values.gather(self.group, self.state, replicas)
      self.run:lead(self.run.save_checkpoint, self.run, contents)
      saved.differences = nil
    end)
    self.saved = saved
    signals.note_checkpoint(self.group, self.run:checkpoint_path())
  end
  self.due = dl.time() + self.interval
end

--- Writes a checkpoint of `place`, and ends the process if any rank has had a signal.
---@private
---@param place dl.train.Place
function Checkpointer:write(place)
  self:store(place)
  self:stop_if_asked()
end

---@private
---@param method string
function Checkpointer:check_self(method)
  if getmetatable(self) ~= Checkpointer then errors.raise("%s: call it on a checkpointer, with a colon", method) end
end

--- Saves now. After an epoch's batches, this marks the epoch as finished.
function Checkpointer:save()
  Checkpointer.check_self(self, "save")
  if self.phase == "between" and not self.has_batches then
    -- Nothing tells how much of this epoch is done, so only its end is a place to stop at.
    self.owes_save = true
    return self:store(self.place)
  end
  if self.phase == "between" and self.place.pass > 0 then self.phase = "saved" end
  self:write(self.phase == "saved" and { epoch = self.place.epoch + 1, pass = 0, samples = 0 } or self.place)
  if self.phase ~= "batches" and not self.steady then self:release(true) end
end

--- Marks a point between two steps, from which the state alone lets the loop go on. Saves if the timer has run out, and
--- saves and ends the process after a signal. Otherwise it costs a look at the clock.
---@param urgent boolean? this rank wants a save; it says so at every step until there is one
function Checkpointer:step(urgent)
  Checkpointer.check_self(self, "step")
  if self.phase == "outside" then self.in_epochs, self.owes_draws = false, false end
  self:hold()
  local signal, save = self.vote:step(self:signal(), urgent or dl.time() >= self.due)
  if save or signal > 0 then self:write(self.place) end
end

--- Iterates over the epochs that are left of `count`, numbered from 1. Saves after the last, and after any other on the
--- timer or on a signal.
---@param count integer
---@return fun(): integer?
function Checkpointer:epochs(count)
  Checkpointer.check_self(self, "epochs")
  check.whole("epochs", "the count", count, 0)
  return function()
    local unsaved = self.phase == "between" or self.phase == "batches"
    local wanted = self.owes_save or self.phase == "batches" -- the script broke out of its batches
    if self.owes_draws then draws.set(self:saved_draws().now) end
    self.in_epochs, self.owes_draws, self.owes_save = true, false, false
    if self.phase ~= "outside" then
      self.place, self.phase, self.awaited = { epoch = self.place.epoch + 1, pass = 0, samples = 0 }, "outside", nil
    end
    local last = self.place.epoch >= count
    local must_stop = not last and not self.steady and stops.is_due(self.run, self.place.epoch, 0) -- fit stops itself
    if unsaved then
      self:hold()
      local signal, save = self.vote:now(self:signal(), last or must_stop or wanted or dl.time() >= self.due)
      if save or signal > 0 then self:save() elseif self.has_batches and not self.steady then self:release(true) end
    end
    if last then return nil end
    if must_stop then stops.stop(self.run) end
    if not self.has_batches then self:hold() end -- the epoch's end may be the only place to save
    if self.awaited then draws.set(self:saved_draws().epoch) end
    self.phase, self.epoch_draws = "between", draws.get()
    return self.place.epoch + 1
  end
end

--- Draws and drops the batches that a source without `start` has served.
---@param next_batch function
---@param saved dl.train.Place
---@param place dl.train.Place
---@return integer count
local function pass_over(next_batch, saved, place)
  if saved.batch_size ~= place.batch_size or saved.ranks ~= place.ranks then
    errors.raise("cannot resume within epoch %d: its batches do not come from dl.io.dataset, so it needs the %d "
      .. "rank(s) and the batch size of %d that it had", saved.epoch + 1, saved.ranks, saved.batch_size)
  end
  local count = saved.samples / (saved.batch_size * saved.ranks)
  for _ = 1, count do next_batch() end
  return count
end

--- Begins a loop over batches, or takes up the one that the checkpoint is from. The caller calls `step` between batches
--- and `end_batches` after them.
---@param data dl.Batches
---@param size integer
---@param options dl.io.BatchOptions?
---@return fun(): dl.Tensor?, ... next_batch
---@return integer count of the batches that are left
function Checkpointer:begin_batches(data, size, options)
  local place, is_dataset, order = self.place, data.resides_on ~= nil, { epoch = self.place.epoch + 1 }
  for key, value in pairs(options or {}) do order[key] = value end
  self.has_batches = true
  place.pass, place.samples, self.phase = place.pass + 1, is_dataset and order.start or 0, "batches"
  place.batch_size, place.ranks = size, is_dataset and data.world.size or self.group.size
  local saved = self.awaited and self.saved
  if saved and place.pass < saved.pass then return function() end, 0 end
  if saved then place.samples = saved.samples end
  if is_dataset then order.start = place.samples end
  local next_batch, count = data:batches(size, order), data:batch_count(size, order)
  if saved then
    if not is_dataset then count = count - pass_over(next_batch, saved, place) end
    if saved.batch_size * saved.ranks ~= size * place.ranks then
      dl.printf("Note: a step had %d samples over all ranks, and now has %d", saved.batch_size * saved.ranks,
        size * place.ranks)
    end
    -- The start of the epoch's code has run a second time, and may have reset or advanced some of the state.
    self:restore(self.awaited)
    self.awaited = nil
  end
  self.vote:restart()
  return function()
    place.samples = place.samples + size * place.ranks
    return next_batch()
  end, count
end

function Checkpointer:end_batches()
  self.phase = "between"
  self.vote:restart()
end

--- Iterates over the batches that are left of this epoch, as `data:batches(size, options)` would.
---@param data dl.Batches
---@param size integer
---@param options dl.io.BatchOptions?
---@return fun(): dl.Tensor?, ...
function Checkpointer:batches(data, size, options)
  Checkpointer.check_self(self, "batches")
  check.that(type(data) == "table" and data.batches and data.batch_count, "batches", "the data", "a dataset", data)
  check.that(options == nil or type(options) == "table", "batches", "the options", "a table", options)
  if self.phase == "outside" then errors.raise("batches: call it inside `for epoch in checkpointer:epochs(n) do`") end
  local next_batch, count = self:begin_batches(data, size, options)
  ranks.check_batch_counts(self.group, count, data)
  local left = count
  return function()
    if left == 0 then return self:end_batches() end
    if left == 1 then
      -- The epoch's checkpoint comes before its last batch. So what follows the loop may be cut short by a signal at
      -- no loss, and after a resume it never sees a loop without batches.
      self:write(self.place)
      self:release(true)
    elseif left < count then
      self:step()
    else
      self:hold()
    end
    left = left - 1
    return next_batch()
  end
end

--- For a loop that is left early: lets the signals act again, and frees a folder that the checkpointer opened.
function Checkpointer:close()
  Checkpointer.check_self(self, "close")
  self:release(true)
  if self.owns_run then self.run:close() end
end

return Checkpointer
