-- Servers for specs, on a free port of the loopback, and curl as their client.
local Lab = require("lab")
local api = require("lab.api")
local disk = require("lab.disk")
local files = require("spec.support.files")
local json = require("dl.train.json")
local process = require("spec.support.process")
local system = require("lab.system")

local support = {}

local Server = {}
Server.__index = Server

local SIGTERM, PATIENCE = 15, 120

local function await(look)
  local deadline = system.clock() + PATIENCE
  while system.clock() < deadline do
    local found = look()
    if found then return found end
    system.sleep(0.01)
  end
  error("gave up waiting", 2)
end

function support.add_user(folder, name, password, is_admin)
  local lab = Lab.open(folder, { starts_manager = false })
  local user, _, problem = api.call(lab, { name = "spec", admin = true }, "POST", "/users",
    { name = name, password = password, admin = is_admin })
  lab:close()
  return user or error(problem, 2)
end

--- Starts `dlrun server` with more words. The result has `url`, `port`, `pid` and `log`, the file of its output.
function support.start(folder, words)
  local log = files.temporary_folder() .. "/server.log"
  local pid = assert(system.spawn({ system.program, "server", "--lab", folder, "--port", "0", unpack(words or {}) },
    log))
  local url = await(function()
    if system.reap(pid) then error("the server did not start: " .. disk.read(log), 0) end
    return (disk.read(log) or ""):match("Listening on (%S+)\n")
  end)
  return setmetatable({ url = url, port = tonumber(url:match("%d+$")), pid = pid, log = log }, Server)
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
