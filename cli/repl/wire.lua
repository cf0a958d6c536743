-- What passes between the front end and the ranks. Requests go to rank 0's standard input, and the ranks answer with
-- marks among their output: those are the only ways that every launcher offers.
local buffer = require("string.buffer")

local wire = {}

--- Set for the job that a front end has started.
wire.VARIABLE = "DLR_REPL_FRONT"

-- srun keeps a line whole only up to 1,024 bytes.
local PIECE_LENGTH = 800

---@param value any plain data
---@return string text on one line
function wire.encode(value)
  return (buffer.encode(value):gsub("[^%w ]", function(byte) return ("%%%02x"):format(byte:byte()) end))
end

---@param text string
---@return any
function wire.decode(text)
  return buffer.decode((text:gsub("%%(%x%x)", function(digits) return string.char(tonumber(digits, 16)) end)))
end

--- Writes a mark. It starts with a line end of its own, in case the rank has left a line open.
---@param kind "began"|"ended"|"piece"|"reply" a reply is its pieces, then a mark without data
---@param rank integer
---@param data string?
function wire.mark(kind, rank, data)
  io.stdout:write(("\n\30dlrun %s %d %s\n"):format(kind, rank, data or ""))
  io.stdout:flush()
end

---@param value any
function wire.reply(value)
  local text = wire.encode(value)
  for at = 1, #text, PIECE_LENGTH do wire.mark("piece", 0, text:sub(at, at + PIECE_LENGTH - 1)) end
  wire.mark("reply", 0)
end

--- Reads a line of the job's output. A mark may follow the start of another rank's long line.
---@param line string
---@return string text before the mark
---@return string? kind
---@return integer? rank
---@return string? data
function wire.read_mark(line)
  local at, _, kind, rank, data = line:find("\30dlrun (%l+) (%d+) ([%w %%]*)$")
  if not at then return line end
  return line:sub(1, at - 1):gsub("%[" .. rank .. "%] $", ""), kind, tonumber(rank), data
end

--- A function that takes a stream in pieces, and calls `take` with each whole line.
---@param take fun(line: string)
---@return fun(text: string)
function wire.splitter(take)
  local held = {}
  return function(text)
    for piece, ending in text:gmatch("([^\n]*)(\n?)") do
      held[#held + 1] = piece
      if ending ~= "" then
        local line = table.concat(held)
        held = {}
        take(line)
      end
    end
  end
end

return wire
