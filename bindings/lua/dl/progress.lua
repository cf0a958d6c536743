--- dl.progress: How far a loop is: a bar on a terminal, and an occasional plain line in a log file.
local ffi = require("ffi")
local dl = require("dl")
local errors = require("dl.errors")

ffi.cdef([[
  int dl_progress_isatty(int descriptor) __asm__("isatty");
  int dl_progress_fileno(void *file) __asm__("fileno");
]])

local TERMINAL_INTERVAL, LOG_INTERVAL = 0.1, 30 -- seconds between reports
local BAR_CELLS = 20

---@class dl.ProgressOptions
---@field label string?
---@field stream file*? standard output if left out
---@field terminal boolean? whether to draw a bar; found from the stream if left out
---@field quiet boolean? write nothing; the default on all ranks but 0, unless there is a `stream`
---@field interval number? seconds between reports
---@field clock (fun(): number)? seconds; `dl.time` if left out

--- Follows one loop; see dl.progress.new.
---@class dl.Progress
---@field private total integer
---@field private label string
---@field private stream file*
---@field private terminal boolean
---@field private quiet boolean
---@field private interval number
---@field private clock fun(): number
---@field private start number
---@field private next_report number
---@field private drawn boolean whether a bar is on the screen
local Progress = {}
Progress.__index = Progress

local progress = {}

--- A duration for people: "0.4 s", "3 min 05 s", "2 h 10 min".
---@param seconds number
---@return string
function progress.duration(seconds)
  if seconds < 59.95 then return ("%.1f s"):format(seconds) end
  local whole = math.floor(seconds + 0.5)
  if whole < 3600 then return ("%d min %02d s"):format(math.floor(whole / 60), whole % 60) end
  return ("%d h %02d min"):format(math.floor(whole / 3600), math.floor(whole % 3600 / 60))
end

---@param stream any
---@return boolean
local function is_terminal(stream)
  if io.type(stream) ~= "file" or os.getenv("TERM") == "dumb" then return false end
  return ffi.C.dl_progress_isatty(ffi.C.dl_progress_fileno(stream)) == 1
end

--- Starts to follow a loop of `total` steps. Nothing is written until an interval has passed.
---@param total integer
---@param options dl.ProgressOptions?
---@return dl.Progress
function progress.new(total, options)
  if type(total) ~= "number" or total ~= total or total < 0 then
    errors.raise("progress: the total must be a number of steps, got %s", tostring(total))
  end
  options = options or {}
  local stream, clock, terminal = options.stream or io.stdout, options.clock or dl.time, options.terminal
  local quiet = options.quiet or (dl.world.rank ~= 0 and not options.stream)
  if terminal == nil then terminal = not quiet and is_terminal(stream) end
  local interval, start = options.interval or (terminal and TERMINAL_INTERVAL or LOG_INTERVAL), clock()
  return setmetatable({
    total = total,
    label = options.label and options.label .. " " or "",
    stream = stream,
    terminal = terminal,
    quiet = quiet,
    interval = interval,
    clock = clock,
    start = start,
    next_report = start + interval,
    drawn = false,
  }, Progress)
end

--- Whether the next `update` will report, for a loop that reads its loss from a GPU only then.
---@return boolean
function Progress:due()
  return self.clock() >= self.next_report
end

--- Notes that `done` steps are over. Between reports this only reads the clock.
---@param done integer
---@param loss number? shown beside the count
function Progress:update(done, loss)
  local now = self.clock()
  if now < self.next_report then return end
  self.next_report = now + self.interval
  if self.quiet then return end
  local share = self.total > 0 and math.max(0, math.min(done / self.total, 1)) or 1
  local text = ("%d/%d"):format(done, self.total)
  if loss then text = ("%s, loss %.4g"):format(text, loss) end
  if share > 0 then text = ("%s, %s left"):format(text, progress.duration((now - self.start) * (1 - share) / share)) end
  if self.terminal then
    local filled = math.floor(share * BAR_CELLS)
    local bar = ("#"):rep(filled) .. ("."):rep(BAR_CELLS - filled)
    -- With wrapping off, a narrow window cuts the line instead of scrolling.
    self.stream:write("\r\27[?7l", self.label, "[", bar, "] ", text, "\27[K\27[?7h")
    self.drawn = true
  else
    self.stream:write(self.label, "step ", text, "\n")
  end
  self.stream:flush()
end

--- Clears the bar, so that the next line of output takes its place.
function Progress:finish()
  if not self.drawn then return end
  self.stream:write("\r\27[K")
  self.stream:flush()
  self.drawn = false
end

return progress
