-- Gathers what cells write, so that a message carries many lines and only whole characters.
local pipes = require("cli.kernel.pipes")
local system = require("lab.system")

---@class cli.kernel.Streams
---@field private list { name: string, reader: integer?, held: string }[]
---@field private publish fun(name: string, text: string)
---@field private published number when
local Streams = {}
Streams.__index = Streams

-- Together they limit the rate: a cell that writes faster has to wait.
local INTERVAL, MOST_HELD = 0.05, 2 ^ 18

---@param stdout integer
---@param stderr integer
---@param publish fun(name: string, text: string)
---@return cli.kernel.Streams
function Streams.new(stdout, stderr, publish)
  local list = { { name = "stdout", reader = stdout, held = "" }, { name = "stderr", reader = stderr, held = "" } }
  return setmetatable({ list = list, publish = publish, published = 0 }, Streams)
end

--- How many bytes at the end are the start of a character.
---@param text string
---@return integer
local function unfinished_bytes(text)
  local tail = text:sub(-3)
  return #(tail:match("[\194-\244]$") or tail:match("[\224-\244][\128-\191]$")
    or tail:match("[\240-\244][\128-\191][\128-\191]$") or "")
end

--- Reads what has come, and publishes it if that is due.
---@param at_once boolean? publish all that has been written so far
function Streams:pump(at_once)
  local is_due = at_once or system.clock() > self.published + INTERVAL
  for _, stream in ipairs(self.list) do
    local most = (at_once and #stream.held or 0) + MOST_HELD
    while stream.reader and #stream.held < most and pipes.is_ready(stream.reader) do
      local bytes = pipes.read(stream.reader)
      stream.held, stream.reader = stream.held .. (bytes or ""), bytes and stream.reader
    end
    local size = #stream.held - (at_once and 0 or unfinished_bytes(stream.held))
    if is_due and size > 0 then
      self.publish(stream.name, stream.held:sub(1, size))
      stream.held, self.published = stream.held:sub(size + 1), system.clock()
    end
  end
end

--- Adds the descriptors to wait for.
---@param sources any[]
---@return number? seconds after which to pump in any case
function Streams:waits(sources)
  local seconds
  for _, stream in ipairs(self.list) do
    if #stream.held < MOST_HELD then sources[#sources + 1] = stream.reader end
    if stream.held ~= "" then seconds = INTERVAL end
  end
  return seconds
end

return Streams
