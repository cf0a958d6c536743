-- A run: its settings, and the files that it leaves in --out. A run may have parts, such as folds, each in a subfolder.
-- Only rank 0 touches the folder: on the others a write does nothing, and what is read comes from rank 0.
local dl = require("dl")
local errors = require("dl.errors")
local Folder = require("dl.train.folder")
local board = require("dl.train.board")
local checkpoint = require("dl.train.checkpoint")
local json = require("dl.train.json")
local model_file = require("dl.train.model_file")
local native = require("dl.native")
local ranks = require("dl.train.ranks")
local record = require("dl.train.record")
local signals = require("dl.train.signals")
local stops = require("dl.train.stops")

local SUMMARY_FORMAT, VERSION = "dlrun summary", 1
local SUMMARY, METRICS, PLOT = "summary.json", "metrics.jsonl", "loss.svg"
local STANDARD_OUTPUTS = { SUMMARY, METRICS, PLOT, checkpoint.NAME, checkpoint.PREVIOUS, checkpoint.DAMAGED,
  model_file.NAME, board.FOLDER }

---@class dl.RunOptions
---@field settings table<string, any> the flags; `out` names the folder and `resume` asks to go on
---@field data_hash string
---@field outputs string[]? files and folders that the script writes beside the standard ones
---@field free string[]? further settings that do not change the result
---@field group dl.train.Group|false|nil the ranks that share the run; all if left out

--- The folder of a training run. Only rank 0 writes to it, and every write is atomic. See docs/training.md.
---@class dl.Run
---@field path string
---@field label string? starts a part's lines in the log
---@field settings table<string, any>
---@field data_hash string
---@field group dl.train.Group
---@field private folder dl.Folder? on rank 0
---@field private damaged boolean? whether the newest checkpoint was passed over
---@field private prefix string the part's subfolder with its slash, or ""
---@field private resuming boolean
---@field private tags table<string, any> added to each line of metrics
---@field private parent dl.Run?
---@field private parts dl.Run[]
---@field private lines string[] of metrics.jsonl
---@field private to_board fun(history: table[])?
---@field private started number
local Run = {}
Run.__index = Run

--- The command line, quoted so that a shell runs it again.
---@return string
local function command()
  local arguments, words = rawget(_G, "arg") or {}, { "dlrun" }
  if dl.world.size > 1 then words[2] = "-np " .. dl.world.size end
  for index = arguments[0] and 0 or 1, #arguments do
    local word = arguments[index]
    words[#words + 1] = word:find("^[%w_./=:,+@%%-]+$") and word or "'" .. word:gsub("'", "'\\''") .. "'"
  end
  return table.concat(words, " ")
end

--- Locks the folder, and decides between going on and starting anew. Writes nothing.
---@param options dl.RunOptions
---@param group dl.train.Group
---@return dl.Folder? folder on rank 0
---@return boolean resuming
local function take_folder(options, group)
  local folder, sightings = nil, ranks.gather(group, record.would_resume(options))
  local ok, resuming = pcall(ranks.lead, group, function()
    folder = Folder.open(options.settings.out)
    return record.prepare(folder, options, STANDARD_OUTPUTS, sightings)
  end)
  if ok then return folder, resuming end
  if folder then folder:close() end
  error(resuming, 0)
end

--- Takes the folder `settings.out`, on all ranks together. Nothing in it changes before the run's first write.
---@param options dl.RunOptions
---@return dl.Run
function Run.open(options)
  local settings = type(options) == "table" and options.settings or {}
  if type(settings) ~= "table" or type(settings.out) ~= "string" or type(options.data_hash) ~= "string" then
    errors.raise("open_run: expected { settings = { out = FOLDER, ... }, data_hash = STRING }")
  end
  local group = ranks.group("open_run", options.group)
  local hashes = ranks.gather(group, options.data_hash)
  for index, hash in ipairs(hashes) do
    if hash ~= hashes[1] then
      errors.raise("rank %d read other data than rank 0; give all ranks the same data, and seed them alike", index - 1)
    end
  end
  local folder, resuming = take_folder(options, group)
  return setmetatable({ path = settings.out:gsub("(.)/+$", "%1"), settings = settings, data_hash = options.data_hash,
    group = group, folder = folder, prefix = "", resuming = resuming, tags = {}, parts = {}, lines = {},
    started = dl.time() }, Run)
end

--- A part of this run. Its metrics carry `key` and also go into this run's metrics.jsonl.
---@param key string such as "fold"
---@param value integer|string
---@param options { subfolder: boolean? }? the files lie in KEY_VALUE/, or directly in this run's folder if false
---@return dl.Run
function Run:part(key, value, options)
  local part = setmetatable({ tags = { [key] = value }, parts = {}, lines = {}, started = dl.time() }, Run)
  part.settings, part.data_hash, part.folder, part.resuming = self.settings, self.data_hash, self.folder, self.resuming
  part.label, part.path, part.prefix, part.group = key .. " " .. value, self.path, self.prefix, self.group
  if not options or options.subfolder ~= false then
    local name = key .. "_" .. value
    part.path, part.prefix, part.parent = self.path .. "/" .. name, self.prefix .. name .. "/", self
    self.parts[#self.parts + 1] = part
  end
  return part
end

--- Compiled traces hold on to the closures that they ran, and through them to a part's model and data.
local function forget_part()
  jit.flush()
  native.collect()
end

--- Calls `action` for each part in turn. With --stop_after, all parts get that far before the run stops.
---@param parts dl.Run[]
---@param action fun(part: dl.Run, index: integer): any
---@return any[] results
function Run:each_part(parts, action)
  local results, must_stop = {}, false
  for index, part in ipairs(parts) do
    if stops.are_planned(self.settings) then
      local has_stopped, result = stops.deferring(action, part, index)
      if has_stopped then forget_part() end
      must_stop, results[index] = must_stop or has_stopped, result
    else
      results[index] = action(part, index)
    end
  end
  if must_stop then stops.stop(self) end
  return results
end

--- Calls `action` on rank 0 while the others wait. All get its first result, which is plain data, or its error.
--- After a checkpoint, this is also a place where a signal stops the run.
---@param action function
---@param ... any
---@return any
function Run:lead(action, ...)
  local stop_if_asked = signals.watcher(self.group)
  if stop_if_asked then stop_if_asked() end
  return ranks.lead(self.group, action, ...)
end

--- Has `writer` write a file of the run. Subfolders in `name` are made.
---@param name string
---@param writer fun(path: string)
function Run:write(name, writer)
  if self.folder then self.folder:write(self.prefix .. name, writer) end
end

--- Writes a string as a file of the run.
---@param name string
---@param text string
function Run:write_text(name, text)
  self:write(name, function(path) dl.io.write_text(path, text) end)
end

--- The path of a file that the resumed run wrote, or nil.
---@private
---@param name string
---@return string?
function Run:inherited(name)
  local path = self.path .. "/" .. name
  return self.resuming and dl.io.kind(path) and path or nil
end

---@return string
function Run:checkpoint_path()
  return self.path .. "/" .. checkpoint.NAME
end

--- Writes a checkpoint. The one before it is kept, and a damaged one never takes that one's place.
---@param state table
function Run:save_checkpoint(state)
  if not self.folder then return end
  self.folder:write(self.prefix .. checkpoint.NAME, function(path) checkpoint.save(path, state) end,
    self.prefix .. (self.damaged and checkpoint.DAMAGED or checkpoint.PREVIOUS))
  self.damaged = false
end

--- The newest checkpoint that is whole, as `checkpoint.read` gives it.
---@private
---@return string? path
---@return string? text
---@return table<string, dl.Tensor>? tensors
function Run:read_checkpoint()
  local problems = {}
  for _, name in ipairs({ checkpoint.NAME, checkpoint.PREVIOUS }) do
    local path = self:inherited(name)
    if path then
      local ok, text, tensors = pcall(checkpoint.read, path)
      if ok then
        self.damaged = #problems > 0
        if self.damaged then ranks.warn("%s. Going on from the checkpoint before it, %s", problems[1], path) end
        return path, text, tensors
      end
      problems[#problems + 1] = tostring(text):gsub("^[^\n]-%.lua:%d+: ", "")
    end
  end
  if #problems == 0 then return nil end
  errors.raise("%s. Restore a checkpoint from a copy, or move %s away: --resume then trains %s from the start",
    table.concat(problems, "; "), #problems == 1 and "it" or "both", self.label or "the run")
end

--- Gives every rank the checkpoint that rank 0 reads.
---@param options { device: string? }? the default device if left out
---@return table? state nil unless the run is resuming and got as far as a checkpoint
function Run:load_checkpoint(options)
  local tensors
  local found = self:lead(function()
    local path, text, loaded = self:read_checkpoint()
    if not loaded then return nil end
    local entries = {}
    for index, name in ipairs(errors.names_in(loaded)) do
      entries[index] = { name = name, shape = { unpack(loaded[name]:shape()) }, dtype = loaded[name]:dtype() }
    end
    tensors = loaded
    return { path = path, text = text, entries = entries }
  end)
  if not found then return nil end
  tensors = tensors or {}
  for _, entry in ipairs(self.group.size > 1 and found.entries or {}) do
    local tensor = tensors[entry.name] or dl.zeros(entry.shape, { dtype = entry.dtype, device = "cpu" })
    tensors[entry.name] = self.group:broadcast(tensor, 0)
  end
  local state = checkpoint.decode(found.text, tensors, found.path)
  return checkpoint.moved(state, options and options.device or dl.get_default_device())
end

--- Makes metrics.jsonl hold a line for each record, and with the setting `tensorboard` writes events too. `history`
--- only grows from call to call.
---@param history table[]
function Run:write_metrics(history)
  for index = #self.lines + 1, #history do
    local line = { format_version = VERSION }
    for key, value in pairs(history[index]) do line[key] = value end
    for key, value in pairs(self.tags) do line[key] = value end
    self.lines[index] = json.encode(line) .. "\n"
  end
  self:write_text(METRICS, table.concat(self.lines))
  if self.parent then self.parent:gather_metrics() end
  if self.folder and self.settings.tensorboard then
    self.to_board = self.to_board or board.follower(self.path)
    self.to_board(history)
  end
end

--- The records that earlier stops have added to metrics.jsonl, up to a step. All ranks ask together.
---@param step integer
---@return table[]
function Run:interim_metrics(step)
  return self:lead(function()
    local path, records = self:inherited(METRICS), {}
    for line in (path and dl.io.read_text(path) or ""):gmatch("[^\n]+") do
      local ok, found = pcall(json.decode, line:find('"interim":true', 1, true) and line or "{}", METRICS)
      if ok and (tonumber(found.step) or math.huge) <= step then records[#records + 1] = found end
    end
    return records
  end)
end

--- Joins the parts' metrics, those of parts that a resumed run has not yet reached included.
---@private
function Run:gather_metrics()
  if not self.folder then return end
  local texts = {}
  for _, part in ipairs(self.parts) do
    local path = part.path .. "/" .. METRICS
    if dl.io.kind(path) then texts[#texts + 1] = dl.io.read_text(path) end
  end
  self:write_text(METRICS, table.concat(texts))
end

--- Draws loss.svg.
---@param history table[] records with `epoch` or `round`, `train_loss` and perhaps `validation_loss`
---@param best integer? the epoch or round to mark
function Run:plot_losses(history, best)
  if #history == 0 then return end
  local unit, series, positive = history[1].round and "round" or "epoch", {}, true
  for _, curve in ipairs({ { "training", "train_loss" }, { "validation", "validation_loss" } }) do
    local x, y = {}, {}
    for _, entry in ipairs(history) do
      local loss = entry[curve[2]]
      if loss then x[#x + 1], y[#y + 1], positive = entry[unit], loss, positive and loss > 0 end
    end
    if #x > 0 then series[#series + 1] = { name = curve[1], x = x, y = y } end
  end
  -- A wild first epoch would flatten the rest of a linear plot.
  local log_y = positive and history[1].train_loss > 20 * history[#history].train_loss
  self:write(PLOT, function(path)
    dl.plot.lines(path, { title = self.label and "Loss, " .. self.label or "Loss", x_label = unit, y_label = "loss",
      log_y = log_y, series = series, marks = best and { { x = best, label = "best" } } or nil })
  end)
end

--- Writes model.safetensors.
---@param weights dl.nn.Module|table<string, dl.Tensor>
---@param description table what prediction needs beside the weights
function Run:save_model(weights, description)
  self:write(model_file.NAME, function(path) model_file.save(path, weights, description) end)
end

--- Writes summary.json, which marks the run or part as finished: call it last.
---@param results table `test_loss` and the like
---@return table summary the results with the command, settings, version and hash of the data
function Run:finish(results)
  local summary = { format = SUMMARY_FORMAT, format_version = VERSION, command = command(), version = dl.version,
    settings = self.settings, data_hash = self.data_hash, device = dl.get_default_device(), ranks = self.group.size,
    threads = dl.get_num_threads(), precision = dl.get_precision(),
    seconds = math.floor((dl.time() - self.started) * 1000) / 1000 }
  if #self.lines > 0 then summary.metrics_lines = #self.lines end
  for key, value in pairs(self.tags) do summary[key] = value end
  for key, value in pairs(results) do summary[key] = value end
  if #self.parts > 0 then self:gather_metrics() end
  self:write_text(SUMMARY, json.encode(summary, { indent = true }) .. "\n")
  if self.parent then forget_part() end
  return summary
end

---@private
---@return table?
function Run:read_final_summary()
  local path = self:inherited(SUMMARY)
  if not path or not self:inherited(model_file.NAME) then return nil end
  local summary = json.decode_format(dl.io.read_text(path), path, SUMMARY_FORMAT, VERSION)
  for name, value in pairs(self.settings) do
    -- A batch size that got this far belongs to the same global batch.
    local moot = record.INCIDENTAL[name] or name == "batch_size"
    if not moot and json.encode((summary.settings or {})[name]) ~= json.encode(value) then return nil end
  end
  -- An extension that was broken off has trained past what the summary describes.
  local metrics = summary.metrics_lines and self:inherited(METRICS)
  if metrics and select(2, dl.io.read_text(metrics):gsub("\n", "")) ~= summary.metrics_lines then return nil end
  dl.printf("%s has already finished", self.label or "The run")
  return summary
end

--- The summary of a resumed run or part that has nothing left to do, or nil. All ranks ask together.
---@return table?
function Run:finished()
  return self:lead(self.read_final_summary, self)
end

--- Lets another run take the folder. The end of the process does the same.
function Run:close()
  if self.folder then self.folder:close() end
  signals.forget_checkpoint()
end

return Run
