-- Starts the ranks of a job, or watches the one that srun or mpirun asked for.

---@class cli.Start
---@field tasks integer how many the launcher started; 0 if it does not say
---@field problem string? why they cannot form a job
---@field has_keeper boolean whether dlrun's launcher started this very process

---@class cli.Launcher cli/launcher.c
---@field start fun(): cli.Start? nil unless a launcher started this process as one of its tasks
---@field run fun(mode: string, command: string[], count: integer, restarts: integer, tag: any): integer, boolean gives
---the exit status, and whether the ranks saved and stopped on SIGUSR1; the modes are "host", "spread" and "task"
---@field describe_pmix fun(): boolean, string whether libpmix works, and its version or the problem
---@field host_name fun(): string
---@field variables fun(): string[] as NAME=VALUE
---@field ignore_stop_requests fun() SIGTERM and SIGUSR1, in this process
---@field set_variable fun(name: string, value: string)

local options = require("cli.options")

---@param first string[]
---@param second string[]
---@return string[] first
local function extend(first, second)
  for _, word in ipairs(second) do
    first[#first + 1] = word
  end
  return first
end

--- What a rank runs when it is a child of ours.
---@param host cli.Host
---@param request cli.Request
---@return string[]
local function rank_command(host, request)
  if request.launch.is_program then return extend({ request.script }, request.arguments) end
  return extend({ host.program }, request.rank_words)
end

--- What srun or mpirun starts.
---@param host cli.Host
---@param request cli.Request
---@return string[]
local function task_command(host, request)
  local words = {}
  if request.launch.tag_output then words[#words + 1] = "--tag-output" end
  if request.launch.is_program then words[#words + 1] = "--exec" end
  return extend({ host.program }, options.protect(extend(words, request.rank_words)))
end

---@param launch cli.Launch
---@return boolean
local function asks_for_ranks(launch)
  return (launch.ranks or launch.per_node or launch.nodes or launch.hosts) ~= nil
end

--- Whether a REPL's front end has started this process, with the same command line.
---@return boolean
local function has_front() return os.getenv(require("cli.repl.wire").VARIABLE) == "1" end

--- Why a task of srun or mpirun cannot do what its flags ask, if so.
---@param launch cli.Launch
---@param start cli.Start
---@return string?
local function conflict(launch, start)
  local per_node = launch.per_node
  local ranks = launch.ranks or type(per_node) == "number" and per_node * (launch.nodes or 1) or nil
  if asks_for_ranks(launch) and (start.problem or ranks ~= start.tasks) then
    return "this command is one of several tasks, and each would start ranks of its own. Leave srun or mpirun out: "
      .. "dlrun spreads over the nodes itself. Or add --standalone, for a separate job in each task"
  end
  if start.problem then return start.problem end
  if launch.requeue or (launch.max_restarts or 0) > 0 then
    return (launch.requeue and "--requeue" or "--max-restarts")
      .. " needs dlrun to start the ranks: type `dlrun -np N ...` in place of srun or mpirun"
  end
end

---@param host cli.Host
---@param request cli.Request
---@return integer? status
---@return string? problem
local function start_ranks(host, request)
  local launch = request.launch
  if request.script == "-" then
    return nil, "ranks need a script file or -e CODE, since only rank 0 reads standard input"
  end
  if request.command == "repl" then
    if launch.requeue or (launch.max_restarts or 0) > 0 then
      return nil, "a REPL cannot be started again: leave out --max-restarts and --requeue, or run a script without -i"
    end
    if not has_front() then return require("cli.repl.front")(host) end
    launch.tag_output = true
  end
  local site = require("cli.site")(host)
  local layout, problem = require("cli.layout").choose(launch, site)
  if not layout then return nil, problem end
  local has_pmix, pmix = host.launcher.describe_pmix()
  if not has_pmix then return 1, pmix end
  local command = layout.spreader and extend(layout.spreader, task_command(host, request))
    or rank_command(host, request)
  if launch.verbose then
    io.stderr:write(("dlrun: starting %d rank(s): %s\n"):format(layout.ranks, table.concat(command, " ")))
  end
  local mode, count = layout.spreader and "spread" or "host", layout.spreader and 1 or layout.ranks
  local job = os.getenv("SLURM_JOB_ID")
  if launch.requeue and job then host.launcher.set_variable("DLR_REQUEUE", "1") end
  local status, was_warned = host.launcher.run(mode, command, count, launch.max_restarts or 0, launch.tag_output)
  -- Not after SIGTERM: that is scancel, or a pre-emption, which Slurm requeues itself.
  if was_warned and launch.requeue and job then
    io.stderr:write("dlrun: asking Slurm to requeue job ", job, "\n")
    io.stderr:write(site.ask({ "scontrol", "requeue", job }))
  end
  return status
end

--- Returns nothing if this process is to run the script itself.
---@param host cli.Host
---@param request cli.Request
---@param start cli.Start?
---@return integer? status
---@return string? problem a usage error, if it comes without a status
return function(host, request, start)
  local launch = request.launch
  if launch.is_program and not request.script then return nil, "--exec needs a program to run" end
  for _, export in ipairs(launch.exports or {}) do
    if export.value then host.launcher.set_variable(export.name, export.value) end
    if not os.getenv(export.name) then io.stderr:write("dlrun: ignoring -x ", export.name, ": it is not set here\n") end
  end
  if launch.timeout then host.launcher.set_variable("DLR_TIMEOUT", launch.timeout) end
  for _, group in ipairs(launch.ignored and not has_front() and launch.ignored or {}) do
    io.stderr:write("dlrun: ignoring ", table.concat(group.names, ", "), ": ", group.reason, "\n")
  end
  if start and not launch.standalone and start.tasks ~= 1 then
    local problem = conflict(launch, start)
    if problem then return nil, problem end
  elseif asks_for_ranks(launch) or launch.standalone or launch.max_restarts or launch.requeue or launch.is_program then
    return start_ranks(host, request)
  end
  if start and not start.has_keeper then
    require("cli.place").set_for_task(host.launcher)
    -- Or the rank under a task of `srun --pty` would take itself for a command typed into a shell there.
    if os.getenv("SLURM_PTY_PORT") then host.launcher.set_variable("SLURM_PTY_PORT", "") end
    return (host.launcher.run("task", rank_command(host, request), 1, 0, launch.tag_output))
  end
end
