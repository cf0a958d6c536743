-- Rows of the database as the API shows them.
local command = require("lab.experiments.command")
local json = require("dl.train.json")
local system = require("lab.system")

local views = {}

local PARTLY_DONE = "state NOT IN ('COMPLETED', 'ERROR') AND invalid IS NULL AND length > 0" -- of a trial, in SQL

---@param row table
---@param names string
---@return table
local function pick(row, names)
  local shown = {}
  for name in names:gmatch("%S+") do shown[name] = row[name] end
  return shown
end

--- The sum of the shares of their full length that an experiment's open and cancelled trials have trained.
---@param database lab.Database
---@param id integer
---@return number
local function partly_done(database, id)
  local config = json.decode(database:value("SELECT config FROM experiments WHERE id = ?", id), "the configuration")
  local full = config.searcher.max_length or { count = config.searcher.max_time }
  local condition = " FROM trials WHERE experiment_id = ?1 AND " .. PARTLY_DONE
  if not full.count then return 0 end
  if full.unit ~= "records" then
    return database:value("SELECT total(min(1, length / ?2))" .. condition, id, full.count)
  end
  local sum = 0
  for _, trial in ipairs(database:rows("SELECT length, hyperparameters" .. condition, id)) do
    local values = json.decode(trial.hyperparameters, "hyperparameters")
    sum = sum + math.min(1, trial.length / command.counted(config, values, full.count))
  end
  return sum
end

--- Experiments with what their trials come to, the newest first.
---@param database lab.Database
---@param condition string SQL
---@param ... any its values
---@return table[]
function views.experiments(database, condition, ...)
  local rows = database:rows([[SELECT id, owner, name, description, labels, state, archived, searcher, metric,
    smaller_is_better, counter, max_trials, pool, created, ended FROM experiments WHERE ]] .. condition
    .. " ORDER BY id DESC", ...)
  for _, row in ipairs(rows) do
    local counts = database:row([[SELECT count(*) AS trials, total(state = 'RUNNING') AS running,
      total(state = 'COMPLETED') AS completed, total(state = 'ERROR') AS failed, total(]] .. PARTLY_DONE
      .. ") AS partial FROM trials WHERE experiment_id = ?", row.id)
    local best = database:row([[SELECT id, best_value FROM trials WHERE experiment_id = ? AND best_value IS NOT NULL
      AND state != 'ERROR' ORDER BY best_value * ?, id LIMIT 1]], row.id, row.smaller_is_better or -1) or {}
    row.trials, row.running_trials, row.failed_trials = counts.trials, counts.running, counts.failed
    row.progress = row.state == "COMPLETED" and 1
      or (counts.completed + counts.failed + (counts.partial > 0 and partly_done(database, row.id) or 0))
      / row.max_trials
    row.best_trial_id, row.best_value, row.seconds = best.id, best.best_value, (row.ended or system.now()) - row.created
    local labels = row.labels --[[@as string]]
    row.labels, row.archived = json.decode(labels, "the labels"), row.archived ~= nil
    row.smaller_is_better, row.counter = row.smaller_is_better ~= nil, row.counter ~= "" and row.counter or nil
  end
  return rows
end

--- Trials in the order of their ids.
---@param database lab.Database
---@param condition string SQL
---@param ... any its values
---@return table[]
function views.trials(database, condition, ...)
  local rows = database:rows([[SELECT trials.id, trials.experiment_id, number, bracket, rung, seed, hyperparameters,
    restarts, trials.problem, trials.created, trials.started, trials.ended, length, batches, best_value, best_length,
    latest_value, job_id, reason, seconds + coalesce(max(0, ? - jobs.started), 0) AS seconds,
    CASE WHEN trials.state = 'QUEUED' AND experiments.state = 'PAUSED' THEN 'PAUSED' ELSE trials.state END AS state,
    (SELECT min(id) FROM checkpoints WHERE trial_id = trials.id AND value = (SELECT
      CASE WHEN smaller_is_better THEN min(value) ELSE max(value) END FROM checkpoints WHERE trial_id = trials.id))
    AS best_checkpoint_id
    FROM trials JOIN experiments ON experiments.id = trials.experiment_id LEFT JOIN jobs ON jobs.id = job_id
    WHERE ]] .. condition .. " ORDER BY trials.id", system.now(), ...)
  for _, row in ipairs(rows) do
    local text = row.hyperparameters --[[@as string]]
    row.hyperparameters = json.map(json.decode(text, "hyperparameters"))
  end
  return rows
end

---@param row table
---@return table
function views.checkpoint(row) return pick(row, "id trial_id experiment_id length value size created") end

return views
