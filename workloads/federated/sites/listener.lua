-- The server's end of the network: it admits the listed keys, and turns frames and broken links into events.
local dl = require("dl")
local errors = require("dl.errors")
local keys = require("workloads.federated.sites.keys")
local log = require("workloads.federated.log")
local wire = require("workloads.federated.sites.wire")
local zmq = require("dl.zmq")

local QUIET_SECONDS = 1 -- between lines about strangers, who could otherwise fill the log

--- One connection.
---@class federated.Peer
---@field client integer whose key it was made with
---@field route string
---@field reader federated.Reader
---@field has_spoken boolean? only its first message can be its hello

--- With neither `message` nor `problem`, the connection has ended.
---@class federated.Event
---@field peer federated.Peer
---@field message federated.Message?
---@field problem string?

---@class federated.Listener
---@field probe_interval number seconds between looks for connections that have ended
---@field private folder string of keys
---@field private total integer clients
---@field private clients table<string, integer> by key
---@field private context dl.zmq.Context
---@field private socket dl.zmq.Socket
---@field private gate dl.zmq.Socket
---@field private answer_gate fun(): boolean
---@field private peers table<string, federated.Peer> by route
---@field private ended federated.Peer[] not yet reported
---@field private probed_at number
---@field private warned_at number
local Listener = {}
Listener.__index = Listener

---@param folder string of keys
---@param total integer clients
---@param timeout number
---@return federated.Listener
function Listener.new(folder, total, timeout)
  local options = wire.socket_options(timeout)
  options.curve_server, options.curve_secretkey = true, keys.secret(folder, keys.SERVER)
  options.zap_domain, options.router_mandatory = "sites", true
  local clients, problem = keys.listed(folder, total)
  if problem then error(problem, 0) end
  if not next(clients) then
    errors.raise("%s lists no client; put each one's client_N.pub there, or make them with --role keys", folder)
  end
  local self = setmetatable({ folder = folder, total = total, clients = clients, context = zmq.context(), peers = {},
    ended = {}, probe_interval = math.min(1, timeout / 4), probed_at = 0, warned_at = -math.huge }, Listener)
  self.gate, self.answer_gate = self.context:authenticator(function(key, from) return self:judge(key, from) end)
  self.socket = self.context:socket("router", options)
  return self
end

--- The folder has the last word, so keys may be added and withdrawn while the server runs.
---@package
---@param key string
---@param from string
---@return string? client
function Listener:judge(key, from)
  local function is_listed()
    return self.clients[key] and select(2, pcall(keys.public, self.folder, self.clients[key])) == key
  end
  if not is_listed() then
    local ok, clients = pcall(keys.listed, self.folder, self.total)
    if ok then self.clients = clients end
  end
  if is_listed() then return tostring(self.clients[key]) end
  if dl.time() - self.warned_at >= QUIET_SECONDS then
    self.warned_at = dl.time()
    log.warning("Turned away %s: its key %s is not listed in %s", from, key, self.folder)
  end
end

---@param host string an address or interface of this machine
---@param port integer 0 for any that is free
---@return string? endpoint
---@return string? problem
function Listener:bind(host, port)
  self.socket:set("ipv6", host:find("^%[") ~= nil)
  return self.socket:bind(("tcp://%s:%d"):format(host, port))
end

---@param peer federated.Peer
---@param message federated.Message
function Listener:send(peer, message)
  wire.send(self.socket, wire.encode(message), peer.route)
end

--- ZeroMQ drops a connection whose heartbeats stop, and shows that only by refusing to send on it.
---@private
function Listener:probe()
  self.probed_at = dl.time()
  for _, route in ipairs(errors.names_in(self.peers)) do
    if not self.socket:send({ route, "" }) then
      table.insert(self.ended, self.peers[route])
      self.peers[route] = nil
    end
  end
end

---@private
---@param frames string[]
---@param client integer
---@return federated.Event?
function Listener:take(frames, client)
  local route = frames[1]
  local peer = self.peers[route]
  if not peer or peer.client ~= client then -- a peer may choose its route, so that says nothing of who it is
    self.ended[#self.ended + 1] = peer
    peer = { client = client, route = route, reader = wire.reader(wire.PLAIN_BYTES) }
    self.peers[route] = peer
  end
  local bytes, problem = peer.reader:feed(frames[2])
  local message
  if bytes then message, problem = wire.decode(bytes) end
  return (message or problem) and { peer = peer, message = message, problem = problem } or nil
end

---@param seconds number the longest to wait
---@return federated.Event?
function Listener:next_event(seconds)
  local deadline = dl.time() + seconds
  repeat
    if self.ended[1] then return { peer = table.remove(self.ended, 1) } end
    local has_answered = self.answer_gate()
    local frames, user = self.socket:receive("User-Id")
    local event = frames and self:take(frames, assert(tonumber(user)))
    if event then return event end
    if not frames and dl.time() - self.probed_at >= self.probe_interval then
      self:probe() -- only now, so that a connection's last words come before its end
    elseif not frames and not has_answered then
      zmq.poll({ self.socket, self.gate }, deadline - dl.time())
    end
  until dl.time() >= deadline
end

function Listener:close() self.context:close() end

return Listener
