--- Conversions to another type or device. Returns the reader of to()'s arguments, which modules share.
local Tensor = require("dl.tensor")
local dl = require("dl.namespace")
local native = require("dl.native")
local op = require("dl.signature")

local C, call, pointer = native.C, native.call, native.pointer

-- Copies never block, so non_blocking changes nothing.
local OPTIONS = "non_blocking: bool?, copy: bool = false"
local type_first = op(
  ("to(dtype: dtype?, %s, device: device?)"):format(OPTIONS),
  function(dtype, _, copy, device) return dtype, device, copy end
)
local device_first = op(
  ("to(device: device, dtype: dtype?, %s)"):format(OPTIONS),
  function(device, dtype, _, copy) return dtype, device, copy end
)

--- What to() is asked for: a type, a device or a GPU's index and then a type, or those of a tensor; or a
--- table that names them.
---@param target any
---@param ... any
---@return integer? dtype
---@return string? device
---@return boolean copy
local function destination(target, ...)
  if native.is_tensor(target) then return device_first(target:device(), target:dtype(), ...) end
  if type(target) == "number" then return device_first(native.gpu(target, "to"), ...) end
  local is_device = type(target) == "string" and (target == "auto" or target:find("^c[pu]") or target:find("^[gm]p"))
  return (is_device and device_first or type_first)(target, ...)
end

--- to(dtype or device or tensor, [dtype,] { copy = false }) Converts or moves, and returns the tensor itself if nothing
--- changes. Gradients flow back through it.
---@param ... any see destination()
---@return dl.Tensor
function Tensor:to(...)
  local own = C.dlr_dtype_of(pointer(self, "to"))
  local dtype, device, copy = destination(...)
  local x, moves, casts = self, device and device ~= self:device(), dtype and dtype ~= own
  -- The narrower of the two types crosses between the devices.
  if moves and casts and C.dlr_dtype_size(dtype) < C.dlr_dtype_size(own) then
    x, casts = call(C.dlr_cast, pointer(x), dtype), false
  end
  if moves then x = call(C.dlr_to_device, pointer(x), device) end
  if casts then x = call(C.dlr_cast, pointer(x), dtype) end
  return copy and rawequal(x, self) and x:clone() or x
end

Tensor.type_as = Tensor.to

--- Tensor.float, Tensor.double, Tensor.half, Tensor.bfloat16: Converts to float32, float64, float16 or bfloat16.
--- Tensor.byte, Tensor.short, Tensor.int, Tensor.long: Converts to uint8, int16, int32 or int64, by truncation.
--- Tensor.bool: Converts to true where the elements are not 0.
--- Tensor.cpu: Copies to the host, unless it is there.
for name, target in pairs({
  float = "float32",
  double = "float64",
  half = "float16",
  bfloat16 = "bfloat16",
  byte = "uint8",
  short = "int16",
  int = "int32",
  long = "int64",
  bool = "bool",
  cpu = "cpu",
}) do
  Tensor[name] = function(self) return Tensor.to(self, target) end
end

--- Copies to the GPU of that index or name, or to the current one, unless it is there.
Tensor.cuda = op("cuda(input: any, device: any?, non_blocking: bool?)", function(x, device)
  pointer(x, "cuda")
  return x:to(native.gpu(device, "cuda"))
end)

--- dl.float, dl.double, dl.half, dl.int, dl.long: PyTorch's short name for float32, float64, float16, int32 or int64.
dl.float, dl.double, dl.half, dl.int, dl.long = "float32", "float64", "float16", "int32", "int64"

return destination
