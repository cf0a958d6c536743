-- Tables between the server and a worker, one at a time in each direction: a length, then LuaJIT's own serial form.
local buffer = require("string.buffer")
local descriptors = require("lab.server.descriptors")

---@class lab.Channel
---@field socket integer
---@field private waits boolean
---@field private received string.buffer
---@field private length integer? of the message that is coming
local Channel = {}
Channel.__index = Channel

local DIGITS = 12

---@param socket integer
---@param waits boolean whether its calls may block
---@return lab.Channel
function Channel.new(socket, waits)
  return setmetatable({ socket = socket, waits = waits, received = buffer.new() }, Channel)
end

---@param message table plain data
---@return boolean sent
function Channel:send(message)
  local bytes = buffer.encode(message)
  return descriptors.send(self.socket, ("%0" .. DIGITS .. "d"):format(#bytes) .. bytes, self.waits)
end

--- Reads once.
---@return boolean is_open
---@return any message if it is now whole
function Channel:receive()
  if not descriptors.receive(self.socket, self.received, self.waits) then return false end
  self.length = self.length or #self.received >= DIGITS and tonumber(self.received:get(DIGITS)) or nil
  if not self.length or #self.received < self.length then return true end
  local message = self.received:decode()
  self.length = nil
  self.received:free()
  return true, message
end

return Channel
