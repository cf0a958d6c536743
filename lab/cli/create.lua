-- `dlrun experiment create`.
local code = require("lab.cli.code")
local disk = require("lab.disk")
local experiment = require("lab.config.experiment")
local listings = require("lab.cli.listings")
local output = require("lab.cli.output")
local system = require("lab.system")

--- Without a folder: that of the entrypoint's script, which is looked for beside the configuration, in the folder above
--- it and here. For any other entrypoint, the configuration's.
---@param options table
---@param config lab.ExperimentConfig
---@return string? folder nil if there is nothing to copy
---@return string? prefix
local function default_code(options, config)
  local script, beside = experiment.script(config), options.config_file:match("^(.*)/") or "."
  if not script then return beside ~= "" and not beside:find("^/dev") and beside or nil end
  local prefix = script:gsub("^%./", ""):match("^.*/") or ""
  for _, root in ipairs((script:find("^/") or prefix:find("%.%.")) and {} or { beside, beside .. "/..", "." }) do
    if disk.kind(root .. "/" .. script) == "file" then return root .. "/" .. prefix, prefix end
  end
end

--- Warns of arguments that name a path from here, which trials will not find in the copy of the code.
---@param config lab.ExperimentConfig
---@param files lab.CodeFile[]
---@param notes string[]
local function note_paths(config, files, notes)
  local words, copied = { unpack(config.entrypoint, 2) }, {}
  for _, entry in ipairs(config.hyperparameters) do
    for _, value in ipairs(entry.vals or { entry.val }) do
      if type(value) == "string" then words[#words + 1] = value end
    end
  end
  for _, file in ipairs(files) do
    for after in (file.path .. "/"):gmatch("()/") do copied[file.path:sub(1, after - 1)] = true end
  end
  for _, word in ipairs(words) do
    local path = word:gsub("^%-[^=]*=?", ""):gsub("^%./", ""):gsub("/+$", "")
    local is_lost = path:find("^[^/]") and path ~= "." and not copied[path] and disk.kind(path)
    if is_lost then
      notes[#notes + 1] = ("trials run in the copy of the code, which lacks %s; if it is a path, write %s"):format(path,
        disk.real_path(path))
    elseif path:find("^~/") then
      notes[#notes + 1] = ("no shell reads %s, so ~ means nothing; write the path in full"):format(path)
    end
  end
end

---@param plan table
local function print_plan(plan)
  local searcher = plan.searcher
  local unit = searcher.max_length and searcher.max_length.unit or searcher.time_metric
  output.fields({ { "Experiment", plan.name },
    { "Searcher", ("%s, %d trial(s), for the %s %s"):format(searcher.name, searcher.max_trials,
      searcher.smaller_is_better and "least" or "greatest", searcher.metric) },
    { "Form", searcher.divisor and (searcher.stop_once and "stopping" or "promotion") },
    { "Seed", plan.seed }, { "Slots", ("%d a trial, in the pool %s"):format(plan.slots_per_trial, plan.pool) },
    { "First command", system.quote(plan.trials[1].command) } })
  listings.brackets(plan.brackets, unit)
  io.write("\n")
  output.table(listings.with_hyperparameters({ { "number" }, { "seed" } }, plan.trials), plan.trials)
  for _, obstacle in ipairs(plan.obstacles) do io.write("\nBefore it can run: ", output.plain(obstacle), "\n") end
end

---@param client lab.Client
---@param options table
---@return table result of the route
return function(client, options)
  local text, folder = code.read_config(options.config_file), options.dir
  local files, notes = {}, {}
  if folder then files, notes = code.gather(folder) end
  local config = experiment.read(text, options.config_file, options.config, 0)
  if not folder then
    local found, prefix = default_code(options, config)
    if found then files, notes = code.gather(found, prefix) end
  end
  note_paths(config, files, notes)
  local result = client:call("POST", "/experiments", { config = text, config_name = options.config_file, files = files,
    overrides = options.config, environment = client:environment(), paused = options.paused,
    dry_run = options.dry_run })
  for _, list in ipairs({ notes, result.notes }) do
    for _, note in ipairs(list) do io.stderr:write("Note: ", output.plain(note), "\n") end
  end
  if options.json then
    output.json(result)
  elseif options.dry_run then
    print_plan(result)
  else
    print("Created experiment " .. result.id)
  end
  return result
end
