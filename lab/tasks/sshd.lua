-- An SSH server of a shell's own: OpenSSH's, under the lab's account, which lets in one key and nothing else.
local disk = require("lab.disk")
local processes = require("lab.processes")
local system = require("lab.system")

local sshd = {}

local PORT_TRIES, PATIENCE = 20, 60
local SYSTEM_FOLDERS = ":/usr/sbin:/usr/local/sbin:/sbin"
local SFTP_FOLDERS = { "libexec", "libexec/openssh", "lib/openssh", "lib/ssh", "libexec/ssh" }
-- These belong to a connection or its terminal, and not to the job.
local NOT_PASSED_ON = { "^TERM=", "^SSH_", "^DISPLAY=", "^TMUX", "^STY=", "^PWD=", "^OLDPWD=", "^SHLVL=", "^_=" }

---@param path string? by default $PATH
---@return string? program
function sshd.find(path)
  local found = system.find_program("ssh-keygen", path)
    and system.find_program("sshd", (path or os.getenv("PATH") or "") .. SYSTEM_FOLDERS)
  return found and disk.real_path(found)
end

--- A path as a value in a configuration of OpenSSH.
---@param path string
---@param has_tokens boolean? whether % has a meaning there
---@return string
function sshd.quote(path, has_tokens)
  if has_tokens then path = path:gsub("%%", "%%%%") end
  return path:find("[%s\"'\\#]") and '"' .. path:gsub('["\\]', "\\%0") .. '"' or path
end

--- The job's variables, for a terminal or a connection that has some of its own.
---@return string[]
function sshd.job_variables() return system.without(system.environment(), NOT_PASSED_ON) end

--- Whether a shell runs nothing, as is usual for an account that was made for a server.
---@param shell string
---@return boolean
local function is_closed(shell) return (shell:find("/nologin$") or shell:find("/false$")) ~= nil end

---@return string program
function sshd.user_shell()
  local shell = os.getenv("SHELL") or ""
  local is_usable = shell:find("^/") and disk.kind(shell) == "file" and not is_closed(shell)
  return is_usable and shell or system.find_program("bash") or "/bin/sh"
end

--- What sshd runs for each connection. It gives back the job's variables and folder, which sshd does not pass on.
---@param folder string of the secrets
function sshd.enter(folder)
  local job = disk.read_json(folder .. "/session.json") or error("the shell has ended", 0)
  local command = os.getenv("SSH_ORIGINAL_COMMAND")
  error(processes.become({ job.shell, command and "-c", command }, job.variables, job.folder), 0)
end

---@param path string
---@return string public
local function make_key(path)
  local ok, output = system.run({ "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "dlrun", "-f", path }, PATIENCE)
  if not ok then error("ssh-keygen failed: " .. output:gsub("%s+$", ""), 0) end
  return assert(disk.read(path .. ".pub")):match("^%S+ %S+")
end

---@param program string
---@param folder string
---@param is_public boolean?
---@return string text
local function configuration(program, folder, is_public)
  local lines = {
    "AddressFamily inet", "ListenAddress " .. (is_public and "0.0.0.0" or "127.0.0.1"),
    "HostKey " .. sshd.quote(folder .. "/host_key"), "PidFile " .. sshd.quote(folder .. "/sshd.pid"),
    "AuthorizedKeysFile " .. sshd.quote(folder .. "/key.pub", true),
    "AuthenticationMethods publickey", "PasswordAuthentication no", "LoginGraceTime 30",
    "LogLevel INFO", -- below this it does not say why it refuses a login, such as that the account is locked
    "StrictModes no", -- it would refuse a lab in a group's folder; the keys' own is private
    "PrintMotd no", "ClientAliveInterval 60",
    "ForceCommand exec " .. system.quote(system.module_command("lab.tasks.sshd", folder, "enter")),
  }
  for _, name in ipairs(SFTP_FOLDERS) do
    local path = ("%s/%s/sftp-server"):format(program:match("^(.*)/[^/]*/[^/]*$") or "", name)
    if disk.kind(path) then
      lines[#lines + 1] = "Subsystem sftp " .. sshd.quote(path)
      break
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

--- Run by root, as in a container, sshd wants an empty folder that only its service would have made.
---@param words string[]
local function check_configuration(words)
  local ok, output = system.run({ words[1], "-t", unpack(words, 2) }, PATIENCE)
  local missing = output:match("Missing privilege separation directory: (%S+)")
  if missing then disk.make_folder(missing, true) end
  if not ok and not missing then error("sshd cannot start: " .. output:gsub("%s+$", ""), 0) end
end

--- Starts the server on a free port.
---@param keeper lab.Keeper
---@param program string
---@param is_public boolean?
---@return lab.Connection connection
---@return integer pid
function sshd.start(keeper, program, is_public)
  local folder, shell = keeper.secrets, system.login_shell()
  if is_closed(shell) then
    error(("sshd can run nothing for the account %s, whose login shell is %s"):format(system.account(), shell), 0)
  end
  local host_key = make_key(folder .. "/host_key")
  make_key(folder .. "/key")
  disk.write_json(folder .. "/session.json",
    { variables = sshd.job_variables(), folder = disk.real_path("."), shell = sshd.user_shell() })
  disk.write(folder .. "/sshd_config", configuration(program, folder, is_public))
  local words = { program, "-D", "-e", "-f", folder .. "/sshd_config" }
  check_configuration(words)
  for _ = 1, PORT_TRIES do
    local port, deadline = keeper.some_port(), system.clock() + PATIENCE
    local pid = keeper.start({ program, "-p", tostring(port), unpack(words, 2) })
    while not system.reap(pid) do
      if disk.kind(folder .. "/sshd.pid") then -- written once it listens
        return { port = port, account = system.account(), is_public = is_public, host_key = host_key,
          key = disk.read(folder .. "/key") }, pid
      end
      if system.clock() > deadline then error("sshd did not start within a minute", 0) end
      system.sleep(0.01)
    end
  end
  error(("sshd failed on each of %d ports"):format(PORT_TRIES), 0)
end

return sshd
