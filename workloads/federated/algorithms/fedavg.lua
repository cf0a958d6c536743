-- FedAvg (McMahan et al., 2017): the mean of the clients' whole states, weighted by their samples.
-- Every other algorithm inherits what it leaves out from here, so this file is also the interface.
local dl = require("dl")

local fedavg = {}

--- Takes the experiment and `refuse`, which it calls for settings that the algorithm cannot work with.
function fedavg.check() end

-- The server's side

--- The runs of clients to draw from, and how many from each.
---@param experiment federated.Experiment
---@return { first: integer, last: integer, count: integer }[]
function fedavg.groups(experiment)
  return { { first = 1, last = experiment.clients.total_clients, count = experiment.clients.per_round } }
end

--- Takes the server, and sets up `server.state`, which checkpoints hold.
function fedavg.start() end

--- Takes the server and an assignment, to which it may give `extras`, other `weights` or other `epochs`.
function fedavg.assign() end

--- Takes in one accepted update.
---@param server federated.Server
---@param report federated.Report
function fedavg.receive(server, report)
  server.mean:add(report.delta, report.samples)
end

--- The next weights, as a new vector. It is not called for a round without updates.
---@param server federated.Server
---@return dl.Tensor
function fedavg.aggregate(server)
  return server.weights + server.mean:take()
end

-- The client's side. There may also be `before_step(job)` and `after_step(job)`, around the optimiser's step.

--- Takes the job, once the working model has the assignment's weights.
function fedavg.begin() end

---@param _ federated.Job
---@param output dl.Tensor
---@param labels dl.Tensor
---@return dl.Tensor
function fedavg.loss(_, output, labels)
  return dl.cross_entropy(output, labels)
end

--- Takes the job and the change of its weights. May set `job.memory`, and return float32 vectors by name to send.
function fedavg.finish() end

--- Takes the layout, and gives the length of each vector that `finish` returns, by which the server screens updates.
---@return table<string, integer>
function fedavg.returns()
  return {}
end

return fedavg
