-- Finds keys that are given but that other keys switch off, such as a concentration beside the sampler iid.
local errors = require("dl.errors")

---@class federated.Condition
---@field [1] string keys, or their first parts, with spaces between
---@field needs string
---@field holds fun(experiment: federated.Experiment): any

---@param keys string
---@param ... string the samplers that read them
---@return federated.Condition
local function of_samplers(keys, ...)
  local names = { ... }
  return { keys, needs = "the sampler " .. table.concat(names, " or "), holds = function(experiment)
    for _, name in ipairs(names) do
      if name == experiment.data.sampler or name == experiment.data.testset_sampler then return true end
    end
  end }
end

---@param experiment federated.Experiment
---@return boolean
local function has_own_algorithm(experiment) return experiment.algorithm.type:find("%.lua$") ~= nil end

---@type federated.Condition[]
local CONDITIONS = {
  of_samplers("data.concentration", "noniid", "mixed", "orthogonal", "label_dirichlet", "size_dirichlet"),
  of_samplers("data.partition_size", "iid", "noniid", "mixed", "orthogonal"),
  of_samplers("data.non_iid_clients", "mixed"),
  of_samplers("data.per_client_classes_size", "label_quantity_noniid"),
  of_samplers("data.client_quantity_concentration", "distribution_noniid", "sample_quantity_noniid"),
  of_samplers("data.label_concentration", "distribution_noniid"),
  of_samplers("data.institution_class_ids data.label_distribution", "orthogonal"),
  { "data.testset_sampler results.record_clients_accuracy", needs = "clients.do_test",
    holds = function(experiment) return experiment.clients.do_test end },
  { "clients.simulation_distribution", needs = "clients.speed_simulation",
    holds = function(experiment) return experiment.clients.speed_simulation end },
  { "server.minimum_clients_aggregated server.staleness_bound", needs = "server.synchronous: false",
    holds = function(experiment) return not experiment.server.synchronous end },
  { "server.trim", needs = "server.aggregation: trimmed_mean",
    holds = function(experiment) return experiment.server.aggregation == "trimmed_mean" end },
  { "parameters.learning_rate", needs = "trainer.lr_scheduler",
    holds = function(experiment) return experiment.trainer.lr_scheduler end },
  { "algorithm.local_rounds", needs = "algorithm.cross_silo",
    holds = function(experiment)
      return experiment.algorithm.type == "cross_silo" or has_own_algorithm(experiment)
    end },
  { "algorithm.options", needs = "an algorithm file of your own", holds = has_own_algorithm },
}

---@param condition federated.Condition
---@param values table<string, any>
---@return string? name the first of its keys that is given
local function first_given(condition, values)
  for key in condition[1]:gmatch("%S+") do
    for _, name in ipairs(errors.names_in(values)) do
      if values[name] and (name == key or name:sub(1, #key + 1) == key .. ".") then return name end
    end
  end
end

---@param values table<string, any> those that were given
---@param experiment federated.Experiment
---@return { name: string, needs: string }[]
return function(values, experiment)
  local found = {}
  for _, condition in ipairs(CONDITIONS) do
    local name = not condition.holds(experiment) and first_given(condition, values)
    if name then found[#found + 1] = { name = name, needs = condition.needs } end
  end
  return found
end
