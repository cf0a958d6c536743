-- The routes of trials, their curves, files and checkpoints.
local access = require("lab.api.access")
local checkpoints = require("lab.experiments.checkpoints")
local curves = require("lab.store.curves")
local errors = require("dl.errors")
local json = require("dl.train.json")
local refuse = require("lab.refuse")
local views = require("lab.api.views")

local COMPARED_POINTS, MOST_COMPARED = 10000, 10000 -- of all curves in a comparison; its trials
local BRIEF_DIGITS = 7
local NOT_BRIEF = { "experiment_id", "number", "seed", "batches", "best_length", "best_checkpoint_id", "job_id",
  "created", "started" }
local NAN = 0 / 0

---@param lab lab.Lab
---@param id integer
---@return table
local function describe(lab, id)
  local database, row = lab.database, access.find(lab, "trial", id)
  local shown, experiment = views.trials(database, "trials.id = ?", id)[1],
    access.find(lab, "experiment", row.experiment_id)
  shown.owner, shown.metric = experiment.owner, experiment.metric
  shown.counter = experiment.counter ~= "" and experiment.counter or nil
  shown.latest, shown.folder = json.map(json.decode(row.latest or "{}", "latest")),
    lab:path("%s", lab.trial_folder(row))
  for _, name in ipairs(errors.names_in(shown.latest)) do shown.latest[name] = shown.latest[name] or NAN end
  shown.results, shown.checkpoints = database:rows("SELECT rung, value FROM results WHERE trial_id = ? ORDER BY rung",
    id), {}
  for place, checkpoint in ipairs(checkpoints.ranked(database, experiment, id)) do
    shown.checkpoints[place] = views.checkpoint(checkpoint)
  end
  return shown
end

---@param lab lab.Lab
---@param _ lab.User
---@param parameters table
---@return table
local function read_curves(lab, _, parameters)
  local trial = access.find(lab, "trial", parameters.id)
  local generation, line = (parameters.since or ""):match("^(%d+)%.(%d+)$")
  local goes_on = tonumber(generation or "") == trial.metrics_generation
  return { cursor = ("%d.%d"):format(trial.metrics_generation, trial.metrics_lines), is_whole = not goes_on,
    finished = trial.ended ~= nil, series = curves.read(lab.database, trial.id, { name = parameters.metric,
      after_line = goes_on and tonumber(line) or 0, most = access.curve_points(parameters.points) }) }
end

--- Leaves a trial what a page shows of it, since writing the JSON takes most of a large comparison's time.
---@param trial table
local function abridge(trial)
  for _, field in ipairs(NOT_BRIEF) do trial[field] = nil end
  for _, series in ipairs(trial.series) do
    for index, value in ipairs(series.y) do
      local scale = 10 ^ (BRIEF_DIGITS - 1 - math.floor(math.log10(math.abs(value))))
      if scale >= 1 and scale <= 1e22 then series.y[index] = math.floor(value * scale + 0.5) / scale end
    end
  end
end

---@param lab lab.Lab
---@param _ lab.User
---@param parameters table
---@return table
local function compare(lab, _, parameters)
  local database, list, names, metric_names = lab.database, {}, {}, {}
  if (parameters.experiment == nil) == (parameters.trials == nil) then
    refuse(400, "give either experiment or trials")
  end
  if #(parameters.trials or {}) > MOST_COMPARED then refuse(400, "at most %d trials can be compared", MOST_COMPARED) end
  for index, id in ipairs(parameters.trials or {}) do
    list[index] = views.trials(database, "trials.id = ?", id)[1] or access.find(lab, "trial", id)
  end
  if parameters.experiment then list = views.trials(database, "experiments.id = ?", parameters.experiment) end
  if not parameters.experiment and not list[1] then refuse(400, "trials is empty") end
  local experiment = access.find(lab, "experiment", parameters.experiment or list[1].experiment_id)
  local metric = parameters.metric or experiment.metric
  local wanted = access.curve_points(parameters.points or 200)
  local points = math.max(2, math.min(wanted, math.floor(COMPARED_POINTS / #list)))
  for _, trial in ipairs(list) do
    trial.series = curves.read(database, trial.id, { name = metric, most = points })
    if parameters.brief then abridge(trial) end
    for name in pairs(trial.hyperparameters) do names[name] = true end
    for _, row in ipairs(database:rows("SELECT DISTINCT name FROM curves WHERE trial_id = ?", trial.id)) do
      metric_names[row.name] = true
    end
  end
  return { trials = list, metric = metric, metrics = errors.names_in(metric_names),
    hyperparameters = errors.names_in(names),
    counter = experiment.counter ~= "" and experiment.counter or nil,
    smaller_is_better = experiment.smaller_is_better ~= nil }
end

---@param lab lab.Lab
---@param id integer
---@return string
local function out_folder(lab, id) return lab.trial_folder(access.find(lab, "trial", id)) .. "/out" end

---@param lab lab.Lab
---@param id integer
---@return string folder
---@return table row
local function checkpoint_folder(lab, id)
  local row = access.find(lab, "checkpoint", id)
  local trial = access.find(lab, "trial", row.trial_id)
  row.experiment_id = trial.experiment_id
  return checkpoints.folder(lab, trial, id), row
end

---@type lab.Route[]
return {
  { "GET", "/trials/:id", run = function(lab, _, parameters) return describe(lab, parameters.id) end },
  { "POST", "/trials/:id/kill", run = function(lab, user, parameters)
    local trial = access.find(lab, "trial", parameters.id)
    local experiment = access.find(lab, "experiment", trial.experiment_id)
    access.check_owner(user, experiment)
    if trial.ended then refuse(409, "cannot kill trial %d, which is %s", trial.id, trial.state) end
    require("lab.experiments.trials").close(lab, trial, "CANCELED", "kill")
    lab.database:update("experiments", experiment, { stirred = true })
    return describe(lab, trial.id)
  end },
  { "GET", "/trials/:id/log", takes = access.LOG_PARAMETERS, is_unlocked = true, run = function(lab, _, parameters)
    local trial = access.find(lab, "trial", parameters.id)
    return access.log(lab, lab.trial_folder(trial) .. "/log", parameters, trial.ended ~= nil)
  end },
  { "GET", "/trials/:id/curves", takes = { since = "string", metric = "string", points = "integer" },
    run = read_curves },
  { "GET", "/comparison", run = compare,
    takes = { experiment = "integer", trials = "integers", metric = "string", points = "integer", brief = "boolean" } },
  { "GET", "/trials/:id/files", is_unlocked = true,
    run = function(lab, _, parameters) return { files = access.files(lab, out_folder(lab, parameters.id)) } end },
  { "GET", "/trials/:id/files/*path", gives_file = true, takes = access.PICTURE_PARAMETERS,
    run = function(lab, _, parameters)
      return access.download(lab, out_folder(lab, parameters.id), parameters.path)
    end },
  { "GET", "/checkpoints/:id", run = function(lab, _, parameters)
    local folder, row = checkpoint_folder(lab, parameters.id)
    local shown = views.checkpoint(row)
    shown.folder, shown.files = lab:path("%s", folder), access.files(lab, folder)
    return shown
  end },
  { "GET", "/checkpoints/:id/files/*path", gives_file = true, run = function(lab, _, parameters)
    return access.download(lab, (checkpoint_folder(lab, parameters.id)), parameters.path)
  end },
}
