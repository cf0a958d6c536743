-- The server's sockets, signals and open files.
local disk = require("lab.disk")
local ffi = require("ffi")

ffi.cdef([[
  typedef struct { int descriptor; short wanted, ready; } lab_net_watch;
  typedef struct {
    int flags, family, type, protocol; unsigned size; void *address; char *name; void *next;
  } lab_net_place;
  int lab_net_resolve(const char *host, const char *port, const lab_net_place *hints, lab_net_place **found)
    __asm__("getaddrinfo");
  void lab_net_forget(lab_net_place *found) __asm__("freeaddrinfo");
  const char *lab_net_cause(int code) __asm__("gai_strerror");
  int lab_net_name(const void *address, unsigned size, char *host, unsigned host_size, char *port, unsigned port_size,
    int flags) __asm__("getnameinfo");
  int lab_net_socket(int family, int type, int protocol) __asm__("socket");
  int lab_net_pair(int family, int type, int protocol, int *sockets) __asm__("socketpair");
  int lab_net_option(int socket, int level, int name, const int *value, unsigned size) __asm__("setsockopt");
  int lab_net_bind(int socket, const void *address, unsigned size) __asm__("bind");
  int lab_net_listen(int socket, int backlog) __asm__("listen");
  int lab_net_own_address(int socket, void *address, unsigned *size) __asm__("getsockname");
  int lab_net_shutdown(int socket, int how) __asm__("shutdown");
  long lab_net_send(int socket, const char *bytes, size_t count, int flags) __asm__("send");
  long lab_net_receive(int socket, void *bytes, size_t count, int flags) __asm__("recv");
  int lab_net_poll(lab_net_watch *watches, unsigned long count, int milliseconds) __asm__("poll");
  int lab_net_open(const char *path, int flags, ...) __asm__("open");
  long lab_net_read_at(int descriptor, void *bytes, size_t count, int64_t offset) __asm__("pread");
  int lab_net_close(int descriptor) __asm__("close");
  int lab_net_block(int how, const uint64_t *signals, void *before) __asm__("sigprocmask");
  int lab_net_signals(int descriptor, const uint64_t *signals, int flags) __asm__("signalfd");
  int lab_net_trim(size_t kept) __asm__("malloc_trim");
]])

local C = ffi.C ---@type any
local UNIX, IPV6, STREAM, NO_WAIT, CLOSE_ON_EXEC = 1, 10, 1, 0x800, 0x80000
local SOCKET_LEVEL, REUSE_ADDRESS, BOTH_WAYS, BACKLOG, NUMERIC = 1, 2, 2, 512, 3
local DONT_WAIT, NO_SIGNAL, READABLE, EINTR, EAGAIN = 0x40, 0x4000, 1, 4, 11
local SIGINT, SIGPIPE, SIGTERM = 2, 13, 15
local ADDRESS_BYTES, BLOCK = 128, 2 ^ 18

local descriptors = {}

---@param descriptor integer
function descriptors.close(descriptor) C.lab_net_close(descriptor) end

--- Ends a connection, whose owner then finds it closed.
---@param socket integer
function descriptors.cut(socket) C.lab_net_shutdown(socket, BOTH_WAYS) end

---@param address any a sockaddr of IPv4 or IPv6
---@return string host in digits
---@return integer port
function descriptors.address_text(address)
  local host, port = ffi.new("char[64]"), ffi.new("char[8]")
  C.lab_net_name(address, ffi.cast("const uint16_t *", address)[0] == IPV6 and 28 or 16, host, 64, port, 8, NUMERIC)
  return (ffi.string(host):gsub("^::ffff:(%d+%.)", "%1")), tonumber(ffi.string(port)) or 0
end

--- A socket that listens on the first address of `host`.
---@param host string
---@param port integer 0 for any that is free
---@param check fun(address: string) sees the address before it is bound, and may raise
---@return { socket: integer, address: string, port: integer }
function descriptors.listen(host, port, check)
  local found = ffi.new("lab_net_place *[1]")
  local code = C.lab_net_resolve(host, tostring(port), ffi.new("lab_net_place", { type = STREAM }), found)
  if code ~= 0 then error(("cannot find the address '%s': %s"):format(host, ffi.string(C.lab_net_cause(code))), 0) end
  local place = ffi.gc(found[0], C.lab_net_forget) ---@type any
  local address = descriptors.address_text(place.address)
  check(address)
  local socket = C.lab_net_socket(place.family, STREAM + NO_WAIT + CLOSE_ON_EXEC, 0)
  if socket < 0 or C.lab_net_option(socket, SOCKET_LEVEL, REUSE_ADDRESS, ffi.new("int[1]", 1), 4) ~= 0
    or C.lab_net_bind(socket, place.address, place.size) ~= 0 or C.lab_net_listen(socket, BACKLOG) ~= 0 then
    error(("cannot listen on port %d of %s: %s"):format(port, address, disk.cause()), 0)
  end
  local bound = ffi.new("uint64_t[?]", ADDRESS_BYTES / 8)
  C.lab_net_own_address(socket, bound, ffi.new("unsigned[1]", ADDRESS_BYTES))
  return { socket = socket, address = address, port = select(2, descriptors.address_text(bound)) }
end

--- Two sockets that lead to each other.
---@return integer
---@return integer
function descriptors.pair()
  local sockets = ffi.new("int[2]")
  if C.lab_net_pair(UNIX, STREAM + CLOSE_ON_EXEC, 0, sockets) ~= 0 then
    error("cannot make a socket: " .. disk.cause(), 0)
  end
  return sockets[0], sockets[1]
end

---@param socket integer
---@param bytes string
---@param waits boolean for room; or else it fails without
---@return boolean sent
function descriptors.send(socket, bytes, waits)
  local sent = 0
  while sent < #bytes do
    local count = C.lab_net_send(socket, ffi.cast("const char *", bytes) + sent, #bytes - sent,
      NO_SIGNAL + (waits and 0 or DONT_WAIT))
    if count < 0 and ffi.errno() ~= EINTR then return false end
    sent = sent + math.max(tonumber(count) --[[@as integer]], 0)
  end
  return true
end

--- Adds what has come to a buffer.
---@param socket integer
---@param received string.buffer
---@param waits boolean
---@return boolean is_open
function descriptors.receive(socket, received, waits)
  local count = C.lab_net_receive(socket, (received:reserve(BLOCK)), BLOCK, waits and 0 or DONT_WAIT)
  if count < 0 then return ffi.errno() == EINTR or ffi.errno() == EAGAIN end
  received:commit(tonumber(count) --[[@as integer]])
  return count > 0
end

--- Waits until some descriptors can be read, or have been closed.
---@param list integer[]
---@param seconds number
---@return table<integer, boolean> ready
function descriptors.wait(list, seconds)
  local watches, ready = ffi.new("lab_net_watch[?]", #list), {}
  for index, descriptor in ipairs(list) do watches[index - 1] = { descriptor, READABLE, 0 } end
  C.lab_net_poll(watches, #list, math.ceil(1000 * math.max(seconds, 0)))
  for index, descriptor in ipairs(list) do ready[descriptor] = watches[index - 1].ready ~= 0 end
  return ready
end

--- From now on SIGINT and SIGTERM only make the result readable, and SIGPIPE does nothing.
---@return integer descriptor
function descriptors.catch_stop()
  local stops = 2 ^ (SIGINT - 1) + 2 ^ (SIGTERM - 1)
  C.lab_net_block(0, ffi.new("uint64_t[16]", { stops + 2 ^ (SIGPIPE - 1), 0 }), nil)
  return C.lab_net_signals(-1, ffi.new("uint64_t[16]", { stops, 0 }), CLOSE_ON_EXEC)
end

--- Opens a plain file by its real path. It fails if a link or a pipe has been put in the way since that was found.
---@param path string
---@return integer? descriptor
---@return integer? size
function descriptors.open_file(path)
  local descriptor = C.lab_net_open(path, NO_WAIT + CLOSE_ON_EXEC)
  if descriptor < 0 then return nil end
  local opened = "/proc/self/fd/" .. descriptor
  local status = disk.status(opened)
  if status and status.kind == "file" and disk.real_path(opened) == path then return descriptor, status.size end
  descriptors.close(descriptor)
end

---@param descriptor integer
---@param offset any
---@param bytes any receives them
---@param most any
---@return any count 0 at the end, and less after a failure
function descriptors.read_at(descriptor, offset, bytes, most)
  return C.lab_net_read_at(descriptor, bytes, most, offset)
end

--- The path by which another process of this account reaches an open file, even one without a name.
---@param file file*
---@return string
function descriptors.path_of(file) return ("%s/fd/%d"):format(disk.real_path("/proc/self"), C.lab_fileno(file)) end

--- Gives the memory that is no longer used back to the system.
function descriptors.release_memory()
  collectgarbage()
  collectgarbage()
  pcall(function() C.lab_net_trim(0) end) -- only glibc has it
end

return descriptors
