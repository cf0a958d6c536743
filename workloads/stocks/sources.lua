-- Reads what --data names: the original's .npz file, a price CSV, or a folder of those. Without it, makes up bars.
local dl = require("dl")
local errors = require("dl.errors")
local times = require("workloads.stocks.times")
local windows = require("workloads.stocks.windows")

local sources = {}

local LIKE_A_SPLIT = 1.8 -- a ratio of neighbouring closes; 2 for 1, less a large move on that day

---@param name string
---@param source string
---@param bars table<string, dl.Tensor>
---@param features string[]
---@return stocks.Series
local function make_series(name, source, bars, features)
  local columns = {}
  for index, feature in ipairs(features) do
    columns[index] = bars[feature]
    if not columns[index]:eq(columns[index]):any():item() then
      errors.raise("%s has no %s in any row; train without it, as with --features close", source, feature)
    end
  end
  return { name = name, source = source, time = bars.time:tolist(), rows = dl.stack(columns, { dim = 1 }) }
end

--- Random walks: five days of minute bars for each of three shares. The seed is fixed, so that these are one data set.
---@param features string[]
---@return stocks.Series[]
local function generate(features)
  local MONDAY_0931, DAYS, MINUTES = 1704101460, 5, 390
  local state, list, wide = dl.get_rng_state(), {}, { dtype = "float64" }
  dl.manual_seed(1)
  local time = (dl.arange(DAYS, wide):unsqueeze(1) * 86400 + dl.arange(MINUTES, wide) * 60 + MONDAY_0931):flatten()
  for index, level in ipairs({ 40, 100, 250 }) do
    local close = (dl.randn({ DAYS * MINUTES }, wide) * 1e-3):cumsum(0):exp() * level
    local bars = { time = time, open = close * 0.9999, high = close * 1.001, low = close * 0.999, close = close,
      volume = (dl.randn({ DAYS * MINUTES }, wide) + 9):exp():floor() }
    list[index] = make_series("generated " .. index, "the generated bars", bars, features)
  end
  dl.set_rng_state(state)
  return list
end

---@param path string
---@param flags table<string, any>
---@param features string[]
---@return stocks.Series
local function read_csv(path, flags, features)
  local ok, bars, warnings = pcall(dl.io.load_prices, path,
    { date_order = flags.date_order, decimal = flags.decimal, quiet = true })
  if not ok then
    local message = tostring(bars):match("load: (.*)") or tostring(bars)
    errors.raise("%s", message:gsub("; set (d[%l_]+ to )", "; set --%1"))
  end
  for _, warning in ipairs(warnings) do
    if not warning:find("NaN stands in$") then dl.train.warn("%s", warning) end
  end
  return make_series(path:match("[^/]*$"):gsub("%.%a+$", ""), path, bars, features)
end

--- The folder's files of the first kind that it has.
---@param folder string
---@return string[]?
local function files_in(folder)
  local names = dl.io.list_directory(folder)
  for _, pattern in ipairs({ "%.csv$", "^training_data%.npz$", "%.tsv$", "%.txt$" }) do
    local paths = {}
    for _, name in ipairs(names) do
      local path = folder:gsub("/+$", "") .. "/" .. name
      if name:lower():find(pattern) and not name:find("^[.~]") and dl.io.kind(path) == "file" then
        paths[#paths + 1] = path
      end
    end
    if #paths > 0 then return paths end
  end
end

--- The file, or the folder's files.
---@param path string
---@return string[]
local function files_at(path)
  if dl.io.kind(path) ~= "directory" then return { path } end
  local paths, example = files_in(path), ""
  if paths then return paths end
  for _, name in ipairs(dl.io.list_directory(path)) do
    local inner = path:gsub("/+$", "") .. "/" .. name
    local readable, found = pcall(files_in, inner)
    if readable and found and not name:find("^%.") then
      example = ", such as " .. inner
      break
    end
  end
  return errors.raise("%s holds no .csv file and no training_data.npz; name the folder that does%s", path, example)
end

--- x_train [n, window, features] as rows of the form's features, and y_train.
---@param path string
---@param form stocks.Form
---@return dl.Tensor x, dl.Tensor y
local function load_arrays(path, form)
  local x, y = dl.io.load(path, "x_train"):to("float64"), dl.io.load(path, "y_train"):to("float64")
  if x:dim() ~= 3 or x:size(2) < 1 or x:size(2) > 2 or y:numel() ~= x:size(0) then
    errors.raise("%s must hold x_train [n, bars, 2], of close and volume, and y_train [n]; it has [%s] and [%s]", path,
      table.concat(x:shape(), ", "), table.concat(y:shape(), ", "))
  end
  if x:size(1) ~= form.window then
    errors.raise("%s has windows of %d bars, not of %d; train with --window %d", path, x:size(1), form.window,
      x:size(1))
  end
  local features = table.concat(form.features, ",")
  if features ~= "close" and (features ~= "close,volume" or x:size(2) == 1) then
    errors.raise("%s does not hold %s; train with --features %s", path, features,
      x:size(2) == 1 and "close" or "close,volume")
  end
  return x:narrow(2, 0, #form.features), y:flatten()
end

--- Its windows are taken to be in order of time, each a bar after the last.
---@param path string
---@param form stocks.Form
---@return stocks.Data
local function read_npz(path, form)
  local x, y = load_arrays(path, form)
  local list, sums, span = windows.new(), x:sum({ dim = { 1, 2 } }):tolist(), form.window + form.horizon
  for index, target in ipairs(y:tolist()) do
    local sum = sums[index] + target
    if math.abs(sum) == math.huge then errors.raise("%s has an infinite value in window %d", path, index - 1) end
    if sum == sum then windows.add(list, (index - 1) * form.window, target, index, index + span - 1, 1) end
  end
  return { source = path, form = form, names = { path:match("[^/]*$") }, windows = list, latest = windows.new(),
    rows = x:reshape({ x:size(0) * form.window, #form.features }), possible = x:size(0), by_day = false,
    hash = dl.io.hash(x, dl.io.hash(y)) }
end

--- Refuses series that are all too short, and names those that are.
---@param list stocks.Series[]
---@param needed integer
local function check_lengths(list, needed)
  local short, longest = {}, list[1]
  for _, series in ipairs(list) do
    if #series.time < needed then short[#short + 1] = series end
    if #series.time > #longest.time then longest = series end
  end
  if #short == #list then
    errors.raise("%s is shorter than the window: it has %d bars, and %d are needed%s; give a longer series, or "
      .. "train with a smaller --window", longest.source, #longest.time, needed, #list > 1 and " (none has more)" or "")
  elseif #short > 0 then
    dl.train.warn("%d of %d series are shorter than the window and go unused; the first is %s, with %d bars of %d",
      #short, #list, short[1].source, #short[1].time, needed)
  end
end

--- Names the first close that jumps as at a split, which would swamp the scaling and the errors.
---@param list stocks.Series[]
local function warn_of_jumps(list)
  local count, first = 0, nil
  for _, series in ipairs(list) do
    local closes = series.rows:select(1, 0):tolist()
    for index = 2, #closes do
      local before, after = closes[index - 1], closes[index]
      if math.min(before, after) > 0 and math.max(before / after, after / before) >= LIKE_A_SPLIT then
        count = count + 1
        first = first or ("%s goes from %g to %g on %s"):format(series.source, before, after,
          times.moment(series.time[index]))
      end
    end
  end
  if not first then return end
  dl.train.warn("the close of %s%s; if that is a split or a slip, give adjusted prices", first,
    count > 1 and (", the first of %d such jumps"):format(count) or "")
end

---@param list stocks.Series[]
---@return string first, string last
local function period_of(list)
  local first, last = math.huge, -math.huge
  for _, series in ipairs(list) do
    first, last = math.min(first, series.time[1]), math.max(last, series.time[#series.time])
  end
  return times.moment(first), times.moment(last)
end

---@param flags table<string, any>
---@param form stocks.Form
---@return stocks.Data
local function read(flags, form)
  local list = {}
  if flags.data then
    local paths = files_at(flags.data)
    if paths[1]:lower():find("%.npz$") then return read_npz(paths[1], form) end
    for index, path in ipairs(paths) do list[index] = read_csv(path, flags, form.features) end
  else
    list = generate(form.features)
    dl.printf("No --data given: using generated bars")
  end
  check_lengths(list, form.window + (flags.predict and 0 or form.horizon))
  local data = windows.of_series(list, form, flags.data or "the generated bars")
  dl.printf("Read %d bars of %d series, %s apart, from %s to %s", data.rows:size(0), #list,
    times.duration(data.interval), period_of(list))
  warn_of_jumps(list)
  return data
end

--- Reads onto the CPU, and says how many windows are dropped.
---@param flags table<string, any>
---@param form stocks.Form
---@return stocks.Data
function sources.read(flags, form)
  local data = dl.with_device("cpu", read, flags, form)
  if data.possible == 0 then return data end
  local kept = #data.windows.starts
  dl.printf("Windows: %d, of which %d are dropped for gaps and %d are kept", data.possible, data.possible - kept, kept)
  return data
end

return sources
