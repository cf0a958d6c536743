-- A run: its settings, and the files that it leaves in --out. A run may have parts, such as folds, each in a subfolder.
local dl = require("dl")
local errors = require("dl.errors")
local Folder = require("dl.train.folder")
local checkpoint = require("dl.train.checkpoint")
local json = require("dl.train.json")
local model_file = require("dl.train.model_file")
local native = require("dl.native")

local RUN_FORMAT, SUMMARY_FORMAT, VERSION = "dlrun run record", "dlrun summary", 1
local RECORD, SUMMARY, METRICS = "run.json", "summary.json", "metrics.jsonl"
local CHECKPOINT, PLOT = checkpoint.NAME, "loss.svg"
local STANDARD_OUTPUTS = { RECORD, SUMMARY, METRICS, CHECKPOINT, PLOT, model_file.NAME }
-- Settings that may differ when a run resumes. The data count by their hash, not their path.
local FREE_SETTINGS = { "data", "out", "resume", "epochs", "rounds", "patience" }

---@class dl.RunOptions
---@field settings table<string, any> the flags; `out` names the folder and `resume` asks to go on
---@field data_hash string
---@field outputs string[]? files and folders that the script writes beside the standard ones
---@field free string[]? further settings that do not change the result

---@class dl.Run
---@field path string
---@field label string? starts a part's lines in the log
---@field settings table<string, any>
---@field data_hash string
---@field private folder dl.Folder
---@field private prefix string the part's subfolder with its slash, or ""
---@field private resuming boolean
---@field private tags table<string, any> added to each line of metrics
---@field private parent dl.Run?
---@field private parts dl.Run[]
---@field private lines string[] of metrics.jsonl
---@field private started number
local Run = {}
Run.__index = Run

---@param ... string[]
---@return string[]
local function joined(...)
  local list = {}
  for _, part in ipairs({ ... }) do
    for _, item in ipairs(part) do list[#list + 1] = item end
  end
  return list
end

--- The command line, quoted so that a shell runs it again.
---@return string
local function command()
  local arguments, words = rawget(_G, "arg") or {}, { "dlrun" }
  for index = arguments[0] and 0 or 1, #arguments do
    local word = arguments[index]
    words[#words + 1] = word:find("^[%w_./=:,+@%%-]+$") and word or "'" .. word:gsub("'", "'\\''") .. "'"
  end
  return table.concat(words, " ")
end

---@param path string
---@return table
local function read_record(path)
  local record = json.decode_format(dl.io.read_text(path), path, RUN_FORMAT, VERSION)
  if type(record.settings) ~= "table" or type(record.outputs) ~= "table" then
    errors.raise("%s is damaged: it lacks its settings or outputs", path)
  end
  return record
end

--- Raises, naming every difference, unless the run that `record` describes is the one that `options` asks for.
---@param record table
---@param options dl.RunOptions
local function check_same_run(record, options)
  local skip, changes = {}, {}
  for _, name in ipairs(joined(FREE_SETTINGS, options.free or {})) do skip[name] = true end
  for _, settings in ipairs({ record.settings, options.settings }) do
    for name in pairs(settings) do
      local before, now = json.encode(record.settings[name]), json.encode(options.settings[name])
      if not skip[name] and before ~= now then
        changes[#changes + 1] = ("%s was %s and is now %s"):format(name, before, now):gsub("null", "not set")
      end
      skip[name] = true
    end
  end
  table.sort(changes)
  if record.data_hash ~= options.data_hash then
    changes[#changes + 1] = ("the data differ from those it read (%s)"):format(record.settings.data or "generated")
  end
  if #changes > 0 then
    errors.raise("cannot resume the run in %s: %s. Give what it was started with, or leave out --resume to start anew",
      options.settings.out, table.concat(changes, "; "))
  end
end

--- Decides between going on and starting anew. Writes nothing.
---@param folder dl.Folder
---@param options dl.RunOptions
---@return boolean resuming
local function prepare(folder, options)
  local path = folder.path .. "/" .. RECORD
  if options.settings.resume and dl.io.kind(path) then
    check_same_run(read_record(path), options)
    return true
  end
  if options.settings.resume then
    if dl.io.kind(folder.path .. "/" .. CHECKPOINT) then
      errors.raise("cannot resume the run in %s: its %s is missing", folder.path, RECORD)
    end
    dl.printf("Nothing to resume in %s: starting anew", folder.path)
  end
  local outputs = joined(STANDARD_OUTPUTS, options.outputs or {})
  local readable, earlier = pcall(read_record, path)
  local record = { format = RUN_FORMAT, format_version = VERSION, settings = options.settings,
    data_hash = options.data_hash, outputs = outputs }
  folder:at_first_write(joined(outputs, readable and earlier.outputs or {}),
    { [RECORD] = json.encode(record, { indent = true }) .. "\n" })
  return false
end

--- Takes the folder `settings.out`. Nothing in it changes before the run's first write.
---@param options dl.RunOptions
---@return dl.Run
function Run.open(options)
  local settings = type(options) == "table" and options.settings or {}
  if type(settings) ~= "table" or type(settings.out) ~= "string" or type(options.data_hash) ~= "string" then
    errors.raise("open_run: expected { settings = { out = FOLDER, ... }, data_hash = STRING }")
  end
  local folder = Folder.open(settings.out)
  local ok, resuming = pcall(prepare, folder, options)
  if not ok then
    folder:close()
    error(resuming, 0)
  end
  return setmetatable({ path = folder.path, settings = settings, data_hash = options.data_hash, folder = folder,
    prefix = "", resuming = resuming, tags = {}, parts = {}, lines = {}, started = dl.time() }, Run)
end

--- A part of this run. Its metrics carry `key` and also go into this run's metrics.jsonl.
---@param key string such as "fold"
---@param value integer|string
---@param options { subfolder: boolean? }? the files lie in KEY_VALUE/, or directly in this run's folder if false
---@return dl.Run
function Run:part(key, value, options)
  local part = setmetatable({ tags = { [key] = value }, parts = {}, lines = {}, started = dl.time() }, Run)
  part.settings, part.data_hash, part.folder, part.resuming = self.settings, self.data_hash, self.folder, self.resuming
  part.label, part.path, part.prefix = key .. " " .. value, self.path, self.prefix
  if not options or options.subfolder ~= false then
    local name = key .. "_" .. value
    part.path, part.prefix, part.parent = self.path .. "/" .. name, self.prefix .. name .. "/", self
    self.parts[#self.parts + 1] = part
  end
  return part
end

--- Has `writer` write a file of the run. Subfolders in `name` are made.
---@param name string
---@param writer fun(path: string)
function Run:write(name, writer)
  self.folder:write(self.prefix .. name, writer)
end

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
  return self.path .. "/" .. CHECKPOINT
end

---@param state table
function Run:save_checkpoint(state)
  self:write(CHECKPOINT, function(path) checkpoint.save(path, state) end)
end

---@return table? state nil unless the run is resuming and got as far as a checkpoint
function Run:load_checkpoint()
  local path = self:inherited(CHECKPOINT)
  if not path then return nil end
  local ok, state = pcall(checkpoint.load, path)
  if ok then return state end
  error(("%s. Restore the checkpoint from a copy, or move it away: --resume then trains %s from the start")
    :format(state, self.label or "the run"), 0)
end

--- Makes metrics.jsonl hold a line for each record. `history` only grows from call to call.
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
end

--- Joins the parts' metrics, those of parts that a resumed run has not yet reached included.
---@private
function Run:gather_metrics()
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
  local unit, series, positive = history[1].round and "round" or "epoch", {}, true
  for _, curve in ipairs({ { "training", "train_loss" }, { "validation", "validation_loss" } }) do
    local x, y = {}, {}
    for _, record in ipairs(history) do
      local loss = record[curve[2]]
      if loss then x[#x + 1], y[#y + 1], positive = record[unit], loss, positive and loss > 0 end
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
    settings = self.settings, data_hash = self.data_hash, threads = dl.get_num_threads(),
    seconds = math.floor((dl.time() - self.started) * 1000) / 1000 }
  if #self.lines > 0 then summary.metrics_lines = #self.lines end
  for key, value in pairs(self.tags) do summary[key] = value end
  for key, value in pairs(results) do summary[key] = value end
  if #self.parts > 0 then self:gather_metrics() end
  self:write_text(SUMMARY, json.encode(summary, { indent = true }) .. "\n")
  if self.parent then
    -- Compiled traces hold on to the closures that they ran, and through them to this part's model and data.
    jit.flush()
    native.collect()
  end
  return summary
end

--- The summary of a resumed run or part that has nothing left to do, or nil.
---@return table?
function Run:finished()
  local path = self:inherited(SUMMARY)
  if not path or not self:inherited(model_file.NAME) then return nil end
  local summary = json.decode_format(dl.io.read_text(path), path, SUMMARY_FORMAT, VERSION)
  for name, value in pairs(self.settings) do
    local moot = name == "resume" or name == "out" or name == "data"
    if not moot and json.encode((summary.settings or {})[name]) ~= json.encode(value) then return nil end
  end
  -- An extension that was broken off has trained past what the summary describes.
  local metrics = summary.metrics_lines and self:inherited(METRICS)
  if metrics and select(2, dl.io.read_text(metrics):gsub("\n", "")) ~= summary.metrics_lines then return nil end
  dl.printf("%s has already finished", self.label or "The run")
  return summary
end

--- Lets another run take the folder. The end of the process does the same.
function Run:close()
  self.folder:close()
end

return Run
