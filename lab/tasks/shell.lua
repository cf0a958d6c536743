-- A shell: a terminal that tmux keeps while nobody looks, and an SSH server that leads to it and serves editors. Either
-- is enough.
local disk = require("lab.disk")
local processes = require("lab.processes")
local secrets = require("lab.tasks.secrets")
local sshd = require("lab.tasks.sshd")
local system = require("lab.system")

local shell = {}

local PATIENCE, LOOK_INTERVAL = 60, 0.5
local EARLY = 30 -- seconds within which a failure is one to start

--- Why no shell can run with the programs of `path`, if so.
---@param path string? by default $PATH
---@return string?
function shell.obstacle(path)
  if system.find_program("tmux", path) or sshd.find(path) then return nil end
  return ("a shell needs tmux or OpenSSH's sshd, best both, and %s has neither (Debian: tmux and openssh-server; "
    .. "conda-forge: tmux and openssh)"):format(system.host_name())
end

--- Starts a tmux server of the task's own. Its one window leaves `status` and `screen` in the scratch folder.
---@param keeper lab.Keeper
---@param command string[]
---@return string socket
---@return integer pid
local function start_terminal(keeper, command)
  local socket, script = keeper.scratch .. "/tmux", keeper.scratch .. "/window"
  local words = { command[1] == "dlrun" and system.program or command[1], unpack(command, 2) }
  disk.write(script, ("trap : INT QUIT\n%s\necho $? >%s/status\ntmux capture-pane -p -J >%s/screen\n"):format(
    system.quote(words), keeper.scratch, keeper.scratch))
  -- With these, a newer tmux has systemd move the window out of the job's control group.
  local variables = system.without(sshd.job_variables(), { "^XDG_RUNTIME_DIR=", "^DBUS_SESSION_BUS_ADDRESS=" })
  -- The user's keys and colours apply, but not what would end the terminal early or keep it for ever.
  disk.write(keeper.scratch .. "/tmux.conf", "source-file -q ~/.tmux.conf\nsource-file -q ~/.config/tmux/tmux.conf\n"
    .. "set -g destroy-unattached off\nset -g exit-unattached off\nset -gw remain-on-exit off\nset -gq exit-empty on\n"
    .. "set -g default-command 'exec \"$SHELL\"'\n") -- a login shell would drop the job's PATH
  local ok, output = system.run({ "tmux", "-S", socket, "-f", keeper.scratch .. "/tmux.conf", "new-session", "-d", "-s",
    "dlrun", "-n", command[1]:match("[%w._-]*$"), "-P", "-F", "pid #{pid}", "exec /bin/sh " .. script },
    PATIENCE, variables)
  local pid = ok and tonumber(output:match("pid (%d+)") or "") --[[@as integer?]]
  if not pid then error("tmux cannot start: " .. output:gsub("%s+$", ""), 0) end
  keeper:at_end(function() system.run({ "tmux", "-S", socket, "kill-server" }, 2) end)
  return socket, pid
end

--- Serves until the terminal has been left with `exit` and no connection is open, or until the task is killed.
---@param keeper lab.Keeper
---@param options { command: string[]?, is_public: boolean? }
---@return integer status
function shell.serve(keeper, options)
  local obstacle, program, connection, server, terminal = shell.obstacle(), sshd.find(), {}, nil, nil
  if obstacle then error(obstacle, 0) end
  local has_tmux = system.find_program("tmux")
  local ok, problem = pcall(function()
    connection, server = sshd.start(keeper, program or error("there is no sshd here (Debian: openssh-server; "
      .. "conda-forge: openssh)", 0), options.is_public)
  end)
  if not ok and not has_tmux then error(problem, 0) end
  if not ok then keeper.say("%s. The shell opens only on %s, and serves no editor", problem, system.host_name()) end
  keeper:at_end(function()
    -- Connections have sessions of their own, and no variable to find them by.
    for _, pid in ipairs(server and processes.family(server) or {}) do system.signal(pid, system.SIGKILL) end
    if server then system.reap(server, true) end -- so that its port is closed when the task has ended
  end)
  local began = system.clock()
  if has_tmux then
    connection.terminal, terminal = start_terminal(keeper, options.command or { sshd.user_shell() })
  else
    keeper.say("there is no tmux here, so what runs in a terminal ends with that terminal")
  end
  secrets.publish(keeper.secrets, connection)
  local status = 0
  while not keeper.wait(LOOK_INTERVAL) do
    if connection.terminal and not processes.is_alive(terminal --[[@as integer]]) then
      status, connection.terminal = tonumber(disk.read(keeper.scratch .. "/status") or "") or 0, nil
      if status ~= 0 and options.command and system.clock() < began + EARLY then
        io.stderr:write((disk.read(keeper.scratch .. "/screen") or ""):match("^.*%S") or "", "\n")
      end
      secrets.publish(keeper.secrets, connection)
    end
    if server and system.reap(server) then
      keeper.say("sshd has ended")
      server, status, connection = nil, 1, { terminal = connection.terminal }
      secrets.publish(keeper.secrets, connection)
    end
    if not connection.terminal and (not server or terminal and not processes.family(server)[2]) then break end
  end
  return status --[[@as integer]]
end

return shell
