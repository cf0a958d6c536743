-- `dlrun experiment`.
local listings = require("lab.cli.listings")
local output = require("lab.cli.output")
local refuse = require("lab.refuse")
local system = require("lab.system")

local ID = { "ID" }

---@param share number
---@return string
local function percent(share) return ("%d%%"):format(100 * share) end

local COLUMNS = { { "id" }, { "name" }, { "owner" }, { "state" }, { "searcher" }, { "trials" }, { "progress", percent },
  { "metric" }, { "best_value" }, { "created", output.time }, { "seconds", output.duration } }

---@param client lab.Client
---@param id integer
---@return table[]
local function trials_of(client, id) return client:call("GET", ("/experiments/%d/trials"):format(id)).trials end

--- Prints how an experiment has ended.
---@param experiment table
---@return integer status
local function conclude(experiment)
  local best = experiment.best_value and (": the best %s is %s, in trial %d"):format(experiment.metric,
    output.cell(experiment.best_value), experiment.best_trial_id)
  print(output.plain(("Experiment %d is %s%s"):format(experiment.id, experiment.state, best or "")))
  if experiment.problem then print(output.cell(experiment.problem)) end
  return experiment.state == "COMPLETED" and 0 or 1
end

--- A function that gives the experiment as it is now. When a pause begins it says so, or the wait would seem to hang.
---@param client lab.Client
---@param id integer
---@param is_waiting boolean?
---@return fun(): table
local function watcher(client, id, is_waiting)
  local state
  return function()
    local experiment = client:call("GET", "/experiments/" .. id)
    if is_waiting and experiment.state == "PAUSED" and state ~= "PAUSED" then
      io.stderr:write(("Experiment %d is PAUSED; waiting for `dlrun experiment activate %d`\n"):format(id, id))
    end
    state = experiment.state
    return experiment
  end
end

--- Prints the logs of all trials, each line after its trial's id.
---@param client lab.Client
---@param options table
---@return table experiment
local function print_logs(client, options)
  local readers, experiment, tail = {}, {}, options.tail
  local look = watcher(client, options.id, options.follow)
  output.follow(options.follow, function()
    experiment = look()
    for _, trial in ipairs(trials_of(client, options.id)) do
      if readers[trial.id] == nil then
        readers[trial.id] = { path = ("/trials/%d/log"):format(trial.id), tail = tail,
          prefix = ("[%d] "):format(trial.id) }
      end
      if readers[trial.id] and (trial.started or trial.ended) and output.log(client, readers[trial.id]) then
        readers[trial.id] = false
      end
    end
    tail = nil
    return experiment.ended
  end)
  return experiment
end

---@param client lab.Client
---@param options table
local function describe(client, options)
  local experiment, trials = client:call("GET", "/experiments/" .. options.id), trials_of(client, options.id)
  if options.metrics then return listings.metrics(client, options, trials) end
  if options.csv then return listings.trials(options, trials) end
  local best = client:call("GET", ("/experiments/%d/checkpoints"):format(options.id), { best = 1 }).checkpoints[1]
  best = best and client:call("GET", "/checkpoints/" .. best.id)
  if options.json then
    experiment.trials, experiment.best_checkpoint = trials, best
    return output.json(experiment)
  end
  local searcher = experiment.config.searcher
  output.fields({ { "Experiment", experiment.id }, { "Name", experiment.name },
    { "Description", experiment.description },
    { "Labels", table.concat(experiment.labels, ", ") }, { "Owner", experiment.owner },
    { "State", ("%s, %s done"):format(experiment.state, percent(experiment.progress)) }, { "Pool", experiment.pool },
    { "Created", output.time(experiment.created) }, { "Duration", output.duration(experiment.seconds) },
    { "Folder", experiment.folder }, { "Searcher", experiment.searcher } })
  listings.brackets(experiment.brackets, searcher.max_length and searcher.max_length.unit or searcher.time_metric)
  output.fields({ { "Best trial", experiment.best_value and ("%d, with %s %s"):format(experiment.best_trial_id,
    experiment.metric, output.cell(experiment.best_value)) }, { "Best checkpoint", best and best.folder } })
  io.write("\n")
  listings.trials(options, trials)
  for _, trial in ipairs(trials) do output.fields({ { "Trial " .. trial.id, trial.problem or trial.reason } }) end
end

---@param client lab.Client
---@param options table
---@return integer status
local function wait(client, options)
  local look, experiment = watcher(client, options.id, true), nil
  local deadline = system.clock() + (options.timeout or math.huge)
  output.follow(true, function()
    experiment = look()
    return experiment.ended or system.clock() >= deadline
  end)
  return conclude(assert(experiment))
end

---@param client lab.Client
local function manage(client)
  local lab, manager = client.lab or refuse(400, "a server has its own manager"), require("lab.manager")
  if manager.run(lab) then return end
  print("The lab has a manager; waiting to take over if it ends early")
  io.stdout:flush()
  output.follow(true, function() return not lab:has_work() or manager.run(lab) end)
end

---@param verb string
---@param help string
---@return lab.Verb
local function transition(verb, help)
  return { verb, help, arguments = ID, run = function(client, options)
    local experiment = client:call("POST", ("/experiments/%d/%s"):format(options.id, verb))
    print(("Experiment %d is %s"):format(options.id, experiment.state))
  end }
end

---@param verb string
---@param help string
---@return lab.Verb
local function archiving(verb, help)
  return { verb, help, arguments = ID, run = function(client, options)
    client:call("PATCH", "/experiments/" .. options.id, { archived = verb == "archive" })
  end }
end

return require("lab.cli.verbs").subcommand("experiment", "Runs and follows experiments. See docs/lab.md.", {
  { "create", "Start an experiment, with a copy of the code in DIR.", arguments = { "CONFIG_FILE", "DIR?" },
    flags = { { "--dry-run", "Check the configuration, and print the trials and rungs." },
      { "--config KEY=VALUE", "Override a key, as in searcher.max_trials=8." }, { "--paused", "Do not start it yet." },
      { "-f --follow", "Print its logs until it ends." }, { "--json", "Print JSON." } },
    run = function(client, options)
      local id = require("lab.cli.create")(client, options).id
      if id and options.follow then return conclude(print_logs(client, { id = id, follow = true })) end
    end },
  { "list ls", "List the experiments.", flags = { { "-a --all", "Archived ones too." } }, lists = true,
    run = function(client, options)
      output.list(options, COLUMNS, client:call("GET", "/experiments", { archived = options.all }).experiments)
    end },
  { "describe", "Show an experiment, its trials and its best checkpoint.", arguments = ID, lists = true,
    flags = { { "--metrics", "Show every value that its trials have reported." } }, run = describe },
  { "list-trials lt", "List its trials.", arguments = ID, lists = true,
    run = function(client, options) listings.trials(options, trials_of(client, options.id)) end },
  { "list-checkpoints lc", "List its checkpoints, the best first.", arguments = ID, lists = true,
    flags = { { "--best N", "Only the best N." } }, run = function(client, options)
      output.list(options, listings.CHECKPOINT_COLUMNS,
        client:call("GET", ("/experiments/%d/checkpoints"):format(options.id), { best = options.best }).checkpoints)
    end },
  { "config", "Print its configuration.", arguments = ID,
    flags = { { "--json", "As it was read, with the defaults." } },
    run = function(client, options)
      local experiment = client:call("GET", "/experiments/" .. options.id)
      if options.json then return output.json(experiment.config) end
      io.write(output.plain((experiment.config_text:gsub("\r\n", "\n"))))
    end },
  { "logs", "Print the logs of its trials.", arguments = ID, flags = output.LOG_FLAGS,
    run = function(client, options) print_logs(client, options) end },
  { "wait", "Wait for its end. The status is 0 if it completed.", arguments = ID,
    flags = { { "--timeout N", "Give up after N seconds." } }, run = wait },
  transition("pause", "Have its trials save and give up their slots."),
  transition("activate", "Go on after a pause."),
  transition("cancel", "End it, once its trials have saved."),
  transition("kill", "End it at once."),
  archiving("archive", "Hide an experiment that has ended from the list."),
  archiving("unarchive", "Show it in the list again."),
  { "delete", "Remove an experiment that has ended, with all its files.", arguments = ID,
    flags = { { "--yes", "Confirm it." } }, run = function(client, options)
      if not options.yes then refuse(400, "this removes experiment %d with its checkpoints; add --yes", options.id) end
      client:call("DELETE", "/experiments/" .. options.id)
    end },
  { "download", "Copy the best checkpoint of its best trial.", arguments = ID,
    flags = { { "--top-n N", "Of the best N trials." }, { "-o --output-dir DIR", "Default: checkpoints." } },
    run = function(client, options)
      local list, seen, left = client:call("GET", ("/experiments/%d/checkpoints"):format(options.id)).checkpoints, {},
        options.top_n or 1
      if not (list[1] and list[1].value) then refuse(404, "experiment %d has no validated checkpoint", options.id) end
      for _, checkpoint in ipairs(list) do
        if left > 0 and checkpoint.value and not seen[checkpoint.trial_id] then
          listings.download(client, checkpoint.id, options.output_dir)
          seen[checkpoint.trial_id], left = true, left - 1
        end
      end
    end },
  { "manage", "Be the lab's manager, or stand by for it, until no work is left.", run = manage },
})
