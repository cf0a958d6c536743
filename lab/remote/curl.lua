-- HTTP requests through libcurl, over a connection that is kept. It verifies certificates and follows no redirect.
local disk = require("lab.disk")
local ffi = require("ffi")
local open_library = require("lab.libraries")

ffi.cdef([[
  void *lab_curl_new(void) __asm__("curl_easy_init");
  void lab_curl_free(void *curl) __asm__("curl_easy_cleanup");
  void lab_curl_reset(void *curl) __asm__("curl_easy_reset");
  int lab_curl_set(void *curl, int option, ...) __asm__("curl_easy_setopt");
  int lab_curl_get(void *curl, int what, ...) __asm__("curl_easy_getinfo");
  int lab_curl_perform(void *curl) __asm__("curl_easy_perform");
  const char *lab_curl_cause(int code) __asm__("curl_easy_strerror");
  void *lab_curl_append(void *list, const char *text) __asm__("curl_slist_append");
  void lab_curl_free_list(void *list) __asm__("curl_slist_free_all");
]])

local OPTIONS = { output = 10001, url = 10002, cause = 10010, body = 10015, body_size = 30120, user_agent = 10018,
  headers = 10023, method = 10036, ca_file = 10065, ca_folder = 10097, no_proxy = 10177, stall_bytes = 19,
  stall_seconds = 20, connect_seconds = 78, no_signal = 99, path_as_is = 234 }
local STATUS, DEFAULT_CA_FILE, UNTRUSTED = 0x200002, 0x10003d, 60
local CONNECT_SECONDS, STALL_SECONDS = 20, 330 -- the server gives up on a request before that
local SYSTEM_CA_FILES = { "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem" }

local C ---@type any

---@class lab.Curl
---@field private handle any
---@field private ca_file string?
---@field private is_direct boolean
local Curl = {}
Curl.__index = Curl

---@param ca_file string? the certificates to trust, in place of the system's
---@param is_direct boolean use no proxy, whatever the environment says
---@return lab.Curl
function Curl.new(ca_file, is_direct)
  C = C or open_library("curl")
  local handle = C.lab_curl_new()
  if handle == nil then error("libcurl cannot start", 0) end
  return setmetatable({ handle = ffi.gc(handle, C.lab_curl_free), ca_file = ca_file, is_direct = is_direct }, Curl)
end

--- A libcurl that was built for another system, as the tarball's is, looks for certificates where there are none.
---@private
---@return string?
function Curl:system_ca_file()
  local own, chosen = ffi.new("const char *[1]"), os.getenv("SSL_CERT_FILE") or ""
  if disk.kind(chosen) then return chosen end
  C.lab_curl_get(self.handle, DEFAULT_CA_FILE, own)
  if own[0] ~= nil and disk.kind(ffi.string(own[0])) then return nil end
  for _, path in ipairs(SYSTEM_CA_FILES) do
    if disk.kind(path) then return path end
  end
end

---@param request { method: string, url: string, headers: string[], body: string? }
---@param output file* receives the reply's body, whatever its status
---@return integer? status
---@return string? problem
function Curl:perform(request, output)
  local cause, status, headers = ffi.new("char[256]"), ffi.new("long[1]"), nil
  for _, header in ipairs(request.headers) do headers = C.lab_curl_append(headers, header) end
  for name, value in pairs({ url = request.url, method = request.method, headers = headers, body = request.body,
    body_size = request.body and #request.body, output = ffi.cast("void *", output), cause = cause,
    ca_file = self.ca_file or self:system_ca_file(), no_proxy = self.is_direct and "*" or nil, no_signal = 1,
    path_as_is = 1, connect_seconds = CONNECT_SECONDS, stall_bytes = 1, stall_seconds = STALL_SECONDS,
    user_agent = "dlrun" }) do
    C.lab_curl_set(self.handle, OPTIONS[name], type(value) == "number" and ffi.new("long", value) or value)
  end
  if self.ca_file then C.lab_curl_set(self.handle, OPTIONS.ca_folder, nil) end
  local code = C.lab_curl_perform(self.handle)
  C.lab_curl_get(self.handle, STATUS, status)
  C.lab_curl_reset(self.handle)
  C.lab_curl_free_list(headers)
  if code == 0 then return (tonumber(status[0])) end
  return nil, ffi.string(cause[0] ~= 0 and cause or C.lab_curl_cause(code))
    .. (code == UNTRUSTED and ". If the server's certificate is your own, name it or its issuer's with --ca-file" or "")
end

return Curl
