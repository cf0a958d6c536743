-- libmicrohttpd through the FFI, driven by the caller's loop: it starts no thread, and calls Lua only while Lua calls
-- it. Compiled Lua must not call C that calls back, so the caller keeps the JIT off.
local descriptors = require("lab.server.descriptors")
local ffi = require("ffi")
local open_library = require("lab.libraries")

ffi.cdef([[
  typedef struct { int name; intptr_t value; const void *pointer; } lab_http_option;
  typedef struct { const char *bytes; unsigned size; } lab_tls_text;
  typedef int (*lab_http_on_progress)(void *, void *connection, const char *path, const char *method,
    const char *version, const char *data, size_t *size, void **);
  typedef void *(*lab_http_on_start)(void *, const char *target, void *connection);
  typedef void (*lab_http_on_event)(void *, void *connection, void **, int code);
  typedef long (*lab_http_reader)(intptr_t descriptor, int64_t offset, char *bytes, size_t most);
  typedef void (*lab_http_closer)(intptr_t descriptor);
  void *lab_http_start(unsigned flags, uint16_t port, void *, void *, lab_http_on_progress, void *, ...)
    __asm__("MHD_start_daemon");
  void lab_http_stop(void *daemon) __asm__("MHD_stop_daemon");
  int lab_http_run(void *daemon) __asm__("MHD_run");
  int lab_http_timeout(void *daemon, uint64_t *milliseconds) __asm__("MHD_get_timeout");
  int lab_http_supports(int feature) __asm__("MHD_is_feature_supported");
  const int *lab_http_daemon_info(void *daemon, int what, ...) __asm__("MHD_get_daemon_info");
  const void *lab_http_connection_info(void *connection, int what, ...) __asm__("MHD_get_connection_info");
  const char *lab_http_value(void *connection, int kind, const char *name) __asm__("MHD_lookup_connection_value");
  void lab_http_suspend(void *connection) __asm__("MHD_suspend_connection");
  void lab_http_resume(void *connection) __asm__("MHD_resume_connection");
  void *lab_http_from_bytes(size_t size, const char *bytes, int mode) __asm__("MHD_create_response_from_buffer");
  void *lab_http_from_reader(uint64_t size, size_t block, lab_http_reader, intptr_t descriptor, lab_http_closer)
    __asm__("MHD_create_response_from_callback");
  int lab_http_add_header(void *response, const char *name, const char *value) __asm__("MHD_add_response_header");
  int lab_http_queue(void *connection, unsigned status, void *response) __asm__("MHD_queue_response");
  void lab_http_release(void *response) __asm__("MHD_destroy_response");
  int lab_tls_new(void **certificate) __asm__("gnutls_x509_crt_init");
  int lab_tls_read(void *certificate, const lab_tls_text *text, int format) __asm__("gnutls_x509_crt_import");
  unsigned lab_tls_has_name(void *certificate, const char *host) __asm__("gnutls_x509_crt_check_hostname");
]])

local USE_TLS, USE_IPV6, USE_EPOLL, ALLOW_SUSPEND = 2, 16, 512, 8192 + 1024
local OPTIONS = { memory = 1, connections = 2, timeout = 3, on_end = 4, on_start = 7, key = 8, certificate = 9,
  priorities = 11, socket = 12, list = 15, on_connection = 27 }
local HEADER, COPY, EPOLL_DESCRIPTOR, CLIENT_ADDRESS, CONNECTION_SOCKET, FEATURE_TLS, PEM = 1, 2, 3, 2, 6, 2, 1
local PRIORITIES = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"
local HEAD_BYTES = 2 ^ 15 -- for a connection's buffers, and so the most for a request's line and headers

local FILE_BLOCK, READ_FAILED = 2 ^ 16, -2

local C ---@type any

-- The library's own way to send a file leaves the client waiting if the file has shrunk.
local read_file = ffi.cast("lab_http_reader", function(descriptor, offset, bytes, most)
  local count = descriptors.read_at(descriptor, offset, bytes, most)
  return count > 0 and count or READ_FAILED
end)
local close_file = ffi.cast("lab_http_closer", descriptors.close)

--- Connections are numbers: their addresses. A listener's functions must not raise.
---@class lab.HttpListener
---@field opened fun(connection: number)
---@field closed fun(connection: number)
---@field started fun(connection: number, target: string) a request's first line has come
---@field progressed fun(connection: number, method: string, data: string?): boolean called for the headers, for each
---piece of the body, and then until it responds; again after `resume`. False closes the connection
---@field ended fun(connection: number) the request, with or without a response

---@class lab.Daemon
---@field descriptor integer readable when `run` has something to do
---@field private handle any
---@field private settings table the library borrows its strings
local Daemon = {}
Daemon.__index = Daemon

---@param pointer any
---@return number
local function id(pointer) return tonumber(ffi.cast("uintptr_t", pointer)) --[[@as number]] end

---@param connection number
---@return any
local function pointer_of(connection) return ffi.cast("void *", connection) end

--- A test for the names in a certificate, through the GnuTLS that libmicrohttpd brings.
---@param text string in PEM; of a chain, the first counts
---@return (fun(host: string): boolean)? has_name nil if it is no certificate
function Daemon.read_certificate(text)
  C = C or open_library("http")
  if C.lab_http_supports(FEATURE_TLS) ~= 1 then error("this system's libmicrohttpd was built without TLS", 0) end
  local certificate, pem = ffi.new("void *[1]"), ffi.new("lab_tls_text", text, #text)
  if C.lab_tls_new(certificate) < 0 or C.lab_tls_read(certificate[0], pem, PEM) < 0 then return nil end
  return function(host) return C.lab_tls_has_name(certificate[0], host) ~= 0 end
end

---@param settings { socket: integer, is_ipv6: boolean, connections: integer, timeout: integer, key: string?,
---certificate: string? } the timeout is the seconds for which a connection may be silent
---@param listener lab.HttpListener
---@return lab.Daemon?
function Daemon.start(settings, listener)
  C = C or open_library("http")
  local list, count = ffi.new("lab_http_option[16]"), 0
  local function set(name, value, text)
    list[count], count = { OPTIONS[name], ffi.cast("intptr_t", value), text }, count + 1
  end
  set("memory", HEAD_BYTES)
  for _, name in ipairs({ "socket", "connections", "timeout" }) do set(name, settings[name]) end
  set("on_connection", ffi.cast("lab_http_on_event", function(_, connection, _, is_closed)
    (is_closed == 0 and listener.opened or listener.closed)(id(connection))
  end))
  set("on_start", ffi.cast("lab_http_on_start", function(_, target, connection)
    listener.started(id(connection), target ~= nil and ffi.string(target) or "")
    return nil
  end))
  set("on_end", ffi.cast("lab_http_on_event", function(_, connection) listener.ended(id(connection)) end))
  if settings.key then
    set("key", 0, settings.key)
    set("certificate", 0, settings.certificate)
    set("priorities", 0, PRIORITIES)
  end
  local handle = C.lab_http_start(USE_EPOLL + ALLOW_SUSPEND + (settings.key and USE_TLS or 0)
    + (settings.is_ipv6 and USE_IPV6 or 0), 0, nil, nil, function(_, connection, _, method, _, data, size)
    local piece = size[0] > 0 and ffi.string(data, size[0]) or nil
    size[0] = 0
    return listener.progressed(id(connection), ffi.string(method), piece) and 1 or 0
  end, nil, ffi.new("int", OPTIONS.list), list, ffi.new("int", 0))
  if handle == nil then return nil end
  return setmetatable({ handle = handle, descriptor = C.lab_http_daemon_info(handle, EPOLL_DESCRIPTOR)[0],
    settings = settings }, Daemon)
end

--- Does what can be done without waiting.
function Daemon:run() C.lab_http_run(self.handle) end

---@return number seconds until `run` is due, whatever the descriptor says
function Daemon:patience()
  local milliseconds = ffi.new("uint64_t[1]")
  return C.lab_http_timeout(self.handle, milliseconds) == 1 and tonumber(milliseconds[0]) / 1000 or math.huge
end

--- Closes all connections. None may be suspended.
function Daemon:stop() C.lab_http_stop(self.handle) end

---@param connection number
---@param name string
---@return string?
function Daemon.header(connection, name)
  local value = C.lab_http_value(pointer_of(connection), HEADER, name)
  return value ~= nil and ffi.string(value) or nil
end

---@param connection number
---@return string
function Daemon.address(connection)
  local found = ffi.cast("void *const *", C.lab_http_connection_info(pointer_of(connection), CLIENT_ADDRESS))
  return (descriptors.address_text(found[0]))
end

---@param connection number
---@return integer
function Daemon.socket(connection)
  return ffi.cast("const int *", C.lab_http_connection_info(pointer_of(connection), CONNECTION_SOCKET))[0]
end

--- Leaves a connection alone, and open, until `resume`. Only for `progressed`.
---@param connection number
function Daemon.suspend(connection) C.lab_http_suspend(pointer_of(connection)) end

---@param connection number
function Daemon.resume(connection) C.lab_http_resume(pointer_of(connection)) end

--- Only for `progressed`, and not with a piece of the body.
---@param connection number
---@param status integer
---@param headers table<string, string>
---@param content string|integer the body, or a file's descriptor, which this takes over
---@param size integer? of the file
---@return boolean
function Daemon.respond(connection, status, headers, content, size)
  local response = size and C.lab_http_from_reader(size, FILE_BLOCK, read_file, content, close_file)
    or C.lab_http_from_bytes(#content, content, COPY)
  if response == nil then
    if size then descriptors.close(content --[[@as integer]]) end
    return false
  end
  local ok = true
  for name, value in pairs(headers) do ok = ok and C.lab_http_add_header(response, name, value) == 1 end
  ok = ok and C.lab_http_queue(pointer_of(connection), status, response) == 1
  C.lab_http_release(response)
  return ok
end

return Daemon
