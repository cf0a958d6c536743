-- The routes of tasks: commands, shells and notebooks. Each has one job, whose state is the task's.
local access = require("lab.api.access")
local jobs = require("lab.jobs")
local json = require("dl.train.json")
local refuse = require("lab.refuse")
local secrets = require("lab.tasks.secrets")
local system = require("lab.system")

local MOST_LISTED = 1000
local QUERY = [[SELECT tasks.id, kind, tasks.owner, tasks.description, command, tasks.created, jobs.id AS job_id, state,
  wish, pool, slots, host, slurm_id, reason, exit_status, problem, started, ended
  FROM tasks JOIN jobs ON task_id = tasks.id ]]

--- Turns a row of QUERY into what the API shows.
---@param lab lab.Lab
---@param task table
---@return table task
local function describe(lab, task)
  if task.state == "RUNNING" and task.kind ~= "command" and not task.wish
    and not secrets.is_published(secrets.folder(lab, task.job_id)) then
    task.state = "STARTING"
  end
  task.command = task.command and json.decode(task.command --[[@as string]], "the command")
  task.seconds = task.started and math.max(0, (task.ended or system.now()) - task.started)
  task.killed, task.wish = task.wish and true, nil
  return task
end

---@param lab lab.Lab
---@param id integer
---@return table
local function find(lab, id)
  return describe(lab, lab.database:row(QUERY .. "WHERE tasks.id = ?", id) or refuse(404, "there is no task %d", id))
end

---@type fun(lab: lab.Lab, user: lab.User, parameters: table): table
local function list(lab, _, parameters)
  local tasks = lab.database:rows(QUERY .. "WHERE (?1 = '' OR tasks.owner = ?1) AND (?2 = '' OR kind = ?2) "
    .. (parameters.all and "" or "AND " .. jobs.UNFINISHED) .. " ORDER BY tasks.id DESC LIMIT ?3",
    parameters.owner or "", parameters.kind or "", parameters.limit or MOST_LISTED)
  for _, task in ipairs(tasks) do describe(lab, task) end
  return { tasks = tasks }
end

---@type fun(lab: lab.Lab, user: lab.User, parameters: table): table
local function show(lab, user, parameters)
  local task, row = find(lab, parameters.id), access.find(lab, "task", parameters.id)
  task.config, task.config_text = access.config(user, row), access.is_owner(user, row) and row.config_text or nil
  task.working_folder = row.working_folder or lab:path("tasks/%d", task.id)
  return task
end

---@type fun(lab: lab.Lab, user: lab.User, parameters: table): table
local function kill(lab, user, parameters)
  local task = find(lab, parameters.id)
  access.check_owner(user, task)
  if task.state == "TERMINATED" then refuse(409, "task %d has ended", task.id) end
  -- A keeper needs a moment to end its servers and to remove its files.
  jobs.ask(lab, task.job_id, task.kind == "command" and "kill" or "stop")
  return find(lab, task.id)
end

---@type fun(lab: lab.Lab, user: lab.User, parameters: table): table
local function connection(lab, user, parameters)
  local task = find(lab, parameters.id)
  if not access.is_owner(user, task) then refuse(403, "only %s or an admin may open this", task.owner) end
  if task.kind == "command" then refuse(409, "task %d is a command, which has nothing to open", task.id) end
  if task.killed or task.ended then refuse(409, "%s %d has ended", task.kind, task.id) end
  ---@type any
  local found = task.state == "RUNNING" and secrets.read(secrets.folder(lab, task.job_id))
    or refuse(409, "%s %d is not ready yet", task.kind, task.id)
  found.host, found.lab_host, found.name = task.host, system.host_name(), ("dlrun-%s-%d"):format(lab.name, task.id)
  if task.kind == "notebook" then
    local ports = ("%d:127.0.0.1:%d"):format(found.port, found.port)
    found.url = ("http://127.0.0.1:%d/lab?token=%s"):format(found.port, found.token)
    found.tunnel = system.quote(found.host == found.lab_host and { "ssh", "-N", "-L", ports, found.host }
      or { "ssh", "-N", "-L", ports, "-J", found.lab_host, found.host })
  end
  return found
end

---@type lab.Route[]
return {
  { "GET", "/tasks", takes = { owner = "string", kind = "string", all = "boolean", limit = "integer" }, run = list },
  { "POST", "/tasks", is_unlocked = true,
    takes = { kind = "string!", config = "string", config_name = "string", overrides = "strings", command = "strings",
      repl = "boolean", public = "boolean", working_folder = "string", files = "table", environment = "strings" },
    run = function(lab, user, parameters)
      local id, notes = require("lab.tasks.creation")(lab, user, parameters)
      local task = find(lab, id)
      task.notes = notes
      return task
    end },
  { "GET", "/tasks/:id", run = show },
  { "GET", "/tasks/:id/log", takes = access.LOG_PARAMETERS, run = function(lab, _, parameters)
    local job = lab.database:row("SELECT id, plan, state FROM jobs WHERE task_id = ?", parameters.id)
      or refuse(404, "there is no task %d", parameters.id)
    return access.log(lab, jobs.log(job), parameters, job.state == "TERMINATED")
  end },
  { "POST", "/tasks/:id/kill", run = kill },
  { "GET", "/tasks/:id/connection", run = connection },
}
