-- Takes a trial's metrics.jsonl into the database. A script may add to that file or write it anew, and a resumed one
-- may take lines back.
local curves = require("lab.store.curves")
local disk = require("lab.disk")
local dkjson = require("dkjson")
local errors = require("dl.errors")
local json = require("dl.train.json")
local sqlite = require("lab.store.sqlite")

local metrics = {}

local BLOCK, TAIL = 2 ^ 21, 256 -- bytes; a longer line than BLOCK is passed over
local MOST_NAMES, LONGEST_NAME = 256, 200
local NAN = 0 / 0
local PART_KEYS = { "fold", "trial", "part" }
local NO_METRIC = { format_version = true, fold = true, trial = true, part = true }
local OUR_NAMES = { batches = "step", epochs = "epoch", rounds = "round" }

--- The numbers of one line, by name. What JSON cannot hold, and so is null or Python's NaN or Infinity, is NaN.
---@param line string
---@return table<string, number>? values nil if the line is no JSON object
---@return string part such as "fold 2", or ""
function metrics.parse_line(line)
  if line:find("NaN", 1, true) or line:find("Infinity", 1, true) then
    line = line:gsub(":%s*%-?NaN", ":null"):gsub(":%s*%-?Infinity", ":null")
  end
  local ok, record = pcall(dkjson.decode, line, 1, NAN, nil)
  if not ok or type(record) ~= "table" then return nil, "" end
  local values, part = {}, ""
  for name, value in pairs(record) do
    if type(value) == "number" and type(name) == "string" and #name <= LONGEST_NAME and not NO_METRIC[name] then
      values[name] = math.abs(value) < math.huge and value or NAN
    end
  end
  for _, key in ipairs(PART_KEYS) do
    if type(record[key]) == "number" or type(record[key]) == "string" then
      part = (key .. " " .. record[key]):sub(1, LONGEST_NAME)
    end
  end
  return values, part
end

--- The searcher's metric along the trial. With parts, such as folds, it is the mean of their latest values.
---@param database lab.Database
---@param trial table
---@param name string
---@return { x: number[], y: number[] }
function metrics.course(database, trial, name)
  local parts, lengths, seen = curves.read(database, trial.id, { name = name }), {}, {}
  for _, part in ipairs(parts) do
    local x, y, count = {}, {}, 0
    for index, length in ipairs(part.x) do
      -- A script that only adds lines repeats some after a restart. The later ones stand.
      while count > 0 and x[count] >= length do x[count], y[count], count = nil, nil, count - 1 end
      count = count + 1
      x[count], y[count] = length, part.y[index]
    end
    if #parts == 1 then return { x = x, y = y } end
    for index, length in ipairs(x) do
      if not seen[length] then seen[length], lengths[#lengths + 1] = {}, length end
      table.insert(seen[length], { value = y[index], before = y[index - 1] })
    end
  end
  table.sort(lengths)
  local means, sum, count = {}, 0, 0
  for index, length in ipairs(lengths) do
    for _, change in ipairs(seen[length]) do
      sum, count = sum - (change.before or 0) + change.value, count + (change.before and 0 or 1)
    end
    means[index] = sum / count
  end
  return { x = lengths, y = means }
end

--- Stores the lines of `text`, and brings the trial's row up to date.
---@param database lab.Database
---@param experiment table
---@param trial table
---@param text string
local function store(database, experiment, trial, text)
  local latest, line_number = json.decode(trial.latest or "{}", "latest"), trial.metrics_lines
  local name_count, length, series, order = #errors.names_in(latest), trial.length, {}, {}
  for line in text:gmatch("([^\n]*)\n?") do
    local values, part = metrics.parse_line(line)
    if values then
      line_number = line_number + 1
      local counted = values[experiment.counter] or values[OUR_NAMES[experiment.counter]]
      counted = counted or experiment.counter == "" and (values.epoch or values.round or values.step or line_number)
      length = counted == counted and counted or length
      for _, name in ipairs(errors.names_in(values)) do
        if latest[name] == nil and (name_count < MOST_NAMES or name == experiment.metric) then
          name_count, latest[name] = name_count + 1, false
        end
        if latest[name] ~= nil then
          local key = name .. "\0" .. part
          if not series[key] then series[key], order[#order + 1] = {}, { key = key, name = name, part = part } end
          local numbers, value = series[key], values[name]
          numbers[#numbers + 1], numbers[#numbers + 2], numbers[#numbers + 3] = line_number, length or 0, value
          latest[name] = value == value and value
        end
      end
    end
  end
  for _, entry in ipairs(order) do curves.append(database, trial.id, entry.name, entry.part, series[entry.key]) end
  database:update("trials", trial, { metrics_lines = line_number, length = length or false,
    batches = latest.step or latest.batches or false, latest = json.encode(json.map(latest)) })
end

---@param database lab.Database
---@param experiment table
---@param trial table
---@return { x: number[], y: number[] } course
local function summarise(database, experiment, trial)
  local course, sign, best = metrics.course(database, trial, experiment.metric), experiment.smaller_is_better or -1, nil
  for index, value in ipairs(course.y) do
    if value == value and (not best or sign * value < sign * course.y[best]) then best = index end
  end
  local last = course.y[#course.y]
  database:update("trials", trial, { best_value = course.y[best] or false, best_length = course.x[best] or false,
    latest_value = last == last and last or false })
  return course
end

--- Reads what is new in the file, inside the caller's transaction.
---@param database lab.Database
---@param experiment table its row
---@param trial table its row, which is kept up to date
---@param path string
---@param is_final boolean the script has ended: read all, and a last line even without its end
---@return { x: number[], y: number[] } course as from metrics.course
---@return boolean is_behind whether more is left to read
function metrics.take(database, experiment, trial, path, is_final)
  local is_behind
  repeat
    local tail = trial.metrics_tail or ""
    local text = disk.read(path, trial.metrics_offset - #tail, #tail + BLOCK) or tail
    if text:sub(1, #tail) ~= tail then
      database:run("DELETE FROM curves WHERE trial_id = ?", trial.id)
      database:update("trials", trial, { metrics_generation = trial.metrics_generation + 1, metrics_lines = 0,
        metrics_offset = 0, metrics_tail = false, latest = false, length = false, batches = false })
      tail, text = "", disk.read(path, 0, BLOCK) or ""
    end
    local ending = #text
    is_behind = ending == #tail + BLOCK
    while ending > #tail and text:byte(ending) ~= 10 and (is_behind or not is_final) do ending = ending - 1 end
    if ending == #tail and is_behind then ending = #text end
    store(database, experiment, trial, text:sub(#tail + 1, ending))
    local new_tail = text:sub(math.max(1, ending - TAIL + 1), ending)
    database:update("trials", trial, { metrics_offset = trial.metrics_offset + ending - #tail,
      metrics_tail = sqlite.blob(new_tail) })
    trial.metrics_tail = new_tail
  until not (is_behind and is_final)
  return summarise(database, experiment, trial), is_behind
end

return metrics
