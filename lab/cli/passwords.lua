-- Reads passwords from the terminal without showing them, or from standard input.
local ffi = require("ffi")
local refuse = require("lab.refuse")

ffi.cdef([[
  typedef struct { uint32_t modes[3], local_modes; uint8_t line, keys[32]; uint32_t speeds[2]; } lab_password_terminal;
  int lab_password_get(int descriptor, lab_password_terminal *settings) __asm__("tcgetattr");
  int lab_password_set(int descriptor, int when, const lab_password_terminal *settings) __asm__("tcsetattr");
]])

local C = ffi.C ---@type any
local SIGNALS_AND_ECHO, INTERRUPT_KEY, END_OF_LINE_KEY, MOST_BYTES = 0x9, 0, 11, 4096

local passwords = {}

---@param other_ending string?
---@return string line
---@return string? ending nil at the end of the input
local function read_line(other_ending)
  local line, byte = "", io.stdin:read(1)
  while byte and byte ~= "\n" and byte ~= other_ending and #line < MOST_BYTES do
    line, byte = line .. byte, io.stdin:read(1)
  end
  return line, byte
end

--- Ctrl-C ends the line in place of the process, so that the echo is always put back.
---@param prompt string
---@return string
local function ask(prompt)
  local usual = ffi.new("lab_password_terminal") ---@type any
  if C.lab_password_get(0, usual) ~= 0 then
    refuse(400, "there is no terminal to ask for a password; give it with --password-stdin")
  end
  local quiet, interrupt = ffi.new("lab_password_terminal", usual) --[[@as any]], usual.keys[INTERRUPT_KEY]
  quiet.local_modes, quiet.keys[END_OF_LINE_KEY] = bit.band(usual.local_modes, bit.bnot(SIGNALS_AND_ECHO)), interrupt
  C.lab_password_set(0, 0, quiet)
  io.stderr:write(prompt, ": ")
  local line, ending = read_line(string.char(interrupt))
  C.lab_password_set(0, 0, usual)
  io.stderr:write("\n")
  return ending == "\n" and line or error("interrupted", 0)
end

---@param options { password_stdin: boolean? }
---@param prompt string
---@return string
function passwords.read(options, prompt)
  if not options.password_stdin then return ask(prompt) end
  local line, ending = read_line()
  if line == "" and not ending then refuse(400, "standard input has no line for: %s", prompt) end
  return (line:gsub("^\239\187\191", ""):gsub("\r$", ""))
end

--- A terminal is asked twice.
---@param options { password_stdin: boolean? }
---@param name string the user's
---@return string
function passwords.read_new(options, name)
  local password = passwords.read(options, "New password for " .. name)
  if not options.password_stdin and ask("The same again") ~= password then error("the passwords differ", 0) end
  return password
end

return passwords
