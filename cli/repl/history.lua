-- The file of earlier entries: a heading, then an entry a line. Sessions append as they go, so several can share it.
-- A history that cannot be read or written is done without.
local ffi = require("ffi")

ffi.cdef([[
int history_make_folder(const char *path, unsigned mode) __asm__("mkdir");
unsigned history_set_mask(unsigned mask) __asm__("umask");
]])

local history = {}

history.SIZE = 2000

local HEADING = "-- dlrun history 1"
local MAX_ENTRY_BYTES = 2 ^ 16
local PRIVATE = tonumber("077", 8)

---@return string? nil if there is to be none
local function find_path()
  local named, state, home = os.getenv("DLR_HISTORY"), os.getenv("XDG_STATE_HOME"), os.getenv("HOME")
  if named then return named ~= "" and named or nil end
  if state and state:find("^/") then return state .. "/dlrun/history" end
  return home and home .. "/.local/state/dlrun/history"
end

local path = find_path()

--- Appends to a file that only its owner may read.
---@param target string
---@param lines string[]
---@return boolean ok
local function append(target, lines)
  local mask = ffi.C.history_set_mask(PRIVATE)
  for at = 2, #target do
    if target:sub(at, at) == "/" then ffi.C.history_make_folder(target:sub(1, at), tonumber("777", 8)) end
  end
  local file = io.open(target, "ab")
  ffi.C.history_set_mask(mask)
  if not file then return false end
  local written = file:write(file:seek("end") == 0 and HEADING .. "\n" or "", table.concat(lines, "\n"), "\n")
  return file:close() == true and written ~= nil
end

--- The newest entries, oldest first. A file that is not a history of this version is left alone from then on.
---@return string[]
function history.load()
  local file = path and io.open(path, "rb")
  if not path or not file then return {} end
  local heading, lines = file:read(#HEADING + 1), {}
  if heading == HEADING .. "\n" then
    for line in file:lines() do lines[#lines + 1] = line end
  elseif heading then
    io.stderr:write("dlrun: keeping no history, since ", path, " holds something else; DLR_HISTORY names the file\n")
    path = nil
  end
  file:close()
  local kept = { unpack(lines, math.max(1, #lines - history.SIZE + 1)) }
  if path and #lines > 2 * history.SIZE then
    os.remove(path .. ".new")
    if append(path .. ".new", kept) then os.rename(path .. ".new", path) end
  end
  for index, line in ipairs(kept) do kept[index] = line:gsub("\\(.)", { n = "\n", ["\\"] = "\\" }) end
  return kept
end

---@param entry string
function history.add(entry)
  if not path or #entry > MAX_ENTRY_BYTES then return end
  append(path, { (entry:gsub("[\\\n]", { ["\n"] = "\\n", ["\\"] = "\\\\" })) })
end

return history
