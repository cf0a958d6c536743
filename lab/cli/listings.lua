-- What `dlrun experiment` and `dlrun trial` both show and fetch.
local errors = require("dl.errors")
local output = require("lab.cli.output")
local refuse = require("lab.refuse")

local listings = {}

listings.CHECKPOINT_COLUMNS = { { "id" }, { "trial_id" }, { "length" }, { "value" }, { "size" },
  { "created", output.time } }

--- Adds a column for each hyperparameter.
---@param columns lab.Column[]
---@param trials table[]
---@return lab.Column[] columns
function listings.with_hyperparameters(columns, trials)
  local names, taken = {}, {}
  for _, trial in ipairs(trials) do
    for name in pairs(trial.hyperparameters) do names[name] = true end
  end
  for _, column in ipairs(columns) do taken[column[1]] = true end
  for _, name in ipairs(errors.names_in(names)) do
    columns[#columns + 1] = { taken[name] and "hyperparameters." .. name or name,
      get = function(trial) return trial.hyperparameters[name] end }
  end
  return columns
end

---@param options table
---@param trials table[]
function listings.trials(options, trials)
  output.list(options, listings.with_hyperparameters({ { "id" }, { "state" }, { "bracket" }, { "rung" }, { "length" },
    { "best_value" }, { "latest_value" }, { "restarts" }, { "seconds", output.duration } }, trials), trials)
end

---@param brackets lab.Bracket[]
---@param unit string?
function listings.brackets(brackets, unit)
  for index, bracket in ipairs(brackets) do
    local lengths = {}
    for rung, length in ipairs(bracket.rungs) do lengths[rung] = output.cell(length) end
    output.fields({ { "Bracket " .. index, ("%d trial(s), %d at once, %s"):format(bracket.trials, bracket.concurrent,
      unit and ("rungs at %s %s"):format(table.concat(lengths, ", "), unit) or "each as long as its script runs") } })
  end
end

--- Every point of the trials' curves, a row each.
---@param client lab.Client
---@param options table
---@param trials table[]
function listings.metrics(client, options, trials)
  local rows = {}
  for _, trial in ipairs(trials) do
    for _, series in ipairs(client:call("GET", ("/trials/%d/curves"):format(trial.id), { points = 100000 }).series) do
      for index, length in ipairs(series.x) do
        rows[#rows + 1] = { trial_id = trial.id, metric = series.name, part = series.part, length = length,
          value = series.y[index] }
      end
    end
  end
  output.list(options, { { "trial_id" }, { "metric" }, { "part" }, { "length" }, { "value" } }, rows)
end

--- Saves a checkpoint in a folder of its own, with the trial's final model if it has one.
---@param client lab.Client
---@param id integer
---@param parent string?
function listings.download(client, id, parent)
  local checkpoint, saved = client:call("GET", "/checkpoints/" .. id), {}
  local folder = ("%s/trial_%d_checkpoint_%d"):format(parent or "checkpoints", checkpoint.trial_id, id)
  local function fetch(route, path)
    if ("/" .. path .. "/"):find("/%.?%.?/") then
      refuse(502, "the lab names a file '%s', which leaves its folder", path)
    end
    if not saved[path] then client:download(route .. "/files/" .. path, folder .. "/" .. path) end
    saved[path] = true
  end
  for _, file in ipairs(checkpoint.files) do fetch("/checkpoints/" .. id, file.path) end
  for _, file in ipairs(client:call("GET", ("/trials/%d/files"):format(checkpoint.trial_id)).files) do
    if file.path == "model.safetensors" then fetch("/trials/" .. checkpoint.trial_id, file.path) end
  end
  print(folder)
end

return listings
