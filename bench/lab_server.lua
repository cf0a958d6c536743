-- The server's part of bench/lab: requests over a kept connection, and its memory once it is idle again.
local Curl = require("lab.remote.curl")
local api = require("lab.api")
local disk = require("lab.disk")
local json = require("dl.train.json")
local system = require("lab.system")
local url = require("lab.url")

local LOGIN = { name = "bench", password = "only for the benchmark" }
local SIGTERM, PATIENCE = 15, 60

---@param look fun(): any
---@return any found
local function await(look)
  for _ = 1, 20 * PATIENCE do
    local found = look()
    if found then return found end
    system.sleep(0.05)
  end
  error("gave up waiting for the server", 0)
end

--- The resident bytes of a process and its children, and how many those are.
---@param pid integer
---@return number bytes
---@return integer children
local function resident(pid)
  local bytes, children = 0, 0
  for _, name in ipairs(disk.list("/proc")) do
    local status = name:find("^%d+$") and disk.read("/proc/" .. name .. "/status") or ""
    local is_child = tonumber(status:match("PPid:%s*(%d+)") or "") == pid
    if is_child or tonumber(name) == pid then bytes = bytes + 1024 * tonumber(status:match("VmRSS:%s*(%d+)") or 0) end
    children = children + (is_child and 1 or 0)
  end
  return bytes, children
end

---@class bench.LabTable
---@field time fun(name: string, action: function, runs: integer?) measures, and records the median
---@field memory fun(name: string, bytes: number)

---@param pid integer
---@param address string
---@param reads { name: string, path: string, parameters: table? }[]
---@param results bench.LabTable
local function measure(pid, address, reads, results)
  local curl, token = Curl.new(nil, true), nil
  local function request(path, body)
    local file = assert(io.tmpfile())
    local status, problem = curl:perform({ method = body and "POST" or "GET", url = address .. path, body = body,
      headers = { "Content-Type: application/json", token and "Authorization: Bearer " .. token } }, file)
    local text = file:seek("set") and file:read("*a")
    file:close()
    return status == 200 and text or error(("%s: %s"):format(path, problem or text), 0)
  end
  local function settle() return await(function() return select(2, resident(pid)) == 0 and resident(pid) end) end

  results.time("HTTP POST /login", function()
    token = json.decode(request("/api/v1/login", json.encode(LOGIN)), "the login").token
  end)
  for _, path in ipairs({ "/", "/static/chart.min.js" }) do
    results.time("HTTP GET " .. path, function() request(path) end)
  end
  local slowest, longest = "", 0
  for _, read in ipairs(reads) do
    local path, began = "/api/v1" .. read.path .. url.query(read.parameters or {}), system.clock()
    results.time("HTTP " .. read.name, function() request(path) end)
    if system.clock() - began > longest then slowest, longest = path, system.clock() - began end
  end
  results.memory("Server with its workers, idle after these", settle())
  results.time("HTTP, the slowest of them on the idle server", function() request(slowest) end, 1)
end

local server = { LOGIN = LOGIN }

--- Calls `action` while a server runs that knows LOGIN.
---@param lab lab.Lab
---@param action fun(pid: integer, address: string)
function server.around(lab, action)
  assert(api.call(lab, { name = system.account(), admin = true }, "POST", "/users", LOGIN))
  local log = lab:path("server.log")
  local pid = assert(system.spawn({ system.program, "server", "--lab", lab.folder, "--port", "0" }, log))
  local ok, problem = pcall(function()
    action(pid, await(function() return (disk.read(log) or ""):match("Listening on (%S+)\n") end))
  end)
  system.signal(pid, SIGTERM)
  system.reap(pid, true)
  if not ok then error(("%s\n%s"):format(problem, disk.read(log) or ""), 0) end
end

---@param lab lab.Lab
---@param reads { name: string, path: string, parameters: table? }[]
---@param results bench.LabTable
function server.measure(lab, reads, results)
  server.around(lab, function(pid, address) measure(pid, address, reads, results) end)
end

return server
