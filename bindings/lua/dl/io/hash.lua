local bit = require("bit")
local check = require("dl.io.check")
local dl = require("dl.namespace")
local ffi = require("ffi")
local native = require("dl.native")

local C = native.io()

--- A hash (64-bit FNV-1a) of a string's bytes, or of a tensor's type, shape and row-major values.
---@param value dl.Tensor|string
---@param previous? string an earlier result, to hash several values as one
---@return string hash 16 hexadecimal digits
return function(value, previous)
  local hash = ffi.new("uint64_t[1]", C.dlr_hash_start())
  if previous ~= nil then
    local valid = type(previous) == "string" and #previous == 16 and not previous:find("%X")
    check.that(valid, "hash", "the previous hash", "16 hexadecimal digits", previous)
    hash[0] = ffi.cast("uint64_t", tonumber(previous:sub(1, 8), 16)) * 2 ^ 32 + tonumber(previous:sub(9), 16)
  end
  if type(value) == "string" then
    hash[0] = C.dlr_hash_bytes(hash[0], value, #value)
  else
    check.that(dl.is_tensor(value), "hash", "the value", "a tensor or a string", value)
    native.run(C.dlr_hash_tensor, native.pointer(value), hash)
  end
  return bit.tohex(hash[0], 16)
end
