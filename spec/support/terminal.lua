-- A pseudo-terminal for specs, with a program in its foreground:
--
--   local screen = terminal.open('"$DLRUN"')
--   assert.equal("2\n", screen:enter("1 + 1"))
local busted = require("busted")
local ffi = require("ffi")
local files = require("spec.support.files")
local process = require("spec.support.process")

ffi.cdef([[
struct terminal_wait { int descriptor; short events, returned; };
int terminal_open(const char *path, int flags, ...) __asm__("open");
int terminal_unlock(int descriptor) __asm__("unlockpt");
const char *terminal_name(int descriptor) __asm__("ptsname");
int terminal_poll(struct terminal_wait *waits, unsigned long count, int milliseconds) __asm__("poll");
long terminal_read(int descriptor, void *data, size_t size) __asm__("read");
long terminal_write(int descriptor, const void *data, size_t size) __asm__("write");
int terminal_close(int descriptor) __asm__("close");
]])

local C = ffi.C
local FLAGS = 2 + 0x100 + 0x80000 -- O_RDWR, O_NOCTTY and O_CLOEXEC
local PATIENCE = 60

local terminal = {}

local Screen = {}
Screen.__index = Screen

local screens = {}
busted.subscribe({ "test", "end" }, function()
  while screens[1] do table.remove(screens):hang_up() end
  return nil, true
end)

--- Runs a command of sh, in which $DLRUN is the program. Options: `env`, a table, and `launcher`, of spec.support.jobs,
--- for its cluster. The terminal closes when the test ends.
function terminal.open(command, options)
  options = options or {}
  local master = C.terminal_open("/dev/ptmx", FLAGS)
  assert(master >= 0 and C.terminal_unlock(master) == 0, "cannot open a terminal")
  local name = ffi.string(C.terminal_name(master))
  local variables = { DLRUN = process.program, DLR_DEVICE = "cpu", TERM = "xterm",
    DLR_HISTORY = files.temporary_folder() .. "/history" }
  for variable, value in pairs(options.env or {}) do variables[variable] = value end
  local exports = {}
  for variable, value in pairs(variables) do exports[#exports + 1] = variable .. "=" .. process.quote(value) end
  local line = ("export %s; exec <>%s >&0 2>&0; stty cols 100 rows 50; exec setsid -wc %s"):format(
    table.concat(exports, " "), name, command)
  if options.launcher then line = options.launcher.inside(line) end
  -- While this end is open too, reading waits for the program.
  local screen = setmetatable({ master = master, slave = C.terminal_open(name, FLAGS), unread = "" }, Screen)
  screen.pipe = assert(io.popen(("exec 2>/dev/null; (%s); echo $?"):format(line)))
  screens[#screens + 1] = screen
  return screen
end

function Screen:type(keys) assert(C.terminal_write(self.master, keys, #keys) == #keys) end

--- Waits for a pattern, and returns all up to its end. Carriage returns and control sequences are left out, unless
--- `is_raw`.
function Screen:await(pattern, is_raw)
  local data, deadline = ffi.new("char[4096]"), os.time() + PATIENCE
  while true do
    if not is_raw then self.unread = self.unread:gsub("\r", ""):gsub("\27%[[%d;?]*[%a@]", "") end
    local _, last = self.unread:find(pattern)
    if last then
      local seen = self.unread:sub(1, last)
      self.unread = self.unread:sub(last + 1)
      return seen
    end
    if os.time() > deadline then error(("no %q came after:\n%s"):format(pattern, self.unread), 2) end
    if C.terminal_poll(ffi.new("struct terminal_wait", self.master, 1), 1, 1000) > 0 then
      self.unread = self.unread .. ffi.string(data, math.max(0, tonumber(C.terminal_read(self.master, data, 4096))))
    end
  end
end

--- Waits for the prompt, and returns what came between the line that was typed and that.
function Screen:answer() return (self:await("\n> "):match("^[^\n]*\n(.*)> $")) end

function Screen:enter(line)
  self:type(line .. "\r")
  return self:answer()
end

--- Enters a line that prints "going" and never ends, and presses Ctrl-C.
function Screen:interrupt(line)
  self:type(line .. "\r")
  self:await("going\n")
  self:type("\3")
  return self:await("\n> ")
end

--- Waits for the program's end, and returns its exit status.
function Screen:status()
  if self.pipe then
    self.result = tonumber(self.pipe:read("*a"))
    self.pipe:close()
    self.pipe = nil
  end
  return self.result
end

--- Takes the terminal away, as when a connection is lost.
function Screen:hang_up()
  if self.master then
    C.terminal_close(self.master)
    C.terminal_close(self.slave)
    self.master = nil
  end
  return self:status()
end

return terminal
