-- Takes the flags of a client, and answers each round with another fault. In the end it loses its connection
-- before it can say goodbye, and so has to be told twice.
local Link = require("workloads.federated.sites.link")
local address = require("workloads.federated.sites.address")
local agreement = require("workloads.federated.sites.agreement")
local dl = require("dl")
local federated = require("workloads.federated")
local wire = require("workloads.federated.sites.wire")

local FAULTS = {
  function(update) update.tensors.delta:select(0, 0):fill_(0 / 0) end,
  function(update) update.tensors.delta = dl.zeros({ 2, 3 }) end,
  function(update) update.round = update.round - 1 end,
  function(update) update.tensors.delta = dl.zeros({ 100000 }) end,
  function(update) return wire.encode(update):sub(1, -2) end,
  function(update) update.client, update.samples = 1, -1 end,
}

local flags, given = dl.flags.parse(federated.FLAGS)
local task = federated.Task.new((federated.settle_flags(flags, given)))
local link = Link.new({ keys = flags.keys, id = flags.id, timeout = 30, patience = 100, limit = 2 ^ 20, place = "",
  hello = { kind = "hello", client = flags.id, settings = agreement.settings(task) },
  locate = function()
    local host, port = address.published(flags.out)
    return host and host .. ":" .. port
  end })
local endings = 0
repeat
  local message = link:receive(1) or {}
  if message.kind == "assignment" then
    local update = { kind = "update", round = message.round, samples = 1, steps = 1, loss = 1, seconds = 0,
      tensors = { delta = dl.zeros_like(message.weights) } }
    link:send(FAULTS[message.round](update) or wire.encode(update))
  elseif message.kind == "dropped" then
    print("told: " .. message.reason)
  elseif message.kind == "end" then
    endings = endings + 1
    if endings == 1 then link:hang_up() end
  end
until endings == 2
link:close()
