-- --stop_after and --stop_after_batches: a planned end part-way through a run, with a checkpoint. The run's length and
-- its schedule stay what they are, so --resume goes on as if it had never stopped.
local dl = require("dl")
local ranks = require("dl.train.ranks")

local stops = {}

--- What is raised to leave a loop whose stop has come.
stops.REACHED = setmetatable({}, { __tostring = function() return "the run has reached its --stop_after" end })

local defers = false

--- Whether the settings ask for a stop at all.
---@param settings table
---@return boolean
function stops.are_planned(settings) return (settings.stop_after or settings.stop_after_batches) ~= nil end

--- Whether a run that has come this far is to stop.
---@param run dl.Run?
---@param epochs integer or rounds, that are finished
---@param steps integer
---@return boolean
function stops.is_due(run, epochs, steps)
  return run ~= nil and (epochs >= (run.settings.stop_after or math.huge)
    or steps >= (run.settings.stop_after_batches or math.huge))
end

--- Ends all ranks with status 0, or only the part under way within `stops.deferring`. The work is saved.
---@param run dl.Run
function stops.stop(run)
  if defers then error(stops.REACHED) end
  -- No rank leaves before the line is out.
  ranks.lead(run.group, dl.printf, "Stopped as asked. To go on from %s, repeat the command with --resume", run.path)
  os.exit(0)
end

--- Calls `action`, in which a stop does not end the process.
---@param action function
---@param ... any
---@return boolean has_stopped
---@return any result
function stops.deferring(action, ...)
  local before = defers
  defers = true
  local ok, result = pcall(action, ...)
  defers = before
  if not ok and result ~= stops.REACHED then error(result, 0) end
  return not ok, result
end

return stops
