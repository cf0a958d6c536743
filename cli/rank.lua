-- This process as a rank: it joins the world before the script starts, and every way out of it is made known.
local ffi = require("ffi")
local native = require("dl.native")

-- From parallel/job.h.
ffi.cdef([[
int dlr_job_core_sharers(void);
bool dlr_job_abort(int status, const char *cause);
]])

local rank = {}

local STOPPED = 75 -- the status of a run that saved and stopped on request
local exit = os.exit

---@type cli.Launcher
local launcher

--- Ends the whole job. The launcher shows the message of the first rank that fails, and no other.
---@param status integer
---@param message string
function rank.fail(status, message)
  io.stdout:flush()
  local has_library, library = pcall(native.parallel)
  if not (has_library and library.dlr_job_abort(status, message)) then io.stderr:write("dlrun: ", message, "\n") end
  exit(status)
end

--- Stands in for os.exit().
---@param status integer|boolean|nil
function rank.exit(status)
  if status == nil or status == true then status = 0 end
  status = status and math.floor(assert(tonumber(status), "os.exit: expected a number or a boolean")) % 256 or 1
  if status ~= 0 and status ~= STOPPED then rank.fail(status, ("it exited with status %d"):format(status)) end
  local unreported = require("cli.devices").unreported()
  if unreported then rank.fail(1, unreported) end
  io.stdout:flush()
  -- This rank may now wait long for the others. If a request to stop killed it, they would lose their time to save.
  launcher.ignore_stop_requests()
  local ok, problem = pcall(require("dl.groups").leave)
  if not ok then rank.fail(1, tostring(problem)) end
  exit(status)
end

---@param host cli.Host
function rank.join(host)
  launcher = host.launcher
  local dl = require("dl")
  require("dl.groups").join()
  -- The names are set already, so this does not move the environment under the threads that joining has started.
  local world = dl.world
  require("cli.place").set(launcher, world.rank, world.size, world.local_rank, world.local_size)
  local reporter = ffi.cast("dlr_log_sink *", host.device_reporter())
  native.parallel().dlr_set_world_log_sink(reporter[0], nil)
  rawset(os, "exit", rank.exit)
  if (os.getenv("DLR_THREADS") or "") == "" then
    dl.set_num_threads(math.max(1, math.floor(dl.get_num_threads() / native.parallel().dlr_job_core_sharers())))
  end
end

return rank
