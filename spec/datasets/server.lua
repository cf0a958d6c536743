-- `dlrun server.lua FOLDER` serves that folder over HTTP on the loopback address, until it is asked for /quit or has
-- been idle for two minutes. It prints its port, and then one at which connections are refused. Under /moved/ it
-- redirects, and under /short/ it breaks off.
local ffi = require("ffi")

ffi.cdef([[
  struct address { uint16_t family; uint8_t port[2], host[4], zero[8]; };
  int socket(int, int, int); int bind(int, void *, unsigned); int getsockname(int, void *, unsigned *);
  int listen(int, int); int accept(int, void *, void *); int close(int); unsigned alarm(unsigned);
  long recv(int, void *, size_t, int); long send(int, const void *, size_t, int);
]])
local C = ffi.C
local AF_INET, SOCK_STREAM, MSG_NOSIGNAL = 2, 1, 0x4000

local function bound()
  local socket = C.socket(AF_INET, SOCK_STREAM, 0)
  local address = ffi.new("struct address", AF_INET, { 0, 0 }, { 127, 0, 0, 1 })
  assert(C.bind(socket, address, 16) == 0 and C.getsockname(socket, address, ffi.new("unsigned[1]", 16)) == 0)
  return socket, address.port[0] * 256 + address.port[1]
end

local function requested_path(client)
  local request, buffer = "", ffi.new("char[4096]")
  while not request:find("\r\n\r\n") do
    local count = C.recv(client, buffer, 4096, 0)
    if count <= 0 then break end
    request = request .. ffi.string(buffer, count)
  end
  return request:match("^GET (%S+)") or ""
end

local function answer(path)
  local name = path:match("[^/]*$")
  if path:find("^/moved/") then return ("HTTP/1.0 302 Found\r\nLocation: /%s\r\n\r\n"):format(name) end
  local file = io.open(arg[1] .. "/" .. name, "rb")
  if not file then return "HTTP/1.0 404 Not Found\r\n\r\n<html>" end
  local content = file:read("*a")
  file:close()
  return ("HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s"):format(#content + (path:find("^/short/") and 1 or 0),
    content)
end

local listener, port = bound()
assert(C.listen(listener, 8) == 0)
print(port, (select(2, bound())))
io.stdout:flush()
repeat
  C.alarm(120)
  local client = C.accept(listener, nil, nil)
  local path = requested_path(client)
  local reply = answer(path)
  C.send(client, reply, #reply, MSG_NOSIGNAL)
  C.close(client)
until path == "/quit"
