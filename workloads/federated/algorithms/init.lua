-- Finds an algorithm by its name or file. Whatever it leaves out is done as in fedavg.lua.
local errors = require("dl.errors")
local fedavg = require("workloads.federated.algorithms.fedavg")
local lua_file = require("workloads.federated.lua_file")

--- Stops the check of an experiment. The message is the key, followed by the formatted text.
---@alias federated.Refuse fun(key: string, format: string, ...: any): any

--- A vector is a model's whole state, or a change of it: see federated.Layout.
---@class federated.Algorithm
---@field name string
---@field hash string? of a user's file
---@field asynchronous boolean?
---@field check fun(experiment: federated.Experiment, refuse: federated.Refuse)
---@field groups fun(experiment: federated.Experiment): { first: integer, last: integer, count: integer }[]
---@field rounds_within (fun(experiment: federated.Experiment): integer)? aggregations in each recorded round
---@field start fun(server: federated.Server)
---@field assign fun(server: federated.Server, assignment: federated.Assignment)
---@field receive fun(server: federated.Server, report: federated.Report)
---@field aggregate fun(server: federated.Server): dl.Tensor
---@field begin fun(job: federated.Job)
---@field loss fun(job: federated.Job, output: dl.Tensor, labels: dl.Tensor): dl.Tensor
---@field before_step fun(job: federated.Job)?
---@field after_step fun(job: federated.Job)?
---@field finish fun(job: federated.Job, progress: dl.Tensor): table<string, dl.Tensor>?
---@field returns fun(layout: federated.Layout): table<string, integer>

local algorithms = {
  NAMES = { "fedavg", "fedprox", "scaffold", "fednova", "fedadam", "fedbuff", "fedasync", "cross_silo" },
}

local FUNCTIONS = { "rounds_within", "before_step", "after_step", unpack(errors.names_in(fedavg)) }

---@param choice string one of NAMES, or a Lua file
---@return federated.Algorithm
function algorithms.load(choice)
  local given, hash
  if choice:find("%.lua$") then
    given, hash = lua_file("algorithm", choice)
  else
    given = require("workloads.federated.algorithms." .. choice)
  end
  if type(given) ~= "table" then errors.raise("the algorithm file %s must return a table of functions", choice) end
  local algorithm = { name = choice:match("[^/]*$"), hash = hash, asynchronous = given.asynchronous or false }
  for _, name in ipairs(FUNCTIONS) do algorithm[name] = given[name] or fedavg[name] end
  for _, name in ipairs(errors.names_in(given)) do
    if name ~= "asynchronous" and type(algorithm[name]) ~= "function" then
      errors.raise("the algorithm file %s has '%s', but may have only `asynchronous` and the functions %s", choice,
        name, table.concat(FUNCTIONS, ", "))
    end
  end
  return algorithm
end

return algorithms
