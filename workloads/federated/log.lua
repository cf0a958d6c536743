-- Plato's log lines, such as "[INFO][14:03:59]: text". Only rank 0 prints.
local dl = require("dl")

local log = { LEVELS = { "debug", "info", "warn", "warning", "error", "critical" } }

local SEVERITY = { debug = 1, info = 2, warn = 3, warning = 3, error = 4, critical = 5 }
local least = SEVERITY.info

---@param level string one of LEVELS
function log.set_level(level) least = SEVERITY[level] end

---@param level string
---@return fun(format: string, ...: any)
local function printer(level)
  return function(format, ...)
    if SEVERITY[level] < least then return end
    dl.printf("[%s][%s]: %s", level:upper(), os.date("%H:%M:%S"), format:format(...))
    io.stdout:flush()
  end
end

log.debug, log.info, log.warning = printer("debug"), printer("info"), printer("warning")

return log
