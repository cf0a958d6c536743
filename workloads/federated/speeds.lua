-- How long simulated clients take. Nobody sleeps: the times order the updates and move a simulated clock.
local random = require("workloads.federated.random")

local speeds = {}

local NOMINAL_SECONDS = 1e-3 -- for a sample, where a measured time would make results differ from run to run

---@type table<string, fun(draw: federated.Draw, options: table<string, number>): number>
local DISTRIBUTIONS = {
  normal = function(draw, options) return options.mean + options.sd * random.normal(draw) end,
  uniform = function(draw, options) return options.low + (options.high - options.low) * draw() end,
  pareto = function(draw, options) return (1 - draw()) ^ (-1 / options.alpha) - 1 end,
  zipf = function(draw, options) -- by Devroye's rejection method
    local power = math.min(options.s - 1, 100)
    while true do
      local x = math.floor((1 - draw()) ^ (-1 / power))
      local ratio = (1 + 1 / x) ^ power
      if x > 1e12 or draw() * x * (ratio - 1) / (2 ^ power - 1) <= ratio / 2 ^ power then return x end
    end
  end,
}

--- The seconds that a client adds to each epoch.
---@param experiment federated.Experiment
---@param client integer
---@return number
function speeds.delay(experiment, client)
  local clients = experiment.clients
  if not clients.speed_simulation then return 0 end
  local options = clients.simulation_distribution
  local delay = DISTRIBUTIONS[options.distribution](random.stream(clients.random_seed, "speed", client), options)
  return math.max(0, math.min(delay, clients.max_sleep_time))
end

--- The seconds that an assignment takes.
---@param experiment federated.Experiment
---@param assignment federated.Assignment
---@param samples integer
---@param measured number? the seconds that it really took, if they may be used
---@return number
function speeds.duration(experiment, assignment, samples, measured)
  local clients, epochs = experiment.clients, assignment.epochs
  local each = clients.sleep_simulation and clients.avg_training_time
  local work = each and each * epochs or measured or NOMINAL_SECONDS * samples * epochs
  return work + speeds.delay(experiment, assignment.client) * epochs
end

return speeds
