-- Moves an experiment on: does what its searcher decides, gives its trials jobs, and ends it. All of it runs inside the
-- caller's transaction.
local brackets_of = require("lab.search.brackets")
local checkpoints = require("lab.experiments.checkpoints")
local decide = require("lab.search.decide")
local jobs = require("lab.jobs")
local json = require("dl.train.json")
local metrics = require("lab.experiments.metrics")
local space = require("lab.search.space")
local system = require("lab.system")
local trials = require("lab.experiments.trials")

local search = {}

local MOST_JOBS = 200 -- of one experiment in the queue; its other trials get theirs later

---@param lab lab.Lab
---@param id integer
---@return lab.Search
function search.load(lab, id)
  local row = lab.database:row("SELECT * FROM experiments WHERE id = ?", id)
  local config = json.decode(row.config, "the configuration")
  return { lab = lab, row = row, config = config, brackets = brackets_of(config.searcher) }
end

--- The trials as the searcher sees them.
---@param self lab.Search
---@return table[]
local function standing_trials(self)
  local database, results = self.lab.database, {}
  local list = database:rows([[SELECT id, state, bracket, rung, invalid, job_id FROM trials WHERE experiment_id = ?
    ORDER BY number]], self.row.id)
  for _, trial in ipairs(list) do
    trial.phase = trials.is_closed(trial) and "closed" or trial.state == "WAITING" and "waiting" or "training"
    results[trial.id] = {}
    trial.results = results[trial.id]
  end
  for _, result in ipairs(database:rows([[SELECT results.id AS "order", trial_id, results.rung, value FROM results
    JOIN trials ON trials.id = trial_id WHERE experiment_id = ?]], self.row.id)) do
    results[result.trial_id][result.rung] = result
  end
  return list
end

---@param self lab.Search
---@param trial table
local function promote(self, trial)
  local database = self.lab.database
  database:update("trials", trial, { rung = trial.rung + 1, state = trial.job_id and "RUNNING" or "QUEUED" })
  if trial.job_id then return end
  -- A trial that sets its own length has run to its end, and so has its results at all rungs.
  local course = self.config.searcher.time_metric and metrics.course(database, trial, self.row.metric)
  if course then
    trials.report(self, trial, trials.value_from(course, self.brackets[trial.bracket].rungs[trial.rung])
      or course.y[#course.y])
  end
end

--- Follows the searcher until it has nothing more to say.
---@param self lab.Search
local function follow_searcher(self)
  local searcher = self.config.searcher
  repeat
    local list = standing_trials(self)
    local decisions = decide(searcher, self.brackets, list)
    for _, trial in ipairs(decisions.promote) do promote(self, trial) end
    for _, trial in ipairs(decisions.close) do trials.close(self.lab, trial, "COMPLETED", "stop") end
    for index, bracket in ipairs(decisions.create) do
      local values, seed = space.trial(self.config, #list + index)
      self.lab.database:insert("trials", { experiment_id = self.row.id, number = #list + index, state = "QUEUED",
        bracket = bracket, rung = 1, seed = seed, hyperparameters = json.encode(json.map(values)),
        created = system.now() })
    end
  until not (searcher.time_metric and decisions.promote[1])
end

--- Promoted trials go first, since they are the promising ones.
---@param self lab.Search
local function submit_jobs(self)
  local database, resources = self.lab.database, self.config.resources
  local allowed = math.min(MOST_JOBS, math.floor((resources.max_slots or math.huge) / resources.slots_per_trial))
  local taken = database:value("SELECT count(job_id) FROM trials WHERE experiment_id = ?", self.row.id)
  for _, trial in ipairs(database:rows([[SELECT * FROM trials WHERE experiment_id = ? AND state = 'QUEUED'
    AND job_id IS NULL ORDER BY rung DESC, number LIMIT ?]], self.row.id, math.max(0, allowed - taken))) do
    trials.submit(self, trial)
  end
end

---@param self lab.Search
local function end_if_over(self)
  local database, row = self.lab.database, self.row
  local counts = database:row([[SELECT total(ended IS NULL) AS open, total(state = 'COMPLETED') AS completed,
    total(state = 'ERROR' OR invalid IS NOT NULL) AS failed FROM trials WHERE experiment_id = ?]], row.id)
  if counts.open > 0 then return end
  checkpoints.retain(self.lab, row, self.config.checkpoint_storage)
  local state = row.state ~= "ACTIVE" and "CANCELED" or counts.completed > 0 and "COMPLETED"
    or counts.failed > 0 and "ERROR" or "CANCELED"
  database:update("experiments", row, { state = state, ended = system.now(), base_environment = false })
end

--- Does whatever the experiment's state and its trials' call for. Calling it again changes nothing.
---@param self lab.Search
function search.advance(self)
  local lab, row = self.lab, self.row
  lab.database:update("experiments", row, { stirred = false })
  if row.ended then return end
  if row.state == "ACTIVE" then
    follow_searcher(self)
    submit_jobs(self)
    return end_if_over(self)
  end
  for _, trial in ipairs(lab.database:rows([[SELECT id, state, job_id FROM trials WHERE experiment_id = ?
    AND ended IS NULL]], row.id)) do
    if row.state ~= "PAUSED" then
      trials.close(lab, trial, "CANCELED", row.state == "STOPPING_KILLED" and "kill" or "stop")
    elseif trial.job_id then
      jobs.ask(lab, trial.job_id, "stop")
    end
  end
  if row.state ~= "PAUSED" then end_if_over(self) end
end

--- Takes in the new metrics of a running trial. One that sets its own length is judged at each rung that it has passed.
---@param lab lab.Lab
---@param job table
---@return boolean is_behind whether more is left to read
function search.observe(lab, job)
  local self = search.load(lab, job.experiment_id)
  local function read_trial() return lab.database:row("SELECT * FROM trials WHERE id = ?", job.trial_id) end
  local trial = read_trial()
  local course, is_behind = trials.observe(self, trial, false)
  while self.config.searcher.time_metric and trial.state == "RUNNING" and self.row.state == "ACTIVE" do
    local value = trials.value_from(course, self.brackets[trial.bracket].rungs[trial.rung])
    if not value then break end
    trials.report(self, trial, value)
    search.advance(self)
    trial = read_trial()
  end
  return is_behind
end

---@param lab lab.Lab
---@param job table its row, now RUNNING
function search.job_started(lab, job)
  lab.database:run([[UPDATE trials SET started = coalesce(started, ?),
    state = CASE state WHEN 'QUEUED' THEN 'RUNNING' ELSE state END WHERE id = ?]], job.started, job.trial_id)
end

---@param lab lab.Lab
---@param job table its row, now TERMINATED
---@param ending lab.JobEnding
function search.job_ended(lab, job, ending)
  local self = search.load(lab, job.experiment_id)
  trials.settle(self, lab.database:row("SELECT * FROM trials WHERE id = ?", job.trial_id), job, ending)
  search.advance(self)
end

return search
