--- Writes a .npy file block by block, so that the whole array need never be in memory.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local handles = require("dl.io.handles")
local native = require("dl.native")
local op = require("dl.signature")

local C = native.io()

--- A .npy file that is being written. Nothing appears at its path before close().
---@class dl.io.NpyWriter
local Writer = {}
Writer.__index = Writer

--- Kept out of the writers, so that no script can hand C a freed or foreign pointer.
local open_handles = setmetatable({}, { __mode = "k" })

---@param writer dl.io.NpyWriter
---@return ffi.cdata*
local function handle_of(writer)
  check.that(getmetatable(writer) == Writer, "npy_writer", "self", "a writer (call its methods with ':')", writer)
  return open_handles[writer] or errors.raise("npy_writer: the writer is closed")
end

--- Appends rows: a block [rows, ...], or one row without that first dimension. It is converted to the file's type.
---@param block dl.Tensor
function Writer:write(block)
  local handle = handle_of(self)
  check.that(dl.is_tensor(block), "npy_writer", "the block", "a tensor", block)
  native.run(C.dlr_npy_writer_write, handle, native.pointer(block))
end

--- Drops what was written, unless the writer was closed.
function Writer:abort()
  local handle = open_handles[self]
  if not handle then return end
  open_handles[self] = nil
  handles.free(handle, C.dlr_npy_writer_free)
end

--- Puts the file in place. It is an error if rows are missing.
function Writer:close()
  native.run(C.dlr_npy_writer_finish, handle_of(self))
  self:abort()
end

--- Starts a .npy file that is written block by block, so that the whole array need never be in memory.
---@type fun(path: string, dtype: string, shape: integer[]): dl.io.NpyWriter
return op("npy_writer(path: string, dtype: dtype, shape: ints)", function(path, dtype, shape)
  local writer = setmetatable({}, Writer)
  check.text("npy_writer", "the path", path)
  open_handles[writer] = handles.open(C.dlr_npy_writer_new, C.dlr_npy_writer_free, path, dtype, native.sizes(shape))
  return writer
end)
