-- Lets ranks answer SIGTERM or SIGUSR1 together in the middle of long work, of which each has a share of any length. A
-- signal is put off only for seconds (see dl/train/signals.lua), and one client or one test may take far longer.
local Vote = require("dl.train.vote")
local dl = require("dl")
local signals = require("dl.train.signals")

local SECONDS = 2 -- between votes, at each of which a rank waits for the others' steps to end

local pauses = {}

--- All ranks of `group` call this together. It returns when all have done their work.
---@param group dl.train.Group
---@param on_signal function? all ranks call it, once, if any has a signal while work is left
---@param work fun(between_steps: function?) calls its argument often, and no collective of `group`
function pauses.during(group, on_signal, work)
  if not on_signal then return work(nil) end
  local vote, due, has_answered = Vote.new(group, SECONDS), dl.time() + SECONDS, false
  local function meet(is_busy)
    local signal, any_is_busy = vote:now(signals.pending(), is_busy)
    if signal > 0 and any_is_busy and not has_answered then
      has_answered = true
      on_signal()
    end
    due = dl.time() + SECONDS
    return any_is_busy
  end
  work(function()
    if dl.time() >= due or not has_answered and signals.pending() > 0 then meet(true) end
  end)
  repeat until not meet(false)
end

return pauses
