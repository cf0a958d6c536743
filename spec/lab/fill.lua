-- Adds an experiment that has ended to a lab, without running anything. Specs and bench/lab use it.
local api = require("lab.api")
local checkpoints = require("lab.experiments.checkpoints")
local curves = require("lab.store.curves")
local disk = require("lab.disk")
local json = require("dl.train.json")
local space = require("lab.search.space")

local CONFIG = [[
entrypoint: "true"
reproducibility: {experiment_seed: 1}
hyperparameters:
  lr: {type: log, minval: -4, maxval: -1}
  width: {type: int, minval: 8, maxval: 64}
  kind: {type: categorical, vals: [plain, deep, wide]}
searcher: {name: random, metric: validation_loss, max_trials: %d, max_length: {epochs: %d}}
]]

local function add_trial(lab, experiment, number, epochs)
  local values, seed = space.trial(experiment.config, number)
  local floor = 0.1 + (math.log10(values.lr) + 2.5) ^ 2 / 10 + 1 / values.width
  local trial = { experiment_id = experiment.id, number = number, state = "COMPLETED", bracket = 1, rung = 1,
    seed = seed, hyperparameters = json.encode(values), created = experiment.created, started = experiment.created,
    ended = experiment.created + 60, seconds = 60, length = epochs, batches = 10 * epochs,
    best_value = floor + 1 / epochs, best_length = epochs, latest_value = floor + 1 / epochs, metrics_lines = epochs }
  trial.id = lab.database:insert("trials", trial)
  for offset, name in ipairs({ "validation_loss", "train_loss" }) do
    local numbers = {}
    for epoch = 1, epochs do
      numbers[3 * epoch - 2], numbers[3 * epoch - 1], numbers[3 * epoch] = epoch, epoch, floor / offset + 1 / epoch
    end
    curves.append(lab.database, trial.id, name, "", numbers)
  end
  return trial
end

local function add_files(lab, trial)
  local id = lab.database:insert("checkpoints", { trial_id = trial.id, length = trial.length, value = trial.best_value,
    size = 8, modified = trial.ended, created = trial.ended })
  local folder = lab:path("%s", lab.trial_folder(trial))
  disk.append_line(lab:path("%s/checkpoint.safetensors", checkpoints.folder(lab, trial, id)), "weights")
  disk.append_line(folder .. "/out/summary.json", "{}")
  disk.append_line(folder .. "/log", ("epoch 1/500: train loss 0.5, validation loss 0.6\n"):rep(100) .. "Finished")
end

--- Its `count` trials have `points` metric points each and, `with_files`, a log and a checkpoint. Returns its path.
return function(lab, user, count, points, with_files)
  local function call(...)
    local result, _, message = api.call(lab, user, ...)
    return assert(result, message)
  end
  return lab.database:transaction(function()
    local epochs = math.ceil(points / 2)
    local config = CONFIG:format(count, math.max(1, epochs))
    local path = "/experiments/" .. call("POST", "/experiments", { config = config, paused = true }).id
    local experiment = call("GET", path)
    for number = 1, count do
      local trial = add_trial(lab, experiment, number, epochs)
      if with_files then add_files(lab, trial) end
    end
    lab.database:update("experiments", experiment, { state = "COMPLETED", ended = experiment.created + 60 })
    return path
  end)
end
