-- Jobs: a command with its slots, variables and container. Trials and tasks queue them; the manager runs them.
local json = require("dl.train.json")
local system = require("lab.system")

local jobs = {}

--- The condition, in SQL, for a job that has not ended.
jobs.UNFINISHED = "state IN ('PENDING', 'ASSIGNED', 'RUNNING')"

---@class lab.JobRequest
---@field config lab.JobConfig
---@field owner string
---@field description string
---@field experiment_id integer?
---@field trial_id integer?
---@field task_id integer?
---@field pool "local"|"slurm" from lab.jobs.pools
---@field slots integer
---@field command string[] a first word `dlrun` is this dlrun
---@field has_ranks boolean? the command is dlrun with a rank for each slot, so Slurm may spread it over nodes
---@field working_folder string absolute, or from the lab's folder
---@field writes string[]? further folders of the lab, which are made and which a container can write to. In the
---command, `--out=` with one of them gets its absolute path when the job starts
---@field log string? from the lab's folder; by default `log` in the job's own
---@field variables string[]? as NAME=VALUE, beside the configuration's
---@field base_environment string[]? all other variables; by default the manager's
---@field grace number? seconds from a stop to a kill; 300 by default

--- What a job runs: the part of its request that is kept as JSON.
---@class lab.JobPlan
---@field command string[]
---@field has_ranks boolean?
---@field working_folder string
---@field writes string[]
---@field log string?
---@field variables string[]
---@field grace number
---@field environment { image: table<string, string>?, environment_variables: table<string, string[]>? }
---@field bind_mounts lab.Mount[]
---@field slurm { sbatch_args: string[]?, slots_per_node: integer?, gpu_type: string? }
---@field resource_pool string?
---@field shm_size string?

--- Queues a job.
---@param lab lab.Lab
---@param request lab.JobRequest
---@return integer id
function jobs.submit(lab, request)
  local config, resources = request.config, request.config.resources
  ---@type lab.JobPlan
  local plan = { command = request.command, has_ranks = request.has_ranks, working_folder = request.working_folder,
    writes = request.writes or {}, log = request.log, variables = request.variables or {}, grace = request.grace or 300,
    environment = config.environment, bind_mounts = config.bind_mounts or {}, slurm = config.slurm or {},
    resource_pool = resources.resource_pool, shm_size = resources.shm_size }
  return lab.database:insert("jobs", { experiment_id = request.experiment_id, trial_id = request.trial_id,
    task_id = request.task_id, owner = request.owner, description = request.description, pool = request.pool,
    slots = request.slots, priority = resources.priority, weight = resources.weight, state = "PENDING",
    created = system.now(), plan = json.encode(plan),
    base_environment = request.base_environment and json.encode(request.base_environment) })
end

--- Asks a job to end: "stop" sends SIGTERM and allows its grace, and "kill" ends it at once.
---@param lab lab.Lab
---@param id integer
---@param wish "stop"|"kill"
function jobs.ask(lab, id, wish)
  lab.database:run("UPDATE jobs SET wish = ? WHERE id = ? AND wish IS NOT 'kill' AND " .. jobs.UNFINISHED, wish, id)
end

--- The job's own folder, from the lab's. The command finds it in $DLR_JOB_FOLDER, and may leave files there.
---@param id integer
---@return string
function jobs.folder(id) return ("jobs/%d"):format(id) end

--- The job's log, from the lab's folder.
---@param job table its row
---@return string
function jobs.log(job) return json.decode(job.plan, "the job's plan").log or jobs.folder(job.id) .. "/log" end

--- A job's row as the API shows it.
---@param job table
---@return table
function jobs.describe(job)
  local shown = { slot_numbers = job.slot_numbers and json.decode(job.slot_numbers, "the slots") }
  for name in ([[id experiment_id trial_id task_id owner description pool slots priority state wish host slurm_id reason
    exit_status problem created started ended]]):gmatch("%S+") do
    shown[name] = job[name]
  end
  return shown
end

return jobs
