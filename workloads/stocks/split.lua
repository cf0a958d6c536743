-- Splits windows by time into training, validation and test, so that no bar is in two parts.
local dl = require("dl")
local errors = require("dl.errors")
local windows = require("workloads.stocks.windows")

local DAY, HELD_OUT = 86400, 0.2 -- for validation, and again for the test

--- The distinct multiples of `unit` at or below the times, or without a unit the distinct times, sorted.
---@param times number[]
---@param unit number?
---@return number[]
local function distinct(times, unit)
  local seen, list = {}, {}
  for _, time in ipairs(times) do
    if unit then time = math.floor(time / unit) * unit end
    if not seen[time] then seen[time], list[#list + 1] = true, time end
  end
  table.sort(list)
  return list
end

--- Whole days where there are three. Otherwise the windows that would straddle a cut make a gap.
---@param data stocks.Data
---@return number validation, number test the times at which these parts begin
local function find_cuts(data)
  local moments, gap = data.by_day and distinct(data.windows.begins, DAY) or {}, 0
  if #moments < 3 then moments, gap = distinct(data.windows.begins), data.form.window + data.form.horizon - 1 end
  local needed = gap > 0 and 2 * gap + 4 or 3 -- a scaling takes two training windows
  if #moments == 0 then
    errors.raise("%s has no window without a gap: each needs %d bars in a row%s, and the one %d after them. A smaller "
      .. "--window may fit", data.source, data.form.window, data.by_day and " in one day" or "", data.form.horizon)
  elseif #moments < needed then
    errors.raise("%s is too short to split by time: it has windows at %d times, and %d are needed, so that training, "
      .. "validation and test share no bar. Give at least %d more bars, or a smaller --window", data.source, #moments,
      needed, needed - #moments)
  end
  local share = math.max(1, math.floor(HELD_OUT * (#moments - 2 * gap) + 0.5))
  return moments[#moments - 2 * share - gap + 1], moments[#moments - share + 1]
end

---@param data stocks.Data
---@return table<"train"|"validation"|"test", stocks.Windows> parts
---@return table<string, integer> counts
return function(data)
  local all, validation_cut, test_cut = data.windows, find_cuts(data)
  local parts = { train = windows.new(), validation = windows.new(), test = windows.new() }
  for index, begins in ipairs(all.begins) do
    local ends = all.ends[index]
    local part = begins >= test_cut and parts.test or ends < validation_cut and parts.train
      or begins >= validation_cut and ends < test_cut and parts.validation
    if part then windows.add(part, all.starts[index], all.targets[index], begins, ends, all.series[index]) end
  end
  local counts = { possible = data.possible, kept = #all.starts }
  for _, name in ipairs({ "train", "validation", "test" }) do
    counts[name] = #parts[name].starts
    if counts[name] == 0 then
      errors.raise("%s leaves no %s windows when it is split by time; give more bars", data.source, name)
    end
  end
  local between = counts.kept - counts.train - counts.validation - counts.test
  dl.printf("Split %s: %d train, %d validation, %d test%s", data.interval and "by time" or "in order", counts.train,
    counts.validation, counts.test, between > 0 and (", and %d left out between them"):format(between) or "")
  return parts, counts
end
