--- Tensors to and from other libraries in the process, as FFI pointers to DLPack's structs.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C = native.C

--- Pointers that from_dlpack has taken over.
local consumed = setmetatable({}, { __mode = "k" })

--- Lends the tensor's memory, as a `struct DLManagedTensor *` or with `versioned` as a
--- `struct DLManagedTensorVersioned *`. Whoever gets it must call its deleter.
dl.to_dlpack = op("to_dlpack(input: tensor, versioned: bool = false)", function(input, versioned)
  local managed = (versioned and C.dlr_to_dlpack_versioned or C.dlr_to_dlpack)(native.ctx, input)
  native.check()
  return managed
end)

--- A tensor on the memory of a `struct DLManagedTensor *` or `struct DLManagedTensorVersioned *`, which it takes over.
---@param managed ffi.cdata*
---@return dl.Tensor
function dl.from_dlpack(managed)
  local is_cdata = type(managed) == "cdata"
  local import = is_cdata and ffi.istype("struct DLManagedTensor *", managed) and C.dlr_from_dlpack
    or is_cdata and ffi.istype("struct DLManagedTensorVersioned *", managed) and C.dlr_from_dlpack_versioned
  if not import then
    errors.raise("from_dlpack: expected a struct DLManagedTensor * or DLManagedTensorVersioned *, got %s; ffi.cast "
      .. "gives a pointer that type", native.describe(managed))
  elseif consumed[managed] then
    errors.raise("from_dlpack: this struct has been taken over already; export the tensor again")
  end
  consumed[managed] = true
  local tensor = import(native.ctx, managed)
  if tensor == nil then consumed[managed] = nil end
  return native.result(tensor)
end
