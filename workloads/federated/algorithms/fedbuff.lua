-- FedBuff (Nguyen et al., 2022): once server.minimum_clients_aggregated updates are in, the server adds the plain mean
-- of what each client changed since the weights that it was sent.
local fedbuff = { asynchronous = true }

---@param server federated.Server
---@param report federated.Report
function fedbuff.receive(server, report)
  -- Buffers are averaged: a stale change, added to a newer variance, could make it negative.
  server.layout:buffer_part(report.progress):copy_(server.layout:buffer_part(report.delta))
  server.mean:add(report.progress, 1)
end

return fedbuff
