-- The command of a shell's or a notebook's job, on its slots and in its container. It starts the programs that serve
-- the user, says how to reach them, and ends them.
local disk = require("lab.disk")
local json = require("dl.train.json")
local processes = require("lab.processes")
local secrets = require("lab.tasks.secrets")
local system = require("lab.system")

---@class lab.Keeper
---@field secrets string that folder
---@field scratch string a private folder on this host, whose path is short enough for sockets
---@field wait fun(seconds: number): boolean whether the task is to end
---@field clean_ups function[]
local Keeper = {}
Keeper.__index = Keeper

-- Below those that the kernel hands out to outgoing connections.
local FIRST_PORT, PORT_COUNT = 20000, 12000

--- A port that is likely to be free.
---@return integer
function Keeper.some_port() return FIRST_PORT + tonumber(disk.random_name():sub(1, 6), 16) % PORT_COUNT end

--- Adds a line to the task's log.
---@param format string
---@param ... any
function Keeper.say(format, ...) io.stderr:write("lab: ", format:format(...), "\n") end

--- Starts a program that cannot outlive this process.
---@param words string[]
---@param variables string[]?
---@return integer pid
function Keeper.start(words, variables)
  local parent = system.pid()
  return processes.fork(function()
    if processes.die_with(parent) then Keeper.say("%s", processes.become(words, variables)) end
    return processes.CANNOT_RUN
  end)
end

--- Has `action` called when the task ends, however it ends but for SIGKILL.
---@param action function
function Keeper:at_end(action) table.insert(self.clean_ups, 1, action) end

--- The words of the job.
---@param kind "shell"|"notebook"
---@param options table plain data, which `ps` shows
---@return string[]
function Keeper.command(kind, options)
  return { "dlrun", "--device", "cpu", "-e", 'require("lab.tasks.keeper").main(...)', kind,
    json.encode(json.map(options)) }
end

---@param kind "shell"|"notebook"
---@param options string JSON
function Keeper.main(kind, options)
  local self = setmetatable({ wait = processes.hold_signals(), scratch = "/tmp/dlrun-" .. disk.random_name(),
    secrets = assert(os.getenv("DLR_JOB_FOLDER")) .. "/" .. secrets.FOLDER, clean_ups = {} }, Keeper)
  local ok, result = pcall(function()
    for _, folder in ipairs({ self.secrets, self.scratch }) do
      if not disk.make_folder(folder, true) then error(folder .. " exists already", 0) end
      self:at_end(function() disk.remove(folder) end)
    end
    return require("lab.tasks." .. kind).serve(self, json.decode(options, "the options"))
  end)
  if not ok then Keeper.say("%s", tostring(result)) end
  for _, action in ipairs(self.clean_ups) do pcall(action) end
  os.exit(ok and result or 1)
end

return Keeper
