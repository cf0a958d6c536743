-- Labs for the specs of tasks. Unlike those of spec/lab/support.lua they have a real manager, and a home of their own.
local busted = require("busted")
local disk = require("lab.disk")
local files = require("spec.support.files")
local json = require("dl.train.json")
local process = require("spec.support.process")
local support = require("spec.lab.support")
local system = require("lab.system")
local terminal = require("spec.support.terminal")

local tasks = {}

local Fixture = {}
Fixture.__index = Fixture

--- `launcher`, of spec.support.jobs, puts it on that Slurm. Call `close` at the test's end.
function tasks.open(launcher)
  local base, home = support.open(), files.temporary_folder()
  base.user = { name = system.account() }
  if launcher then files.write(base.folder .. "/settings.yaml", "device: cpu\n") end
  return setmetatable({ base = base, lab = base.lab, launcher = launcher, home = home,
    env = { DLR_LAB = base.folder, HOME = home, XDG_STATE_HOME = home .. "/the state", SHELL = "/bin/sh",
      PS1 = "ready: ", XDG_CONFIG_HOME = home, DISPLAY = "", WAYLAND_DISPLAY = "" } }, Fixture)
end

--- A PATH that has only these of this machine's programs.
function tasks.path_with(names)
  local folder = files.temporary_folder()
  for name in names:gmatch("%S+") do process.run({ "ln", "-s", assert(system.find_program(name)), folder }) end
  return folder
end

--- The arguments of all processes.
function tasks.all_arguments()
  local lines = {}
  for _, name in ipairs(disk.list("/proc")) do lines[#lines + 1] = disk.read("/proc/" .. name .. "/cmdline") end
  return table.concat(lines, "\n")
end

--- Runs a line of sh in the home folder.
function Fixture:shell(line) return (self.launcher or process).shell(line, { env = self.env, cwd = self.home }) end

function Fixture:dlrun(...) return self:shell("exec " .. system.quote({ process.program, ... })) end

--- The output of a dlrun that must succeed.
function Fixture:output(...)
  local result = self:dlrun(...)
  busted.assert.equal(0, result.status, result.stderr)
  return (result.stdout:gsub("\n$", ""))
end

function Fixture:terminal(words)
  local command = ('env -C %s "$DLRUN" %s'):format(self.home, words)
  return terminal.open(command, { env = self.env, launcher = self.launcher })
end

function Fixture:listed(...) return json.decode(self:output(...), "the listing") end

--- Waits until a task has a state, and returns the task.
function Fixture:await(id, state)
  return support.await(function()
    local task = self.base:call("GET", "/tasks/" .. id)
    busted.assert(task.state == state or task.state ~= "TERMINATED", self:log(id))
    return task.state == state and task
  end)
end

function Fixture:log(id) return self.base:call("GET", ("/tasks/%d/log"):format(id)).text end

--- Several may have been started at once, and a slow one takes the place of the first.
function Fixture:kill_manager()
  support.await(function() return self.lab:has_manager() end)
  support.await(function()
    local manager = self.base:call("GET", "/lab").manager
    if manager then system.signal(manager.pid, system.SIGKILL) end
    return not manager
  end)
end

--- Ends what still runs.
function Fixture:close()
  for _, task in ipairs(self.base:call("GET", "/tasks").tasks) do self:dlrun("task", "kill", tostring(task.id)) end
  if self.lab:has_work() then self:dlrun("task", "list") end -- starts a manager, if none runs
  support.await(function() return not self.lab:has_work() and not self.lab:has_manager() end)
  self.lab:close()
end

return tasks
