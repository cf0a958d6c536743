-- Federated learning across real sites. See docs/federated-sites.md.
local keys = require("workloads.federated.sites.keys")
local log = require("workloads.federated.log")

local sites = {
  Coordinator = require("workloads.federated.sites.coordinator"),
  Participant = require("workloads.federated.sites.participant"),
}

--- Makes the keys that are missing: the server's and all clients', or only those of `flags.id`.
---@param experiment federated.Experiment
---@param flags federated.SiteFlags
function sites.make_keys(experiment, flags)
  local first, last, made = flags.id or keys.SERVER, flags.id or experiment.clients.total_clients, 0
  for id = first, last do
    if keys.make(flags.keys, id) then made = made + 1 end
  end
  log.info("Made %d pair(s) of keys in %s, and kept %d", made, flags.keys, last - first + 1 - made)
  log.info("The server needs server.key and the clients' .pub files; client N needs client_N.key and server.pub")
end

return sites
