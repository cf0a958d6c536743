-- The hyperparameters of a search's Nth trial. They depend on the seed and on N alone, so no generator has to be saved,
-- and a hyperparameter's draws stay the same when another is added.
local space = {}

--- A number in [0, 1): FNV-1a over the key, then the finaliser of SplitMix64.
---@param seed integer
---@param number integer
---@param purpose string
---@return number
local function uniform(seed, number, purpose)
  local key, hash = ("%.0f %d %s"):format(seed, number, purpose), 0xcbf29ce484222325ULL
  for index = 1, #key do hash = bit.bxor(hash, key:byte(index)) * 0x100000001b3ULL end
  hash = bit.bxor(hash, bit.rshift(hash, 30)) * 0xbf58476d1ce4e5b9ULL
  hash = bit.bxor(hash, bit.rshift(hash, 27)) * 0x94d049bb133111ebULL
  return tonumber(bit.rshift(bit.bxor(hash, bit.rshift(hash, 31)), 11)) / 2 ^ 53
end

---@param value number
---@return integer rounded half away from zero
local function round(value) return value < 0 and 0 - math.floor(0.5 - value) or math.floor(value + 0.5) end

--- The least and the greatest value of a range.
---@param entry lab.Hyperparameter
---@return number, number
function space.bounds(entry)
  if not entry.base then return entry.minval, entry.maxval end
  local first, last = entry.base ^ entry.minval, entry.base ^ entry.maxval
  return math.min(first, last), math.max(first, last)
end

---@param entry lab.Hyperparameter
---@param share number from 0 to 1
---@return any
local function draw(entry, share)
  if entry.type == "const" then return entry.val end
  if entry.vals then return entry.vals[math.floor(share * #entry.vals) + 1] end
  if entry.type == "int" then return entry.minval + math.floor(share * (entry.maxval - entry.minval + 1)) end
  local value = entry.minval + share * (entry.maxval - entry.minval)
  return entry.base and entry.base ^ value or value
end

---@param entry lab.Hyperparameter
---@return integer
local function grid_count(entry)
  local count = entry.vals and #entry.vals or entry.count or 1
  return entry.type == "int" and math.floor(math.min(count, entry.maxval - entry.minval + 1)) or count
end

---@param entry lab.Hyperparameter
---@param index integer from 0
---@return any
local function grid_value(entry, index)
  if entry.type == "const" then return entry.val end
  if entry.vals then return entry.vals[index + 1] end
  local count, width = grid_count(entry), entry.maxval - entry.minval
  local value = count == 1 and entry.minval + width / 2 or index == count - 1 and entry.maxval
    or entry.minval + index * width / (count - 1)
  return entry.type == "int" and round(value) or entry.base and entry.base ^ value or value
end

---@param hyperparameters lab.Hyperparameter[]
---@return number
function space.grid_size(hyperparameters)
  local size = 1
  for _, entry in ipairs(hyperparameters) do size = size * grid_count(entry) end
  return size
end

---@param config lab.ExperimentConfig
---@param number integer from 1
---@return table<string, any> values by name
---@return integer seed of the trial
function space.trial(config, number)
  local seed, values, rest = config.reproducibility.experiment_seed, {}, number - 1
  for index = #config.hyperparameters, 1, -1 do
    local entry = config.hyperparameters[index]
    if config.searcher.name == "grid" then
      values[entry.name], rest = grid_value(entry, rest % grid_count(entry)), math.floor(rest / grid_count(entry))
    else
      values[entry.name] = draw(entry, uniform(seed, number, entry.name))
    end
  end
  values.global_batch_size = values.global_batch_size and round(values.global_batch_size)
  return values, math.floor(uniform(seed, number, "") * 2 ^ 31)
end

return space
