-- Pipes between the kernel's two processes, for bytes and for plain Lua values.
local buffer = require("string.buffer")
local disk = require("lab.disk")
local ffi = require("ffi")

ffi.cdef([[
  typedef struct { int descriptor; short events, ready; } kernel_wait;
  int kernel_pipe(int *ends, int flags) __asm__("pipe2");
  int kernel_poll(kernel_wait *waits, unsigned long count, int milliseconds) __asm__("poll");
  long kernel_read(int descriptor, void *data, size_t size) __asm__("read");
  long kernel_write(int descriptor, const void *data, size_t size) __asm__("write");
  int kernel_dup2(int from, int to) __asm__("dup2");
  int kernel_close(int descriptor) __asm__("close");
]])

local C = ffi.C ---@type any
local CLOSE_ON_EXEC, POLL_IN, EINTR = 0x80000, 1, 4
local BLOCK, LENGTH_DIGITS = 2 ^ 16, 12
local block = ffi.new("char[?]", BLOCK)

local pipes = {}

---@class cli.kernel.Pipe
---@field reader integer
---@field writer integer

---@return cli.kernel.Pipe
function pipes.open()
  local ends = ffi.new("int[2]")
  if C.kernel_pipe(ends, CLOSE_ON_EXEC) ~= 0 then error("cannot make a pipe: " .. disk.cause(), 0) end
  return { reader = ends[0], writer = ends[1] }
end

---@param ... integer
function pipes.close(...)
  for _, descriptor in ipairs({ ... }) do C.kernel_close(descriptor) end
end

--- Makes one end of a pipe a standard stream.
---@param descriptor integer
---@param stream integer
function pipes.move(descriptor, stream)
  C.kernel_dup2(descriptor, stream)
  C.kernel_close(descriptor)
end

--- Whether a read would not wait.
---@param reader integer
---@return boolean
function pipes.is_ready(reader) return C.kernel_poll(ffi.new("kernel_wait", reader, POLL_IN), 1, 0) > 0 end

--- Waits for some bytes.
---@param reader integer
---@param most integer?
---@return string? bytes nil at the end
function pipes.read(reader, most)
  local count
  repeat
    count = tonumber(C.kernel_read(reader, block, math.min(most or BLOCK, BLOCK)))
  until count >= 0 or ffi.errno() ~= EINTR
  return count > 0 and ffi.string(block, count) or nil
end

---@param reader integer
---@param size integer
---@return string?
local function read_exactly(reader, size)
  local pieces = {}
  while size > 0 do
    local piece = pipes.read(reader, size)
    if not piece then return nil end
    pieces[#pieces + 1], size = piece, size - #piece
  end
  return table.concat(pieces)
end

--- If the other process has gone, the next `receive` tells.
---@param writer integer
---@param value table
function pipes.send(writer, value)
  local body = buffer.encode(value)
  local text, sent = ("%" .. LENGTH_DIGITS .. "d"):format(#body) .. body, 0
  while sent < #text do
    local count = tonumber(C.kernel_write(writer, ffi.cast("const char *", text) + sent, #text - sent))
    if count < 0 and ffi.errno() ~= EINTR then return end
    sent = sent + math.max(count --[[@as integer]], 0)
  end
end

---@param reader integer
---@return table? value nil at the end
function pipes.receive(reader)
  local size = tonumber(read_exactly(reader, LENGTH_DIGITS) or "")
  local body = size and read_exactly(reader, size --[[@as integer]])
  return body and buffer.decode(body) --[[@as table]]
end

return pipes
