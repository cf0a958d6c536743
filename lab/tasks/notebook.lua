-- A notebook: JupyterLab on loopback, behind a token, with this dlrun as its first kernel.
local disk = require("lab.disk")
local processes = require("lab.processes")
local secrets = require("lab.tasks.secrets")
local system = require("lab.system")

local notebook = {}

local PROGRAM = "jupyter-lab"
local LOOK_INTERVAL, STOP_PATIENCE = 0.2, 8

--- Why no notebook can run with the programs of `path`, if so.
---@param path string? by default $PATH
---@return string?
function notebook.obstacle(path)
  if system.find_program(PROGRAM, path) then return nil end
  return ("a notebook needs JupyterLab, and %s is not on the PATH of %s. Activate an environment or load a module "
    .. "that has it, or install it: `pip install jupyterlab`, or conda-forge's jupyterlab"):format(PROGRAM,
    system.host_name())
end

--- It takes the place of the user's own settings for the server, which might open it to others.
---@param token string
---@param port integer the first to try
---@param idle_timeout integer?
---@return table
local function configuration(token, port, idle_timeout)
  -- The server counts as active while it has a kernel, so idle kernels go first.
  local half = idle_timeout and math.ceil(idle_timeout / 2)
  return {
    IdentityProvider = { token = token },
    ServerApp = { ip = "127.0.0.1", port = port, port_retries = 100, open_browser = false, allow_root = true,
      base_url = "/", shutdown_no_activity_timeout = half },
    LabApp = { open_browser = false },
    MappingKernelManager = { default_kernel_name = "dlrun", cull_idle_timeout = half, cull_connected = true,
      cull_interval = half and math.min(half, 60) },
    -- On a TCP port, any user of the host could read what a kernel prints.
    KernelManager = { transport = "ipc" },
  }
end

--- A function that copies what is new in `path` to the task's log, which everyone reads, without the token.
---@param path string
---@param token string
---@return fun(has_ended: any)
local function log_copier(path, token)
  local offset = 0
  return function(has_ended)
    local text = disk.read(path, offset) or ""
    local lines = has_ended and text:gsub("[^\n]$", "%0\n") or text:match("^.*\n") or ""
    offset = offset + #lines
    io.stderr:write((lines:gsub(token, "...")))
  end
end

--- The port on which the server answers, once it does.
---@param runtime string its folder
---@return integer?
local function listening_port(runtime)
  for _, name in ipairs(disk.list(runtime)) do
    local port = name:find("^jpserver%-%d+%.json$") and (disk.read_json(runtime .. "/" .. name) or {}).port
    local sockets = port and disk.read("/proc/net/tcp")
    if port and (not sockets or sockets:find((" 0100007F:%04X 00000000:0000 0A "):format(port), 1, true)) then
      return port
    end
  end
end

---@param keeper lab.Keeper
---@param options { idle_timeout: integer? }
---@return integer status
function notebook.serve(keeper, options)
  local obstacle, scratch, token = notebook.obstacle(), keeper.scratch, ""
  if obstacle then error(obstacle, 0) end
  for _ = 1, 4 do token = token .. disk.random_name() end
  require("cli.kernel.kernelspec").install(scratch, "dlrun")
  disk.write_json(scratch .. "/settings.json", configuration(token, keeper.some_port(), options.idle_timeout))
  disk.write(scratch .. "/token", token) -- for a server from before IdentityProvider
  local output = keeper.secrets .. "/jupyter.log"
  local server = keeper.start({ "/bin/sh", "-c", 'unset JUPYTER_TOKEN; exec "$@" >>"$0" 2>&1', output, PROGRAM,
    "--config=" .. scratch .. "/settings.json" }, { "JUPYTER_RUNTIME_DIR=" .. scratch,
    "JUPYTER_TOKEN_FILE=" .. scratch .. "/token",
    "JUPYTER_PATH=" .. scratch .. (os.getenv("JUPYTER_PATH") or ""):gsub("^.", ":%0") })
  local copy_log, port, status, deadline = log_copier(output, token), nil, nil, math.huge
  while not status and system.clock() < deadline do
    if keeper.wait(port and 4 * LOOK_INTERVAL or LOOK_INTERVAL) and deadline == math.huge then
      deadline = system.clock() + STOP_PATIENCE
      system.signal(server, processes.SIGTERM)
    end
    status = system.reap(server)
    copy_log(status)
    if not port then
      port = listening_port(scratch)
      if port then secrets.publish(keeper.secrets, { port = port, token = token }) end
    end
  end
  return deadline < math.huge and 0 or status --[[@as integer]]
end

return notebook
