-- Two-level averaging (Liu et al., 2020): each silo runs algorithm.local_rounds rounds of FedAvg among its own clients,
-- and then the silos' models are averaged, weighted by the samples of their last rounds.
local even_part = require("workloads.federated.samplers").even_part

local cross_silo = {}

---@param experiment federated.Experiment
---@param refuse federated.Refuse
function cross_silo.check(experiment, refuse)
  if experiment.algorithm.total_silos > experiment.clients.per_round then
    refuse("algorithm.total_silos", "must be at most clients.per_round, %d", experiment.clients.per_round)
  elseif not experiment.server.synchronous then
    refuse("server.synchronous", "must be true for cross-silo averaging")
  end
end

---@param experiment federated.Experiment
---@return integer
function cross_silo.rounds_within(experiment)
  return experiment.algorithm.local_rounds
end

---@param experiment federated.Experiment
---@return { first: integer, last: integer, count: integer }[]
function cross_silo.groups(experiment)
  local silos, count = {}, experiment.algorithm.total_silos
  for index = 1, count do
    local start, length = even_part(experiment.clients.total_clients, count, index - 1)
    local _, chosen = even_part(experiment.clients.per_round, count, index - 1)
    silos[index] = { first = start + 1, last = start + length, count = chosen }
  end
  return silos
end

--- The silos last for one of the server's rounds, so they are not in `server.state`.
---@param server federated.Server|{ silos: table[] }
function cross_silo.start(server)
  server.silos = cross_silo.groups(server.experiment)
  for _, silo in ipairs(server.silos) do silo.mean = server:new_mean() end
end

---@param server federated.Server|{ silos: table[] }
---@param client integer
---@return table?
local function silo_of(server, client)
  for _, silo in ipairs(server.silos) do
    if client <= silo.last then return silo end
  end
end

---@param server federated.Server
---@param assignment federated.Assignment
function cross_silo.assign(server, assignment)
  assignment.weights = silo_of(server, assignment.client).weights or server.weights
end

---@param server federated.Server
---@param report federated.Report
function cross_silo.receive(server, report)
  silo_of(server, report.client).mean:add(report.delta, report.samples)
end

---@param server federated.Server|{ silos: table[] }
---@return dl.Tensor
function cross_silo.aggregate(server)
  for _, silo in ipairs(server.silos) do
    if silo.mean.total > 0 then
      silo.samples = silo.mean.total
      silo.weights = server.layout:truncate_counters(server.weights + silo.mean:take())
    end
  end
  if server.round % server.experiment.algorithm.local_rounds == 0 then
    for _, silo in ipairs(server.silos) do
      if silo.weights then server.mean:add(silo.weights - server.weights, silo.samples) end
    end
    cross_silo.start(server)
  end
  return server.mean.total > 0 and server.weights + server.mean:take() or server.weights:clone()
end

return cross_silo
