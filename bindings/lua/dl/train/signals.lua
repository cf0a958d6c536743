-- SIGTERM and SIGUSR1 as requests to save and stop; see io/stop_signals.h.
--
-- While there is unsaved work they are held back. Once a process has written a checkpoint, they are also delayed a
-- little at other times, so that it can end with the status that gets a job requeued. Before that they act at once: a
-- job that saves nothing must not be requeued for ever.
local dl = require("dl")
local ffi = require("ffi")
local Vote = require("dl.train.vote")
local native = require("dl.native")
local ranks = require("dl.train.ranks")

ffi.cdef([[
  void dlr_stop_signals_hold(void);
  void dlr_stop_signals_release(bool deliver);
  void dlr_stop_signals_delay(int milliseconds);
  int dlr_stop_signal(void);
  const char *dlr_stop_signal_name(int number);
]])

local function nothing() return 0 end

---@type any A program that embeds Lua keeps its signals to itself.
local C = native.is_guest and setmetatable({}, { __index = function() return nothing end }) or native.io()

local STOPPED = 75 -- the exit status: EX_TEMPFAIL, "try again later"

local signals = {
  delay = 10, -- seconds; Slurm's SIGKILL comes after 30, and the job files' time limit 120 after SIGUSR1
  pending = C.dlr_stop_signal,
}

local holds = 0
---@type { group: dl.train.Group, path: string }? of this process's newest checkpoint, while its run is open
local saved

function signals.hold()
  holds = holds + 1
  C.dlr_stop_signals_hold()
end

---@param deliver boolean whether a signal that came meanwhile acts, if nothing delays it
function signals.release(deliver)
  holds = holds - 1
  C.dlr_stop_signals_release(deliver)
end

--- Notes that the ranks of `group` have written a checkpoint.
---@param group dl.train.Group
---@param path string
function signals.note_checkpoint(group, path)
  saved = { group = group, path = path }
  C.dlr_stop_signals_delay(signals.delay * 1000)
end

function signals.forget_checkpoint()
  saved = nil
  C.dlr_stop_signals_delay(0)
end

--- Ends all ranks, whose work is saved.
---@param signal integer
---@param group dl.train.Group
---@param path string of the checkpoint
function signals.stop(signal, group, path)
  signals.hold()
  local name = ffi.string(C.dlr_stop_signal_name(signal))
  local sequel = name == "SIGUSR1" and os.getenv("DLR_REQUEUE") == "1" and "the job goes on from it once it is requeued"
    or "repeat the command with --resume to go on"
  -- No rank leaves before the line is out.
  ranks.lead(group, dl.printf, "Stopped by %s. The checkpoint is %s; %s", name, path, sequel)
  os.exit(STOPPED)
end

--- For work of `group` that needs no saving: a function to call between its steps, which stops if a signal is being
--- delayed. It is nil if none can be.
---@param group dl.train.Group
---@param before_stopping function? all ranks call it, as to bring the checkpoint up to date
---@return fun()?
function signals.watcher(group, before_stopping)
  if not saved or holds > 0 or saved.group ~= group then return nil end
  local vote, path = Vote.new(group, math.huge), saved.path
  return function()
    local signal = vote:step(signals.pending(), false)
    if signal == 0 then return end
    if before_stopping then
      signals.hold()
      before_stopping()
    end
    signals.stop(signal, group, path)
  end
end

return signals
