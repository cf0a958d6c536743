-- FedAdam (Reddi et al., 2021): the server takes an Adam step, without bias correction, along the mean change of the
-- trainable weights. Buffers are averaged plainly.
local dl = require("dl")

local fedadam = {}

---@param server federated.Server
function fedadam.start(server)
  server.state.m = dl.zeros({ server.layout.trainable })
  server.state.v = dl.full({ server.layout.trainable }, server.experiment.server.eps ^ 2)
end

---@param server federated.Server
---@return dl.Tensor
function fedadam.aggregate(server)
  local options, m, v = server.experiment.server, server.state.m, server.state.v
  local change = server.mean:take()
  local part = server.layout:trainable_part(change)
  m:lerp_(part, 1 - options.beta1)
  v:lerp_(part:square(), 1 - options.beta2)
  part:copy_(options.lr * m / (v:sqrt() + options.eps))
  return server.weights + change
end

return fedadam
