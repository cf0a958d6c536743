-- The kernel's sockets, and the signed messages of Jupyter's protocol that pass through them.
local disk = require("lab.disk")
local json = require("dl.train.json")
local sign = require("cli.kernel.sign")
local system = require("lab.system")
local zmq = require("dl.zmq")

---@class cli.kernel.Message
---@field channel string
---@field route string[] the frames that lead a reply back
---@field header_text string
---@field kind string such as "execute_request"
---@field content table

---@class cli.kernel.Channels
---@field sockets table<string, dl.zmq.Socket>
---@field private context dl.zmq.Context
---@field private key string
---@field private session string
---@field private sent integer
---@field private seen table<string, boolean>[] the latest signatures, in two generations
---@field private seen_count integer
local Channels = { PROTOCOL = "5.3" }
Channels.__index = Channels

local DELIMITER = "<IDS|MSG>"
local KINDS = { shell = "router", control = "router", stdin = "router", hb = "router", iopub = "pub" }
local LARGEST_FRAME, MOST_QUEUED, MOST_REMEMBERED = 2 ^ 26, 100000, 2 ^ 15
local LINGER = 500 -- milliseconds for the last replies

--- Reads and checks the file in which Jupyter names the ports and the key.
---@param path string
---@return table
function Channels.read_connection(path)
  local text = disk.read(path, 0, 2 ^ 16) or error("cannot read the connection file " .. path, 0)
  local connection = json.decode(text, path)
  local function need(condition, wanted)
    if not condition then error(("the connection file %s needs %s"):format(path, wanted), 0) end
  end
  need(connection.transport == "tcp" or connection.transport == "ipc", "the transport tcp or ipc")
  need(type(connection.ip) == "string", "an ip")
  for name in ("shell iopub stdin control hb"):gmatch("%S+") do
    local port = connection[name .. "_port"]
    need(type(port) == "number" and port % 1 == 0 and port > 0 and port < 2 ^ 16, name .. "_port, from 1 to 65535")
  end
  need(type(connection.key) == "string" and connection.key ~= "", "a key, without which anyone could run code")
  need(connection.signature_scheme == "hmac-sha256", "the signature_scheme hmac-sha256")
  local secret = connection.curve_secretkey
  need(secret == nil or type(secret) == "string" and zmq.is_key(secret), "a curve_secretkey in Z85, or none")
  return connection
end

---@param connection table
---@return cli.kernel.Channels
function Channels.open(connection)
  local self = setmetatable({ context = zmq.context(), sockets = {}, key = connection.key, sent = 0, seen = { {}, {} },
    seen_count = 0, session = disk.random_name() .. disk.random_name() }, Channels)
  local form = connection.transport == "tcp" and "tcp://%s:%d" or "ipc://%s-%d"
  for name, kind in pairs(KINDS) do
    local socket = self.context:socket(kind, { linger = LINGER, maxmsgsize = LARGEST_FRAME, sndhwm = MOST_QUEUED })
    -- A client that connects anew keeps its identity, and must take the old connection's place.
    if kind == "router" then socket:set("router_handover", true) end
    if connection.curve_secretkey then
      socket:set("curve_server", true)
      socket:set("curve_secretkey", connection.curve_secretkey)
    end
    local endpoint = form:format(connection.ip:gsub("^localhost$", "127.0.0.1"), connection[name .. "_port"])
    local bound, problem = socket:bind(endpoint)
    if not bound then error(("cannot listen on %s: %s"):format(endpoint, problem), 0) end
    self.sockets[name] = socket
  end
  return self
end

--- Whether a signature is right and has not been used before. The time taken does not tell where it is wrong.
---@private
---@param signature string
---@param signed string
---@return boolean
function Channels:accepts(signature, signed)
  local right, difference = sign(self.key, signed), 0
  if #signature ~= #right then return false end
  for index = 1, #right do difference = bit.bor(difference, bit.bxor(right:byte(index), signature:byte(index))) end
  if difference ~= 0 or self.seen[1][right] or self.seen[2][right] then return false end
  self.seen_count = self.seen_count + 1
  if self.seen_count % MOST_REMEMBERED == 0 then self.seen = { {}, self.seen[1] } end
  self.seen[1][right] = true
  return true
end

---@private
---@param channel string
---@param frames string[]
---@return cli.kernel.Message
function Channels:parse(channel, frames)
  local at = 1
  while frames[at] and frames[at] ~= DELIMITER do at = at + 1 end
  if not frames[at + 5] then error("it lacks parts", 0) end
  if not self:accepts(frames[at + 1], table.concat(frames, "", at + 2, at + 5)) then
    error("its signature is wrong, or has been used", 0)
  end
  local kind = json.decode(frames[at + 2], "its header").msg_type
  if type(kind) ~= "string" then error("it has no msg_type", 0) end
  return { channel = channel, route = table.move(frames, 1, at - 1, 1, {}), header_text = frames[at + 2], kind = kind,
    content = json.decode(frames[at + 5], "its content") }
end

--- The next waiting message. One that is not valid is dropped, with a line for Jupyter's log.
---@param channel "shell"|"control"
---@return cli.kernel.Message?
function Channels:receive(channel)
  local frames = self.sockets[channel]:receive()
  if not frames then return nil end
  local ok, message = pcall(self.parse, self, channel, frames)
  if ok then return message end
  io.stderr:write("dlrun kernel: dropped a message: ", tostring(message), "\n")
end

---@private
---@param channel string
---@param route string[]
---@param kind string
---@param content table
---@param parent cli.kernel.Message?
function Channels:send(channel, route, kind, content, parent)
  local now = system.now()
  self.sent = self.sent + 1
  local header = json.encode({ msg_id = self.session .. "_" .. self.sent, session = self.session, username = "dlrun",
    date = ("%s.%06dZ"):format(os.date("!%Y-%m-%dT%H:%M:%S", math.floor(now)), now % 1 * 1e6), msg_type = kind,
    version = Channels.PROTOCOL })
  local parts = { header, parent and parent.header_text or "{}", "{}", json.encode(json.map(content)) }
  local frames = table.move(route, 1, #route, 1, {})
  for _, frame in ipairs({ DELIMITER, sign(self.key, table.concat(parts)), unpack(parts) }) do
    frames[#frames + 1] = frame
  end
  self.sockets[channel]:send(frames)
end

---@param request cli.kernel.Message
---@param content table its status is "ok" by default
function Channels:reply(request, content)
  content.status = content.status or "ok"
  self:send(request.channel, request.route, (request.kind:gsub("_request$", "_reply")), content, request)
end

--- Tells every client.
---@param kind string
---@param content table
---@param parent cli.kernel.Message?
function Channels:publish(kind, content, parent) self:send("iopub", { kind }, kind, content, parent) end

function Channels:answer_heartbeat()
  local frames = self.sockets.hb:receive()
  if frames then self.sockets.hb:send(frames) end
end

function Channels:close() self.context:close() end

return Channels
