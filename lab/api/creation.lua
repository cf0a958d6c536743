-- Makes an experiment from a configuration and a copy of its code, or says what it would be.
local base64 = require("lab.base64")
local brackets_of = require("lab.search.brackets")
local command = require("lab.experiments.command")
local disk = require("lab.disk")
local json = require("dl.train.json")
local refuse = require("lab.refuse")
local space = require("lab.search.space")
local system = require("lab.system")

local creation = { MOST_FILES = 10000, MOST_BYTES = 2 ^ 26 }

---@class lab.CodeFile
---@field path string
---@field content string in Base64
---@field executable boolean?

--- Refuses files that are too many or too large, or that would land outside their folder or on each other.
---@param files lab.CodeFile[]
---@return table<string, string> kinds by path: "file" or "folder"
function creation.check_files(files)
  local kinds, bytes = {}, 0
  if #files > creation.MOST_FILES then refuse(413, "the code may have at most %d files", creation.MOST_FILES) end
  if files[1] == nil and next(files) then refuse(400, "files must be a list") end
  for _, file in ipairs(files) do
    if type(file) ~= "table" or type(file.path) ~= "string" or type(file.content) ~= "string" then
      refuse(400, "each of the files needs a path and a content")
    end
    local path, shown = "/" .. file.path .. "/", file.path:sub(1, 200)
    if #path > 1000 or path:find("%z") or path:find("/%.?%.?/") or path:find(("[^/]"):rep(256)) then
      refuse(400, "the file '%s' needs a relative path without . or .. in it, of at most 998 bytes", shown)
    end
    for after in file.path:gmatch("()/") do
      if kinds[file.path:sub(1, after - 1)] == "file" then refuse(400, "the file '%s' lies inside another", shown) end
      kinds[file.path:sub(1, after - 1)] = "folder"
    end
    if kinds[file.path] then refuse(400, "the path '%s' is given twice", shown) end
    kinds[file.path], bytes = "file", bytes + #file.content * 3 / 4 - 2
  end
  if bytes > creation.MOST_BYTES then refuse(413, "the code may have at most %d MB", creation.MOST_BYTES / 2 ^ 20) end
  return kinds
end

--- Writes checked files into a new hidden folder of the lab, and has `keep` move that to its place.
---@param lab lab.Lab
---@param files lab.CodeFile[]
---@param keep fun(staged: string): any runs in a transaction
---@return any result of `keep`
function creation.with_files(lab, files, keep)
  local staged = lab:path(".new-%s", disk.random_name())
  local ok, result = pcall(function()
    disk.make_folder(staged)
    for _, file in ipairs(files) do
      local bytes = base64.decode(file.content) or refuse(400, "the content of '%s' is not Base64", file.path)
      disk.write(staged .. "/" .. file.path, bytes, file.executable == true)
    end
    return lab.database:transaction(keep, staged)
  end)
  disk.remove(staged)
  return ok and result or error(result, 0)
end

--- Why the entrypoint cannot run, if so.
---@param config lab.ExperimentConfig
---@param kinds table<string, string> of the code's paths
---@param notes string[]
---@return string?
local function entrypoint_obstacle(config, kinds, notes)
  local script = require("lab.config.experiment").script(config)
  local line = table.concat(config.entrypoint, " ")
  if line:find("^[%w_.]+:[%w_.]+$") or line:find("determined%.launch") then
    return ("'%s' needs Determined's Python harness (%s), which is not supported. Name a script in its place, as in "
      .. "--config entrypoint=train.lua"):format(line:sub(1, 100), line:find(" ") and "its launchers"
      or "trial classes")
  elseif script and script:find("^/") then
    notes[#notes + 1] = script .. " is not a part of the code's copy, so later changes to it reach the trials"
  elseif script and kinds[script:gsub("^%./", "")] ~= "file" then
    return ("the code has no file %s; name the folder that holds it after the configuration"):format(script)
  end
end

--- The trials that a search starts with, or all of them if none turns out invalid.
---@param config lab.ExperimentConfig
---@param brackets lab.Bracket[]
---@return table[]
local function planned_trials(config, brackets)
  local list = {}
  for number = 1, config.searcher.max_trials do
    local values, seed = space.trial(config, number)
    list[number] = { number = number, seed = seed, hyperparameters = json.map(values) }
  end
  list[1].command = command.words(config, { values = list[1].hyperparameters, seed = list[1].seed,
    length = brackets[1].rungs[1], out = "OUT" })
  return list
end

---@param lab lab.Lab
---@param user lab.User
---@param parameters table as docs/lab-api.md lists them
---@return table
function creation.create(lab, user, parameters)
  local reader, files = require("lab.config.reader"), parameters.files or {}
  local config, notes, root = require("lab.config.experiment").read(parameters.config,
    (parameters.config_name or "config.yaml"):sub(1, 1000):gsub("^$", "config.yaml"), parameters.overrides,
    tonumber(disk.random_name():sub(1, 7), 16) --[[@as integer]])
  local searcher, obstacles = config.searcher, {}
  local problem = entrypoint_obstacle(config, creation.check_files(files), notes)
  if problem then obstacles[1] = reader.about(root, "entrypoint", problem) end
  local pool, obstacle, key = require("lab.jobs.pools").choose(lab, config, config.resources.slots_per_trial)
  obstacles[#obstacles + 1] = obstacle and reader.about(root, key or "resources.slots_per_trial", obstacle)
  local name = config.name or config.description and config.description:match("^[^\n]*"):sub(1, 200)
    or (parameters.config_name or "experiment"):match("([^/]*)$"):gsub("%.%a+$", ""):sub(1, 200)
  if parameters.dry_run then
    local brackets = brackets_of(searcher)
    return { name = name, searcher = searcher, pool = pool, slots_per_trial = config.resources.slots_per_trial,
      seed = config.reproducibility.experiment_seed, brackets = brackets, trials = planned_trials(config, brackets),
      notes = notes, obstacles = obstacles }
  end
  if obstacles[1] then refuse(400, "%s", obstacles[1]) end
  local text = reader.with_overrides(parameters.config, parameters.overrides)
  return creation.with_files(lab, files, function(staged)
    local id = lab.database:insert("experiments", { owner = user.name, name = name,
      description = config.description or "", labels = json.encode(config.labels or {}),
      state = parameters.paused and "PAUSED" or "ACTIVE", stirred = not parameters.paused, searcher = searcher.name,
      metric = searcher.metric, smaller_is_better = searcher.smaller_is_better, counter = command.counter(searcher),
      max_trials = searcher.max_trials, pool = pool, created = system.now(), config = json.encode(config),
      config_text = text,
      base_environment = parameters.environment and json.encode(parameters.environment) })
    local code = lab:path("experiments/%d/code", id)
    disk.remove(code) -- of a creation that was cut short
    disk.make_parents(code)
    assert(os.rename(staged, code))
    return { id = id, notes = notes }
  end)
end

return creation
