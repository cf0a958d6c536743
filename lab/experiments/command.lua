-- The job that takes a trial to its next rung: the entrypoint, with the hyperparameters and the lab's wishes as flags.
local errors = require("dl.errors")
local json = require("dl.train.json")

local command = {}

--- A hyperparameter as a flag's value. A list of plain values is joined by commas.
---@param value any
---@return string
function command.text_of(value)
  if type(value) == "number" then
    return value % 1 == 0 and math.abs(value) <= 2 ^ 53 and ("%.0f"):format(value) or json.number(value)
  end
  if type(value) ~= "table" then return tostring(value) end
  local items = {}
  for index, item in ipairs(value) do
    if type(item) == "table" then return json.encode(value) end
    items[index] = command.text_of(item)
  end
  return items[1] and table.concat(items, ",") or json.encode(value)
end

--- The field of metrics.jsonl in which the search measures length; "" if it does not.
---@param searcher lab.SearcherConfig
---@return string
function command.counter(searcher)
  local unit = searcher.max_length and searcher.max_length.unit
  return searcher.time_metric or ({ epochs = "epoch", rounds = "round" })[unit] or unit and "step" or ""
end

--- A length in the configuration's unit, as a value of that field.
---@param config lab.ExperimentConfig
---@param values table<string, any> the trial's hyperparameters
---@param length integer
---@return integer
function command.counted(config, values, length)
  local is_records = config.searcher.max_length and config.searcher.max_length.unit == "records"
  return is_records and math.ceil(length / values.global_batch_size) or length
end

--- Into how many parts a global batch is split. In federated rounds the ranks share out clients, and not batches.
---@param config lab.ExperimentConfig
---@return integer
function command.batch_parts(config)
  return command.counter(config.searcher) == "round" and 1 or math.max(config.resources.slots_per_trial, 1)
end

---@param words string[]
---@param flag string
---@return boolean
function command.has_flag(words, flag)
  return (table.concat(words, " ") .. " "):find(" %-%-" .. flag .. "[= ]") ~= nil
end

---@class lab.TrialRun
---@field values table<string, any>
---@field seed integer
---@field length integer? of the rung
---@field out string
---@field resume boolean?

--- A script is always told its full length, so that its schedule is the same whichever rung it stops at.
---@param config lab.ExperimentConfig
---@param run lab.TrialRun
---@return string[]
function command.words(config, run)
  local words, slots, full = { unpack(config.entrypoint) }, config.resources.slots_per_trial, config.searcher.max_length
  local function add(flag, value) words[#words + 1] = ("--%s=%s"):format(flag, command.text_of(value)) end
  if words[1] == "dlrun" and slots > 1 then
    table.insert(words, 2, "-np")
    table.insert(words, 3, tostring(slots))
  end
  for _, name in ipairs(errors.names_in(run.values)) do
    local flag, key = name:match("^([^.]*)%.(.*)$")
    if name == "global_batch_size" then
      add("batch_size", math.floor(run.values[name] / command.batch_parts(config)))
    elseif flag then
      add(flag, key .. "=" .. command.text_of(run.values[name]))
    else
      add(name, run.values[name])
    end
  end
  if full and (full.unit == "epochs" or full.unit == "rounds") then
    add(full.unit, full.count)
    if run.length < full.count then add("stop_after", run.length) end
  elseif full then
    if config.records_per_epoch and run.values.global_batch_size and not command.has_flag(words, "epochs") then
      local epoch_batches = math.ceil(config.records_per_epoch / run.values.global_batch_size)
      add("epochs", math.ceil(command.counted(config, run.values, full.count) / epoch_batches))
    end
    add("stop_after_batches", command.counted(config, run.values, run.length))
  end
  if not command.has_flag(words, "seed") then add("seed", run.seed) end
  add("out", run.out)
  if run.resume then words[#words + 1] = "--resume" end
  return words
end

return command
