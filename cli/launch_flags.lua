-- The flags that start ranks, torchrun's and horovodrun's among them. Those without `help` are not listed.

---@class cli.Launch what the command line asks of the launcher
---@field ranks integer?
---@field per_node integer|"auto"|"gpu"|"cpu"|nil
---@field nodes integer?
---@field standalone boolean?
---@field hosts cli.HostSlots[]?
---@field max_restarts integer?
---@field requeue boolean?
---@field timeout string?
---@field tag_output boolean?
---@field is_program boolean? the first word after the flags is a program, not a script
---@field verbose boolean?
---@field exports { name: string, value: string? }[]? variables for the ranks of all hosts
---@field ignored { names: string[], reason: string }[]? flags that were accepted and have no effect

local MAX_COUNT = 1000000

---@param field string
---@param least integer
---@return fun(launch: cli.Launch, value: string): string?
local function count(field, least)
  return function(launch, value)
    local number = value:find("^%d+$") and tonumber(value)
    if not number or number < least or number > MAX_COUNT then
      return ("expected a whole number from %d to %d, got '%s'"):format(least, MAX_COUNT, value)
    end
    launch[field] = number
  end
end

---@param reader "parse"|"read"
---@return fun(launch: cli.Launch, value: string): string?
local function hosts(reader)
  return function(launch, value)
    if launch.hosts then return "give the hosts once, with either -H or --hostfile" end
    local list, problem = require("cli.hosts")[reader](value)
    if not list then return problem end
    launch.hosts = list
  end
end

---@param launch cli.Launch
---@param value string
---@return string?
local function store_per_node(launch, value)
  if value == "auto" or value == "gpu" or value == "cpu" then
    launch.per_node = value
  elseif count("per_node", 1)(launch, value) then
    return ("expected a whole number from 1 up, auto, gpu or cpu, got '%s'"):format(value)
  end
end

---@param launch cli.Launch
---@param value string
---@return string?
local function store_nodes(launch, value)
  local least, most = value:match("^(%d+):(%d+)$")
  if least ~= most then
    return "a running job keeps its size; give one number, and use --resume to go on with another"
  end
  return count("nodes", 1)(launch, least or value)
end

---@param launch cli.Launch
---@param value string
---@return string?
local function store_timeout(launch, value)
  local seconds = value:find("^[%d.][%d.eE+-]*$") and tonumber(value)
  if not seconds or seconds <= 0 or seconds > 1e9 then
    return ("expected a positive number of seconds, got '%s'"):format(value)
  end
  launch.timeout = value
end

---@param launch cli.Launch
---@param text string
---@return string?
local function store_export(launch, text)
  local name, value = text:match("^([%a_][%w_]*)=(.*)$")
  name = name or text:match("^[%a_][%w_]*$")
  if not name then return ("expected NAME or NAME=VALUE, got '%s'"):format(text) end
  launch.exports = launch.exports or {}
  table.insert(launch.exports, { name = name, value = value })
end

---@type cli.Flag[]
local flags = {
  { names = { "-np", "--num-proc" }, value = "N", help = "start N ranks", store = count("ranks", 1) },
  {
    names = { "--nproc-per-node" },
    value = "N",
    choices = { "auto", "cpu", "gpu" },
    help = "ranks on each node: a number, gpu, cpu or auto",
    store = store_per_node,
  },
  { names = { "--nnodes" }, value = "N", help = "nodes to use (default: all that were given)", store = store_nodes },
  { names = { "--standalone" }, switch = "standalone", help = "use this node only" },
  { names = { "-H", "--hosts" }, value = "LIST", help = "HOST:SLOTS,... to reach with mpirun", store = hosts("parse") },
  { names = { "--hostfile" }, value = "FILE", help = "the same, from a file", store = hosts("read") },
  { names = { "-x" }, value = "NAME[=VALUE]", help = "give all ranks this environment variable", store = store_export },
  {
    names = { "--timeout" },
    value = "SECONDS",
    help = "how long a rank may keep the others waiting (default: 600)",
    store = store_timeout,
  },
  {
    names = { "--max-restarts" },
    value = "N",
    help = "start all ranks again after a crash, up to N times",
    store = count("max_restarts", 0),
  },
  { names = { "--requeue" }, switch = "requeue", help = "requeue the Slurm job once it has saved on SIGUSR1" },
  { names = { "--tag-output" }, switch = "tag_output", help = "begin each line with its [rank]" },
  { names = { "--exec" }, switch = "is_program", help = "the ranks run a program in place of a script" },
  { names = { "--verbose" }, switch = "verbose", help = "show how the ranks are started" },

  { names = { "-n", "--np" }, value = "N", store = count("ranks", 1) },
  { names = { "--host" }, value = "LIST", store = hosts("parse") },
  { names = { "-hostfile", "--machinefile" }, value = "FILE", store = hosts("read") },
  { names = { "--no-python" }, switch = "is_program" },
  { names = { "-t", "--tee" }, value = "N", store = function(launch, value) launch.tag_output = value ~= "0" end },
}

for _, flag in ipairs(require("cli.foreign_flags")) do
  flags[#flags + 1] = flag
end

return flags
