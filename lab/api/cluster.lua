-- The routes of the lab as a whole: its slots and its queue.
local jobs = require("lab.jobs")
local pools = require("lab.jobs.pools")

---@param lab lab.Lab
---@return table[]
local function queue(lab)
  local list = lab.database:rows("SELECT * FROM jobs WHERE " .. jobs.UNFINISHED
    .. " ORDER BY state != 'RUNNING', state = 'PENDING', priority, id")
  for index, row in ipairs(list) do list[index] = jobs.describe(row) end
  return list
end

--- The slots of the local pool, and those that the lab's jobs hold in Slurm or on other hosts.
---@param lab lab.Lab
---@return table
local function list_slots(lab)
  local default, unfinished, list, by_number = pools.default(lab), queue(lab), {}, {}
  local uses_local = default == "local"
  for _, job in ipairs(unfinished) do uses_local = uses_local or job.pool == "local" end
  local here, host = {}, nil
  if uses_local then here, host = pools.local_slots(lab) end
  for index, slot in ipairs(here) do
    list[index] = { pool = "local", host = host, number = index - 1, device = slot.device, name = slot.name }
    by_number[index - 1] = list[index]
  end
  for _, job in ipairs(unfinished) do
    for index = 1, (job.slot_numbers or job.state == "RUNNING") and job.slots or 0 do
      local number = job.slot_numbers and job.slot_numbers[index]
      local slot = job.host == host and by_number[number]
      if slot then slot.job = job else list[#list + 1] = { pool = job.pool, host = job.host, number = number,
        job = job } end
    end
  end
  return { default_pool = default, slots = list }
end

---@type lab.Route[]
return {
  { "GET", "/lab", run = function(lab, user)
    local row = lab.database:row("SELECT manager_host AS host, manager_pid AS pid FROM lab")
    return { version = require("dl_build").version, folder = lab.folder, manager = lab:has_manager() and row or nil,
      user = { name = user.name, admin = user.admin and true or false } }
  end },
  { "GET", "/slots", run = list_slots, is_unlocked = true },
  { "GET", "/jobs", run = function(lab) return { jobs = queue(lab) } end },
}
