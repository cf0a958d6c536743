--- What both kinds of plot take from their caller: a path, and numbers from tensors.
local check = require("dl.io.check")
local ffi = require("ffi")
local native = require("dl.native")

local values = {}

--- Numbers of greater size are drawn as if infinite, so that sums and differences of limits cannot overflow.
values.LARGEST = 1e300

---@param value number
---@return boolean
function values.is_finite(value)
  return value >= -values.LARGEST and value <= values.LARGEST
end

--- The row-major values, as a C array of doubles.
---@param tensor dl.Tensor
---@return ffi.cdata*
function values.of(tensor)
  local count = tensor:numel()
  local array = ffi.new("double[?]", count + 1)
  native.run(native.C.dlr_read, native.pointer(tensor), native.C.DLR_FLOAT64, array, 8 * count)
  return array
end

---@param op string
---@param path any
---@param extension string
function values.check_path(op, path, extension)
  local valid = check.text(op, "the path", path):sub(-#extension):lower() == extension
  check.that(valid, op, "the path", "the name of a " .. extension .. " file", path:sub(-60))
end

return values
