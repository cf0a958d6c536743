--- Fields in the wire format of Protocol Buffers, for ONNX and TensorBoard. A message is its fields, joined.
local ffi = require("ffi")

local protobuf = {}

local VARINT, FIXED64, LENGTH, FIXED32 = 0, 1, 2, 5

--- A number as it lies in memory.
---@param ctype string
---@param number number
---@return string
function protobuf.fixed(ctype, number) return ffi.string(ffi.new(ctype .. "[1]", number), ffi.sizeof(ctype)) end

--- Seven bits at a time; a negative number goes as its 64-bit complement.
---@param number integer
---@return string
local function varint(number)
  ---@type any
  local rest = number >= 0 and number < 2 ^ 53 and number or ffi.cast("uint64_t", ffi.cast("int64_t", number))
  local codes = {}
  repeat
    local low = rest % 128
    rest = (rest - low) / 128
    codes[#codes + 1] = tonumber(low) + (rest > 0 and 128 or 0)
  until rest == 0
  return string.char(unpack(codes))
end

---@param field integer
---@param number integer
---@return string
function protobuf.integer(field, number) return varint(8 * field + VARINT) .. varint(number) end

---@param field integer
---@param number number
---@return string
function protobuf.float(field, number) return varint(8 * field + FIXED32) .. protobuf.fixed("float", number) end

---@param field integer
---@param number number
---@return string
function protobuf.double(field, number) return varint(8 * field + FIXED64) .. protobuf.fixed("double", number) end

--- What comes before a string or a message of `count` bytes.
---@param field integer
---@param count integer
---@return string
function protobuf.head(field, count) return varint(8 * field + LENGTH) .. varint(count) end

--- A string, or a message.
---@param field integer
---@param text string
---@return string
function protobuf.text(field, text) return protobuf.head(field, #text) .. text end

--- A repeated field.
---@param encode fun(field: integer, value: any): string
---@param field integer
---@param values any[]
---@return string
function protobuf.each(encode, field, values)
  local fields = {}
  for index, value in ipairs(values) do fields[index] = encode(field, value) end
  return table.concat(fields)
end

return protobuf
