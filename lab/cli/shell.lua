-- `dlrun shell`.
local disk = require("lab.disk")
local output = require("lab.cli.output")
local processes = require("lab.processes")
local refuse = require("lab.refuse")
local sshd = require("lab.tasks.sshd")
local system = require("lab.system")
local tasks = require("lab.cli.tasks")

local KEPT_DAYS = 90
local NAME = "^[%w_][%w._@-]*$"
local JUMP = { "-J --jump HOST", "Reach it through this host, such as the cluster's login node." }

--- Writes the key and the server's identity where ssh can read them, and removes those of long ago.
---@param connection table
---@return string folder
local function keep_keys(connection)
  local state, home = os.getenv("XDG_STATE_HOME") or "", os.getenv("HOME") or ""
  if state == "" and home == "" then error("HOME is not set, so there is no place for the shell's key", 0) end
  local parent = (state ~= "" and state or home .. "/.local/state") .. "/dlrun/shells"
  for _, name in ipairs(disk.list(parent)) do
    local found = disk.status(parent .. "/" .. name)
    if found and found.modified < system.now() - KEPT_DAYS * 86400 then disk.remove(parent .. "/" .. name) end
  end
  local folder = parent .. "/" .. connection.name
  disk.make_parents(folder)
  disk.make_folder(folder, true)
  disk.write(folder .. "/key", connection.key)
  disk.make_private(folder .. "/key")
  disk.write(folder .. "/known_hosts", ("%s %s\n"):format(connection.name, connection.host_key))
  return folder
end

--- The command that logs in. Its last word is the destination.
---@param connection table
---@param options { id: integer, jump: string? }
---@return string[]
local function ssh_command(connection, options)
  if not connection.port then
    refuse(409, "shell %d has no SSH server, and opens only on %s; `dlrun shell logs %d` says why", options.id,
      connection.host, options.id)
  end
  -- A job wrote these, and none may pass for an option or a path.
  if not (connection.host:find(NAME) and connection.name:find(NAME) and connection.account:find(NAME)) then
    refuse(409, "shell %d names a host or an account that ssh cannot take", options.id)
  end
  local folder, jumps = keep_keys(connection), { options.jump }
  local is_here = connection.host == system.host_name() and not options.jump
  if not is_here and not connection.is_public then jumps[#jumps + 1] = connection.host end
  local words = { "ssh", "-p", ("%d"):format(connection.port) }
  for _, option in ipairs({ "IdentityFile=" .. sshd.quote(folder .. "/key", true), "IdentitiesOnly=yes",
    "UserKnownHostsFile=" .. sshd.quote(folder .. "/known_hosts", true), "HostKeyAlias=" .. connection.name,
    "StrictHostKeyChecking=yes", "CheckHostIP=no", "ControlPath=none",
    jumps[1] and "ProxyJump=" .. table.concat(jumps, ",") }) do
    table.move({ "-o", option }, 1, 2, #words + 1, words)
  end
  local address = connection.is_public and not is_here and connection.host or "127.0.0.1"
  words[#words + 1] = connection.account .. "@" .. address
  return words
end

--- Turns this process into tmux or ssh.
---@param client lab.Client
---@param options table
local function open(client, options)
  local connection, task = tasks.connect(client, "shell", options.id)
  local attach = connection.terminal and { "tmux", "-u", "-S", connection.terminal, "attach-session" }
  local is_in_reach = attach and client.lab and connection.host == system.host_name() and not options.jump
    and disk.kind(connection.terminal) and system.find_program("tmux")
  local words = attach
  -- An image's tmux may not understand this host's.
  if not is_in_reach or task.config.environment.image and connection.port then
    words = ssh_command(connection, options)
    table.insert(words, 2, "-t")
    words[#words + 1] = (attach or task.command) and system.quote(attach or task.command)
  end
  error(processes.become(words), 0)
end

--- Refuses at once what would fail after the wait.
local function need_terminal()
  if os.execute("test -t 0") == 0 then return end
  refuse(400, "a shell opens only in a terminal. Start it with -d, and run commands through "
    .. "`dlrun shell show_ssh_command`")
end

return tasks.subcommand("shell", "Gives a shell or a REPL on the lab's slots.", "shell", {
  { "start", "Start a shell, or else COMMAND in a terminal, and open it.", arguments = { "COMMAND*" },
    flags = tasks.start_flags({ "--repl", "Start dlrun's REPL, with a rank for each slot." }, JUMP,
      { "--public", "Listen for SSH on all of the host's addresses, as a Slurm job does. Default: on loopback." }),
    run = function(client, options)
      if not options.detach then need_terminal() end
      options.id = tasks.start(client, "shell", options).id
      if not options.detach then open(client, options) end
    end },
  { "open", "Open it again, as it was left.", arguments = tasks.ID, flags = { JUMP }, run = function(client, options)
    need_terminal()
    open(client, options)
  end },
  { "show_ssh_command show-ssh-command", "Print the ssh command for an editor.", arguments = tasks.ID, flags = { JUMP },
    run = function(client, options)
      print(output.plain(system.quote(ssh_command(tasks.connect(client, "shell", options.id), options))))
    end },
})
