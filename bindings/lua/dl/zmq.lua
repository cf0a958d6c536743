--- ZeroMQ 4.3 through the FFI. The library is opened on first use. Only `zmq.poll` ever waits.
local build = require("dl_build")
local errors = require("dl.errors")
local ffi = require("ffi")

-- The names differ from zmq.h's, so that a script may declare those itself.
ffi.cdef([[
  typedef struct { uint64_t opaque[8]; } dl_zmq_frame;
  typedef struct { void *socket; int descriptor; short events, ready; } dl_zmq_item;
  void dl_zmq_version(int *major, int *minor, int *patch) __asm__("zmq_version");
  const char *dl_zmq_strerror(int error) __asm__("zmq_strerror");
  void *dl_zmq_ctx_new(void) __asm__("zmq_ctx_new");
  int dl_zmq_ctx_term(void *context) __asm__("zmq_ctx_term");
  void *dl_zmq_socket(void *context, int type) __asm__("zmq_socket");
  int dl_zmq_close(void *socket) __asm__("zmq_close");
  int dl_zmq_setsockopt(void *socket, int option, const void *value, size_t size) __asm__("zmq_setsockopt");
  int dl_zmq_getsockopt(void *socket, int option, void *value, size_t *size) __asm__("zmq_getsockopt");
  int dl_zmq_bind(void *socket, const char *endpoint) __asm__("zmq_bind");
  int dl_zmq_connect(void *socket, const char *endpoint) __asm__("zmq_connect");
  int dl_zmq_socket_monitor(void *socket, const char *endpoint, int events) __asm__("zmq_socket_monitor");
  int dl_zmq_send(void *socket, const void *data, size_t size, int flags) __asm__("zmq_send");
  int dl_zmq_msg_init(dl_zmq_frame *frame) __asm__("zmq_msg_init");
  int dl_zmq_msg_recv(dl_zmq_frame *frame, void *socket, int flags) __asm__("zmq_msg_recv");
  int dl_zmq_msg_close(dl_zmq_frame *frame) __asm__("zmq_msg_close");
  void *dl_zmq_msg_data(dl_zmq_frame *frame) __asm__("zmq_msg_data");
  size_t dl_zmq_msg_size(const dl_zmq_frame *frame) __asm__("zmq_msg_size");
  int dl_zmq_msg_more(const dl_zmq_frame *frame) __asm__("zmq_msg_more");
  const char *dl_zmq_msg_gets(const dl_zmq_frame *frame, const char *property) __asm__("zmq_msg_gets");
  int dl_zmq_poll(dl_zmq_item *items, int count, long milliseconds) __asm__("zmq_poll");
  int dl_zmq_curve_keypair(char *public_key, char *secret_key) __asm__("zmq_curve_keypair");
  int dl_zmq_curve_public(char *public_key, const char *secret_key) __asm__("zmq_curve_public");
  char *dl_zmq_z85_encode(char *text, const char *bytes, size_t size) __asm__("zmq_z85_encode");
  uint8_t *dl_zmq_z85_decode(uint8_t *bytes, const char *text) __asm__("zmq_z85_decode");
]])

local TYPES = { pair = 0, pub = 1, sub = 2, req = 3, rep = 4, dealer = 5, router = 6, pull = 7, push = 8, xpub = 9 }
-- zmq_setsockopt's names. Times are in milliseconds, and keys in Z85.
local OPTIONS = { routing_id = 5, subscribe = 6, linger = 17, reconnect_ivl = 18, reconnect_ivl_max = 21,
  maxmsgsize = 22, sndhwm = 23, rcvhwm = 24, router_mandatory = 33, ipv6 = 42, curve_server = 47, curve_publickey = 48,
  curve_secretkey = 49, curve_serverkey = 50, zap_domain = 55, heartbeat_ivl = 75, heartbeat_timeout = 77,
  connect_timeout = 79, router_handover = 56 }
local EVENTS = { [0x200] = "disconnected", [0x1000] = "handshake_succeeded", [0x4000] = "handshake_failed_auth" }
local LAST_ENDPOINT, DONT_WAIT, SEND_MORE, POLL_IN = 32, 1, 2, 1
local EINTR, EAGAIN, EHOSTUNREACH = 4, 11, 113
local KEY_BYTES, KEY_LETTERS = 32, 40

local zmq = {}
local C ---@type any

--- Why the library cannot be opened, or nil once it is open.
---@return string?
function zmq.problem()
  if C then return nil end
  local ok, library = pcall(ffi.load, build.zmq_library or "libzmq.so.5")
  if not ok then ok, library = pcall(ffi.load, "libzmq.so.5") end
  if not ok then return "ZeroMQ is not installed (Debian: libzmq5; conda-forge: zeromq)" end
  C = library
end

local function open_library()
  local problem = zmq.problem()
  if problem then errors.raise("%s", problem) end
end

---@return string
local function last_error() return ffi.string(C.dl_zmq_strerror(ffi.errno())) end

---@param succeeded boolean
---@param action string
local function check(succeeded, action)
  if not succeeded then errors.raise("ZeroMQ cannot %s: %s", action, last_error()) end
end

--- Repeats a call for as long as signals interrupt it.
---@param call function
---@param ... any
---@return boolean succeeded
local function uninterrupted(call, ...)
  while call(...) < 0 do
    if ffi.errno() ~= EINTR then return false end
  end
  return true
end

---@return string
function zmq.version()
  open_library()
  local parts = ffi.new("int[3]") ---@type any
  C.dl_zmq_version(parts, parts + 1, parts + 2)
  return ("%d.%d.%d"):format(parts[0], parts[1], parts[2])
end

--- A new pair of CURVE keys, in Z85.
---@return string public
---@return string secret
function zmq.new_keys()
  open_library()
  local public, secret = ffi.new("char[?]", KEY_LETTERS + 1), ffi.new("char[?]", KEY_LETTERS + 1)
  check(C.dl_zmq_curve_keypair(public, secret) == 0, "make CURVE keys")
  return ffi.string(public), ffi.string(secret)
end

---@param text string
---@return boolean
function zmq.is_key(text)
  open_library()
  return #text == KEY_LETTERS and not text:find("[^!-~]")
    and C.dl_zmq_z85_decode(ffi.new("uint8_t[?]", KEY_BYTES), text) ~= nil
end

---@param secret string
---@return string
function zmq.public_key(secret)
  if not zmq.is_key(secret) then errors.raise("public_key: expected a key of %d Z85 letters", KEY_LETTERS) end
  local public = ffi.new("char[?]", KEY_LETTERS + 1)
  check(C.dl_zmq_curve_public(public, secret) == 0, "derive a public key")
  return ffi.string(public)
end

---@class dl.zmq.Socket
---@field package pointer ffi.cdata*?
---@field package context dl.zmq.Context
---@field private is_watched boolean?
local Socket = {}
Socket.__index = Socket

--- Has a thread of its own, which connects, encrypts and answers heartbeats whatever Lua is doing.
---@class dl.zmq.Context
---@field package pointer ffi.cdata*?
---@field package sockets table<dl.zmq.Socket, true>
---@field package monitors integer made so far
local Context = {}
Context.__index = Context

---@param object dl.zmq.Socket|dl.zmq.Context
---@return ffi.cdata*
local function pointer_of(object)
  return object.pointer or errors.raise("this ZeroMQ socket or context is closed")
end

--- The collector does not close it.
---@return dl.zmq.Context
function zmq.context()
  open_library()
  local pointer = C.dl_zmq_ctx_new()
  check(pointer ~= nil, "start")
  return setmetatable({ pointer = pointer, sockets = {}, monitors = 0 }, Context)
end

--- Unless `linger` is given, closing drops what is unsent.
---@param kind string such as "router"
---@param options table<string, string|number|boolean>?
---@return dl.zmq.Socket
function Context:socket(kind, options)
  local pointer = C.dl_zmq_socket(pointer_of(self), TYPES[kind] or errors.raise("ZeroMQ has no socket '%s'", kind))
  check(pointer ~= nil, "make a socket")
  local socket = setmetatable({ pointer = pointer, context = self }, Socket)
  self.sockets[socket] = true
  socket:set("linger", 0)
  for _, name in ipairs(errors.names_in(options or {})) do socket:set(name, (options or {})[name]) end
  return socket
end

--- Also closes its sockets.
function Context:close()
  for socket in pairs(self.sockets) do socket:close() end
  if self.pointer then uninterrupted(C.dl_zmq_ctx_term, self.pointer) end
  self.pointer = nil
end

--- Makes every CURVE server of this context ask who may connect. Call it before they bind, and poll `socket`.
---@param judge fun(key: string, address: string): string? gives a client's "User-Id", or nil to turn it away
---@return dl.zmq.Socket socket
---@return fun(): boolean answer answers one waiting question, if there is one
function Context:authenticator(judge)
  local socket = self:socket("rep")
  assert(socket:bind("inproc://zeromq.zap.01"))
  return socket, function()
    local request = socket:receive()
    if not request then return false end
    local id, address, mechanism, key, user = request[2], request[4], request[6], request[7], nil
    if mechanism == "CURVE" and #key == KEY_BYTES then
      local text = ffi.new("char[?]", KEY_LETTERS + 1)
      C.dl_zmq_z85_encode(text, key, KEY_BYTES)
      user = judge(ffi.string(text), address)
    end
    socket:send({ "1.0", id, user and "200" or "400", "", user or "", "" })
    return true
  end
end

---@param name string
---@param value string|number|boolean
function Socket:set(name, value)
  local option, data = OPTIONS[name] or errors.raise("ZeroMQ has no option '%s' here", name), value
  local size
  if type(value) == "string" then
    size = #value + (name:find("key$") and 1 or 0) -- a key's terminator counts
  else
    data = ffi.new(name == "maxmsgsize" and "int64_t[1]" or "int[1]", value) --[[@as any]]
    size = ffi.sizeof(data)
  end
  check(C.dl_zmq_setsockopt(pointer_of(self), option, data, size) == 0, "set " .. name)
end

---@param endpoint string such as "tcp://127.0.0.1:0"
---@return string? bound the endpoint, with the port that was picked
---@return string? problem
function Socket:bind(endpoint)
  if not uninterrupted(C.dl_zmq_bind, pointer_of(self), endpoint) then return nil, last_error() end
  local text, size = ffi.new("char[1024]"), ffi.new("size_t[1]", 1024)
  check(C.dl_zmq_getsockopt(self.pointer, LAST_ENDPOINT, text, size) == 0, "name its endpoint")
  return ffi.string(text)
end

--- Returns at once: ZeroMQ keeps trying.
---@param endpoint string
function Socket:connect(endpoint)
  check(uninterrupted(C.dl_zmq_connect, pointer_of(self), endpoint), "connect to " .. endpoint)
end

--- Queues one message.
---@param frames string[]
---@return boolean queued false if the queue is full, or if a router with `router_mandatory` has no such peer
function Socket:send(frames)
  for index, frame in ipairs(frames) do
    local flags = DONT_WAIT + (index < #frames and SEND_MORE or 0)
    if not uninterrupted(C.dl_zmq_send, pointer_of(self), frame, frame:len(), flags) then
      check(ffi.errno() == EAGAIN or ffi.errno() == EHOSTUNREACH, "send")
      return false
    end
  end
  return true
end

--- The next message, if one is waiting.
---@param property string? of its connection, such as "User-Id"
---@return string[]? frames
---@return string? value of the property
function Socket:receive(property)
  local frame, frames, value, more = ffi.new("dl_zmq_frame"), {}, nil, true
  while more do
    C.dl_zmq_msg_init(frame)
    if not uninterrupted(C.dl_zmq_msg_recv, frame, pointer_of(self), DONT_WAIT) then
      return nil, check(ffi.errno() == EAGAIN, "receive")
    end
    frames[#frames + 1] = ffi.string(C.dl_zmq_msg_data(frame), C.dl_zmq_msg_size(frame))
    more = C.dl_zmq_msg_more(frame) ~= 0
    local text = property and not more and C.dl_zmq_msg_gets(frame, property) or nil
    if text ~= nil then value = ffi.string(text) end
    C.dl_zmq_msg_close(frame)
  end
  return frames, value
end

--- A socket whose `event` tells what becomes of this one's connections. Close this one first.
---@return dl.zmq.Socket
function Socket:monitor()
  local context, mask = self.context, 0
  context.monitors = context.monitors + 1
  for event in pairs(EVENTS) do mask = mask + event end
  local endpoint, monitor = "inproc://monitor." .. context.monitors, context:socket("pair", { rcvhwm = 0 })
  check(C.dl_zmq_socket_monitor(pointer_of(self), endpoint, mask) == 0, "watch a socket")
  monitor:connect(endpoint)
  self.is_watched = true
  return monitor
end

--- A monitor's next event, if one is waiting.
---@return "disconnected"|"handshake_succeeded"|"handshake_failed_auth"|nil
function Socket:event()
  local frames = self:receive()
  return frames and EVENTS[frames[1]:byte(1) + 256 * frames[1]:byte(2)]
end

function Socket:close()
  if not self.pointer then return end
  -- ZeroMQ's thread would block on an event for a monitor that has gone.
  if self.is_watched then C.dl_zmq_socket_monitor(self.pointer, nil, 0) end
  C.dl_zmq_close(self.pointer)
  self.pointer, self.context.sockets[self] = nil, nil
end

--- Waits until one of the sockets has a message, a signal comes, or the time has passed.
---@param sockets (dl.zmq.Socket|integer)[] a number is a file descriptor
---@param seconds number
---@return boolean ready
function zmq.poll(sockets, seconds)
  open_library()
  local items = ffi.new("dl_zmq_item[?]", #sockets) ---@type any
  for index, socket in ipairs(sockets) do
    local item = items[index - 1]
    item.events = POLL_IN
    if type(socket) == "table" then item.socket = pointer_of(socket) else item.descriptor = socket end
  end
  local count = C.dl_zmq_poll(items, #sockets, math.ceil(1000 * math.max(seconds, 0)))
  check(count >= 0 or ffi.errno() == EINTR, "wait")
  return count > 0
end

return zmq
