-- Finds run folders, and reads the settings and results of each.
local dl = require("dl")
local summaries = require("cli.compare.summaries")

local MOST_DEPTH = 3

---@class compare.Search
---@field runs compare.Run[]
---@field problems string[] a line for each folder that is left out
---@field repeats string[] a line for each that is the same run as another
---@field paths table<string, string> of the runs, by the text of their summaries

---@param search compare.Search
---@param folder string
local function read_run(search, folder)
  local text = dl.io.read_text(folder .. "/summary.json")
  if search.paths[text] then
    table.insert(search.repeats, ("%s is the same run as %s, and counts once"):format(folder, search.paths[text]))
    return
  end
  table.insert(search.runs, summaries.run_of(folder, summaries.decode(text)))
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
