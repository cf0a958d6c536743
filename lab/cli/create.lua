-- `dlrun experiment create`.
local code = require("lab.cli.code")
local disk = require("lab.disk")
local listings = require("lab.cli.listings")
local output = require("lab.cli.output")
local system = require("lab.system")

--- Without a folder: that of the entrypoint's script, which is looked for beside the configuration, in the folder above
--- it and here. For any other entrypoint, the configuration's.
---@param options table
---@param text string
---@return string? folder nil if there is nothing to copy
---@return string? prefix
local function default_code(options, text)
  local experiment, beside = require("lab.config.experiment"), options.config_file:match("^(.*)/") or "."
  local script = experiment.script((experiment.read(text, options.config_file, options.config, 0)))
  if not script then return beside ~= "" and not beside:find("^/dev") and beside or nil end
  local prefix = script:gsub("^%./", ""):match("^.*/") or ""
  for _, root in ipairs((script:find("^/") or prefix:find("%.%.")) and {} or { beside, beside .. "/..", "." }) do
    if disk.kind(root .. "/" .. script) == "file" then return root .. "/" .. prefix, prefix end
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
  local text, folder, prefix = code.read_config(options.config_file), options.dir, nil
  if not folder then folder, prefix = default_code(options, text) end
  local files, notes = {}, {}
  if folder then files, notes = code.gather(folder, prefix) end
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
