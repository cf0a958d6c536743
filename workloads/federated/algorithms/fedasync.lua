-- FedAsync (Xie et al., 2019): each update is mixed into the model as it arrives, the less the staler it is.
local fedasync = { asynchronous = true }

---@type table<string, fun(t: integer, a: number, b: number): number>
local WEIGHTINGS = {
  constant = function() return 1 end,
  polynomial = function(t, a) return (t + 1) ^ -a end,
  hinge = function(t, a, b) return t <= b and 1 or 1 / (a * (t - b) + 1) end,
}

---@param experiment federated.Experiment
---@param refuse federated.Refuse
function fedasync.check(experiment, refuse)
  if experiment.server.aggregation ~= "mean" then
    refuse("server.aggregation", "must be mean for fedasync, which takes one update at a time")
  end
end

---@param server federated.Server
---@param report federated.Report
function fedasync.receive(server, report)
  local options = server.experiment.server
  local alpha, weighting = options.mixing_hyperparameter, options.staleness_weighting_function
  if options.adaptive_mixing then
    alpha = alpha * WEIGHTINGS[weighting.type](report.staleness, weighting.a, weighting.b)
  end
  server.weights = server.weights + alpha * report.delta
end

---@param server federated.Server
---@return dl.Tensor
function fedasync.aggregate(server)
  return server.weights:clone()
end

return fedasync
