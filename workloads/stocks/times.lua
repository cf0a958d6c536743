-- Times and spacings of bars, in words.
local times = {}

local UNITS = { { "day", 86400 }, { "hour", 3600 }, { "minute", 60 } }

--- The date, and the time of day unless that is midnight.
---@param time number Unix seconds
---@return string
function times.moment(time)
  return (tostring(os.date("!%Y-%m-%d %H:%M:%S", math.floor(time))):gsub(" 00:00:00$", ""))
end

---@param seconds number
---@return string
function times.duration(seconds)
  for _, unit in ipairs(UNITS) do
    local count = seconds / unit[2]
    if count % 1 == 0 then return ("%d %s%s"):format(count, unit[1], count == 1 and "" or "s") end
  end
  return ("%g s"):format(seconds)
end

return times
