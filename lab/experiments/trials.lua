-- A trial's life: its jobs, what their ends and its metrics mean for it, and its closing. All of it runs inside the
-- caller's transaction, so a job's end counts exactly once.
local checkpoints = require("lab.experiments.checkpoints")
local command = require("lab.experiments.command")
local disk = require("lab.disk")
local errors = require("dl.errors")
local jobs = require("lab.jobs")
local json = require("dl.train.json")
local metrics = require("lab.experiments.metrics")
local system = require("lab.system")

local trials = {}

trials.ENDED = { COMPLETED = true, CANCELED = true, ERROR = true }

local USAGE_ERROR, INVALID_HYPERPARAMETERS, SAVED_AND_STOPPED = 2, 65, 75 -- exit statuses
local SIGNALS = { [4] = "an illegal instruction", [7] = "a bus error", [9] = "killed, perhaps for lack of memory",
  [11] = "a segmentation fault", [15] = "terminated" }
local DIVERGED = "a lower learning rate may help" -- in dl.train's message; a restart would repeat the same steps

---@class lab.Search an experiment as the manager holds it
---@field lab lab.Lab
---@field row table
---@field config lab.ExperimentConfig
---@field brackets lab.Bracket[]

--- Whether the trial has ended, or only waits for its job to.
---@param trial table
---@return boolean
function trials.is_closed(trial) return trials.ENDED[trial.state] or trial.state:find("^STOPPING_") ~= nil end

--- Ends a trial for good. One that runs passes through a STOPPING_ state, and keeps the outcome that it got first.
---@param lab lab.Lab
---@param trial table
---@param state "COMPLETED"|"CANCELED"|"ERROR"
---@param wish "stop"|"kill" for its job
---@param problem string?
function trials.close(lab, trial, state, wish, problem)
  if trial.job_id then jobs.ask(lab, trial.job_id, wish) end
  if trials.is_closed(trial) then return end
  lab.database:update("trials", trial, { state = trial.job_id and "STOPPING_" .. state or state, problem = problem,
    ended = not trial.job_id and system.now() })
end

--- Queues the job that takes a trial to its rung.
---@param search lab.Search
---@param trial table
function trials.submit(search, trial)
  local lab, config, row = search.lab, search.config, search.row
  local folder, values = lab.trial_folder(trial), json.decode(trial.hyperparameters, "hyperparameters")
  local job_id = jobs.submit(lab, {
    config = config,
    owner = row.owner,
    description = ("%s, trial %d"):format(row.name, trial.id),
    experiment_id = row.id,
    trial_id = trial.id,
    pool = row.pool,
    slots = config.resources.slots_per_trial,
    base_environment = row.base_environment and json.decode(row.base_environment, "the environment"),
    command = command.words(config, { values = values, seed = trial.seed, resume = trial.started ~= nil,
      length = search.brackets[trial.bracket].rungs[trial.rung], out = folder .. "/out" }),
    has_ranks = config.entrypoint[1] == "dlrun",
    working_folder = ("experiments/%d/code"):format(row.id),
    writes = { folder .. "/out" },
    log = folder .. "/log",
    variables = { "DLR_EXPERIMENT_ID=" .. row.id, "DLR_TRIAL_ID=" .. trial.id,
      "DLR_HYPERPARAMETERS=" .. trial.hyperparameters, "DLR_EXPERIMENT_DATA=" .. json.encode(config.data) },
  })
  lab.database:update("trials", trial, { job_id = job_id })
end

---@param search lab.Search
---@param trial table
---@param value number
function trials.report(search, trial, value)
  search.lab.database:insert("results", { trial_id = trial.id, rung = trial.rung, value = value })
  search.lab.database:update("trials", trial, { state = "WAITING" })
end

--- The first value at or past `length`.
---@param course { x: number[], y: number[] }
---@param length number
---@return number?
function trials.value_from(course, length)
  for index, x in ipairs(course.x) do
    if x >= length then return course.y[index] end
  end
end

--- Takes in new metrics, and keeps the checkpoint that goes with them if it is wanted.
---@param search lab.Search
---@param trial table
---@param is_final boolean
---@return { x: number[], y: number[] } course
---@return boolean is_behind
function trials.observe(search, trial, is_final)
  local lab, row, policy = search.lab, search.row, search.config.checkpoint_policy
  local path = lab:path("%s/out/metrics.jsonl", lab.trial_folder(trial))
  local best = lab.database:value("SELECT min(best_value * ?) FROM trials WHERE experiment_id = ?",
    row.smaller_is_better or -1, row.id)
  local file = disk.status(path)
  local course, is_behind = metrics.take(lab.database, row, trial, path, is_final)
  if not file or file.size < trial.metrics_offset then file = disk.status(path) end -- it has grown in between
  for index, value in ipairs(course.y) do
    if value ~= value and not trials.is_closed(trial) then
      trials.close(lab, trial, "ERROR", "kill", ("%s is NaN or infinite at %s %s"):format(row.metric,
        row.counter ~= "" and row.counter or "length", command.text_of(course.x[index])))
    end
  end
  if not is_behind then checkpoints.review(lab.database, trial, course) end
  local is_current = file and file.size == trial.metrics_offset and course.x[#course.x] == trial.length
  local validation = is_current and trial.latest_value
    and { length = trial.length, value = trial.latest_value, written = assert(file).modified } or nil
  local is_best = validation and validation.value * (row.smaller_is_better or -1) < (best or math.huge)
  if is_final or validation and (policy == "all" or policy == "best" and is_best) then
    checkpoints.take(lab, trial, validation, not is_final)
  end
  return course, is_behind
end

--- The cause of a failure: its signal, or its status with the last line of the log that looks like a message.
---@param status integer
---@param path string
---@return string
local function cause_of(status, path)
  if SIGNALS[status - 128] then return ("exit status %d: %s"):format(status, SIGNALS[status - 128]) end
  local size = (disk.status(path) or { size = 0 }).size
  local found = ""
  for line in (disk.read(path, math.max(0, size - 4096)) or ""):gmatch("[^\r\n]+") do
    if line:find("^%S") and not line:find("^lab: ") then found = line end
  end
  return ("exit status %d%s"):format(status, found ~= "" and ": " .. found:sub(1, 500) or "")
end

--- The value of the counter that the trial trains towards, unless it sets its own length.
---@param search lab.Search
---@param trial table
---@return integer?
local function goal(search, trial)
  local length = search.brackets[trial.bracket].rungs[trial.rung]
  return length and command.counted(search.config, json.decode(trial.hyperparameters, "hyperparameters"), length)
end

--- The script has run its course, or reached its rung.
---@param search lab.Search
---@param trial table
---@param course { x: number[], y: number[] }
local function succeed(search, trial, course)
  if not course.y[1] then
    local names = errors.names_in(json.decode(trial.latest or "{}", "latest"))
    return trials.close(search.lab, trial, "ERROR", "kill", ("metrics.jsonl has no %s; it has %s"):format(
      search.row.metric, names[1] and table.concat(names, ", ") or "no lines, and belongs in the folder --out"))
  end
  local length, counter = goal(search, trial), search.row.counter
  local value = length and trials.value_from(course, length)
  if length and trial.length and not value then
    disk.append_line(search.lab:path("%s/log", search.lab.trial_folder(trial)),
      ("lab: the script ended before %s %s, so its %s at %s counts"):format(counter, command.text_of(length),
        search.row.metric, command.text_of(course.x[#course.x])))
  end
  trials.report(search, trial, value or course.y[#course.y])
end

--- Settles what the end of its job means for a trial.
---@param search lab.Search
---@param trial table
---@param job table its row, now TERMINATED
---@param ending lab.JobEnding
function trials.settle(search, trial, job, ending)
  local lab, status = search.lab, ending.exit_status
  local log, length_before = lab:path("%s/log", lab.trial_folder(trial)), trial.length
  local course = job.started and trials.observe(search, trial, true)
  lab.database:update("trials", trial, { job_id = false, started = trial.started or job.started or false,
    seconds = trial.seconds + math.max(0, job.ended - (job.started or job.ended)) })
  if trials.is_closed(trial) then
    return lab.database:update("trials", trial, { state = trial.state:match("%u+$"), ended = job.ended })
  end
  -- Some scripts answer SIGTERM with status 0.
  local was_stopped = ending.is_interrupted or ending.was_signalled
  if status == 0 and (not was_stopped or trials.value_from(course, goal(search, trial) or math.huge)) then
    return succeed(search, trial, course)
  elseif status == 0 or ending.is_interrupted
    or status == SAVED_AND_STOPPED and (ending.was_signalled or trial.length ~= length_before) then
    return lab.database:update("trials", trial, { state = "QUEUED" })
  end
  local problem = ending.problem or cause_of(status --[[@as integer]], log)
  if status == INVALID_HYPERPARAMETERS then
    lab.database:update("trials", trial, { invalid = true })
    trials.close(lab, trial, "CANCELED", "kill", "invalid hyperparameters, " .. problem)
  elseif ending.is_hopeless or status == USAGE_ERROR or problem:find(DIVERGED, 1, true)
    or trial.restarts >= search.config.max_restarts then
    trials.close(lab, trial, "ERROR", "kill", problem)
  else
    lab.database:update("trials", trial, { state = "QUEUED", restarts = trial.restarts + 1 })
    disk.append_line(log, ("lab: restart %d of %d"):format(trial.restarts, search.config.max_restarts))
  end
end

return trials
