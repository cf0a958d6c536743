-- A client's end of the network. It keeps trying to reach the server, and says hello on each new connection. Each has a
-- new socket, so that nothing which was queued for an earlier one arrives on it.
local dl = require("dl")
local errors = require("dl.errors")
local keys = require("workloads.federated.sites.keys")
local log = require("workloads.federated.log")
local wire = require("workloads.federated.sites.wire")
local zmq = require("dl.zmq")

local RETRY_SECONDS, LONGEST_RETRY_SECONDS, REMINDER_SECONDS = 0.1, 2, 60

---@class federated.LinkOptions
---@field keys string the folder
---@field id integer
---@field timeout number
---@field patience number seconds without a server before giving up
---@field locate fun(): string? the server's HOST:PORT, once it is known
---@field place string where that comes from
---@field hello federated.Message
---@field limit number bytes in a message

---@class federated.Link
---@field is_connected boolean
---@field private options federated.LinkOptions
---@field private settings table<string, any> of its sockets
---@field private context dl.zmq.Context
---@field private socket dl.zmq.Socket?
---@field private monitor dl.zmq.Socket
---@field private reader federated.Reader
---@field private target string?
---@field private has_ended boolean whether the connection has, though its last frames may be unread
---@field private pause number before the next attempt
---@field private retry_at number
---@field private alone_since number
---@field private reminded_at number
local Link = {}
Link.__index = Link

---@param options federated.LinkOptions
---@return federated.Link
function Link.new(options)
  local settings, secret = wire.socket_options(options.timeout), keys.secret(options.keys, options.id)
  settings.curve_secretkey, settings.curve_publickey = secret, zmq.public_key(secret)
  settings.curve_serverkey = keys.public(options.keys, keys.SERVER)
  settings.connect_timeout, settings.reconnect_ivl_max = math.ceil(1000 * options.timeout), 1000 * LONGEST_RETRY_SECONDS
  return setmetatable({ options = options, settings = settings, context = zmq.context(), is_connected = false,
    pause = RETRY_SECONDS, retry_at = 0, alone_since = dl.time(), reminded_at = -math.huge }, Link)
end

--- Ends the connection. The next call of `receive` starts on a new one.
function Link:hang_up()
  if not self.socket then return end
  self.socket:close()
  self.monitor:close()
  if self.is_connected then self.alone_since, self.pause = dl.time(), RETRY_SECONDS end
  self.socket, self.is_connected = nil, false
end

--- While there is no connection: follows the server's address, says what it is waiting for, and in the end gives up.
---@private
function Link:seek()
  local options, now = self.options, dl.time()
  if now < self.retry_at then return end
  local target = options.locate()
  local sought = target and "the server at " .. target or "the server to publish its address in " .. options.place
  if now - self.alone_since > options.patience then
    errors.raise("gave up waiting for %s after %g s; check --server, or raise --patience", sought, options.patience)
  elseif target ~= self.target or now - self.reminded_at >= REMINDER_SECONDS then
    self.reminded_at = now
    log.info("Waiting for %s", sought)
  end
  if target ~= self.target then self:hang_up() end
  self.target, self.retry_at = target, now + RETRY_SECONDS
  if self.socket or not target then return end
  self.settings.ipv6 = target:find("^%[") ~= nil
  self.socket = self.context:socket("dealer", self.settings)
  self.monitor, self.reader, self.has_ended = self.socket:monitor(), wire.reader(options.limit), false
  self.socket:connect("tcp://" .. target)
end

---@private
function Link:on_ended()
  if self.is_connected then
    log.warning("Lost the server; trying again")
  elseif self.pause == RETRY_SECONDS then
    log.warning("%s broke off the handshake; if that goes on, check that %s is that server's key", self.target,
      keys.path(self.options.keys, keys.SERVER, "pub"))
  end
  self.pause = math.min(2 * self.pause, LONGEST_RETRY_SECONDS)
  self:hang_up()
  self.retry_at = dl.time() + self.pause
end

--- Deals with what has become of the connection.
---@private
---@return boolean whether there was news
function Link:watch()
  local event = self.monitor:event()
  if event == "handshake_failed_auth" then
    errors.raise("the server at %s turned this client's key away; it needs %s in its folder of keys", self.target,
      keys.path(self.options.keys, self.options.id, "pub"))
  elseif event == "handshake_succeeded" then
    self.is_connected = true
    self:send(wire.encode(self.options.hello))
  end
  self.has_ended = event == "disconnected"
  return event ~= nil
end

---@param bytes string an encoded message
function Link:send(bytes)
  wire.send(assert(self.socket), bytes)
end

--- The next message. The end of a connection comes as one of the kind "lost".
---@param seconds number the longest to wait
---@return federated.Message?
---@return string? bytes that it came as
function Link:receive(seconds)
  local deadline = dl.time() + seconds
  while true do
    if not self.is_connected then self:seek() end
    local frames = self.socket and self.socket:receive()
    if frames then
      local bytes, problem = self.reader:feed(frames[1])
      local message
      if bytes then message, problem = wire.decode(bytes) end
      if problem then errors.raise("cannot work with the server at %s: %s", self.target, problem) end
      if message then return message, bytes end
    elseif self.socket and self.has_ended then
      self:on_ended()
      return { kind = "lost" }
    elseif not (self.socket and self:watch()) then
      local left = deadline - dl.time()
      if left <= 0 then return nil end
      if not self.is_connected then left = math.min(left, RETRY_SECONDS) end
      zmq.poll(self.socket and { self.socket, self.monitor } or {}, left)
    end
  end
end

--- For when the server has said that training has ended. Closing drops what is unsent, so this waits for the answer.
function Link:close()
  if self.is_connected then
    self:send(wire.encode({ kind = "goodbye" }))
    repeat
      local message = self:receive(self.options.timeout)
    until not message or message.kind == "goodbye" or message.kind == "lost"
  end
  self:hang_up()
  self.context:close()
end

return Link
