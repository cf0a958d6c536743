-- Who is there: the server's record of its clients, as they join, drop and return.
local Listener = require("workloads.federated.sites.listener")
local address = require("workloads.federated.sites.address")
local agreement = require("workloads.federated.sites.agreement")
local dl = require("dl")
local errors = require("dl.errors")
local log = require("workloads.federated.log")
local screen = require("workloads.federated.screen")
local wire = require("workloads.federated.sites.wire")

local FAREWELL_TICK = 0.05 -- seconds

---@class federated.Member
---@field peer federated.Peer? while it is connected
---@field left_at number? when it last was
---@field has_samples boolean
---@field owes { round: integer, since: number }? the assignment that is unanswered on this connection

---@class federated.Roster
---@field members table<integer, federated.Member> by client, of all that have ever joined
---@field present integer how many are connected
---@field private total integer
---@field private flags federated.SiteFlags
---@field private listener federated.Listener
---@field private settings table<string, string>
---@field private limit number bytes in a member's message
---@field private newest_at number when the server started, or a client last joined for the first time
local Roster = {}
Roster.__index = Roster

--- Starts listening, and publishes where.
---@param task federated.Task
---@param flags federated.SiteFlags
---@return federated.Roster
function Roster.new(task, flags)
  local total = task.experiment.clients.total_clients
  local listener, host, port = Listener.new(flags.keys, total, flags.timeout), flags.host, flags.port or 0
  -- A server that was killed left its address behind, and that is where its clients are looking.
  local _, earlier = address.published(flags.out)
  local endpoint, problem = port == 0 and earlier and listener:bind(host, earlier), nil
  if not endpoint then endpoint, problem = listener:bind(host, port) end
  if not endpoint then
    listener:close()
    errors.raise("cannot listen on %s:%d: %s. --server takes an IP address or interface of this machine, and --port 0 "
      .. "picks a free port", host, port, problem)
  end
  log.info("Listening on %s, which is published in %s", address.publish(flags.out, endpoint --[[@as string]]),
    address.path(flags.out))
  return setmetatable({ members = {}, present = 0, total = total, flags = flags, listener = listener,
    settings = agreement.settings(task), limit = screen.bytes(task) + wire.PLAIN_BYTES, newest_at = dl.time() }, Roster)
end

--- Whether a client is away, but for less than the grace.
---@param client integer
---@return boolean
function Roster:is_expected(client)
  local member = self.members[client] or { left_at = self.newest_at }
  return not member.peer and dl.time() - member.left_at < self.flags.grace
end

---@param matches fun(client: integer, member: federated.Member?): any
---@return integer[] clients in order
function Roster:select(matches)
  local clients = {}
  for client = 1, self.total do
    if matches(client, self.members[client]) then clients[#clients + 1] = client end
  end
  return clients
end

--- Does nothing if the client is away.
---@param client integer
---@param message federated.Message
function Roster:send(client, message)
  local member = self.members[client]
  if member and member.peer then self.listener:send(member.peer, message) end
end

---@private
---@param event federated.Event the first of its connection
---@return boolean admitted
function Roster:admit(event)
  local peer, hello = event.peer, event.message or {}
  local reason = event.problem or hello.kind ~= "hello" and "it did not begin with hello"
    or hello.client ~= peer.client and ("its key is that of client %d, so it needs --id %d"):format(peer.client,
      peer.client) or agreement.compare(self.settings, hello.settings)
  if reason then
    log.warning("Refused client %d: %s", peer.client, reason)
    self.listener:send(peer, { kind = "refusal", reason = reason })
    return false
  end
  local earlier = self.members[peer.client]
  if earlier and earlier.peer then
    self.listener:send(earlier.peer, { kind = "replaced", instance = hello.instance })
  else
    self.present = self.present + 1
  end
  if not earlier then self.newest_at = dl.time() end
  self.members[peer.client], peer.reader.limit = { peer = peer, has_samples = hello.samples ~= 0 }, self.limit
  self.listener:send(peer, { kind = "welcome" })
  log.info("Client %d %s%s; %d of %d are here", peer.client, earlier and "is back" or "joined",
    hello.samples == 0 and ", and is skipped as it has no samples" or "", self.present, self.total)
  return true
end

--- The next thing that a client does.
---@param seconds number the longest to wait
---@return "joined"|"left"|"spoke"|nil
---@return federated.Event
function Roster:next_event(seconds)
  local event = self.listener:next_event(seconds) ---@type any
  if not event then return nil, event end
  local member, has_spoken = self.members[event.peer.client], event.message or event.problem
  local is_current = member and member.peer == event.peer
  if is_current and has_spoken then
    return "spoke", event
  elseif is_current then
    member.peer, member.owes, member.left_at, self.present = nil, nil, dl.time(), self.present - 1
    return "left", event
  elseif has_spoken and not event.peer.has_spoken then
    event.peer.has_spoken = true
    return self:admit(event) and "joined" or nil, event
  end
  return nil, event
end

--- Tells the clients that training has ended, gives those that are away their grace to hear it, and stops listening.
--- Only its goodbye shows that a client has heard: a connection may be dead a while before it is seen to end.
function Roster:dismiss()
  local deadline, told, has_heard = dl.time() + math.max(self.flags.grace, self.flags.timeout), {}, {}
  local announced = false
  self.listener.probe_interval = FAREWELL_TICK
  repeat
    for _, client in ipairs(self:select(function(client, member) return member and told[client] ~= member.peer end)) do
      self:send(client, { kind = "end" })
      told[client] = self.members[client].peer or told[client]
    end
    local what, event = self:next_event(FAREWELL_TICK)
    if what == "spoke" and (event.message or {}).kind == "goodbye" then
      has_heard[event.peer.client] = true
      self:send(event.peer.client, { kind = "goodbye" })
    end
    local away = self:select(function(client) return not has_heard[client] and self:is_expected(client) end)
    if away[1] and not announced then
      announced = true
      log.info("Waiting up to %g s to tell %s that training has ended", self.flags.grace, Roster.name(away))
    end
  until self.present == 0 and not away[1] or dl.time() > deadline
  dl.io.remove(address.path(self.flags.out))
  self.listener:close()
end

---@param clients integer[]
---@return string such as "clients 1, 4"
function Roster.name(clients)
  local shown = math.min(#clients, 10)
  return ("client%s %s%s"):format(#clients == 1 and "" or "s", table.concat(clients, ", ", 1, shown),
    shown < #clients and (" and %d more"):format(#clients - shown) or "")
end

return Roster
