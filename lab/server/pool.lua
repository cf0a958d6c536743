-- The server's workers. They do all that can take long or much memory: the database, JSON and passwords. They start
-- when there is something to do and end soon after, so an idle server is one small process.
local Channel = require("lab.server.channel")
local descriptors = require("lab.server.descriptors")
local replies = require("lab.server.replies")
local system = require("lab.system")

---@class lab.PoolJob
---@field errand lab.Errand
---@field is_heavy boolean? it needs much memory, so only one such runs at a time
---@field done fun(reply: lab.Reply?)

---@class lab.PoolWorker
---@field pid integer
---@field channel lab.Channel
---@field job lab.PoolJob?
---@field deadline number when it is ended, busy or not

---@class lab.Pool
---@field private folder string
---@field private workers lab.PoolWorker[]
---@field private queue lab.PoolJob[]
---@field private ending table<integer, boolean> processes to reap
---@field private is_closed boolean?
local Pool = {}
Pool.__index = Pool

local MOST_WORKERS, MOST_HEAVY_WAITING = 4, 32
local IDLE_SECONDS, BUSY_SECONDS = 5, 300

---@param job lab.PoolJob
---@param status integer
---@param message string
local function fail(job, status, message) job.done(replies.failure({ status = status, message = message })) end

---@param folder string the lab's
---@return lab.Pool
function Pool.new(folder) return setmetatable({ folder = folder, workers = {}, queue = {}, ending = {} }, Pool) end

--- Queues a job. Its `done` is called exactly once, by `step` or `close`; or else this gives the reason why not.
---@param job lab.PoolJob
---@return string? refusal
function Pool:add(job)
  if self.is_closed then return "the server is stopping" end
  local heavy = 0
  for _, other in ipairs(self.queue) do heavy = heavy + (other.is_heavy and 1 or 0) end
  if job.is_heavy and heavy >= MOST_HEAVY_WAITING then return "the server is busy; try again in a moment" end
  self.queue[#self.queue + 1] = job
end

---@private
---@return lab.PoolWorker
function Pool:start_worker()
  local ours, theirs = descriptors.pair()
  local pid, problem = system.spawn(system.module_command("lab.server.worker", self.folder), theirs)
  descriptors.close(theirs)
  if not pid then
    descriptors.close(ours)
    error(problem, 0)
  end
  self.workers[#self.workers + 1] = { pid = pid, channel = Channel.new(ours, false), deadline = math.huge }
  return self.workers[#self.workers]
end

--- SQLite undoes what a killed worker had begun.
---@private
---@param index integer
---@param status integer for its job, if it has one
---@param message string
function Pool:end_worker(index, status, message)
  local worker = table.remove(self.workers, index)
  descriptors.close(worker.channel.socket)
  system.signal(worker.pid, system.SIGKILL)
  self.ending[worker.pid] = true
  if worker.job then fail(worker.job, status, message) end
end

--- Hands out the first job that may start. The earliest idle worker gets it, so that the later ones can end.
---@private
---@return boolean has_started
function Pool:start_next()
  local idle, has_heavy
  for _, worker in ipairs(self.workers) do
    idle, has_heavy = idle or not worker.job and worker, has_heavy or worker.job and worker.job.is_heavy
  end
  local place = 1
  while has_heavy and self.queue[place] and self.queue[place].is_heavy do place = place + 1 end
  if not self.queue[place] or not idle and #self.workers == MOST_WORKERS then return false end
  local job = table.remove(self.queue, place)
  local ok, worker = pcall(function() return idle or self:start_worker() end)
  if not ok then
    fail(job, 500, tostring(worker))
    return true
  end
  worker.job, worker.deadline = job, worker.channel:send(job.errand) and system.clock() + BUSY_SECONDS or 0
  return true
end

--- Takes the answers that have come, starts what waits, and ends the workers whose time is up.
---@param ready table<integer, boolean> by descriptor
function Pool:step(ready)
  for index = #self.workers, 1, -1 do
    local worker, is_open, answer = self.workers[index], true, nil
    if ready[worker.channel.socket] then is_open, answer = worker.channel:receive() end
    if answer then
      local job = assert(worker.job)
      worker.job, worker.deadline = nil, system.clock() + IDLE_SECONDS
      job.done(answer.reply)
    elseif not is_open or system.clock() >= worker.deadline then
      self:end_worker(index, 500, is_open and "the request took too long" or "the process for this request has died")
    end
  end
  repeat until not self:start_next()
  for pid in pairs(self.ending) do self.ending[pid] = not system.reap(pid) or nil end
end

--- Adds the descriptors to wait for.
---@param list integer[]
---@return number seconds until `step` is due without them
function Pool:watch(list)
  local seconds = next(self.ending) and 0.05 or math.huge
  for _, worker in ipairs(self.workers) do
    list[#list + 1], seconds = worker.channel.socket, math.min(seconds, worker.deadline - system.clock())
  end
  return seconds
end

--- Takes no more jobs, but goes on with those that it has.
function Pool:shut() self.is_closed = true end

--- Fails all jobs, and ends the workers.
function Pool:close()
  self:shut()
  while self.queue[1] do fail(table.remove(self.queue), 503, "the server is stopping") end
  while self.workers[1] do self:end_worker(1, 503, "the server is stopping") end
  for pid in pairs(self.ending) do system.reap(pid, true) end
end

return Pool
