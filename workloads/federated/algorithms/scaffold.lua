-- SCAFFOLD (Karimireddy et al., 2020), option II: the server's control c and a client's c_k estimate the direction of
-- all clients and of this one, and their difference corrects each local step for the client's drift.
local dl = require("dl")

local scaffold = {}

---@param server federated.Server
function scaffold.start(server)
  server.state.control = dl.zeros({ server.layout.trainable })
  server.state.change = dl.zeros({ server.layout.trainable })
end

---@param server federated.Server
---@param assignment federated.Assignment
function scaffold.assign(server, assignment)
  assignment.extras.control = server.state.control
end

---@param job federated.Job
function scaffold.begin(job)
  job.corrections = job.layout:split(job.assignment.extras.control - (job.memory.control or 0))
end

---@param job federated.Job
function scaffold.after_step(job)
  for index, parameter in ipairs(job.parameters) do parameter:sub_(job.corrections[index], { alpha = job.lr }) end
end

--- c_k becomes c_k - c + (w - w_k) / (the sum of the steps' rates).
---@param job federated.Job
---@param progress dl.Tensor
---@return table<string, dl.Tensor>
function scaffold.finish(job, progress)
  local change = job.layout:trainable_part(progress) / -math.max(job.lr_sum, 1e-30) - job.assignment.extras.control
  job.memory.control = change + (job.memory.control or 0)
  return { change = change }
end

---@param layout federated.Layout
---@return table<string, integer>
function scaffold.returns(layout)
  return { change = layout.trainable }
end

---@param server federated.Server
---@param report federated.Report
function scaffold.receive(server, report)
  server.mean:add(report.delta, report.samples)
  server.state.change:add_(report.extras.change)
end

---@param server federated.Server
---@return dl.Tensor
function scaffold.aggregate(server)
  local state = server.state
  state.control = state.control + state.change / server.experiment.clients.total_clients
  state.change:zero_()
  return server.weights + server.mean:take()
end

return scaffold
