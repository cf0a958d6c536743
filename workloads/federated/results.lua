-- The run folder of a federated experiment: its checkpoints, Plato's CSV files, the pictures and the final model.
local copied = require("dl.train.state").copied
local dl = require("dl")
local errors = require("dl.errors")
local flatten = require("workloads.federated.experiment").flatten
local log = require("workloads.federated.log")
local ranks = require("dl.train.ranks")
local saving = require("dl.optim.saving")
local signals = require("dl.train.signals")
local stops = require("dl.train.stops")

local TABLE, CLIENT_TABLE, PLOT, PICTURE = "results.csv", "results_accuracy.csv", "accuracy.svg", "clients.png"
-- What may change when a run is resumed. The user's files count by their hashes, and the data by theirs.
local FREE = { "general.base_path", "data.data_path", "trainer.rounds", "trainer.target_accuracy", "results.types",
  "results.result_path" }
local PICTURED_CLIENTS = 100
local PLOT_INTERVAL = 10 -- seconds

---@class federated.Results
---@field path string
---@field private task federated.Task
---@field private run dl.Run
---@field private interval number the least seconds between checkpoints
---@field private saved_at number
---@field private unsaved table? on rank 0, the state after the last round, if that has no checkpoint
---@field private plotted_at number?
local Results = {}
Results.__index = Results

--- Takes the folder `flags.out`. All ranks of the task make this call and the others together.
---@param task federated.Task
---@param flags { out: string, resume: boolean?, checkpoint_interval: number?, [string]: any }
---@return federated.Results
function Results.open(task, flags)
  local settings, options = flatten(task.experiment), task.experiment.data
  settings.out, settings.resume, settings.tensorboard = flags.out, flags.resume, flags.tensorboard
  settings.stop_after, settings.stop_after_batches = flags.stop_after, flags.stop_after_batches
  settings.data = not options.generated and options.datasource or nil
  settings["data.datasource"] = options.datasource:match("[^/]*$")
  settings["trainer.model_name"], settings.model_hash = task.model_source.name, task.model_source.hash
  settings["algorithm.type"], settings.algorithm_hash = task.algorithm.name, task.algorithm.hash
  local run = dl.train.open_run({ settings = settings, data_hash = task.data.hash, free = FREE, group = task.group,
    outputs = { TABLE, CLIENT_TABLE, PLOT, PICTURE } })
  local self = setmetatable({ task = task, run = run, path = run.path, interval = flags.checkpoint_interval or 0,
    saved_at = -math.huge }, Results)
  -- A round that is being tested may still finish in time, and is worth more than a prompt stop.
  function task.on_signal() self:save_finished_rounds() end
  return self
end

--- Whether --stop_after ends the run here. A count of batches is that of all clients.
---@private
---@param server federated.Server
---@return boolean
function Results:must_stop(server)
  local last = server.history[#server.history]
  return last ~= nil and not server:finished() and stops.is_due(self.run, last.round, last.step)
end

--- If the run is resuming, gives each object its saved state: the server's on the default device, the rest on the host.
---@param objects table<string, any> each has state_dict and load_state_dict; one is `server`
---@return boolean resumed
function Results:restore(objects)
  local saved = self.run:load_checkpoint({ device = "cpu" })
  if not saved then return false end
  dl.train.checkpoint.moved(saved.server, dl.get_default_device())
  for _, name in ipairs(errors.names_in(objects)) do
    if not saved[name] then
      errors.raise("cannot resume the run in %s: its checkpoint holds no %s. A simulation goes on only as a simulation",
        self.path, name)
    end
    objects[name]:load_state_dict(saved[name])
  end
  log.info("Resuming after round %d", #objects.server.history)
  if self:must_stop(objects.server) then
    self.run:lead(self.write_tables, self, objects.server.history)
    stops.stop(self.run)
  end
  return true
end

--- Draws who holds how many samples of each class.
---@private
function Results:draw_clients()
  local task, counts = self.task, {}
  local total, labels = task.experiment.clients.total_clients, task.data.train.labels
  for client = 1, math.min(total, PICTURED_CLIENTS) do
    local row = {}
    for class = 1, math.min(task.data.classes, 16384) do row[class] = 0 end
    for _, index in ipairs(task.partition.indices(client)) do
      local class = labels[index + 1] + 1
      row[class] = row[class] and row[class] + 1
    end
    counts[client] = row
  end
  self.run:write(PICTURE, function(path)
    dl.plot.heatmap(path, dl.tensor(counts, { device = "cpu" }), { min = 0, label = "samples",
      title = ("Clients 1 to %d (down) by class (across)"):format(#counts) })
  end)
end

---@private
---@param history federated.Record[]
function Results:plot(history)
  if not self.plotted_at then self:draw_clients() end
  self.plotted_at = dl.time()
  local accuracy, trained = { x = {}, y = {} }, {}
  for _, record in ipairs(history) do
    if record.accuracy then accuracy.x[#accuracy.x + 1], accuracy.y[#accuracy.y + 1] = record.round, record.accuracy end
    if record.train_loss then trained[#trained + 1] = record end
  end
  self.run:plot_losses(trained)
  if not accuracy.x[1] then return end
  self.run:write(PLOT, function(path)
    dl.plot.lines(path, { title = ("%s, %s"):format(self.task.algorithm.name, self.task.model_source.name),
      x_label = "round", y_label = "test accuracy", series = { accuracy } })
  end)
end

---@private
---@param history federated.Record[]
function Results:write_tables(history)
  local options, rows = self.task.experiment.results, {}
  self.run:write_metrics(history)
  self.run:write_text(TABLE, dl.train.csv.encode(options.types, history))
  for _, record in ipairs(options.record_clients_accuracy and history or {}) do
    for _, pair in ipairs(record.client_accuracies or {}) do
      rows[#rows + 1] = { round = record.round, client_id = pair[1], accuracy = pair[2] }
    end
  end
  if rows[1] then self.run:write_text(CLIENT_TABLE, dl.train.csv.encode({ "round", "client_id", "accuracy" }, rows)) end
end

--- The objects' states, as the next round will not change them. Only the algorithm's own tensors are ever written to.
---@param objects table<string, any>
---@return table
local function snapshot(objects)
  local states = {}
  for name, object in pairs(objects) do states[name] = saving.copy(object:state_dict()) end
  states.server.state = copied(states.server.state)
  return states
end

---@private
---@param state table
---@param history federated.Record[]
function Results:write_checkpoint(state, history)
  self.run:save_checkpoint(state)
  self.saved_at, self.unsaved = dl.time(), nil
  self:write_tables(history)
end

--- Logs the round that has just closed, and writes a checkpoint and the results so far.
---@param objects table<string, any> as for `restore`
function Results:save(objects)
  local history = objects.server.history
  local record = history[#history]
  log.info("Round %d: %d update(s), training loss %s, accuracy %s, %.1f s", record.round, record.updates,
    record.train_loss and ("%.4f"):format(record.train_loss) or "unknown",
    record.accuracy and ("%.2f%%"):format(100 * record.accuracy) or "not measured", record.elapsed_time)
  local is_last, must_stop = objects.server:finished(), self:must_stop(objects.server)
  local has_saved = ranks.lead(self.run.group, function() -- run:lead would obey a signal first, and lose this round
    if not is_last and not must_stop and dl.time() - self.saved_at < self.interval then
      self.unsaved = snapshot(objects)
      return false
    end
    self:write_checkpoint(objects, history)
    local is_stale = dl.time() - (self.plotted_at or -math.huge) >= PLOT_INTERVAL
    if must_stop or not is_last and is_stale then self:plot(history) end
    return true
  end)
  if has_saved then signals.note_checkpoint(self.run.group, self.run:checkpoint_path()) end
  if must_stop then stops.stop(self.run) end
end

--- Saves the rounds that --checkpoint_interval passed over.
---@package
function Results:save_finished_rounds()
  signals.hold()
  ranks.lead(self.run.group, function()
    if self.unsaved then self:write_checkpoint(self.unsaved, self.unsaved.server.history) end
  end)
  signals.release(true)
end

--- Once there is a checkpoint, ends the process with status 75 if SIGTERM or SIGUSR1 has come, with all finished
--- rounds saved.
function Results:stop_if_asked()
  local watch = signals.watcher(self.run.group, function() self:save_finished_rounds() end)
  if watch then watch() end
end

--- Writes the model and the summary.
---@param server federated.Server
---@return table summary
function Results:finish(server)
  local task, history = self.task, server.history
  local last = history[#history]
  task.layout:write(server.weights)
  return self.run:lead(function()
    self:write_tables(history)
    self:plot(history)
    self.run:save_model(task.model, { workload = "federated", model = task.model_source.name,
      model_hash = task.model_source.hash, num_classes = task.classes, input_shape = task.data.shape,
      scaling = task.data.scaling,
      num_layers = task.model_source.name == "wideresnet" and task.experiment.trainer.num_layers or nil })
    return self.run:finish({ algorithm = task.algorithm.name, rounds = #history, test_loss = last.validation_loss,
      test_accuracy = last.accuracy })
  end)
end

--- Lets another run take the folder.
function Results:close()
  self.run:close()
end

return Results
