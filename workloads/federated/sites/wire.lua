-- What sites send each other. A message is a safetensors file, announced by its version and size and then sent in
-- pieces: ZeroMQ counts only a whole frame as a sign of life, so a large frame on a slow link would look like silence.
local dl = require("dl")
local errors = require("dl.errors")
local tensor_files = require("dl.io.tensor_files")

local wire = {
  VERSION = 1,
  PLAIN_BYTES = 2 ^ 16, -- the most that a message may hold besides its tensors' values
}

local PIECE_BYTES = 2 ^ 15
local FRAME_OVERHEAD = 256 -- our mark and CURVE's
local ANNOUNCEMENT, PIECE_MARK = "dlrun sites ", "+"
local GROUPS = { "tensors", "extras", "settings" }

--- Numbers and text by name, the tensor `weights`, and the tables `tensors`, `extras` and `settings`. The first two
--- may hold tensors too.
---@alias federated.Message table<string, any>

--- The options of a socket at either end.
---@param timeout number seconds of silence after which a link is dead
---@return table<string, any>
function wire.socket_options(timeout)
  -- A full queue would stop ZeroMQ from reading heartbeats. The protocol allows one large message each way at a time.
  return { heartbeat_ivl = math.ceil(250 * timeout), heartbeat_timeout = math.ceil(750 * timeout), sndhwm = 0,
    rcvhwm = 0, maxmsgsize = PIECE_BYTES + FRAME_OVERHEAD }
end

--- A peer's words, made fit for a line of the log.
---@param value any
---@return string
function wire.printable(value)
  return (tostring(value):sub(1, 400):gsub("[^ -~]", "?"))
end

--- Numbers and text go into the metadata, each behind a letter that tells which it is.
---@param message federated.Message
---@return string
function wire.encode(message)
  local tensors, plain = {}, {}
  local function add(name, value)
    if dl.is_tensor(value) then
      tensors[name] = value
    elseif type(value) == "number" then
      plain[name] = ("n%.17g"):format(value)
    elseif type(value) == "string" then
      plain[name] = "t" .. value
    else
      errors.raise("only tensors, numbers and text can be sent to another site, and %s is a %s", name, type(value))
    end
  end
  for name, value in pairs(message) do
    if type(value) ~= "table" then add(name, value) end
  end
  for _, group in ipairs(GROUPS) do
    for name, value in pairs(message[group] or {}) do add(group .. "/" .. name, value) end
  end
  return tensor_files.encode(tensors, plain)
end

---@param bytes string untrusted
---@return federated.Message? message with its tensors on the host
---@return string? problem
function wire.decode(bytes)
  local header_bytes = 0
  for index = math.min(#bytes, 8), 1, -1 do header_bytes = 256 * header_bytes + bytes:byte(index) end
  if header_bytes > wire.PLAIN_BYTES then return nil, "its message is damaged, or has too long a header" end
  local ok, tensors, plain = pcall(tensor_files.decode, bytes, "its message")
  if not ok then return nil, wire.printable(tostring(tensors):gsub("^.-load: ", "")) end
  local message, groups = {}, {}
  for _, group in ipairs(GROUPS) do groups[group] = {} end
  local function add(name, value)
    local group, inner = name:match("^(%a+)/(.*)$")
    if groups[group] then groups[group][inner] = value else message[name] = value end
  end
  for name, tensor in pairs(tensors) do
    if not (name == "weights" or name:find("^tensors/") or name:find("^extras/")) then
      return nil, "its message has a tensor in the place of plain data"
    end
    add(name, tensor)
  end
  for name, text in pairs(plain) do add(name, text:sub(1, 1) == "n" and tonumber(text:sub(2)) or text:sub(2)) end
  for group, values in pairs(groups) do message[group] = values end
  return message
end

--- Queues an encoded message. If the peer has gone, the message is lost.
---@param socket dl.zmq.Socket
---@param bytes string
---@param route string? of the peer, for a router
function wire.send(socket, bytes, route)
  local function send(frame) return socket:send(route and { route, frame } or { frame }) end
  if not send(("%s%d %d"):format(ANNOUNCEMENT, wire.VERSION, #bytes)) then return end
  for first = 1, #bytes, PIECE_BYTES do
    if not send(PIECE_MARK .. bytes:sub(first, first + PIECE_BYTES - 1)) then return end
  end
end

--- Joins the frames of one connection.
---@class federated.Reader
---@field limit number the most bytes in a message
---@field private pieces string[]? nil while frames are passed over
---@field private missing number bytes
local Reader = {}
Reader.__index = Reader

---@param limit number
---@return federated.Reader
function wire.reader(limit)
  return setmetatable({ limit = limit, missing = 0 }, Reader)
end

---@private
---@param frame string
---@return string? problem
function Reader:begin(frame)
  local version, rest = frame:match("^" .. ANNOUNCEMENT .. "(%d+) (.*)$")
  local size = version and tonumber(rest:match("^[1-9]%d*$") or "")
  self.pieces = nil
  if version and tonumber(version) ~= wire.VERSION then
    return ("it speaks version %.9s of the protocol, not %d; use the same dlrun at all sites"):format(version,
      wire.VERSION)
  elseif not size then
    return "it sent something other than a message"
  elseif size > self.limit then
    return ("its message of %.16g bytes is past the limit of %d"):format(size, self.limit)
  end
  self.pieces, self.missing = {}, size
end

--- Takes the next frame. Of a message that is refused nothing is kept, and the problem is given once.
---@param frame string
---@return string? bytes of a message that is now whole
---@return string? problem
function Reader:feed(frame)
  if frame == "" then return nil end -- the server's way of asking ZeroMQ whether a connection stands
  if frame:sub(1, 1) ~= PIECE_MARK then return nil, self:begin(frame) end
  local pieces = self.pieces
  if not pieces or frame == PIECE_MARK then return nil end
  pieces[#pieces + 1], self.missing = frame:sub(2), self.missing - (#frame - 1)
  if self.missing > 0 then return nil end
  self.pieces = nil
  if self.missing < 0 then return nil, "its message is longer than it announced" end
  return table.concat(pieces)
end

return wire
