-- Groups runs that differ only in their seed, and averages their results.
local errors = require("dl.errors")
local json = require("dl.train.json")
local summaries = require("cli.compare.summaries")

---@class compare.Statistic
---@field n integer the runs that have the result
---@field mean number?
---@field std number? the sample deviation, from two runs on

---@class compare.Group
---@field runs compare.Run[]
---@field settings table<string, string|number|boolean>
---@field results table<string, compare.Statistic>

---@class compare.Table
---@field settings string[] the names of those that differ
---@field results string[]
---@field groups compare.Group[]
---@field notes string[]

--- Splits a run's settings into those that define its group, and its seeds.
---@param run compare.Run
---@param ignored table<string, boolean>
---@return table<string, any> settings
---@return table<string, any> seeds with what else may tell the runs of a group apart
local function split(run, ignored)
  local settings, seeds = {}, {}
  for name, value in pairs(run.settings) do
    if name:find("%f[%a]seed$") or ignored[name] then
      seeds[name] = value
    elseif ignored[name] == nil then
      settings[name] = value
    end
  end
  return settings, seeds
end

---@param runs compare.Run[]
---@param name string
---@return compare.Statistic
local function statistic(runs, name)
  local n, mean, squares = 0, 0, 0
  for _, run in ipairs(runs) do
    local value = run.results[name]
    if value then
      local step = value - mean
      n = n + 1
      mean = mean + step / n
      squares = squares + step * (value - mean)
    end
  end
  return { n = n, mean = n > 0 and mean or nil, std = n > 1 and math.sqrt(squares / (n - 1)) or nil }
end

--- The names of the settings whose value is not the same in all groups.
---@param groups compare.Group[]
---@return string[]
local function differing(groups)
  local names, first = {}, groups[1].settings
  for _, group in ipairs(groups) do
    for _, settings in ipairs({ first, group.settings }) do
      for name in pairs(settings) do names[name] = names[name] or group.settings[name] ~= first[name] or nil end
    end
  end
  return errors.names_in(names)
end

---@param groups compare.Group[]
---@param names string[]
local function sort(groups, names)
  table.sort(groups, function(first, second)
    for _, name in ipairs(names) do
      local a, b = first.settings[name], second.settings[name] ---@type any, any
      if type(a) ~= type(b) then return type(a) < type(b) end
      if a ~= b then return type(a) == "boolean" and b or type(a) ~= "boolean" and a < b end
    end
    return false
  end)
end

--- Puts the data's path, where a run has one, beside the start of their hash.
---@param groups compare.Group[]
local function name_data(groups)
  local names = {}
  for _, group in ipairs(groups) do
    local hash, path = group.settings.data_hash, group.runs[1].settings.data
    if hash ~= nil then
      local short = tostring(hash):sub(1, 8)
      names[hash] = names[hash] or path and ("%s (%s)"):format(short, path) or short
      group.settings.data_hash = names[hash]
    end
  end
end

---@param runs compare.Run[] at least one
---@param results string[] the names of those to average
---@param ignore string[] further settings that do not part groups
---@return compare.Table
return function(runs, results, ignore)
  local ignored, groups, by_settings, by_seeds, notes = {}, {}, {}, {}, {}
  for _, name in ipairs(summaries.INCIDENTAL) do ignored[name] = false end
  for _, name in ipairs(ignore) do ignored[name] = true end
  for _, run in ipairs(runs) do
    local settings, seeds = split(run, ignored)
    local key = json.encode(settings)
    if not by_settings[key] then
      by_settings[key] = { runs = {}, settings = settings, results = {} }
      groups[#groups + 1] = by_settings[key]
    end
    table.insert(by_settings[key].runs, run)
    local seeded = next(seeds) and key .. json.encode(seeds)
    if by_seeds[seeded] then
      notes[#notes + 1] = ("%s has the settings and the seed of %s, and both count"):format(run.path, by_seeds[seeded])
    elseif seeded then
      by_seeds[seeded] = run.path
    end
  end
  for _, group in ipairs(groups) do
    for _, name in ipairs(results) do group.results[name] = statistic(group.runs, name) end
  end
  local names = differing(groups)
  sort(groups, names)
  name_data(groups)
  return { settings = names, results = results, groups = groups, notes = notes }
end
