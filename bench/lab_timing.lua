-- Prints the tables of bench/lab. The status is 1 if anything misses its target.
package.path = (arg[0]:match("^(.*)/bench/[^/]*$") or ".") .. "/?.lua;" .. package.path
local Lab = require("lab")
local api = require("lab.api")
local disk = require("lab.disk")
local fill = require("spec.lab.fill")
local json = require("dl.train.json")
local system = require("lab.system")

local RUNS, TARGET = 5, 0.3 -- seconds
local MEMORY_TARGET = 30e6 -- bytes
local USER = { name = system.account(), admin = true }

--- Three ways to hold 1,000 trials and a million points. Each experiment is its trials and the points of each.
local SHAPES = {
  { name = "One search", experiments = function() return { { 1000, 1000 } } end },
  { name = "1,000 experiments", experiments = function()
    local list = {}
    for index = 1, 1000 do list[index] = { 1, 1000 } end
    return list
  end },
  { name = "One long trial", experiments = function() return { { 1, 1e6 }, { 999, 2 } } end },
}

local COMMANDS = { "experiment list", "experiment list --json", "experiment list-trials 1",
  "experiment list-trials 1 --json", "experiment list-checkpoints 1", "experiment describe 1", "trial describe 1" }

--- The parameters of the routes that need some.
local PARAMETERS = {
  ["GET /comparison"] = { experiment = 1 },
  ["POST /experiments"] = { config = "{entrypoint: 'true', searcher: {name: single, metric: loss}}", paused = true },
  ["PATCH /experiments/:id"] = { notes = "timed" },
}

---@param folder string
---@param shape table
---@return lab.Lab
local function make(folder, shape)
  local lab = Lab.open(folder, { starts_manager = false })
  if lab.database:value("SELECT count(*) FROM experiments") > 0 then error(folder .. " holds experiments", 0) end
  disk.write(lab:path("settings.yaml"), "pool: local\n")
  lab.database:transaction(function()
    for _, sizes in ipairs(shape.experiments()) do fill(lab, USER, sizes[1], sizes[2], true) end
  end)
  return lab
end

---@param action fun(run: integer)
---@param runs integer?
---@return number seconds the median
local function time(action, runs)
  local times = {}
  for run = 1, runs or RUNS do
    local start = system.clock()
    action(run)
    times[run] = system.clock() - start
  end
  table.sort(times)
  return times[math.ceil(#times / 2)]
end

---@param lab lab.Lab
---@param method string
---@param path string
---@param parameters table?
---@return table
local function call(lab, method, path, parameters)
  local result, _, message = api.call(lab, USER, method, path, parameters)
  if not result then error(("%s %s: %s"):format(method, path, message), 0) end
  json.encode(result)
  return result
end

--- The path that stands for a route that reads experiments, or nil for any other.
---@param route lab.Route
---@return string?
local function reading_path(route)
  local subject = route[2]:match("^/(%a+)")
  if route[1] ~= "GET" or route[2]:find("[:$*]") and not (" experiments trials checkpoints"):find(" " .. subject) then
    return nil
  end
  return (route[2]:gsub(":id", "1"):gsub("%*path", subject == "trials" and "summary.json" or "checkpoint.safetensors"))
end

--- The routes that change something, on paused experiments of 1,000 trials, and last the deletion of experiment 1.
---@param lab lab.Lab
---@param record fun(name: string, seconds: number)
local function time_changes(lab, record)
  local made = {}
  record("POST /experiments", time(function(run)
    made[run] = call(lab, "POST", "/experiments", PARAMETERS["POST /experiments"]).id
  end))
  record("PATCH /experiments/:id", time(function()
    call(lab, "PATCH", "/experiments/1", PARAMETERS["PATCH /experiments/:id"])
  end))
  for _, verb in ipairs({ "activate", "pause", "cancel", "kill" }) do
    record("POST /experiments/:id/" .. verb, time(function(run)
      call(lab, "POST", ("/experiments/%d/%s"):format(made[run], verb))
    end))
  end
  lab.database:run("UPDATE trials SET state = 'QUEUED', ended = NULL WHERE id <= ?", RUNS)
  record("POST /trials/:id/kill", time(function(run) call(lab, "POST", ("/trials/%d/kill"):format(run)) end))
  record("DELETE /experiments/:id", time(function() call(lab, "DELETE", "/experiments/1") end, 1))
end

---@param lab lab.Lab
---@param record fun(name: string, seconds: number)
---@param record_memory fun(name: string, bytes: number)
local function measure(lab, record, record_memory)
  local reads = {}
  for _, line in ipairs(COMMANDS) do
    local command = ("%s %s >/dev/null"):format(system.quote({ system.program }), line)
    record("dlrun " .. line, time(function()
      local status = os.execute(("DLR_LAB=%s %s"):format(system.quote({ lab.folder }), command))
      assert(status == 0 or status == true, command)
    end))
  end
  for _, route in ipairs(api.routes()) do
    local name, path = route[1] .. " " .. route[2], reading_path(route)
    if path then record(name, time(function() call(lab, "GET", path, PARAMETERS[name]) end)) end
    reads[#reads + 1] = path and { name = name, path = path, parameters = PARAMETERS[name] }
  end
  require("bench.lab_server").measure(lab, reads, { memory = record_memory,
    time = function(name, action, runs) record(name, time(action, runs)) end })
  time_changes(lab, record)
end

if arg[1] == "--fill" and arg[2] then
  make(arg[2], SHAPES[1])
  return
elseif arg[1] == "--pages" then
  measure = function(lab, record) require("bench.lab_pages")(lab, record, RUNS) end
elseif arg[1] then
  error("usage: bench/lab [--pages | --fill DIR]", 0)
end

local names, cells, headings, misses = {}, {}, {}, 0
for index, shape in ipairs(SHAPES) do
  local folder = ("%s/dlrun-bench-%s"):format(os.getenv("TMPDIR") or "/tmp", disk.random_name())
  headings[index] = shape.name
  local function fill_cell(name, text, is_miss)
    if not cells[name] then names[#names + 1], cells[name] = name, {} end
    cells[name][index], misses = is_miss and "**" .. text .. "**" or text, misses + (is_miss and 1 or 0)
  end
  local ok, problem = pcall(function()
    measure(make(folder, shape),
      function(name, seconds) fill_cell(name, ("%.0f ms"):format(1000 * seconds), seconds >= TARGET) end,
      function(name, bytes) fill_cell(name, ("%.1f MB"):format(bytes / 1e6), bytes >= MEMORY_TARGET) end)
  end)
  disk.remove(folder)
  if not ok then error(problem, 0) end
end
print(("| Median of %d | %s |\n| --- |%s"):format(RUNS, table.concat(headings, " | "), (" --- |"):rep(#SHAPES)))
for _, name in ipairs(names) do print(("| `%s` | %s |"):format(name, table.concat(cells[name], " | "))) end
print(("\n%d reached %.0f ms or %.0f MB, on %s."):format(misses, 1000 * TARGET, MEMORY_TARGET / 1e6,
  (disk.read("/proc/cpuinfo") or ""):match("model name%s*: ([^\n]*)") or "this CPU"))
os.exit(misses == 0 and 0 or 1)
