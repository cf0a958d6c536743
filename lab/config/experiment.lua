-- An experiment's configuration, in Determined's keys.
local command = require("lab.experiments.command")
local job = require("lab.config.job")
local json = require("dl.train.json")
local read_hyperparameters = require("lab.config.hyperparameters")
local reader = require("lab.config.reader")
local space = require("lab.search.space")

local experiment = {}

---@class lab.SearcherConfig
---@field name "single"|"random"|"grid"|"adaptive_asha"
---@field metric string
---@field smaller_is_better boolean
---@field max_length { unit: string, count: integer }?
---@field time_metric string?
---@field max_time integer?
---@field max_trials integer
---@field max_concurrent_trials integer 0 for no limit
---@field divisor number?
---@field max_rungs integer?
---@field mode string?
---@field stop_once boolean?
---@field bracket_rungs integer[]?

---@class lab.ExperimentConfig: lab.JobConfig
---@field name string?
---@field description string?
---@field labels string[]?
---@field data any
---@field entrypoint string[] the words of the command
---@field searcher lab.SearcherConfig
---@field hyperparameters lab.Hyperparameter[]
---@field records_per_epoch integer?
---@field max_restarts integer
---@field checkpoint_policy "best"|"all"|"none"
---@field checkpoint_storage { save_experiment_best: integer, save_trial_best: integer, save_trial_latest: integer }
---@field reproducibility { experiment_seed: integer }

local MOST_TRIALS, MOST_RUNGS, LONGEST = 10000, 30, 2 ^ 50
local LARGEST_DATA = 100000 -- Linux takes no variable above 128 kB
local UNITS = { "batches", "records", "epochs", "rounds" }
local METRIC = reader.matching("^[^%c]+$", "the name of a field in metrics.jsonl")
local KEPT = reader.whole(0, 1e9)
local RETENTION = { save_experiment_best = 0, save_trial_best = 1, save_trial_latest = 1 }
local IN_THE_LAB = reader.ignored("checkpoints stay in the lab's folder, which --lab chooses")
local WARM_START = reader.unsupported("starting from another trial's weights",
  "download its checkpoint, and name the file in a flag of the script")
local ASHA_DEFAULTS = { divisor = 4, max_rungs = 5, mode = "standard", stop_once = false }
local OWN_FLAGS = { out = true, resume = true, stop_after = true, stop_after_batches = true }

---@type lab.Reader
local function length(node, notes)
  local unit = node.kind == "map" and #node == 1 and node[1].key
  for _, known in ipairs(UNITS) do
    if unit == known then return { unit = unit, count = reader.whole(1, LONGEST)(node[1], notes) } end
  end
  return reader.fail(node, "expected one unit with its count, as in {epochs: 8}; the units are %s",
    table.concat(UNITS, ", "))
end

---@type lab.Reader
local function searcher_name(node, notes)
  for name in ("pbt custom adaptive adaptive_simple sync_halving async_halving"):gmatch("%S+") do
    if node.value == name then reader.unsupported("the searcher " .. name, "adaptive_asha is")(node, notes) end
  end
  return reader.choice({ "single", "random", "grid", "adaptive_asha" })(node, notes)
end

local SEARCHER = reader.map({
  name = searcher_name,
  metric = METRIC,
  smaller_is_better = reader.boolean,
  max_length = length,
  time_metric = METRIC,
  max_time = reader.whole(1, LONGEST),
  max_trials = reader.whole(1, MOST_TRIALS),
  max_concurrent_trials = reader.whole(0, MOST_TRIALS),
  divisor = reader.number(1),
  max_rungs = reader.whole(1, MOST_RUNGS),
  mode = reader.choice({ "aggressive", "standard", "conservative" }),
  stop_once = reader.boolean,
  bracket_rungs = reader.list(reader.whole(1, MOST_RUNGS), MOST_RUNGS),
  source_trial_id = WARM_START,
  source_checkpoint_uuid = WARM_START,
}, { smaller_is_better = true }, { "name", "metric" })

---@param searcher lab.SearcherConfig
---@param node dl.config.Node
local function settle_asha(searcher, node)
  local is_timed = searcher.time_metric or searcher.max_time
  if is_timed and not (searcher.time_metric and searcher.max_time) or not is_timed == not searcher.max_length then
    reader.fail(node, "adaptive_asha needs either max_length, or time_metric with max_time")
  elseif is_timed and searcher.stop_once == false then
    reader.fail(node.by_key.stop_once, "trials that set their own length cannot wait at a rung; give max_length")
  elseif #(searcher.bracket_rungs or {}) > searcher.max_trials then
    reader.fail(node.by_key.bracket_rungs, "has more brackets than there are trials")
  end
  if is_timed then searcher.stop_once, searcher.max_concurrent_trials = true, searcher.max_concurrent_trials or 16 end
  for key, value in pairs(ASHA_DEFAULTS) do searcher[key] = searcher[key] or value end
end

---@type lab.Reader
local function read_searcher(node, notes)
  if node.by_key and node.by_key.name then searcher_name(node.by_key.name, notes) end -- its keys would be unknown
  local searcher = SEARCHER(node, notes)
  local draws = searcher.name == "random" or searcher.name == "adaptive_asha"
  if draws and not searcher.max_trials then reader.fail(node, "needs the key max_trials") end
  if searcher.name == "adaptive_asha" then settle_asha(searcher, node) end
  for _, child in ipairs(searcher.name ~= "adaptive_asha" and node or {}) do
    if ASHA_DEFAULTS[child.key] ~= nil or child.key:find("time") or child.key == "bracket_rungs"
      or child.key == "max_trials" and not draws then
      reader.note(notes, child, "has no effect with the searcher " .. searcher.name)
      searcher[child.key] = nil
    end
  end
  searcher.max_trials, searcher.max_concurrent_trials = searcher.max_trials or 1, searcher.max_concurrent_trials or 0
  return searcher
end

--- A line for dlrun is split into words here. Any other goes to sh, with the flags after it.
---@type lab.Reader
local function entrypoint(node, notes)
  local words, is_plain
  if node.kind == "list" then
    words, is_plain = reader.list(reader.text(2 ^ 16), 1000)(node, notes), true
  else
    words, is_plain = job.split(reader.text(2 ^ 16)(node, notes))
  end
  if not words then return reader.fail(node, "a quote is left open") end
  if #words > 1000 then reader.fail(node, "may have at most 1000 words") end
  if not words[1] or words[1] == "" then reader.expected(node, "a script or a command line") end
  if words[1] == "./run" then words[1] = "dlrun" end
  if words[1]:find("%.lua$") then table.insert(words, 1, "dlrun") end
  if words[1] == "dlrun" and not is_plain then
    reader.fail(node, "no shell reads this line, so $, ~, * and the like mean nothing; write paths in full, and put "
      .. "such characters in single quotes")
  end
  if is_plain and not words[1]:find("=") then return words end
  return { "sh", "-c", node.value:match("^(.*%S)") .. ' "$@"', "sh" }
end

---@type lab.Reader
local function validation_period(node, notes)
  local unit = length(node, notes).unit
  if unit ~= "epochs" and unit ~= "rounds" then
    reader.note(notes, node, "has no effect: scripts validate and save after each epoch, and at each rung")
  end
end

---@type lab.Reader
local function storage_type(node, notes)
  if node.value == "shared_fs" or node.value == "directory" then return nil end
  reader.unsupported("storage other than shared_fs", "checkpoints stay in the lab's folder")(node, notes)
end

local STORAGE = reader.map({ type = storage_type, host_path = IN_THE_LAB, storage_path = IN_THE_LAB,
  container_path = IN_THE_LAB, propagation = IN_THE_LAB, save_experiment_best = KEPT, save_trial_best = KEPT,
  save_trial_latest = KEPT }, RETENTION)

local KEYS = {
  name = reader.text(200),
  description = reader.text(4000),
  labels = reader.list(reader.text(100), 100),
  data = function(node, notes)
    local data = reader.any(node, notes)
    if #json.encode(data) > LARGEST_DATA then
      reader.fail(node, "goes into a variable, and so may have at most %d bytes as JSON", LARGEST_DATA)
    end
    return data
  end,
  entrypoint = entrypoint,
  searcher = read_searcher,
  hyperparameters = function() end, -- read below, with their places
  records_per_epoch = reader.whole(1, LONGEST),
  max_restarts = reader.whole(0, 1000),
  checkpoint_policy = reader.choice({ "best", "all", "none" }),
  checkpoint_storage = function(node, notes)
    if node.by_key and node.by_key.type then storage_type(node.by_key.type, notes) end
    return STORAGE(node, notes)
  end,
  reproducibility = reader.map({ experiment_seed = reader.whole(0, 2 ^ 53 - 1) }),
  min_validation_period = validation_period,
  min_checkpoint_period = validation_period,
  perform_initial_validation = reader.ignored("scripts first validate after an epoch"),
  scheduling_unit = reader.ignored("a trial can pause after any batch"),
  profiling = reader.ignored("`dlrun --profile` in the entrypoint profiles a trial"),
  optimizations = reader.unsupported("tuning the trainer from here", "use the script's flags"),
}

--- What the searcher and the lab's own flags ask of the hyperparameters.
---@param config lab.ExperimentConfig
---@param nodes table<string, dl.config.Node>
---@param root dl.config.Node
---@param notes string[]
local function check_hyperparameters(config, nodes, root, notes)
  local searcher, parts = config.searcher, command.batch_parts(config)
  local unit, searcher_node = searcher.max_length and searcher.max_length.unit, root.by_key.searcher
  for _, entry in ipairs(config.hyperparameters) do
    local node, flag = nodes[entry.name], entry.name:gsub("-", "_")
    if OWN_FLAGS[flag] then
      reader.fail(node, "the lab sets --%s itself", flag)
    elseif flag == unit and (unit == "epochs" or unit == "rounds") then
      reader.fail(node, "searcher.max_length sets --%s", flag)
    elseif flag == "batch_size" and nodes.global_batch_size then
      reader.fail(node, "global_batch_size sets --batch_size; give only one of them")
    elseif searcher.name == "grid" and entry.minval and not entry.count then
      reader.fail(node, "needs the key count in a grid search")
    elseif flag == "global_batch_size" then
      local is_whole, is_even = entry.type ~= "double", parts == 1 or not entry.minval
      for _, size in ipairs(entry.vals or entry.minval and { space.bounds(entry) } or { entry.val }) do
        is_whole = is_whole and type(size) == "number" and size >= parts and (entry.type == "log" or size % 1 == 0)
        is_even = is_even and is_whole and (parts == 1 or size % parts == 0)
      end
      if not is_whole then reader.fail(node, "expected whole numbers of at least %d", parts) end
      if not is_even then reader.note(notes, node, ("is rounded down to a multiple of the %d slots"):format(parts)) end
    end
  end
  if unit == "records" and not nodes.global_batch_size then
    reader.fail(searcher_node.by_key.max_length, "a length in records needs hyperparameters.global_batch_size")
  end
  if (unit == "batches" or unit == "records") and not (config.records_per_epoch and nodes.global_batch_size)
    and not nodes.epochs and not command.has_flag(config.entrypoint, "epochs") then
    reader.note(notes, searcher_node.by_key.max_length, "a trial also ends after its script's default number of "
      .. "epochs; give records_per_epoch with global_batch_size, or --epochs in the entrypoint")
  end
  if searcher.name ~= "grid" then return end
  searcher.max_trials = space.grid_size(config.hyperparameters)
  if searcher.max_trials > MOST_TRIALS then
    reader.fail(searcher_node, "the grid has %g points, and a search may have at most %d trials", searcher.max_trials,
      MOST_TRIALS)
  end
end

--- The Lua script that the entrypoint runs, if it is one.
---@param config lab.ExperimentConfig
---@return string?
function experiment.script(config)
  for _, word in ipairs(config.entrypoint[1] == "dlrun" and config.entrypoint or {}) do
    if word:find("^[^-].*%.lua$") then return word end
  end
end

---@param text string
---@param name string of the file, for messages
---@param overrides string[]? each KEY=VALUE
---@param seed integer for a configuration that gives none
---@return lab.ExperimentConfig config
---@return string[] notes
---@return dl.config.Node root
function experiment.read(text, name, overrides, seed)
  local root, notes = reader.parse(text, name, overrides), {}
  local config = job.read(root, notes, {
    keys = KEYS,
    defaults = { max_restarts = 5, checkpoint_policy = "best", checkpoint_storage = RETENTION },
    required = { "entrypoint", "searcher" },
    resources = { slots_per_trial = reader.whole(0, job.MOST_SLOTS), max_slots = reader.whole(1, 1e9) },
    resource_defaults = { slots_per_trial = 1 },
  })
  local given, nodes = root.by_key.hyperparameters, {}
  config.hyperparameters = {}
  if given and not reader.is_null(given) then config.hyperparameters, nodes = read_hyperparameters(given, notes) end
  check_hyperparameters(config, nodes, root, notes)
  if (config.resources.max_slots or math.huge) < config.resources.slots_per_trial then
    reader.fail(root.by_key.resources.by_key.max_slots, "is below slots_per_trial, so no trial could run")
  end
  config.reproducibility = { experiment_seed = (config.reproducibility or {}).experiment_seed or seed }
  return config, notes, root
end

return experiment
