-- Slurm's commands. A job is known there by its name, so one that was submitted just before a crash is found again.
local disk = require("lab.disk")
local system = require("lab.system")

local slurm = {}

local PATIENCE = 60 -- seconds for a command
local PASSING_FAULTS = { "Unable to contact", "timed out", "emporarily", "MaxSubmit", "Zero Bytes", "onnection re" }
local CONFIGURATIONS = { "/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf" }

--- The environment without a user's defaults for Slurm's commands. With SQUEUE_PARTITION, say, jobs would seem lost.
---@return string[]
local function without_preferences()
  return system.without(system.own_environment(), { "^SQUEUE_", "^SINFO_", "^SCANCEL_" })
end

--- Whether this host belongs to a cluster. It asks no controller: one that is down must not put trials on a login node.
---@return boolean
function slurm.is_here()
  local sbatch = system.find_program("sbatch")
  if not sbatch then return false end
  local found = os.getenv("SLURM_CONF") or os.getenv("SLURM_CONF_SERVER")
    or disk.kind(sbatch:gsub("[^/]*/sbatch$", "etc/slurm.conf"))
  for _, path in ipairs(CONFIGURATIONS) do found = found or disk.kind(path) end
  return found ~= nil
end

--- The partitions that a job asks for, between commas, or nil for the default.
---@param arguments string[] for sbatch
---@param environment string[]? of sbatch; by default this process's
---@return string?
function slurm.partitions(arguments, environment)
  local named
  for _, variable in ipairs(environment or system.environment()) do
    named = variable:match("^SBATCH_PARTITION=(.+)") or named
  end
  for index, word in ipairs(arguments) do
    named = (word == "-p" or word == "--partition") and arguments[index + 1] or word:match("^%-%-partition=(.+)")
      or word:match("^%-p(.+)") or named
  end
  return named
end

--- Whether the arguments ask for GPUs themselves, as some sites require. The lab then asks for none.
---@param arguments string[] for sbatch
---@return boolean
function slurm.names_gpus(arguments)
  local line = " " .. table.concat(arguments, " ")
  return (line:find(" %-%-gpus") or line:find(" %-G") or line:find(" %-%-gres[= ]%S*gpu")) ~= nil
end

--- Whether any node that the job could get has GPUs.
---@param named string partitions, or "" for the default
---@return boolean? has_gpus nil if Slurm does not answer
---@return string output
function slurm.has_gpus(named)
  local partitions = named ~= "" and "," .. named .. ","
  local ok, output = system.run({ "sinfo", "--noheader", "--all", "--format=%P %G" }, PATIENCE, without_preferences())
  if not ok then return nil, output end
  for name, default, resources in output:gmatch("([^%s*]+)(%*?) ([^\n]*)") do
    local is_used = partitions and partitions:find("," .. name .. ",", 1, true) or not partitions and default == "*"
    if is_used and resources:find("gpu") then return true, output end
  end
  return false, output
end

--- The user's and the site's words for sbatch. Later ones overrule earlier ones.
---@param plan lab.JobPlan
---@param settings lab.Settings
---@return string[]
function slurm.arguments(plan, settings)
  local words, pool = { unpack(settings.slurm.sbatch_args or {}) }, plan.resource_pool
  if pool and pool ~= "slurm" then words[#words + 1] = "--partition=" .. pool end
  for _, word in ipairs(plan.slurm.sbatch_args or {}) do words[#words + 1] = word end
  return words
end

--- The command that submits a job.
---@param order lab.JobOrder
---@param folder string
---@param slot_count integer
---@param arguments string[] from slurm.arguments
---@return string[]
function slurm.command(order, folder, slot_count, arguments)
  local words = { "sbatch", "--parsable", "--job-name=" .. order.name, "--chdir=" .. folder, "--export=ALL",
    "--output=" .. order.log:gsub("%%", "%%%%"), "--open-mode=append", "--no-requeue", "--signal=B:USR1@120" }
  local function add(flag, value) words[#words + 1] = ("--%s=%s"):format(flag, value) end
  local tasks = order.has_ranks and math.max(slot_count, 1) or 1
  add("ntasks", tasks)
  add("cpus-per-task", order.threads)
  if tasks == 1 or order.environment.image then
    add("nodes", 1) -- dlrun in a container cannot start ranks on other nodes
  elseif order.slurm.slots_per_node then
    add("ntasks-per-node", math.min(order.slurm.slots_per_node, tasks))
  end
  if order.device == "cuda" and not slurm.names_gpus(arguments) then
    add("gpus-per-task", (order.slurm.gpu_type and order.slurm.gpu_type .. ":" or "") .. slot_count / tasks)
  end
  for _, word in ipairs(arguments) do words[#words + 1] = word end
  words[#words + 1] = folder .. "/job.sh"
  return words
end

---@param output string of a command that failed
---@return boolean
function slurm.may_pass(output)
  for _, words in ipairs(PASSING_FAULTS) do
    if output:find(words, 1, true) then return true end
  end
  return false
end

---@param words string[] from slurm.command
---@param folder string
---@param environment string[]?
---@return string? id
---@return string output
function slurm.submit(words, folder, environment)
  local supervise = system.quote(system.module_command("lab.jobs.supervisor", folder))
  disk.write(folder .. "/job.sh", "#!/bin/sh\nexec " .. supervise .. "\n")
  local ok, output = system.run(words, PATIENCE, environment)
  return ok and ("\n" .. output):match("\n(%d+)[;\n]") or nil, output
end

--- This account's jobs that Slurm has not finished with.
---@return table<string, { id: string, reason: string? }>? by name; nil if Slurm does not answer
function slurm.queue()
  local words = { "squeue", "--noheader", "--all", "--user=" .. system.account(), "--format=%j %i %T %r" }
  local ok, output = system.run(words, PATIENCE, without_preferences())
  if not ok then return nil end
  local queue = {}
  for name, id, state, reason in output:gmatch("(dlrun%-%x+%-%d+) (%d+) (%S+) ([^\n]*)") do
    queue[name] = { id = id, reason = state == "PENDING" and reason ~= "None" and reason or nil }
  end
  return queue
end

---@param name string
function slurm.cancel(name)
  system.run({ "scancel", "--user=" .. system.account(), "--name=" .. name }, PATIENCE, without_preferences())
end

return slurm
