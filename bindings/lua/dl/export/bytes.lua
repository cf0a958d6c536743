--- Joins strings and tensors into one block, which may be larger than a Lua string can be.
local ffi = require("ffi")
local native = require("dl.native")

local C = native.C

local bytes = {}

---@param pieces (string|dl.Tensor)[]
---@return integer
function bytes.count(pieces)
  local count = 0
  for _, piece in ipairs(pieces) do
    count = count + (type(piece) == "string" and #piece or piece:numel() * piece:element_size())
  end
  return count
end

--- Call it inside a scope, until whose end the block lives. A tensor gives its values in row-major order.
---@param pieces (string|dl.Tensor)[]
---@return any data
---@return integer count
function bytes.join(pieces)
  local count = bytes.count(pieces)
  local block = native.call(C.dlr_empty_on_host, C.DLR_UINT8, native.sizes({ count }))
  local data, at = ffi.cast("uint8_t *", C.dlr_borrow_data(native.ctx, native.pointer(block))), 0
  native.check()
  for _, piece in ipairs(pieces) do
    local size = bytes.count({ piece })
    if type(piece) == "string" then
      ffi.copy(data + at, piece, size)
    else
      native.run(C.dlr_read, native.pointer(piece), C.dlr_dtype_of(native.pointer(piece)), data + at, size)
    end
    at = at + size
  end
  return data, count
end

return bytes
