--- Tensors to and from other libraries in the process, through DLPack.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C = native.C

--- The pointers that from_dlpack has taken over.
local consumed = setmetatable({}, { __mode = "k" })

--- A tensor's memory on its way to another library. It can be used once.
---@class dl.Capsule
---@field versioned boolean
---@field private tensor dl.Tensor? until it is used
local Capsule = {}
Capsule.__index = Capsule

--- Uses the capsule up, and gives its `struct DLManagedTensor *` or `struct DLManagedTensorVersioned *`. Whoever gets
--- that must call its deleter.
---@return ffi.cdata*
function Capsule:release()
  if not self.tensor then errors.raise("to_dlpack: this capsule has been used already; export the tensor again") end
  local export = self.versioned and C.dlr_to_dlpack_versioned or C.dlr_to_dlpack
  local managed = export(native.ctx, native.pointer(self.tensor))
  native.check()
  self.tensor = nil
  return managed
end

--- A capsule that shares the tensor's memory, for from_dlpack or for another library; see its release().
dl.to_dlpack = op("to_dlpack(input: tensor, versioned: bool = false)", function(input, versioned)
  return setmetatable({ versioned = versioned, tensor = native.keep(native.call(C.dlr_detach, input)) }, Capsule)
end)

--- A tensor on the memory of a capsule, a `struct DLManagedTensor *` or a `struct DLManagedTensorVersioned *`, which it
--- takes over.
---@param managed dl.Capsule|ffi.cdata*
---@return dl.Tensor
function dl.from_dlpack(managed)
  if getmetatable(managed) == Capsule then managed = Capsule.release(managed --[[@as dl.Capsule]]) end
  local is_cdata = type(managed) == "cdata"
  ---@type any
  local import = is_cdata and ffi.istype("struct DLManagedTensor *", managed) and C.dlr_from_dlpack
    or is_cdata and ffi.istype("struct DLManagedTensorVersioned *", managed) and C.dlr_from_dlpack_versioned
  if not import then
    errors.raise("from_dlpack: expected a capsule, or a struct DLManagedTensor * or DLManagedTensorVersioned *, got "
      .. "%s; ffi.cast gives a pointer that type", native.describe(managed))
  elseif consumed[managed] then
    errors.raise("from_dlpack: this struct has been taken over already; export the tensor again")
  end
  consumed[managed] = true
  local tensor = import(native.ctx, managed)
  if tensor == nil then consumed[managed] = nil end
  return native.result(tensor)
end
