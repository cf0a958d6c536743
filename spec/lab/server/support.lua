-- Servers for specs, on a free port of the loopback, and curl as their client.
local Lab = require("lab")
local api = require("lab.api")
local await = require("spec.lab.support").await
local buffer = require("string.buffer")
local descriptors = require("lab.server.descriptors")
local disk = require("lab.disk")
local ffi = require("ffi")
local files = require("spec.support.files")
local json = require("dl.train.json")
local process = require("spec.support.process")
local system = require("lab.system")

local support = {}

local Server = {}
Server.__index = Server

ffi.cdef([[ int spec_server_connect(int socket, const char *address, unsigned size) __asm__("connect"); ]])

local C = ffi.C
local SIGTERM, IPV4, STREAM = 15, 2, 0x80001
local WITH_GRACE = 'require("lab.server").GRACE = %d os.exit(require("lab.cli.server")({ ... }))'

local started = {}
require("busted").subscribe({ "file", "end" }, function()
  while started[1] do table.remove(started):stop() end
  return nil, true
end)

support.PASSWORD = "correct horse"

function support.add_user(folder, name, password, is_admin)
  local lab = Lab.open(folder, { starts_manager = false })
  local user, _, problem = api.call(lab, { name = "spec", admin = true }, "POST", "/users",
    { name = name, password = password, admin = is_admin })
  lab:close()
  return user or error(problem, 2)
end

--- Starts `dlrun server` with more words, until the end of the spec's file at most.
--- The result has `url`, `port`, `pid` and `log`, the file of its output. `grace` replaces the server's own.
function support.start(folder, words, grace)
  local log = files.temporary_folder() .. "/server.log"
  local command = grace and { system.program, "-e", WITH_GRACE:format(grace), "--" } or { system.program, "server" }
  for _, word in ipairs({ "--lab", folder, "--port", "0", unpack(words or {}) }) do command[#command + 1] = word end
  local pid = assert(system.spawn(command, log))
  local url = await(function()
    if system.reap(pid) then error("the server did not start: " .. disk.read(log), 0) end
    return (disk.read(log) or ""):match("Listening on (%S+)\n")
  end)
  started[#started + 1] = setmetatable({ url = url, port = tonumber(url:match("%d+$")), pid = pid, log = log }, Server)
  return started[#started]
end

local hash

--- Adds a user whose password is support.PASSWORD, and returns a token. It spares the time of Argon2.
function support.sign_up(lab, name, is_admin)
  hash = hash or require("lab.users.secrets").hash_password(support.PASSWORD)
  local row = { name = name, password_hash = hash, admin = is_admin, active = true, created = system.now() }
  row.id = lab.database:insert("users", row)
  return require("lab.users.logins").start(lab, row).token
end

--- A new self-signed certificate for a name and its key, by OpenSSL.
function support.certificate(name)
  local folder = files.temporary_folder()
  local result = process.run({ "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
    "-nodes", "-keyout", "key.pem", "-out", "cert.pem", "-days", "2", "-subj", "/CN=spec", "-addext",
    "subjectAltName=" .. name }, { cwd = folder })
  assert(result.status == 0, result.stderr)
  return folder .. "/cert.pem", folder .. "/key.pem"
end

--- `describe`, or a skip without the programs that these specs need.
function support.describe(name, body)
  local busted = require("busted")
  if process.shell("command -v curl && command -v openssl").status == 0 then return busted.describe(name, body) end
  busted.pending(name .. ": needs curl and openssl")
end

--- Sends a signal, SIGTERM by default, and returns the exit status.
function Server:stop(signal)
  if not self.status then
    system.signal(self.pid, signal or SIGTERM)
    self.status = await(function() return system.reap(self.pid) end)
  end
  return self.status
end

--- The ids of its workers.
function Server:workers()
  local pids = {}
  for _, name in ipairs(disk.list("/proc")) do
    local parent = name:find("^%d+$") and (disk.read("/proc/" .. name .. "/stat") or ""):match(".*%) %S (%d+)")
    if tonumber(parent or "") == self.pid then pids[#pids + 1] = tonumber(name) end
  end
  return pids
end

--- A plain connection, for what curl would not do: `send(text)`, `await(pattern)` and `close()`.
function Server:connect()
  local socket, received = C.lab_net_socket(IPV4, STREAM, 0), buffer.new()
  local address = string.char(IPV4, 0, math.floor(self.port / 256), self.port % 256, 127, 0, 0, 1) .. ("\0"):rep(8)
  assert(C.spec_server_connect(socket, address, #address) == 0, disk.cause())
  return {
    send = function(text) return descriptors.send(socket, text, true) end,
    close = function() descriptors.close(socket) end,
    --- All that has come, once it matches or the server has closed.
    await = function(pattern)
      while not (pattern and received:tostring():find(pattern)) do
        assert(descriptors.wait({ socket }, 50)[socket], "the server is silent") -- it would close after 60 s
        if not descriptors.receive(socket, received, true) then break end
      end
      return received:get()
    end,
  }
end

--- One request by curl: { status, headers (by lower-case name), body, json, exit }. Options: `method`, `token`, `json`
--- (a table) or `body`, `headers` (lines), and more `words`.
function Server:curl(path, options)
  options = options or {}
  local words = { "curl", "-q", "--silent", "--globoff", "--path-as-is", "--noproxy", "*", "--dump-header",
    "/dev/stderr", self.url .. path, unpack(options.words or {}) }
  local function add(flag, value) words[#words + 1], words[#words + 2] = flag, value end
  local body = options.json and json.encode(options.json) or options.body
  if options.method then add("--request", options.method) end
  if options.token then add("--header", "Authorization: Bearer " .. options.token) end
  for _, line in ipairs(options.headers or {}) do add("--header", line) end
  if body then add("--data-binary", "@-") end
  if body and not options.is_untyped then add("--header", "Content-Type: application/json") end
  if self.ca_file then add("--cacert", self.ca_file) end
  local result = process.run(words, { stdin = body })
  local reply = { headers = {}, body = result.stdout, exit = result.status }
  for status in result.stderr:gmatch("HTTP/[%d.]+ (%d+)") do reply.status = tonumber(status) end
  for name, value in result.stderr:gmatch("\n([%w-]+): ([^\r]*)") do reply.headers[name:lower()] = value end
  local is_json, value = pcall(json.decode, reply.body, path)
  reply.json = is_json and value or nil
  return reply
end

--- A new token.
function Server:log_in(name, password)
  local reply = self:curl("/api/v1/login", { json = { name = name, password = password } })
  return reply.json.token or error(reply.body, 2)
end

return support
