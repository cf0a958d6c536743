-- Takes jobs from the queue to their end. The database says what should happen, the jobs' folders say what has, and
-- every step can be repeated: a job that is started twice is claimed only once. So a new manager just goes on.
local disk = require("lab.disk")
local jobs = require("lab.jobs")
local json = require("dl.train.json")
local records = require("lab.jobs.records")
local slots = require("lab.jobs.slots")
local slurm = require("lab.jobs.slurm")
local system = require("lab.system")

-- Seconds.
local START_PATIENCE = 120 -- for a local supervisor to claim its job
local QUEUE_INTERVAL = 10 -- between calls of squeue, and before another try of sbatch

---@class lab.JobListener what the manager lends the dispatcher
---@field write fun(action: function, ...: any): any runs a transaction
---@field started fun(job: table) inside that transaction
---@field running fun(job: table)
---@field ended fun(job: table, ending: lab.JobEnding) inside that transaction

---@class lab.Dispatcher
---@field private lab lab.Lab
---@field private listener lab.JobListener
---@field private host string
---@field private sent table<integer, number> when this manager started or submitted a job
---@field private missed table<integer, number> when Slurm was first seen to lack a job
---@field private queue { asked: number, jobs: table? }
---@field private sbatch_due number
---@field private gpus_by_partitions table<string, boolean>
---@field private published string? the slots as the database has them
local Dispatcher = {}
Dispatcher.__index = Dispatcher

---@param lab lab.Lab
---@param listener lab.JobListener
---@return lab.Dispatcher
function Dispatcher.new(lab, listener)
  return setmetatable({ lab = lab, listener = listener, host = system.host_name(), sent = {}, missed = {},
    queue = { asked = -math.huge }, sbatch_due = 0, gpus_by_partitions = {} }, Dispatcher)
end

---@private
---@param job table
---@return string
function Dispatcher:folder(job) return self.lab:path("%s", jobs.folder(job.id)) end

---@private
---@param job table
---@return string
function Dispatcher:name(job) return ("dlrun-%s-%d"):format(self.lab.name, job.id) end

---@private
---@param job table
---@param fields table
function Dispatcher:change(job, fields)
  local database = self.lab.database
  self.listener.write(database.update, database, "jobs", job, fields)
end

---@private
---@param job table
---@param ending lab.JobEnding
function Dispatcher:finish(job, ending)
  local database = self.lab.database
  if ending.problem then
    disk.append_line(self.lab:path("%s", jobs.log(database:row("SELECT id, plan FROM jobs WHERE id = ?", job.id))),
      "lab: " .. ending.problem)
  end
  self.listener.write(function()
    database:update("jobs", job, { state = "TERMINATED", ended = ending.time or system.now(), reason = false,
      exit_status = ending.exit_status, problem = ending.problem, base_environment = false })
    self.listener.ended(job, ending)
  end)
  self.sent[job.id], self.missed[job.id] = nil, nil
end

--- The job's order, as far as the pools agree on it.
---@private
---@param job table
---@return lab.JobOrder order
---@return string[]? base_environment
function Dispatcher:order(job)
  local lab, row = self.lab, self.lab.database:row("SELECT id, plan, base_environment FROM jobs WHERE id = ?", job.id)
  local order = json.decode(row.plan, "the job's plan")
  order.name, order.pool, order.container = self:name(job), job.pool, lab:settings().container
  order.log = lab:path("%s", jobs.log(row))
  if not order.working_folder:find("^/") then order.working_folder = lab:path("%s", order.working_folder) end
  for index, path in ipairs(order.writes) do
    order.writes[index] = lab:path("%s", path)
    for place, word in ipairs(order.command) do
      if word == "--out=" .. path then order.command[place] = "--out=" .. order.writes[index] end
    end
  end
  disk.make_parents(order.log)
  return order, row.base_environment and json.decode(row.base_environment, "the environment")
end

---@private
---@param job table
function Dispatcher:start_here(job)
  local order, environment = self:order(job)
  local all, cores, gpus = slots.detect(self.lab:settings()), {}, {}
  for _, number in ipairs(json.decode(job.slot_numbers, "the slots")) do
    local slot = all[number + 1]
    if not slot then return self:finish(job, { is_interrupted = true, problem = "its slot is gone" }) end
    for _, core in ipairs(slot.cores) do cores[#cores + 1] = core end
    gpus[#gpus + 1] = slot.gpu
  end
  order.device, order.cores, order.gpus = gpus[1] and "cuda" or "cpu", cores[1] and cores, gpus[1] and gpus
  order.threads = math.max(1, math.floor(#cores / (order.has_ranks and math.max(job.slots, 1) or 1)))
  records.write_order(self:folder(job), order)
  system.start(system.module_command("lab.jobs.supervisor", self:folder(job)), order.log, environment)
  self.sent[job.id] = system.clock()
end

---@private
---@param job table
function Dispatcher:submit(job)
  if system.clock() < self.sbatch_due then return end
  local settings, order, environment = self.lab:settings(), self:order(job)
  local arguments = slurm.arguments(order, settings)
  local key, id, output = slurm.partitions(arguments, environment) or "", nil, ""
  if settings.device == "auto" and self.gpus_by_partitions[key] == nil then
    self.gpus_by_partitions[key], output = slurm.has_gpus(key)
  end
  if settings.device ~= "auto" or self.gpus_by_partitions[key] ~= nil then
    local has_gpus = settings.device == "cuda"
      or settings.device == "auto" and (self.gpus_by_partitions[key] or slurm.names_gpus(arguments))
    order.device = has_gpus and job.slots > 0 and "cuda" or "cpu"
    order.threads = (settings.cores_per_slot or has_gpus and 2 or 1) * (order.has_ranks and 1 or math.max(job.slots, 1))
    records.write_order(self:folder(job), order)
    id, output = slurm.submit(slurm.command(order, self:folder(job), job.slots, arguments), self:folder(job),
      environment)
  end
  output = output:gsub("%s+", " "):sub(1, 500):gsub(" $", "")
  if id then
    self.sent[job.id] = system.clock()
    self:change(job, { slurm_id = id, reason = false })
  elseif slurm.may_pass(output) then
    self.sbatch_due, self.queue = system.clock() + QUEUE_INTERVAL, { asked = -math.huge } -- it may have gone through
    self:change(job, { reason = output })
  else
    self:finish(job, { problem = "Slurm refused the job: " .. output, is_hopeless = true })
  end
end

--- Whether Slurm has lost or ended the job. It submits one that Slurm has never had.
---@private
---@param job table
---@param is_claimed boolean?
---@return boolean
function Dispatcher:is_gone_from_slurm(job, is_claimed)
  if system.clock() > self.queue.asked + QUEUE_INTERVAL then
    self.queue = { asked = system.clock(), jobs = slurm.queue() }
  end
  local entry = self.queue.jobs and self.queue.jobs[self:name(job)]
  if entry then
    self.missed[job.id] = nil
    if job.state == "ASSIGNED" and (entry.id ~= job.slurm_id or entry.reason ~= job.reason) then
      self:change(job, { slurm_id = entry.id, reason = entry.reason or false })
    end
  elseif not self.queue.jobs then
    if job.state == "ASSIGNED" and not job.reason then self:change(job, { reason = "Slurm does not answer" }) end
  elseif not job.slurm_id and not is_claimed then
    self:submit(job)
  elseif self.queue.asked > (self.sent[job.id] or -math.huge) then
    -- One more round gives its last files the time to show on this host.
    self.missed[job.id] = self.missed[job.id] or self.queue.asked
    return self.queue.asked > self.missed[job.id]
  end
  return false
end

--- Whether a local job has no supervisor and will get none. It starts one that is due.
---@private
---@param job table
---@param is_claimed boolean?
---@return boolean
function Dispatcher:is_gone_from_here(job, is_claimed)
  if is_claimed then return not disk.is_locked(self:folder(job) .. "/lock") end
  if job.host == self.host and not self.sent[job.id] then
    self:start_here(job)
    return false
  end
  return (job.host ~= self.host or system.clock() > self.sent[job.id] + START_PATIENCE)
    and records.claim(self:folder(job))
end

--- Ends a job whose supervisor left no word.
---@private
---@param job table
---@param started table? what started.json holds
function Dispatcher:bury(job, started)
  local is_ordered, order = pcall(records.read_order, self:folder(job))
  local is_ours = not is_ordered or order.name == self:name(job) -- and not of the lab that this one is a copy of
  if job.host == self.host and started and is_ours then
    system.kill_marked(records.mark(self:folder(job)))
    if started.clean_up then system.run(started.clean_up, 60) end
  end
  if is_ordered and order.log:sub(1, #self.lab.folder + 1) ~= self.lab.folder .. "/" then
    return self:finish(job, { problem = "the lab was moved or copied after this job began", is_interrupted = true })
  end
  local problem = job.pool == "slurm" and ("Slurm ended job %s without its result"):format(job.slurm_id or "?")
    or started and "its supervisor was killed, or its host restarted" or "it did not start on " .. job.host
  self:finish(job, { problem = problem, is_interrupted = job.wish ~= nil or not started and job.host ~= self.host
    and job.pool == "local" })
end

--- Takes one job a step further.
---@param job table its row, without the plan
function Dispatcher:follow(job)
  local folder = self:folder(job)
  if job.state == "PENDING" then
    if job.wish then return self:finish(job, { is_interrupted = true }) end
    if job.pool == "local" then return end
    self:change(job, { state = "ASSIGNED" })
  end
  local present = records.present(folder)
  if job.wish and not present.claim and records.claim(folder) then
    if job.pool == "slurm" then slurm.cancel(self:name(job)) end
    return self:finish(job, { is_interrupted = true })
  elseif job.wish and not present[job.wish] then
    disk.write(folder .. "/" .. job.wish, "")
  end
  local is_gone = false
  if not present["ended.json"] then
    is_gone = (job.pool == "slurm" and self.is_gone_from_slurm or self.is_gone_from_here)(self, job, present.claim)
    if is_gone then present = records.present(folder) end -- it may have ended well in the meantime
  end
  if job.state == "TERMINATED" then return end
  local started = present["started.json"] and (is_gone or not job.started) and disk.read_json(folder .. "/started.json")
    or nil
  if started and not job.started then
    self.listener.write(function()
      self.lab.database:update("jobs", job, { state = "RUNNING", started = started.time, host = started.host,
        slurm_id = started.slurm_id, reason = false })
      self.listener.started(job)
    end)
  end
  if present["ended.json"] then
    self:finish(job, disk.read_json(folder .. "/ended.json") or { problem = "its ended.json is damaged" })
  elseif is_gone then
    self:bury(job, started)
  elseif job.started then
    self.listener.running(job)
  end
end

--- The jobs that have not ended, oldest first.
---@return table[]
function Dispatcher:unfinished()
  return self.lab.database:rows([[SELECT id, experiment_id, trial_id, task_id, pool, slots, priority, weight, state,
    wish, host, slot_numbers, slurm_id, reason, started FROM jobs WHERE ]] .. jobs.UNFINISHED .. " ORDER BY id")
end

--- Hands this host's free slots to waiting jobs.
function Dispatcher:assign()
  local holders, waiting = {}, {}
  for _, job in ipairs(self:unfinished()) do
    if job.pool == "local" and job.state == "PENDING" and not job.wish then
      waiting[#waiting + 1] = job
    elseif job.slot_numbers and job.host == self.host then
      holders[#holders + 1], job.numbers = job, json.decode(job.slot_numbers, "the slots")
    end
  end
  if not waiting[1] then return end
  local all, fitting = slots.detect(self.lab:settings()), {}
  if json.encode(all) ~= self.published then
    self.listener.write(self.lab.database.run, self.lab.database, "UPDATE lab SET manager_slots = ?", json.encode(all))
    self.published = json.encode(all)
  end
  -- An order can only show more slots to be taken, so a full machine needs none read.
  for _, job in ipairs(slots.free(#all, holders)[1] and holders or {}) do
    local is_ordered, order = pcall(records.read_order, self:folder(job))
    for _, number in ipairs(is_ordered and slots.touched(all, order) or {}) do table.insert(job.numbers, number) end
  end
  for _, job in ipairs(waiting) do
    if job.slots <= #all then
      fitting[#fitting + 1] = job
    else
      self:finish(job, { is_hopeless = true, problem = ("it needs %d slots, and %s has %d"):format(job.slots, self.host,
        #all) })
    end
  end
  for _, job in ipairs(slots.assign(#all, holders, fitting)) do
    self:change(job, { state = "ASSIGNED", host = self.host, slot_numbers = json.encode(job.numbers), reason = false })
    self:start_here(job)
  end
end

return Dispatcher
