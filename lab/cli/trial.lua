-- `dlrun trial`.
local errors = require("dl.errors")
local listings = require("lab.cli.listings")
local output = require("lab.cli.output")
local refuse = require("lab.refuse")

local ID = { "ID" }

---@param values table<string, any>
---@return string
local function spelt_out(values)
  local parts = {}
  for index, name in ipairs(errors.names_in(values)) do parts[index] = name .. "=" .. output.cell(values[name]) end
  return table.concat(parts, " ")
end

---@param client lab.Client
---@param options table
local function describe(client, options)
  local trial = client:call("GET", "/trials/" .. options.id)
  if options.metrics then return listings.metrics(client, options, { trial }) end
  if options.json then return output.json(trial) end
  if options.csv then return listings.trials(options, { trial }) end
  output.fields({ { "Trial", trial.id }, { "Experiment", trial.experiment_id }, { "State", trial.state },
    { "Waiting for", trial.reason }, { "Problem", trial.problem },
    { "Hyperparameters", spelt_out(trial.hyperparameters) },
    { "Seed", trial.seed }, { "Place", ("rung %d of bracket %d"):format(trial.rung, trial.bracket) },
    { "Best", trial.best_value and ("%s %s at %s %s"):format(trial.metric, output.cell(trial.best_value),
      trial.counter or "length", output.cell(trial.best_length)) },
    { "Latest", spelt_out(trial.latest) }, { "Restarts", trial.restarts },
    { "Duration", output.duration(trial.seconds) }, { "Folder", trial.folder } })
  if not trial.checkpoints[1] then return end
  io.write("\nCheckpoints, the best first:\n")
  output.table(listings.CHECKPOINT_COLUMNS, trial.checkpoints)
end

return require("lab.cli.verbs").subcommand("trial", "Looks at one trial of an experiment. See docs/lab.md.", {
  { "describe", "Show a trial.", arguments = ID, lists = true, run = describe,
    flags = { { "--metrics", "Show every value that it has reported." } } },
  { "logs", "Print its log.", arguments = ID, flags = output.LOG_FLAGS, run = function(client, options)
    local reader = { path = ("/trials/%d/log"):format(options.id), tail = options.tail }
    output.follow(options.follow, function() return output.log(client, reader) end)
  end },
  { "kill", "End it at once. The search goes on without it.", arguments = ID, run = function(client, options)
    print(("Trial %d is %s"):format(options.id, client:call("POST", ("/trials/%d/kill"):format(options.id)).state))
  end },
  { "download", "Copy one of its checkpoints.", arguments = ID,
    flags = { { "--best", "The best, which is the default." }, { "--latest", "The latest." },
      { "-o --output-dir DIR", "Default: checkpoints." } },
    run = function(client, options)
      local list = client:call("GET", "/trials/" .. options.id).checkpoints
      if options.latest then table.sort(list, function(a, b) return a.id > b.id end) end
      listings.download(client, (list[1] or refuse(404, "trial %d has no checkpoint", options.id)).id,
        options.output_dir)
    end },
})
