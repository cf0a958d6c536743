-- The slots of this machine, and which waiting jobs get them.
local system = require("lab.system")

local slots = {}

---@class lab.Slot
---@field device "cpu"|"cuda"
---@field name string
---@field gpu string? as CUDA_VISIBLE_DEVICES takes it
---@field cores integer[] that only this slot has; none where there are more GPUs than cores

local LIST_GPUS = [[for index = 0, dl.cuda.device_count() - 1 do
  local gpu = dl.cuda.get_device_properties(index)
  print(("gpu=GPU-%s %s"):format(gpu.uuid, gpu.name))
end]]

local gpus ---@type { gpu: string, name: string }[]?

--- Asked of another process, so that this one stays free of the driver.
---@return { gpu: string, name: string }[]
local function find_gpus()
  if gpus then return gpus end
  local ok, output = system.run({ system.program, "--device", "cpu", "-e", LIST_GPUS }, 120)
  if not ok then
    error("cannot list the GPUs; `device: cpu` in the lab's settings.yaml does without them: " .. output, 0)
  end
  gpus = {}
  for gpu, name in output:gmatch("gpu=(%S+) ([^\n]*)") do gpus[#gpus + 1] = { gpu = gpu, name = name } end
  return gpus
end

--- A slot is a GPU with its share of the cores or, without GPUs, `cores_per_slot` cores.
---@param settings lab.Settings
---@param found { gpu: string, name: string }[]
---@param cores integer[]
---@return lab.Slot[]
function slots.divide(settings, found, cores)
  local has_gpus = found[1] or settings.device == "cuda"
  local each = math.min(settings.cores_per_slot or has_gpus and #cores or 1, math.floor(#cores / math.max(#found, 1)))
  local list = {}
  for index = 1, math.min(has_gpus and #found or math.floor(#cores / each), settings.max_slots or math.huge) do
    local own, gpu = { unpack(cores, (index - 1) * each + 1, index * each) }, found[index]
    list[index] = gpu and { device = "cuda", name = gpu.name, gpu = gpu.gpu, cores = own }
      or { device = "cpu", name = (each == 1 and "core " or "cores ") .. table.concat(own, ","), cores = own }
  end
  return list
end

---@param settings lab.Settings
---@return lab.Slot[]
function slots.detect(settings)
  local is_cpu = settings.device == "cpu" or settings.device == "auto" and os.getenv("DLR_DEVICE") == "cpu"
  return slots.divide(settings, is_cpu and {} or find_gpus(), system.cores())
end

--- The numbers of the slots that share a core or a GPU with a job. They are the job's own, unless the slots have been
--- divided anew since it started, by other settings or by a manager that sees other cores or GPUs.
---@param all lab.Slot[]
---@param order { cores: integer[]?, gpus: string[]? }
---@return integer[]
function slots.touched(all, order)
  local held, numbers = {}, {}
  for _, list in ipairs({ order.cores or {}, order.gpus or {} }) do
    for _, part in ipairs(list) do held[part] = true end
  end
  for index, slot in ipairs(all) do
    local is_touched = held[slot.gpu]
    for _, core in ipairs(slot.cores) do is_touched = is_touched or held[core] end
    numbers[#numbers + 1] = is_touched and index - 1 or nil
  end
  return numbers
end

---@class lab.Claimant
---@field id integer
---@field experiment_id integer?
---@field slots integer
---@field priority integer
---@field weight number
---@field numbers integer[]? the slots that it holds, from 0

--- The numbers of the slots that no job holds.
---@param count integer of all slots
---@param holders lab.Claimant[]
---@return integer[]
function slots.free(count, holders)
  local taken, free = {}, {}
  for _, job in ipairs(holders) do
    for _, number in ipairs(job.numbers) do taken[number] = true end
  end
  for number = 0, count - 1 do free[#free + 1] = not taken[number] and number or nil end
  return free
end

--- Gives free slots to waiting jobs: by priority, then to the experiment or task that has the fewest for its weight,
--- then to the oldest. None passes a job that does not fit yet, so a large one is never starved.
---@param count integer of all slots
---@param holders lab.Claimant[]
---@param waiting lab.Claimant[] oldest first; none needs more than `count`
---@return lab.Claimant[] chosen with their `numbers` set
function slots.assign(count, holders, waiting)
  local free, used, chosen, left = slots.free(count, holders), {}, {}, {}
  local function group(job) return job.experiment_id or -job.id end
  for _, job in ipairs(holders) do used[group(job)] = (used[group(job)] or 0) + job.slots end
  for _, job in ipairs(waiting) do
    job.numbers = {}
    table.insert(job.slots == 0 and chosen or left, job)
  end
  while left[1] and free[1] do
    local first = 1
    for index, job in ipairs(left) do
      local rival = left[first]
      if job.priority < rival.priority or job.priority == rival.priority
        and (used[group(job)] or 0) / job.weight < (used[group(rival)] or 0) / rival.weight then
        first = index
      end
    end
    if left[first].slots > #free then break end
    local job = table.remove(left, first)
    for index = 1, job.slots do job.numbers[index] = table.remove(free, 1) end
    chosen[#chosen + 1], used[group(job)] = job, (used[group(job)] or 0) + job.slots
  end
  return chosen
end

return slots
