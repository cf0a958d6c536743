--- Text files and folders.
local check = require("dl.io.check")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")

local C = native.io()
local files = {}

--- Follows symbolic links. Whatever exists and is no folder counts as a file.
---@param path string
---@return "file"|"directory"|nil
function files.kind(path)
  local kind = C.dlr_path_kind_of(check.text("kind", "the path", path))
  if kind == C.DLR_PATH_NONE then return nil end
  return kind == C.DLR_PATH_DIRECTORY and "directory" or "file"
end

--- Replaces the file in one step.
---@param path string
---@param text string any bytes
function files.write_text(path, text)
  check.that(type(text) == "string", "write_text", "the text", "a string", text)
  native.run(C.dlr_write_file, check.text("write_text", "the path", path), text, #text)
end

--- A whole file as a string, byte for byte.
---@param path string
---@return string
function files.read_text(path)
  local kind = C.dlr_path_kind_of(check.text("read_text", "the path", path))
  if kind == C.DLR_PATH_DIRECTORY then errors.raise("read_text: %s is a folder, not a file", path) end
  if kind == C.DLR_PATH_SPECIAL then errors.raise("read_text: %s is a device or a pipe, not a file", path) end
  local file, problem = io.open(path, "rb")
  if not file then errors.raise("read_text: cannot read %s", problem) end
  ---@cast file -nil
  local text, cause = file:read("*a")
  file:close()
  if not text then errors.raise("read_text: cannot read %s: %s", path, cause) end
  return text
end

--- Appends the line and a newline. A failure leaves no part of the line.
---@param path string
---@param line string
function files.append_line(path, line)
  check.that(type(line) == "string", "append_line", "the line", "a string", line)
  native.run(C.dlr_append_line, check.text("append_line", "the path", path), line, #line)
end

--- Makes a folder and its missing parents.
---@param path string
function files.make_directories(path)
  native.run(C.dlr_make_directories, check.text("make_directories", "the path", path))
end

--- The names in a folder, sorted by their bytes.
---@param path string
---@return string[]
function files.list_directory(path)
  local listing = native.call(C.dlr_list_directory, check.text("list_directory", "the path", path))
  local bytes = listing:numel()
  local text = ffi.new("char[?]", bytes + 1)
  native.run(native.C.dlr_read, native.pointer(listing), C.DLR_UINT8, text, bytes)
  local names = {}
  for name in ffi.string(text, bytes):gmatch("[^/]+") do names[#names + 1] = name end
  return names
end

--- Removes a file, a link or an empty folder, if it exists.
---@param path string
function files.remove(path)
  native.run(C.dlr_remove, check.text("remove", "the path", path))
end

return files
