-- Finds run folders, and reads the settings and results of each.
local dl = require("dl")
local json = require("dl.train.json")

local MOST_DEPTH, MOST_BYTES = 3, 16 * 2 ^ 20

-- Beside its results, a summary holds these.
local NO_RESULTS = { format_version = true, metrics_lines = true, ranks = true, settings = true, threads = true }

---@class compare.Run
---@field path string
---@field settings table<string, string|number|boolean> by dotted names, with `script`, `ranks` and `data_hash`
---@field results table<string, number> by dotted names

---@class compare.Search
---@field runs compare.Run[]
---@field problems string[] a line for each folder that is left out
---@field repeats string[] a line for each that is the same run as another
---@field paths table<string, string> of the runs, by the text of their summaries

--- Adds `value` to `flat`: the fields of an object under dotted names, and a list as its JSON.
---@param flat table<string, any>
---@param name string
---@param value any
local function flatten(flat, name, value)
  if type(value) ~= "table" then
    flat[name] = value
  elseif value[1] ~= nil then
    flat[name] = json.encode(value)
  else
    for key, item in pairs(value) do flatten(flat, name .. "." .. key, item) end
  end
end

---@param folder string
---@param summary table
---@return compare.Run
local function run_of(folder, summary)
  if type(summary.settings) ~= "table" then error("summary.json is damaged: it lacks its settings", 0) end
  local settings, fields, results = {}, {}, {}
  for name, value in pairs(summary.settings) do flatten(settings, tostring(name), value) end
  for _, name in ipairs({ "data_hash", "precision", "ranks" }) do flatten(settings, name, summary[name]) end
  settings.script = settings.script or tostring(summary.command):sub(1, 4096):match("%f[^/ ']([^/ ']+%.lua)")
  for name, value in pairs(summary) do
    if not NO_RESULTS[name] then flatten(fields, name, value) end
  end
  for name, value in pairs(fields) do results[name] = type(value) == "number" and value or nil end
  return { path = folder, settings = settings, results = results }
end

---@param search compare.Search
---@param folder string
local function read_run(search, folder)
  local text = dl.io.read_text(folder .. "/summary.json")
  if #text > MOST_BYTES then error("summary.json is larger than 16 MB", 0) end
  if search.paths[text] then
    table.insert(search.repeats, ("%s is the same run as %s, and counts once"):format(folder, search.paths[text]))
    return
  end
  table.insert(search.runs, run_of(folder, json.decode_format(text, "summary.json", "dlrun summary", 1)))
  search.paths[text] = folder
end

local visit

--- Takes the run in `folder`, or those below it. Raises if it is left out.
---@param search compare.Search
---@param folder string
---@param depth integer
local function take(search, folder, depth)
  local kind = dl.io.kind(folder)
  if kind ~= "directory" then error(kind and "it is not a folder" or "there is no such folder", 0) end
  if dl.io.kind(folder .. "/summary.json") then return read_run(search, folder) end
  if dl.io.kind(folder .. "/run.json") or dl.io.kind(folder .. "/metrics.jsonl") then
    error("it has not finished; if it has stopped, --resume goes on", 0)
  end
  if depth == MOST_DEPTH then error(("it is no run, and the search ends %d folders down"):format(MOST_DEPTH), 0) end
  local searched = false
  for _, name in ipairs(dl.io.list_directory(folder)) do
    if name:sub(1, 1) ~= "." and dl.io.kind(folder .. "/" .. name) ~= "file" then
      searched = true
      visit(search, folder .. "/" .. name, depth + 1)
    end
  end
  if not searched then error("it holds no run", 0) end
end

---@param search compare.Search
---@param folder string
---@param depth integer
function visit(search, folder, depth)
  local ok, problem = pcall(take, search, folder, depth)
  if ok then return end
  local cause = tostring(problem):gsub("^[^\n]-%.lua:%d+: ", "")
  table.insert(search.problems, ("%s is left out: %s"):format(folder, cause))
end

---@param folders string[] run folders, or folders of them
---@return compare.Search
return function(folders)
  local search = { runs = {}, problems = {}, repeats = {}, paths = {} }
  for _, folder in ipairs(folders) do visit(search, (folder:gsub("(.)/+$", "%1")), 0) end
  return search
end
