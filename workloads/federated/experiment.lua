-- The experiment as checked plain data, made from values by dotted key. keys.lua lists the keys.
local KEYS = require("workloads.federated.keys")
local algorithms = require("workloads.federated.algorithms")
local data = require("workloads.federated.data")
local dl = require("dl")
local errors = require("dl.errors")
local models = require("workloads.federated.models")
local samplers = require("workloads.federated.samplers")
local schedule = require("workloads.federated.schedule")

--- A table for each part of a key: "trainer.epochs" is `experiment.trainer.epochs`.
---@class federated.Experiment
---@field general table<string, any>
---@field clients table<string, any>
---@field server table<string, any>
---@field data table<string, any>
---@field trainer table<string, any>
---@field parameters table<string, table<string, any>>
---@field algorithm table<string, any>
---@field results table<string, any>

local experiment = {}

local OWN_OPTION = "^algorithm%.options%.([^.]+)$"

---@type table<string, federated.Key>
experiment.KEYS = {}
for _, key in ipairs(KEYS) do experiment.KEYS[key[1]] = key end

--- Stops `experiment.new`, which returns the problem.
---@param key string
---@param format string
---@param ... any
---@return any
local function refuse(key, format, ...)
  error({ key = key, problem = key .. " " .. format:format(...) })
end

---@param value any
---@return string
local function shown(value)
  return type(value) == "table" and "a list or table" or type(value) == "string" and "'" .. value .. "'"
    or tostring(value)
end

---@param name string
---@param value any
---@param choices string[]
---@param also string? what else is allowed
---@return string
local function choose(name, value, choices, also)
  local function bare(word) return (tostring(word):lower():gsub("[-_]", "")) end
  for _, choice in ipairs(choices) do
    if bare(choice) == bare(value) then return choice end
  end
  return refuse(name, "must be %sone of %s, got %s", also or "", table.concat(choices, ", "), shown(value))
end

---@param key federated.Key
---@param value any
---@return any[]
local function list_of(key, value)
  local items = type(value) == "table" and value or {}
  if type(value) ~= "table" then
    for word in tostring(value):gmatch("[^,%s]+") do items[#items + 1] = tonumber(word) or word end
  end
  if #items == 0 then refuse(key[1], "must list something") end
  local list = {}
  for index, item in ipairs(items) do list[index] = key.choices and choose(key[1], item, key.choices) or item end
  return list
end

---@param key federated.Key
---@param value any
---@return any
local function checked(key, value)
  local name, kind = key[1], key[2]
  if kind == "list" then return list_of(key, value) end
  if key.choices then return choose(name, value, key.choices) end
  if kind == "bool" and type(value) ~= "boolean" then refuse(name, "must be true or false, got %s", shown(value)) end
  if kind == "string" and (type(value) ~= "string" or value == "") then
    refuse(name, "must be text, got %s", shown(value))
  end
  if kind ~= "int" and kind ~= "number" then return value end
  if not (type(value) == "number" and math.abs(value) <= 2 ^ 53 and (kind == "number" or value % 1 == 0)) then
    refuse(name, "must be a %snumber, got %s", kind == "int" and "whole " or "", shown(value))
  end
  if key.min and value < key.min then refuse(name, "must be at least %s, got %s", key.min, value) end
  if key.max and value > key.max then refuse(name, "must be at most %s, got %s", key.max, value) end
  if key.above and value <= key.above then refuse(name, "must be above %s, got %s", key.above, value) end
  if key.below and value >= key.below then refuse(name, "must be below %s, got %s", key.below, value) end
  return value
end

---@param values table<string, any>
---@return federated.Experiment
local function nest(values)
  local root = { algorithm = { options = {} } }
  for _, name in ipairs(errors.names_in(values)) do
    if name:find(OWN_OPTION) then
      root.algorithm.options[name:match(OWN_OPTION)] = values[name]
    elseif not experiment.KEYS[name] then
      local nearest = errors.nearest(name, errors.names_in(experiment.KEYS))
      refuse(name, "is not a known key%s", nearest and ("; did you mean %s?"):format(nearest) or "")
    end
  end
  for _, key in ipairs(KEYS) do
    local section, value = root, values[key[1]]
    for part in key[1]:gmatch("([^.]+)%.") do
      section[part] = section[part] or {}
      section = section[part]
    end
    if value == nil then value = key.default end
    if value ~= nil then section[key[1]:match("[^.]+$")] = checked(key, value) end
  end
  return root
end

---@param name string
---@param value string
---@param choices string[]
---@return string
local function name_or_file(name, value, choices)
  if not value:find("%.lua$") then return choose(name, value, choices, "a Lua file or ") end
  if dl.io.kind(value) ~= "file" then refuse(name, "names the file %s, which does not exist", value) end
  return value
end

---@param self federated.Experiment
local function settle_algorithm(self)
  local algorithm, server, clients = self.algorithm, self.server, self.clients
  algorithm.type = name_or_file("algorithm.type", algorithm.type, algorithms.NAMES)
  if algorithm.cross_silo and algorithm.type == "fedavg" then algorithm.type = "cross_silo" end
  local method = algorithms.load(algorithm.type)
  if algorithm.cross_silo and not method.rounds_within then
    refuse("algorithm.cross_silo", "averages as fedavg does, so it cannot go with %s", method.name)
  end
  if server.synchronous == nil then server.synchronous = not method.asynchronous end
  if server.synchronous and method.asynchronous then
    refuse("server.synchronous", "must be false for %s, which is asynchronous", method.name)
  end
  if not server.synchronous and server.minimum_clients_aggregated > clients.per_round then
    refuse("server.minimum_clients_aggregated", "must be at most clients.per_round, %d, got %d", clients.per_round,
      server.minimum_clients_aggregated)
  end
  method.check(self, refuse)
end

---@param self federated.Experiment
local function settle_optimizer(self)
  local name, options = self.trainer.optimizer, self.parameters.optimizer
  -- Plato's files give a momentum whatever the optimiser.
  if name ~= "SGD" and name ~= "RMSprop" then options.momentum = nil end
  local ok, result = pcall(dl.optim[name], dl.zeros({ 1 }, { device = "cpu", requires_grad = true }), options)
  if not ok then
    refuse("trainer.optimizer", "does not fit parameters.optimizer: %s", (tostring(result):gsub("^.-%.lua:%d+: ", "")))
  end
  options.lr = result.defaults.lr
end

--- Checks the keys together, and fills in the defaults that depend on others.
---@param self federated.Experiment
local function settle(self)
  local clients, source, trainer = self.clients, self.data, self.trainer
  clients.per_round = clients.per_round or clients.total_clients
  self.server.random_seed = self.server.random_seed or self.general.seed
  source.random_seed = source.random_seed or self.general.seed
  if clients.per_round > clients.total_clients then
    refuse("clients.per_round", "must be at most clients.total_clients, %d, got %d", clients.total_clients,
      clients.per_round)
  elseif clients.update_bits ~= 8 and clients.update_bits ~= 32 then
    refuse("clients.update_bits", "must be 8 or 32, got %d", clients.update_bits)
  elseif clients.noise_multiplier > 0 and not clients.clip_norm then
    refuse("clients.noise_multiplier", "needs clients.clip_norm, which it multiplies")
  elseif clients.simulation_distribution.low > clients.simulation_distribution.high then
    refuse("clients.simulation_distribution.low", "must be at most high, %s", clients.simulation_distribution.high)
  elseif not self.server.do_test and not clients.do_test and trainer.target_accuracy then
    refuse("trainer.target_accuracy", "needs server.do_test or clients.do_test")
  end
  source.datasource = name_or_file("data.datasource", source.datasource, data.NAMES)
  trainer.model_name = name_or_file("trainer.model_name", trainer.model_name, models.NAMES)
  if trainer.model_name == "wideresnet" and trainer.num_layers % 6 ~= 4 then
    refuse("trainer.num_layers", "must be 6n + 4, such as 16, 28 or 40, got %d", trainer.num_layers)
  end
  source.sampler = choose("data.sampler", source.sampler, samplers.NAMES)
  source.testset_sampler = source.testset_sampler
    and choose("data.testset_sampler", source.testset_sampler, samplers.NAMES)
  data.check(self, refuse)
  samplers.check(self, refuse)
  schedule.check(self, refuse)
  settle_optimizer(self)
  settle_algorithm(self)
end

--- Reads no data and builds no model.
---@param values table<string, any> by dotted key, such as { ["trainer.epochs"] = 5 }; the rest take their defaults
---@return federated.Experiment?
---@return string? problem which starts with the key
---@return string? key
function experiment.new(values)
  local ok, result = pcall(function()
    local self = nest(values)
    settle(self)
    return self
  end)
  if ok then return result end
  if type(result) ~= "table" then error(result, 0) end
  return nil, result.problem, result.key
end

--- The values from which `new` makes the same experiment.
---@param self federated.Experiment
---@return table<string, any>
function experiment.flatten(self)
  local values = {}
  for _, key in ipairs(KEYS) do
    local value = self ---@type any
    for part in key[1]:gmatch("[^.]+") do value = value[part] end
    values[key[1]] = value
  end
  for name, value in pairs(self.algorithm.options) do values["algorithm.options." .. name] = value end
  return values
end

return experiment
