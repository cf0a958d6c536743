-- Reports an uncaught error: the message, then those calls that are in the user's own code.
local habits = require("cli.python_habits")

local failure = {}

local MAX_FRAMES_SHOWN = 10
local MAX_FRAMES_SEARCHED = 500

---@param problem any what was passed to error()
---@return string
local function message_of(problem)
  if type(problem) == "string" or type(problem) == "number" then return tostring(problem) end
  local meta = debug.getmetatable(problem)
  if meta and meta.__tostring then
    local ok, text = pcall(tostring, problem)
    if ok and type(text) == "string" then return text end
  end
  if type(problem) == "table" and type(rawget(problem, "message")) == "string" then return problem.message end
  return ("error raised with a %s value instead of a message"):format(type(problem))
end

--- The running calls outside `modules` and the code that dl generates (named "dl"), innermost first.
---@param modules string
---@return { place: string, name: string?, source: string, callee: string }[] frames `callee` is a file in `modules`
local function user_frames(modules)
  local own, frames, callee = "@" .. modules .. "/", {}, ""
  for level = 2, MAX_FRAMES_SEARCHED do
    local info = debug.getinfo(level, "Sln")
    if not info then break end
    if info.currentline > 0 and info.source:sub(1, #own) ~= own and info.source ~= "=dl" then
      local name = info.what ~= "main" and info.name or nil
      frames[#frames + 1] = { place = info.short_src .. ":" .. info.currentline, name = name, source = info.source,
        callee = callee }
    end
    callee = info.source:sub(1, #own) == own and info.source:sub(#own + 1) or ""
  end
  return frames
end

--- Whether a script with `plain_errors` was in a call that fails for its files and data, not for its code.
---@param frame { source: string, callee: string }
---@return boolean
local function is_about_input(frame)
  local flags = package.loaded["dl.flags"]
  local callee = frame.callee
  return type(flags) == "table" and frame.source == flags.plain_script
    and (callee:find("^workloads/") or callee:find("^dl/train/") or callee:find("^dl/datasets/")) ~= nil
end

---@param problem any
---@param modules string
---@return string
local function describe(problem, modules)
  local message = habits.explain_error(message_of(problem))
  if (os.getenv("DLR_TRACEBACK") or "0") ~= "0" then return debug.traceback(message, 2) end
  local frames = user_frames(modules)
  if #frames == 0 then return message end
  if is_about_input(frames[1]) then
    -- Any other place is where the user's own code failed, and stays.
    local place = frames[1].place .. ": "
    return message:sub(1, #place) == place and message:sub(#place + 1) or message
  end
  if #frames == 1 then
    -- A message that points into a library still has to say which of the user's lines led there.
    local elsewhere = message:find("^[^\n]-%.lua:%d+: ") and not message:find(frames[1].place:match("^.*:"), 1, true)
    if not elsewhere then return message end
  end
  local lines = { message }
  for index = 1, math.min(#frames, MAX_FRAMES_SHOWN) do
    local frame = frames[index]
    lines[#lines + 1] = "  at " .. frame.place .. (frame.name and " in " .. frame.name or "")
  end
  if #frames > MAX_FRAMES_SHOWN then lines[#lines + 1] = "  ..." end
  return table.concat(lines, "\n")
end

--- Calls `action` like pcall, and writes its error, if any, to standard error.
---@param modules string the folder of dlrun's own Lua, whose calls are left out
---@param action fun(): any
---@param report fun(message: string)? takes the error in place of standard error
---@return boolean ok
---@return any result
function failure.guard(modules, action, report)
  local ok, result = xpcall(action, function(problem) return describe(problem, modules) end)
  if not ok and not (report and pcall(report, tostring(result))) then
    io.stdout:flush()
    io.stderr:write("dlrun: ", tostring(result), "\n")
  end
  return ok, result
end

return failure
