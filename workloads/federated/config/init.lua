-- Turns one of Plato's files, and --set, into the values of an experiment. See docs/federated-configs.md.
local Settings = require("workloads.federated.config.settings")
local algorithms = require("workloads.federated.algorithms")
local dl = require("dl")
local experiments = require("workloads.federated.experiment")
local plato = require("workloads.federated.config.plato")

---@class federated.Configuration
---@field path string?
---@field section string? if the file is only a part for others to include
---@field values table<string, any> for experiment.new
---@field places table<string, string> where each value is from
---@field spellings table<string, string> the key that gave each value
---@field moot federated.Setting[]

local config = {}

-- Plato's early releases look for included files here.
local READING = { includes = true, include_folder = "configs" }

---@param list string[]
---@param value any
---@return string? match in any letter case
local function find(list, value)
  for _, word in ipairs(list) do
    if word:lower() == tostring(value):lower() then return word end
  end
end

---@param self federated.Configuration
---@param name string
---@param value any
---@param setting federated.Setting
local function set(self, name, value, setting)
  self.values[name], self.places[name], self.spellings[name] = value, setting.place, setting.written
end

--- A class or an optimiser of Plato's that stands for an algorithm.
---@param self federated.Configuration
---@param algorithm string
---@param setting federated.Setting
local function imply_algorithm(self, algorithm, setting)
  local chosen = self.values["algorithm.type"]
  if self.places["algorithm.type"] == "--set" then return end
  if find({ "fedavg" }, chosen or "fedavg") then
    set(self, "algorithm.type", algorithm, setting)
  elseif not find({ algorithm }, chosen) then
    Settings.refuse(setting, "means %s, but %s at %s means %s", algorithm, self.spellings["algorithm.type"],
      self.places["algorithm.type"], tostring(chosen))
  end
end

---@param self federated.Configuration
---@param setting federated.Setting
local function translate_class(self, setting)
  local name, value = setting.name, setting.value
  local algorithm = name:find("%.type$") and find(algorithms.NAMES, value)
  if find(plato.PLAIN[name], value) then return end
  if name == "server.type" and value == "fedavg_cross_silo" then
    if self.values["algorithm.cross_silo"] == nil then set(self, "algorithm.cross_silo", true, setting) end
  elseif algorithm then
    imply_algorithm(self, algorithm, setting)
  else
    Settings.refuse(setting, "asks for a feature that dlrun lacks: '%s'; it has %s", tostring(value),
      table.concat(plato.PLAIN[name], ", "))
  end
end

---@param self federated.Configuration
---@param setting federated.Setting
local function translate_processors(self, setting)
  local pruning = plato.PROCESSORS[setting.name].pruning
  for _, processor in ipairs(type(setting.value) == "table" and setting.value or { setting.value }) do
    if pruning and processor == "unstructured_pruning" then
      if not self.values[pruning] then set(self, pruning, plato.PRUNED_SHARE, setting) end
    elseif not plato.LOSSLESS[processor] then
      Settings.refuse(setting, "asks for a feature that dlrun lacks: '%s'; it has %smodel_compress, model_decompress",
        tostring(processor), pruning and "unstructured_pruning, " or "")
    end
  end
end

--- Our own keys come first, so that they win over what Plato's imply.
---@param self federated.Configuration
---@param settings federated.Settings
local function translate(self, settings)
  local others = {}
  for _, setting in ipairs(settings) do
    if experiments.KEYS[setting.name] or setting.name:find("^algorithm%.options%.") then
      set(self, setting.name, setting.value, setting)
    elseif setting.value ~= nil then
      table.insert(plato.MOOT[setting.name] and self.moot or others, setting)
    end
  end
  for _, setting in ipairs(others) do
    (plato.PLAIN[setting.name] and translate_class or translate_processors)(self, setting)
  end
  local optimizer = settings.by_name["trainer.optimizer"]
  local algorithm = optimizer and find({ "fedprox", "scaffold" }, optimizer.value)
  if algorithm then
    imply_algorithm(self, algorithm, optimizer)
    set(self, "trainer.optimizer", "SGD", optimizer)
  end
end

---@param self federated.Configuration
---@param overrides string[]
local function fill(self, overrides)
  local settings, root = Settings.new(), nil
  if self.path then
    local problem
    root, problem = dl.config.read(self.path, READING)
    if not root then error({ problem = problem }) end
    if root.kind ~= "map" then
      error({ problem = ("%s:%d: a configuration holds sections, such as clients, data and trainer"):format(self.path,
        root.line) })
    end
    self.section = Settings.section_of(root)
    settings:add(root, self.section)
  end
  for _, text in ipairs(overrides) do settings:add_override(text) end
  translate(self, settings)
  for _, name in ipairs(root and not self.section and plato.REQUIRED or {}) do
    local section = root and root.by_key[name:match("^%a+")]
    self.places[name] = self.places[name] or ("%s:%d"):format(self.path, section and section.line or 1)
  end
end

---@param path string? of a YAML or TOML file
---@param overrides string[] each as in "trainer.epochs=1"
---@return federated.Configuration?
---@return string? problem which gives the file, line and key
function config.read(path, overrides)
  local self = { path = path, values = {}, places = {}, spellings = {}, moot = {} }
  local ok, failure = pcall(fill, self, overrides)
  if ok then return self end
  if type(failure) ~= "table" then error(failure, 0) end
  return nil, failure.problem
end

--- The experiment, once flags have had their say in `values` and `places`.
---@param self federated.Configuration
---@return federated.Experiment?
---@return string? problem
function config.experiment(self)
  for _, name in ipairs(self.path and not self.section and plato.REQUIRED or {}) do
    if self.values[name] == nil then return nil, ("%s: %s is required"):format(self.places[name], name) end
  end
  local experiment, problem, key = experiments.new(self.values)
  if experiment then return experiment end
  local place, written = self.places[key] or self.path, self.spellings[key]
  return nil, ("%s%s%s"):format(place and place .. ": " or "", problem,
    written and written ~= key and (" (here it is set by %s)"):format(written) or "")
end

return config
