-- The command line: Plato's flags and those of every script here, and the experiment that they describe.
local algorithms = require("workloads.federated.algorithms")
local config = require("workloads.federated.config")
local data = require("workloads.federated.data")
local dl = require("dl")
local experiments = require("workloads.federated.experiment")
local log = require("workloads.federated.log")
local models = require("workloads.federated.models")
local report = require("workloads.federated.config.report")
local site_options = require("workloads.federated.sites.options")

local options = {}

---@type dl.FlagSet
options.FLAGS = {
  description = "Federated learning, as Plato runs it.",
  standard = { rounds = experiments.KEYS["trainer.rounds"].default },
  plain_errors = true,
  { "config", aliases = { "c" }, value_name = "FILE", help = "A configuration in Plato's YAML or TOML." },
  { "set", repeats = true, value_name = "KEY=VALUE", help = "Overrides a key, as in trainer.epochs=1. Repeatable." },
  { "dry_run", "bool", help = "Check the configuration, print the plan and exit." },
  { "algorithm", value_name = "NAME", help = table.concat(algorithms.NAMES, ", ") .. ", or a Lua file of your own." },
  { "data", help = "Where the data set is; or " .. table.concat(data.NAMES, ", ") .. ", a Lua file, or generated. "
    .. "Without it or a configuration, images are generated." },
  { "datasource", choices = data.NAMES, help = "Which data set it is. Default: the configuration's, or CIFAR10." },
  { "model", help = table.concat(models.NAMES, ", ") .. ", or a Lua file that returns your own." },
  { "out", help = "The folder for results. Default: one in results/ that is named after the experiment." },
  { "seed", "int", default = experiments.KEYS["general.seed"].default },
  { "batch_size", "int", min = 1, help = "Samples in a client's step." },
  { "resume", "bool", aliases = { "r" } },
  { "checkpoint_interval", "number", help = "The least time between checkpoints. Default: one each round." },
  { "log", aliases = { "l" }, choices = log.LEVELS, default = "info", help = "How much to print." },
  { "base", aliases = { "b" }, value_name = "DIR", help = "Goes before a configuration's data and result paths." },
  { "cpu", "bool", aliases = { "u" }, help = "The same as --device cpu." },
  { "download", "bool", aliases = { "d" }, help = "Fetch the data set if it is missing, and exit." },
  unpack(site_options.FLAGS),
}

-- Without a file.
local DEMONSTRATION = { ["parameters.optimizer.lr"] = 0.05, ["parameters.optimizer.momentum"] = 0.9 }
local KEY_OF_FLAG = { { "algorithm", "algorithm.type" }, { "model", "trainer.model_name" },
  { "rounds", "trainer.rounds" }, { "seed", "general.seed" }, { "base", "general.base_path" },
  { "datasource", "data.datasource" }, { "batch_size", "trainer.batch_size" } }

--- Whether --data says which data to use, and not where they are.
---@param text string
---@return boolean
local function names_source(text)
  for _, name in ipairs(data.NAMES) do
    if name:lower() == text:lower():gsub("[-_]", "") and not dl.io.kind(text) then return true end
  end
  return text:find("%.lua$") ~= nil
end

--- Puts the flags that stand for keys into the configuration.
---@param flags table
---@param given table<string, boolean>
---@param configuration federated.Configuration
local function override(flags, given, configuration)
  local values = configuration.values
  local function set(flag, key, value)
    values[key], configuration.places[key], configuration.spellings[key] = value, "--" .. flag, key
  end
  for _, pair in ipairs(KEY_OF_FLAG) do
    if given[pair[1]] then set(pair[1], pair[2], flags[pair[1]]) end
  end
  if flags.data == "generated" or not (flags.data or flags.config or values["data.datasource"] or flags.download) then
    set("data", "data.generated", true)
  elseif flags.data then
    set("data", names_source(flags.data) and "data.datasource" or "data.data_path", flags.data)
  end
end

---@param path string
---@return string name without folder and extension
local function stem(path)
  return (path:match("[^/]*$"):gsub("%.%w+$", ""))
end

---@param experiment federated.Experiment
---@param path string
---@return string
local function under_base(experiment, path)
  local base = experiment.general.base_path:gsub("(.)/+$", "%1")
  return (base == "." or path:find("^/")) and path or base .. "/" .. path
end

---@param experiment federated.Experiment
---@param path string? of the configuration
---@return string
local function default_folder(experiment, path)
  return ("%s/%s%s_%s_%s"):format(under_base(experiment, experiment.results.result_path),
    path and stem(path) .. "/" or "", stem(experiment.data.datasource), stem(experiment.trainer.model_name),
    stem(experiment.algorithm.type))
end

---@generic T
---@param result T?
---@param problem string?
---@return T
local function or_fail(result, problem) return result or dl.flags.fail("%s", problem) end

--- A file that holds one section can be checked, but not run. Exits.
---@param configuration federated.Configuration
---@param is_dry_run boolean
local function check_part(configuration, is_dry_run)
  local text = ("%s holds only the section `%s`, for a configuration to include"):format(configuration.path,
    configuration.section)
  if not is_dry_run then dl.flags.fail("%s; give that one to -c", text) end
  local experiment = or_fail(config.experiment(configuration))
  dl.printf("%s. Its keys are valid:", text)
  report.keys(configuration, experiment)
  report.notes(configuration, experiment)
  os.exit(0)
end

--- Puts the flags into effect, and fills in `flags.out`. A mistake is reported, and exits with status 2.
---@param flags table
---@param given table<string, boolean>
---@return federated.Experiment
---@return federated.Configuration
function options.settle(flags, given)
  log.set_level(flags.log)
  if flags.cpu then dl.set_default_device("cpu") end
  local configuration = or_fail(config.read(flags.config, flags.set))
  for name, value in pairs(flags.config and {} or DEMONSTRATION) do
    if not configuration.places[name] then configuration.values[name], configuration.places[name] = value, "default" end
  end
  override(flags, given, configuration)
  if configuration.section then check_part(configuration, flags.dry_run) end
  local experiment = or_fail(config.experiment(configuration))
  if configuration.places["data.data_path"] ~= "--data" then
    experiment.data.data_path = under_base(experiment, experiment.data.data_path)
  end
  flags.out = flags.out or default_folder(experiment, flags.config)
  site_options.settle(flags, given, experiment)
  return experiment, configuration
end

return options
