-- What is said about a configuration: its notes, and the plan that --dry-run prints.
local KEYS = require("workloads.federated.keys")
local algorithms = require("workloads.federated.algorithms")
local dl = require("dl")
local errors = require("dl.errors")
local flatten = require("workloads.federated.experiment").flatten
local json = require("dl.train.json")
local log = require("workloads.federated.log")
local plato = require("workloads.federated.config.plato")
local unused = require("workloads.federated.config.unused")

local report = {}

--- Plato picks most methods by script, so a file alone can run as FedAvg when another was meant.
---@param configuration federated.Configuration
---@param chosen string
local function warn_of_other_algorithm(configuration, chosen)
  if chosen:find("%.lua$") then return end
  for _, name in ipairs(errors.names_in(plato.READ_BY)) do
    local algorithm = plato.READ_BY[name]
    if configuration.values[name] ~= nil and algorithm ~= chosen then
      return log.warning("%s: %s has no effect on %s; add --algorithm %s if you mean that", configuration.places[name],
        configuration.spellings[name], chosen, algorithm)
    end
  end
  if chosen ~= "fedavg" or not configuration.path or (configuration.places["algorithm.type"] or ""):find("^%-%-") then
    return
  end
  for _, algorithm in ipairs(algorithms.NAMES) do
    if algorithm ~= chosen and configuration.path:lower():match("[^/]*$"):find(algorithm, 1, true) then
      return log.warning("%s is named after %s but says fedavg; add --algorithm %s if you mean that",
        configuration.path, algorithm, algorithm)
    end
  end
end

--- Logs a line for each reason why keys have no effect.
---@param configuration federated.Configuration
---@param experiment federated.Experiment
function report.notes(configuration, experiment)
  local reasons, keys = {}, {}
  for _, setting in ipairs(configuration.moot) do
    local reason = plato.MOOT[setting.name]
    if not keys[reason] then reasons[#reasons + 1], keys[reason] = reason, { place = setting.place } end
    table.insert(keys[reason], setting.written)
  end
  for _, reason in ipairs(reasons) do
    log.info("%s: ignoring %s: %s", keys[reason].place, table.concat(keys[reason], " and "), reason)
  end
  if configuration.section then return end
  warn_of_other_algorithm(configuration, experiment.algorithm.type)
  for _, key in ipairs(unused(configuration.values, experiment)) do
    log.warning("%s: %s has no effect without %s", configuration.places[key.name], configuration.spellings[key.name],
      key.needs)
  end
  if configuration.values["data.data_path"] and not configuration.values["data.datasource"] then
    log.info("Taking %s to hold %s; --datasource names another data set", experiment.data.data_path,
      experiment.data.datasource)
  end
end

---@param value any
---@return string
local function shown(value) return type(value) == "table" and json.encode(value) or tostring(value) end

--- Prints each key that was given, as it was understood, with its place.
---@param configuration federated.Configuration
---@param experiment federated.Experiment
function report.keys(configuration, experiment)
  local values = flatten(experiment)
  local function row(name)
    if configuration.values[name] == nil or values[name] == nil then return end
    dl.printf("  %-54s # %s", name .. ": " .. shown(values[name]), configuration.places[name])
  end
  for _, key in ipairs(KEYS) do row(key[1]) end
  for _, name in ipairs(errors.names_in(experiment.algorithm.options)) do row("algorithm.options." .. name) end
end

---@param configuration federated.Configuration
---@param experiment federated.Experiment
---@param folder string for the results
function report.plan(configuration, experiment, folder)
  local data, trainer = experiment.data, experiment.trainer
  dl.printf("Data:     %s, divided by %s", data.generated and "generated like " .. data.datasource
    or data.datasource:find("%.lua$") and data.datasource or data.datasource .. " in " .. data.data_path, data.sampler)
  dl.printf("Training: %s, %s epoch(s) in batches of %d, %s at %g%s", trainer.model_name,
    experiment.algorithm.pattern == "constant" and trainer.epochs or "2 to " .. experiment.algorithm.max_local_epochs,
    trainer.batch_size, trainer.optimizer, experiment.parameters.optimizer.lr,
    trainer.lr_scheduler and " under " .. trainer.lr_scheduler or "")
  dl.printf("Stops:    after %d round(s)%s", trainer.rounds,
    trainer.target_accuracy and (", or at an accuracy of %g%%"):format(100 * trainer.target_accuracy) or "")
  dl.printf("Results:  %s\nKeys:", folder)
  report.keys(configuration, experiment)
  dl.printf("The configuration is valid. No data were read, and nothing was written.")
end

return report
