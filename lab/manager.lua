-- The one process of a lab that moves its experiments and jobs on. It is started when there is work, and ends when
-- there is none. It keeps nothing that the next one would miss.
local Dispatcher = require("lab.jobs.dispatcher")
local Lab = require("lab")
local disk = require("lab.disk")
local litter = require("lab.store.litter")
local search = require("lab.experiments.search")
local system = require("lab.system")

---@class lab.Manager
---@field private lab lab.Lab
---@field private token string
---@field private dispatcher lab.Dispatcher
---@field private seen table<integer, string> by job: the state of metrics.jsonl that is in the database
---@field private rests table<string, number> when to try again what has failed
---@field private writes integer
---@field private is_replaced boolean?
local Manager = {}
Manager.__index = Manager

-- Seconds.
local SHORTEST_PAUSE, LONGEST_PAUSE = 0.02, 0.25
local REST_AFTER_FAULT = 10

--- Gives a copy of a lab a name of its own, so that it takes none of the original's Slurm jobs or containers for its
--- own. Another path alone may be another mount, and another inode alone a file system that does not keep them.
---@param lab lab.Lab
local function note_place(lab)
  lab.database:run([[UPDATE lab SET folder = ?1, inode = ?2,
    name = CASE WHEN folder != ?1 AND inode != ?2 THEN lower(hex(randomblob(4))) ELSE name END
    WHERE folder IS NOT ?1 OR inode IS NOT ?2]], lab.folder, disk.inode(lab.database.path))
  lab.name = lab.database:value("SELECT name FROM lab")
end

--- Takes the lab over. The caller holds manager.lock.
---@param lab lab.Lab
---@return lab.Manager
function Manager.new(lab)
  local self = setmetatable({ lab = lab, token = disk.random_name(), seen = {}, rests = {}, writes = 0 }, Manager)
  lab.database:run("UPDATE lab SET manager_token = ?, manager_host = ?, manager_pid = ?, manager_slots = NULL",
    self.token, system.host_name(), system.pid())
  note_place(lab)
  self.dispatcher = Dispatcher.new(lab, self:listener())
  return self
end

---@return lab.JobListener
function Manager:listener()
  local lab = self.lab
  return {
    write = function(...) return self:write(...) end,
    started = function(job)
      if job.trial_id then search.job_started(lab, job) end
    end,
    running = function(job)
      if job.trial_id then self:observe(job) end
    end,
    ended = function(job, ending)
      self.seen[job.id] = nil
      if job.trial_id then search.job_ended(lab, job, ending) end
      if job.task_id then disk.remove(require("lab.tasks.secrets").folder(lab, job.id)) end
    end,
  }
end

--- A transaction. A host that was cut off from NFS for long loses its locks unawares, so the token has the last word.
---@private
---@param action function
---@param ... any
---@return any
function Manager:write(action, ...)
  self.writes = self.writes + 1
  return self.lab.database:transaction(function(...)
    self.is_replaced = self.lab.database:value("SELECT manager_token FROM lab") ~= self.token
    if self.is_replaced then error("another manager has taken over", 0) end
    return action(...)
  end, ...)
end

---@private
---@param job table
function Manager:observe(job)
  local out = self.lab:path("%s/out", Lab.trial_folder({ id = job.trial_id, experiment_id = job.experiment_id }))
  if job.pool == "slurm" then disk.list(out) end
  local status = disk.status(out .. "/metrics.jsonl")
  local state = status and ("%d %.6f"):format(status.size, status.modified)
  if state == self.seen[job.id] then return end
  self.seen[job.id] = not self:write(search.observe, self.lab, job) and state or nil
end

--- Keeps one job's or experiment's trouble from holding up the others.
---@private
---@param subject string
---@param action function
---@param ... any
---@return string? problem
function Manager:attempt(subject, action, ...)
  if self.is_replaced or system.clock() < (self.rests[subject] or 0) then return end
  local ok, problem = pcall(action, ...)
  self.rests[subject] = not ok and system.clock() + REST_AFTER_FAULT or nil
  if ok or self.is_replaced then return end
  io.stderr:write(tostring(os.date("%F %T ")), subject, ": ", tostring(problem), "\n")
  return tostring(problem)
end

--- Tells the owners of jobs that have not started what holds them up, such as a mistake in settings.yaml.
---@private
---@param problem string?
---@param id integer? of the one job; by default all that wait for local slots
function Manager:explain(problem, id)
  if not problem then return end
  local database = self.lab.database
  self:write(database.run, database, [[UPDATE jobs SET reason = ?1 WHERE state IN ('PENDING', 'ASSIGNED')
    AND (id = ?2 OR ?2 IS NULL AND pool = 'local')]], problem:sub(1, 500), id)
end

--- Looks at everything once.
---@return boolean has_changed
function Manager:tick()
  local writes, dispatcher = self.writes, self.dispatcher
  for _, row in ipairs(self.lab.database:rows("SELECT id FROM experiments WHERE stirred")) do
    self:attempt("experiment " .. row.id, self.write, self,
      function() search.advance(search.load(self.lab, row.id)) end)
  end
  for _, job in ipairs(dispatcher:unfinished()) do
    self:explain(self:attempt("job " .. job.id, dispatcher.follow, dispatcher, job), job.id)
  end
  self:explain(self:attempt("the queue", dispatcher.assign, dispatcher))
  self:attempt("removing files", litter.sweep, self.lab, function(...) return self:write(...) end)
  return self.writes > writes
end

--- Ticks until no work is left. A database that is locked for long, or out of reach, only delays it.
---@private
function Manager:work()
  local pause, has_work = SHORTEST_PAUSE, true
  while has_work and not self.is_replaced and not disk.is_gone(self.lab.database.path) do
    local began, has_changed = os.clock(), false
    self:attempt("the database", function() has_changed, has_work = self:tick(), self.lab:has_work() end)
    pause = has_changed and SHORTEST_PAUSE or math.min(1.5 * pause, LONGEST_PAUSE)
    -- A tenth of a login node's core.
    if has_work then system.sleep(math.min(math.max(pause, 10 * (os.clock() - began)), 2)) end
  end
end

--- Manages a lab until it has no work left.
---@param lab lab.Lab
---@return boolean ran false if another manager has it
function Manager.run(lab)
  repeat
    local lock = disk.lock(lab:path("manager.lock"))
    if not lock then return false end
    local self = Manager.new(lab)
    self:work()
    lock:close()
    -- Whoever brought work a moment ago found the lock held, and started nobody.
  until self.is_replaced or disk.is_gone(lab.database.path) or not lab:has_work()
  return true
end

--- The process that Lab:wake starts.
---@param folder string
function Manager.main(folder)
  system.detach()
  if not disk.is_gone(folder) then Manager.run(Lab.open(folder)) end
end

return Manager
