-- The flags of a deployment.
local address = require("workloads.federated.sites.address")
local dl = require("dl")

local options = {}

---@class federated.SiteFlags
---@field role "server"|"client"|"keys"|nil
---@field out string
---@field keys string
---@field id integer
---@field host string
---@field port integer? a client without one reads the published address
---@field timeout number
---@field grace number
---@field patience number
---@field min_clients integer
---@field quorum integer?
---@field deadline number?

---@type dl.Flag[]
options.FLAGS = {
  { "role", choices = { "server", "client", "keys" }, help = "Be one site of a deployment, or make the sites' keys." },
  { "keys", value_name = "DIR", default = "keys", help = "The folder of keys." },
  { "id", "int", aliases = { "i" }, min = 0, help = "Be this client; or make only its keys, 0 being the server." },
  { "server", aliases = { "s" }, value_name = "HOST[:PORT]", help = "Where the server listens. Default: loopback." },
  { "port", "int", aliases = { "p" }, min = 0, max = 65535,
    help = "Default: 0, a free one, which the server publishes in --out." },
  { "quorum", "int", min = 1, help = "Close a synchronous round once it has this many updates." },
  { "deadline", "number", above = 0, value_name = "SECONDS", help = "Close a round then, with the updates it has." },
  { "min_clients", "int", min = 1, help = "Pause while fewer are connected. Default: half of a round's." },
  { "timeout", "number", min = 0.1, max = 86400, default = 30, value_name = "SECONDS",
    help = "A link without heartbeats for this long is dead." },
  { "grace", "number", min = 0, default = 60, value_name = "SECONDS", help = "How long to wait for an absent client." },
  { "patience", "number", above = 0, default = 3600, value_name = "SECONDS",
    help = "Give up after this long without a server, or with too few clients." },
}

---@param flags table
---@param experiment federated.Experiment
local function settle_rounds(flags, experiment)
  local per_round = experiment.clients.per_round
  if flags.quorum and not experiment.server.synchronous then
    dl.flags.fail("--quorum is for synchronous rounds; an asynchronous one has server.minimum_clients_aggregated")
  elseif (flags.quorum or 0) > per_round then
    dl.flags.fail("--quorum must be at most clients.per_round, %d", per_round)
  elseif (flags.min_clients or 0) > experiment.clients.total_clients then
    dl.flags.fail("--min_clients must be at most clients.total_clients, %d", experiment.clients.total_clients)
  end
  flags.min_clients = flags.min_clients or math.min(flags.quorum or per_round, math.ceil(per_round / 2))
end

---@param flags table
local function settle_address(flags)
  local host, port = address.parse(flags.server or address.LOOPBACK)
  if not host then dl.flags.fail("--server needs HOST or HOST:PORT, got '%s'", flags.server) end
  if port and flags.port and port ~= flags.port then dl.flags.fail("--server and --port name different ports") end
  flags.host, flags.port = host, port or flags.port
  if flags.port == 0 then flags.port = nil end
  if flags.role == "client" and flags.server and not flags.port then
    dl.flags.fail("a client needs the port too: --server %s:PORT, or no --server if it shares the server's --out", host)
  end
end

--- Makes the flags a federated.SiteFlags. A mistake is reported, and exits with status 2.
---@param flags table
---@param given table<string, boolean>
---@param experiment federated.Experiment
function options.settle(flags, given, experiment)
  local total = experiment.clients.total_clients
  flags.role = flags.role or flags.id and "client" -- as in Plato
  for _, flag in ipairs(flags.role and {} or options.FLAGS) do
    -- Plato's users pass an address and a port to keep simulations apart, which here need neither.
    if given[flag[1]] and flag[1] ~= "server" and flag[1] ~= "port" then
      dl.flags.fail("--%s is for a deployment, and needs --role", flag[1])
    end
  end
  if not flags.role then return end
  if dl.world.size > 1 then dl.flags.fail("a site is one process; start --role %s without -np", flags.role) end
  if (flags.id or 0) > total or flags.role == "client" and (flags.id or 0) == 0 then
    dl.flags.fail("a client needs --id, from 1 to clients.total_clients, which is %d", total)
  end
  settle_address(flags)
  settle_rounds(flags, experiment)
end

return options
