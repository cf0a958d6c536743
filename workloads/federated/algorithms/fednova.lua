-- FedNova (Wang et al., 2020): each change is divided by the work a_k that went into it, so that clients with more
-- steps do not pull harder, and the mean is multiplied by the mean work. Buffers are averaged plainly.
local fednova = {}

---@param server federated.Server
function fednova.start(server)
  server.state.work = 0
end

---@param server federated.Server
---@param report federated.Report
function fednova.receive(server, report)
  local rho, steps = server.experiment.parameters.optimizer.momentum or 0, report.steps
  local work = (steps - rho * (1 - rho ^ steps) / (1 - rho)) / (1 - rho)
  server.layout:trainable_part(report.delta):div_(work)
  server.mean:add(report.delta, report.samples)
  server.state.work = server.state.work + report.samples * work
end

---@param server federated.Server
---@return dl.Tensor
function fednova.aggregate(server)
  local mean_work = server.state.work / server.mean.total
  local change = server.mean:take()
  server.layout:trainable_part(change):mul_(mean_work)
  server.state.work = 0
  return server.weights + change
end

return fednova
