--- TensorBoard's event files: protocol buffers, each between its length and CRC-32C checksums.
local bit = require("bit")
local protobuf = require("dl.io.protobuf")

local events = {}

local remainders = {}
for byte = 0, 255 do
  local remainder = byte
  for _ = 1, 8 do remainder = bit.bxor(bit.rshift(remainder, 1), bit.band(-bit.band(remainder, 1), 0x82f63b78)) end
  remainders[byte] = remainder
end

--- The bytes with their checksum, which the format rotates and offsets.
---@param bytes string
---@return string
local function checked(bytes)
  local crc = -1
  for index = 1, #bytes do
    crc = bit.bxor(remainders[bit.band(bit.bxor(crc, bytes:byte(index)), 255)], bit.rshift(crc, 8))
  end
  return bytes .. protobuf.fixed("int32_t", bit.tobit(bit.ror(bit.bnot(crc), 15) + 0xa282ead8))
end

--- An Event as it lies in the file.
---@param time number Unix seconds
---@param step integer
---@param content string the field that says what happened
---@return string
function events.record(time, step, content)
  local event = protobuf.double(1, time) .. protobuf.integer(2, step) .. content
  return checked(protobuf.fixed("uint64_t", #event)) .. checked(event)
end

return events
