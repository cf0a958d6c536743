-- The server: one loop that moves bytes for all connections, and leaves the rest to workers. See docs/lab-server.md.
local Daemon = require("lab.server.microhttpd")
local Exchange = require("lab.server.exchange")
local Pool = require("lab.server.pool")
local descriptors = require("lab.server.descriptors")
local disk = require("lab.disk")
local refuse = require("lab.refuse")
local replies = require("lab.server.replies")
local system = require("lab.system")
local url = require("lab.url")

---@class lab.ServerOptions
---@field host string
---@field port integer
---@field certificate_file string?
---@field key_file string?
---@field allowed_hosts string[] in lower case
---@field shown_folders string[]

---@class lab.Server
---@field url string
---@field pool lab.Pool
---@field site { has_tls: boolean, has_name: fun(host: string): boolean }
---@field shown_folders string[]
---@field private daemon lab.Daemon
---@field private signals integer
---@field private connections table<number, { since: number, exchange: lab.Exchange?, is_cut: boolean? }>
local Server = { GRACE = 3 } -- seconds for requests that have begun, once it is told to stop
Server.__index = Server

-- Each connection may also hold a file, and a process may usually have 1,024 descriptors.
local ROOM, MOST_CONNECTIONS = 400, 450
-- Seconds.
local SILENCE, WAKE_INTERVAL, TIDY_DELAY = 60, 60, 1

---@param path string
---@return string
local function read_pem(path)
  local text = disk.read(path, 0, 2 ^ 20) or refuse(400, "cannot read %s: %s", path,
    disk.kind(path) == "folder" and "it is a folder" or disk.cause())
  if not text:find("-----BEGIN ", 1, true) then refuse(400, "%s is not in the PEM format", path) end
  return text
end

--- Closes the connection that has longest been of no use, so that stalled clients cannot take all the room.
---@private
function Server:make_room()
  local count, oldest = 0, nil
  for connection, state in pairs(self.connections) do
    local exchange = state.exchange
    count = count + (state.is_cut and 0 or 1)
    if not (state.is_cut or exchange and (exchange.is_waiting or exchange.is_welcome))
      and (not oldest or state.since < self.connections[oldest].since) then
      oldest = connection
    end
  end
  if count < ROOM or not oldest then return end
  self.connections[oldest].is_cut = true
  descriptors.cut(Daemon.socket(oldest))
end

---@private
---@return lab.HttpListener
function Server:listener()
  local connections = self.connections
  local function ended(connection)
    local state = connections[connection]
    if not (state and state.exchange) then return end
    state.exchange:close()
    state.exchange, state.since = nil, system.clock()
  end
  return {
    opened = function(connection)
      self:make_room()
      connections[connection] = { since = system.clock() }
    end,
    closed = function(connection)
      ended(connection)
      connections[connection] = nil
    end,
    started = function(connection, target)
      connections[connection].exchange = Exchange.new(self, connection, target)
    end,
    progressed = function(connection, method, piece)
      local ok, result = pcall(Exchange.progress, connections[connection].exchange, method, piece)
      if not ok then replies.failure(result) end
      return ok and result
    end,
    ended = ended,
  }
end

--- Starts to listen.
---@param folder string the real path of a lab
---@param options lab.ServerOptions
---@return lab.Server
function Server.start(folder, options)
  jit.off()
  jit.flush()
  local certificate = options.certificate_file and read_pem(options.certificate_file)
  local key = options.key_file and read_pem(options.key_file)
  local is_certified = certificate and (Daemon.read_certificate(certificate)
    or refuse(400, "%s holds no certificate", options.certificate_file))
  local place = descriptors.listen(options.host, options.port, function(address)
    if key or url.is_loopback(address) then return end
    refuse(400, "%s can be reached from other machines, and passwords would travel there in the clear. Give --tls-cert "
      .. "and --tls-key, or leave --host out and use an SSH tunnel", options.host)
  end)
  local names = { [options.host:lower()] = true, [place.address] = true }
  for _, name in ipairs(options.allowed_hosts) do names[name] = true end
  local shown = (place.address == "0.0.0.0" or place.address == "::") and system.host_name() or options.host
  names[shown:lower()] = true
  local self = setmetatable({
    url = url.origin(key and "https" or "http", shown, place.port),
    pool = Pool.new(folder), shown_folders = options.shown_folders, connections = {},
    site = { has_tls = key ~= nil, has_name = function(host)
      return url.is_loopback(host) or names[host] or is_certified and is_certified(host) or false
    end },
    signals = descriptors.catch_stop(),
  }, Server)
  self.daemon = Daemon.start({ socket = place.socket, is_ipv6 = place.address:find(":") ~= nil, timeout = SILENCE,
    connections = MOST_CONNECTIONS, key = key, certificate = certificate }, self:listener())
    or key and refuse(400, "%s is not the key of %s, or has a passphrase", options.key_file, options.certificate_file)
    or error("libmicrohttpd cannot start", 0)
  return self
end

--- Waits for at most `seconds`, and does what is due.
---@private
---@param seconds number
---@param also integer? one more descriptor to wait for
---@return table<integer, boolean> ready
function Server:turn(seconds, also)
  local list = { self.daemon.descriptor, also }
  local ready = descriptors.wait(list, math.min(self.pool:watch(list), self.daemon:patience(), seconds))
  self.pool:step(ready)
  self.daemon:run()
  self.pool:step({})
  return ready
end

--- Lets the requests that have begun finish, for a moment, and closes all.
---@private
function Server:stop()
  local function is_busy()
    for _, state in pairs(self.connections) do
      if state.exchange and (state.exchange.is_waiting or state.exchange.is_welcome) then return true end
    end
  end
  local deadline = system.clock() + Server.GRACE
  self.pool:shut()
  while is_busy() and system.clock() < deadline do self:turn(deadline - system.clock()) end
  self.pool:close()
  for _ = 1, 3 do self.daemon:run() end -- to resume, to respond, and to send
  self.daemon:stop()
end

--- Serves until SIGINT or SIGTERM.
function Server:run()
  local wake_at, tidy_at = 0, math.huge
  repeat
    local now = system.clock()
    if now >= wake_at then -- so that work goes on after a manager's death even if nobody looks
      self.pool:add({ errand = { shown_folders = self.shown_folders }, done = function() end })
      self.pool:step({})
      wake_at = now + WAKE_INTERVAL
    end
    if now >= tidy_at then
      descriptors.release_memory()
      tidy_at = math.huge
    end
    local ready = self:turn(math.min(wake_at, tidy_at) - now, self.signals)
    if ready[self.daemon.descriptor] then tidy_at = math.min(tidy_at, system.clock() + TIDY_DELAY) end
  until ready[self.signals]
  self:stop()
end

return Server
