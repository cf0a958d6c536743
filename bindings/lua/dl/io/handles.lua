--- Opens the objects of libdlrun_io that are not tensors.
local ffi = require("ffi")
local native = require("dl.native")

local handles = {}

--- Calls `create(ctx, ...)`, raising if it fails. The collector frees the result unless handles.free() does first.
---@param create function
---@param free function
---@param ... any
---@return ffi.cdata*
function handles.open(create, free, ...)
  local handle
  native.run(function(...) handle = create(...) end, ...)
  return ffi.gc(handle, free)
end

---@param handle ffi.cdata*
---@param free function
function handles.free(handle, free)
  free(ffi.gc(handle, nil))
end

return handles
