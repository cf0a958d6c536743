-- Which pool a job goes to, and whether it could ever run there.
local container = require("lab.jobs.container")
local json = require("dl.train.json")
local slots = require("lab.jobs.slots")
local slurm = require("lab.jobs.slurm")
local system = require("lab.system")

local pools = {}

--- The pool of a job that names none.
---@param lab lab.Lab
---@return "local"|"slurm"
function pools.default(lab)
  local pool = lab:settings().pool
  if pool == "auto" then return slurm.is_here() and "slurm" or "local" end
  return pool --[[@as "local"|"slurm"]]
end

--- The slots of the local pool: the manager's if one runs, and else this host's.
---@param lab lab.Lab
---@return lab.Slot[] slots
---@return string host
function pools.local_slots(lab)
  local row = lab.database:row("SELECT manager_host, manager_slots FROM lab")
  if row.manager_slots and lab:has_manager() then
    return json.decode(row.manager_slots, "the slots"), row.manager_host
  end
  return slots.detect(lab:settings()), system.host_name()
end

---@param lab lab.Lab
---@param config lab.JobConfig
---@param slot_count integer
---@return "local"|"slurm" pool
---@return string? obstacle why the job cannot run
---@return string? key of the configuration that causes it; none if that is the count of slots
function pools.choose(lab, config, slot_count)
  local named, default = config.resources.resource_pool, pools.default(lab)
  if named and named ~= "local" or not named and default == "slurm" then
    local is_here = default == "slurm" and system.find_program("sbatch") or slurm.is_here()
    if is_here then return "slurm" end
    return "slurm", ("the pool %s needs Slurm, which is not set up on %s; the other pool is local"):format(
      named or default, system.host_name()), "resources.resource_pool"
  end
  local list, host = pools.local_slots(lab)
  if slot_count > #list then
    return "local", ("%d slots are asked for, and %s has %d"):format(slot_count, host, #list)
  end
  local image = (config.environment.image or {})[list[1] and list[1].device or "cpu"]
  return "local", image and select(2, container.find(lab:settings().container)) or nil, "environment.image"
end

return pools
