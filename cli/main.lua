-- The dlrun program. cli/main.c runs this chunk with the host table and exits with the status that it returns.

---@class cli.Host
---@field program string the executable's real path
---@field modules string the folder that holds dl and the other built-in modules
---@field arguments string[] the command line, without the program's name
---@field launcher cli.Launcher
---@field interrupts cli.Interrupts
---@field editor cli.Editor
---@field job cli.Job
---@field clock fun(): number seconds since some fixed moment
---@field interactive boolean whether standard input is a terminal
---@field catch_interrupt fun(on: boolean) makes the next Ctrl-C a Lua error, outside the REPL
---@field device_reporter fun(always?: boolean, remark?: string): lightuserdata points to a dlr_log_sink
local host = ...

---@param folder string
---@return string
local function search_path(folder)
  return folder .. "/?.lua;" .. folder .. "/?/init.lua;"
end

local system_path = package.path
package.path = search_path(host.modules) .. system_path

local failure = require("cli.failure")
local habits = require("cli.python_habits")
local options = require("cli.options")
require("cli.jit_limits")

-- As nil, `{ shuffle = True }` would silently mean the default.
local PYTHON_CONSTANTS = { True = "true", False = "false", None = "nil" }

local unset_globals = {}

---@param globals table
---@param name any
---@return any
function unset_globals.__index(globals, name)
  if PYTHON_CONSTANTS[name] then error(("%s is Python's; in Lua it is %s"):format(name, PYTHON_CONSTANTS[name]), 2) end
  if name ~= "dl" or not unset_globals.__members then return nil end
  rawset(globals, name, (require("dl")))
  return rawget(globals, name)
end
setmetatable(_G, unset_globals)

--- Makes `dl` a global that loads on first use, so that a line which needs no tensors starts at once. The REPL
--- completes what is in __members.
local function offer_dl() unset_globals.__members = { "dl" } end

---@param name string
---@param arguments string[]
local function set_arg(name, arguments)
  local list = { [-1] = host.program, [0] = name }
  for index, argument in ipairs(arguments) do list[index] = argument end
  rawset(_G, "arg", list)
end

--- Calls a chunk with `...` set. Lua's stack cannot take every command line that `arg` can.
---@param arguments string[]
---@param chunk function?
---@param problem string? why there is no chunk
local function run_chunk(arguments, chunk, problem)
  if not chunk then error(problem, 0) end
  if #arguments > 7000 then chunk() else chunk(unpack(arguments)) end
end

-- Commands of Determined's `det`, and ours for the same.
local DET_COMMANDS = { e = "experiment", t = "trial", u = "user", cmd = "task", command = "task",
  checkpoint = "experiment download", agent = "slot list", master = "server" }

--- Says so if `path` seems to be a mistyped command, a data file or Python.
---@param path string
---@param problem string from loadfile
---@return string
local function explain_unloadable(path, problem)
  local file = io.open(path, "rb")
  if not file then
    if DET_COMMANDS[path] then return ("%s; did you mean `dlrun %s`?"):format(problem, DET_COMMANDS[path]) end
    local names = {}
    for index, entry in ipairs(require("cli.subcommands")) do names[index] = entry.name end
    return problem .. require("dl.errors").suggest(path, names)
  end
  local start = file:read(2 ^ 20) or ""
  file:close()
  if not start:sub(1, 256):find("[%z\1-\8\14-\31]") then return habits.explain_syntax(problem, start) end
  return ("%s is not a Lua script; `dlrun inspect %s` shows what a data file holds"):format(path, path)
end

---@param request cli.Request
---@param session cli.repl.Session? which is to keep the script's top-level locals
local function run_script(request, session)
  local path = assert(request.script)
  package.path = search_path(host.modules) .. search_path(path:match("^(.*)/") or ".") .. system_path
  set_arg(path, request.arguments)
  -- Text only: LuaJIT trusts bytecode, and a damaged file would crash it.
  local chunk, problem = loadfile(path ~= "-" and path or nil, "t")
  if not chunk then problem = explain_unloadable(path, assert(problem)) end
  if chunk and session then
    local file = assert(io.open(path, "rb"))
    chunk = session:load(file:read("*a"), "@" .. path, true)
    file:close()
  end
  run_chunk(request.arguments, chunk, problem)
end

---@param request cli.Request
---@param is_rank boolean
---@return integer status
local function run_repl(request, is_rank)
  offer_dl()
  set_arg(request.code[1] and "-e" or "dlrun", request.arguments)
  return require("cli.repl")(host, is_rank, function(session)
    if request.script then run_script(request, session) end
    for _, code in ipairs(request.code) do run_chunk(request.arguments, session:load(code, "=(command line)", true)) end
  end)
end

---@type table<string, fun(request: cli.Request, is_rank: boolean): integer?> each gives an exit status; nil is 0
local commands = {
  script = function(request) run_script(request) end,
  code = function(request)
    offer_dl()
    set_arg("-e", request.arguments)
    for _, code in ipairs(request.code) do
      local chunk, problem = load(code, "=(command line)", "t")
      run_chunk(request.arguments, chunk, problem and habits.explain_syntax(problem, code))
    end
  end,
  repl = run_repl,
  subcommand = function(request)
    local subcommand = assert(request.subcommand)
    if subcommand.is_session then
      offer_dl()
      set_arg("dlrun", {})
    end
    return require(subcommand.module)(request.arguments, host)
  end,
  complete = function(request) require("cli.complete")(request.arguments, host) end,
  help = function() io.write(options.help()) end,
  version = function() print("dlrun " .. require("dl_build").version) end,
  check_build = function() return require("cli.check_build")(host) end,
}

local request, problem = options.parse(host.arguments)
if not request then
  io.stderr:write("dlrun: ", problem, "\nTry `dlrun --help`.\n")
  return 2
end

local runs_code = request.command == "script" or request.command == "code" or request.command == "repl"
local start = runs_code and host.launcher.start() or nil
if start or runs_code and next(request.launch) then
  local status, refusal = require("cli.launch")(host, request, start)
  if refusal then io.stderr:write("dlrun: ", refusal, "\n") end
  if status or refusal then return status or 2 end
end
-- A lone task of srun joins no job, but has a launcher all the same.
if not start and os.getenv("SLURM_STEP_ID") then require("cli.place").set(host.launcher) end

---@return boolean ok
local function finish_profile() return not request.profile or require("cli.profile").finish() end

local ok, status = failure.guard(host.modules, function()
  local devices = require("cli.devices")
  devices.prepare(host, request)
  if start then require("cli.rank").join(host) else devices.guard_exit() end
  if request.threads then require("dl").set_num_threads(request.threads) end
  devices.apply(request)
  if request.eager then require("dl").set_eager(true) end
  if request.detect_anomaly then require("dl").autograd.set_detect_anomaly(true) end
  if request.profile and runs_code then require("cli.profile").start(host, request) end
  local result = commands[request.command](request, start ~= nil)
  local unreported = not start and devices.unreported() -- a rank looks as it exits
  if unreported then error(unreported, 0) end
  return result
end, start and function(message)
  finish_profile()
  require("cli.rank").fail(1, message)
end)
status = type(status) == "number" and status or 0
if not finish_profile() and status == 0 then status = 1 end
if not ok then return 1 end
if start then require("cli.rank").exit(status) end
return status
