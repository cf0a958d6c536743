-- Files and folders, straight from the C library. dl.io would bring HDF5 and its like into every supervisor and into
-- the server, which have to stay small.
local ffi = require("ffi")
local json = require("dl.train.json")

ffi.cdef([[
  typedef struct {
    uint64_t device, inode; uint32_t words[8]; int64_t size, unused[4], seconds, nanoseconds, rest[8];
  } lab_file_status;
  typedef struct { uint64_t inode, offset; uint16_t length; uint8_t type; char name[256]; } lab_folder_entry;
  long lab_status_call(long number, long at, const char *path, lab_file_status *status, long flags) __asm__("syscall");
  void *lab_opendir(const char *path) __asm__("opendir");
  lab_folder_entry *lab_readdir(void *folder) __asm__("readdir");
  int lab_closedir(void *folder) __asm__("closedir");
  int lab_mkdir(const char *path, unsigned mode) __asm__("mkdir");
  int lab_chmod(const char *path, unsigned mode) __asm__("chmod");
  int lab_link(const char *from, const char *to) __asm__("link");
  char *lab_realpath(const char *path, char *resolved) __asm__("realpath");
  int lab_fileno(void *file) __asm__("fileno");
  int lab_fsync(int descriptor) __asm__("fsync");
  int lab_flock(int descriptor, int operation) __asm__("flock");
  int lab_usleep(unsigned microseconds) __asm__("usleep");
  const char *lab_strerror(int error) __asm__("strerror");
]])

local C = ffi.C ---@type any
-- Older C libraries export no stat, so this is the kernel's newfstatat: its number, and where it puts the mode.
local STATUS_CALL, MODE_WORD = unpack(({ x64 = { 262, 2 }, arm64 = { 79, 0 } })[ffi.arch])
local WORKING_FOLDER, NO_FOLLOW = -100, 0x100
local LOCK_SHARED_NOW, LOCK_EXCLUSIVE_NOW, ENOENT, EEXIST, EWOULDBLOCK = 5, 6, 2, 17, 11
local KINDS = { [4] = "folder", [8] = "file", [10] = "link" }
local OWNER_ONLY, ALL_RIGHTS, EXECUTABLE = tonumber("700", 8), tonumber("777", 8), tonumber("755", 8)

local disk = {}

--- Why the last call of the C library failed.
---@param number integer? an error number in its place
---@return string
function disk.cause(number) return ffi.string(C.lab_strerror(number or ffi.errno())) end

---@class lab.FileStatus
---@field kind "file"|"folder"|"link"|"other"
---@field size integer
---@field modified number Unix seconds
---@field executable boolean
---@field is_private boolean only its owner has rights to it

local status = ffi.new("lab_file_status") ---@type any

---@param path string
---@param of_link boolean? describe a symbolic link itself
---@return lab.FileStatus?
function disk.status(path, of_link)
  if C.lab_status_call(STATUS_CALL, WORKING_FOLDER, path, status, of_link and NO_FOLLOW or 0) ~= 0 then return nil end
  local mode = status.words[MODE_WORD]
  return { kind = KINDS[math.floor(mode / 4096)] or "other", size = tonumber(status.size),
    modified = tonumber(status.seconds) + tonumber(status.nanoseconds) / 1e9, executable = mode % 128 >= 64,
    is_private = mode % 64 == 0 }
end

---@param path string
---@return string? kind as in lab.FileStatus; nil if nothing is there
function disk.kind(path)
  local found = disk.status(path)
  return found and found.kind
end

--- Whether nothing is at `path`, as against a file system that does not answer.
---@param path string
---@return boolean
function disk.is_gone(path) return not disk.status(path) and ffi.errno() == ENOENT end

--- What tells a file from a copy of it. It is the same on all hosts, and after a renaming.
---@param path string
---@return string?
function disk.inode(path) return disk.status(path) and tostring(status.inode):match("%d+") end

--- The absolute path without links, of something that exists.
---@param path string
---@return string?
function disk.real_path(path)
  local resolved = ffi.new("char[4096]")
  return C.lab_realpath(path, resolved) ~= nil and ffi.string(resolved) or nil
end

--- The names in a folder, sorted; none if it cannot be read. Over NFS this also ends a stale view of the folder.
---@param path string
---@return string[]
function disk.list(path)
  local folder, names = C.lab_opendir(path), {}
  while folder ~= nil do
    local entry = C.lab_readdir(folder)
    if entry == nil then
      C.lab_closedir(folder)
      break
    end
    local name = ffi.string(entry.name)
    if name ~= "." and name ~= ".." then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

--- The plain files under a folder, by their paths from it. Links and hidden names are passed over.
---@param root string
---@param most integer
---@return { path: string, size: integer, modified: number }[]
function disk.files_under(root, most)
  local files, folders, next_folder = {}, { "" }, 1
  while folders[next_folder] and #files < most do
    for _, name in ipairs(disk.list(root .. "/" .. folders[next_folder])) do
      local path = folders[next_folder] .. name
      local found = name:sub(1, 1) ~= "." and disk.status(root .. "/" .. path, true)
      if found and found.kind == "folder" and #folders < most then
        folders[#folders + 1] = path .. "/"
      elseif found and found.kind == "file" and #files < most then
        files[#files + 1] = { path = path, size = found.size, modified = found.modified }
      end
    end
    next_folder = next_folder + 1
  end
  return files
end

--- Makes one folder. Of all processes on all hosts that try, one gets true.
---@param path string
---@param is_private boolean?
---@return boolean made
function disk.make_folder(path, is_private)
  if C.lab_mkdir(path, is_private and OWNER_ONLY or ALL_RIGHTS) == 0 then return true end
  if ffi.errno() ~= EEXIST then error(("cannot make the folder %s: %s"):format(path, disk.cause()), 0) end
  return false
end

--- Closes a file to other users.
---@param path string
function disk.make_private(path) C.lab_chmod(path, tonumber("600", 8)) end

--- Makes the folders that lead to `path`.
---@param path string
function disk.make_parents(path)
  local parent = path:match("^(.+)/[^/]+/*$")
  if not parent or disk.kind(parent) then return end
  disk.make_parents(parent)
  disk.make_folder(parent)
end

--- Removes a file or a folder with all in it, as far as it can. Links are not followed.
---@param path string
function disk.remove(path)
  local found = disk.status(path, true)
  for _, name in ipairs(found and found.kind == "folder" and disk.list(path) or {}) do
    disk.remove(path .. "/" .. name)
  end
  os.remove(path)
end

--- The bytes of a plain file, or nil.
---@param path string
---@param offset integer?
---@param most integer?
---@return string?
function disk.read(path, offset, most)
  local file = disk.kind(path) == "file" and io.open(path, "rb")
  if not file then return nil end
  if offset then file:seek("set", offset) end
  local text = file:read(most or "*a")
  file:close()
  return text or ""
end

--- Replaces `path` in one step by what `fill` writes, making its folders.
---@param path string
---@param fill fun(file: file*): any, string?
local function replace(path, fill)
  disk.make_parents(path)
  local staged = path:gsub("[^/]*$", "") .. ".new-" .. disk.random_name()
  local file, problem = io.open(staged, "w+b")
  if not file then error("cannot write " .. tostring(problem), 0) end
  local ok = fill(file) and file:flush() and C.lab_fsync(C.lab_fileno(file)) == 0
  local cause = disk.cause()
  if file:close() and ok and os.rename(staged, path) then return end
  if ok then cause = disk.cause() end
  os.remove(staged)
  error(("cannot write %s: %s"):format(path, cause), 0)
end
disk.replace = replace

--- Replaces a file in one step, and makes its folders.
---@param path string
---@param text string
---@param is_executable boolean?
function disk.write(path, text, is_executable)
  replace(path, function(file) return file:write(text) end)
  if is_executable then C.lab_chmod(path, EXECUTABLE) end
end

---@param from string
---@param to string
function disk.copy(from, to)
  local source = assert(io.open(from, "rb"))
  local ok, problem = pcall(replace, to, function(file)
    while true do
      local block, cause = source:read(2 ^ 20)
      if not block then return not cause end
      if not file:write(block) then return false end
    end
  end)
  source:close()
  if not ok then error(problem, 0) end
end

--- Gives a file a second name, or copies it where the file system cannot.
---@param from string
---@param to string
function disk.link(from, to)
  disk.make_parents(to)
  if C.lab_link(from, to) ~= 0 then disk.copy(from, to) end
end

--- Adds a line to a log. A failure is passed over, since there is nowhere left to tell of it.
---@param path string
---@param line string
function disk.append_line(path, line)
  local file = pcall(disk.make_parents, path) and (disk.kind(path) or "file") == "file" and io.open(path, "ab")
  if not file then return end
  file:write(line, "\n")
  file:close()
end

---@param path string
---@param value table
function disk.write_json(path, value) disk.write(path, json.encode(value) .. "\n") end

---@param path string
---@return table? value nil if the file is absent or damaged
function disk.read_json(path)
  local ok, value = pcall(json.decode, disk.read(path) or "", path)
  return ok and value or nil
end

---@param path string
---@param operation integer
---@return file*?
local function try_lock(path, operation)
  local mode = "a+be" ---@type any NFS wants reading and writing; with "e" no child inherits it
  local file, problem = io.open(path, mode)
  if not file then error("cannot open " .. tostring(problem), 0) end
  if C.lab_flock(C.lab_fileno(file), operation) == 0 then return file end
  local number = ffi.errno()
  file:close()
  if number == EWOULDBLOCK then return nil end
  error(("cannot lock %s: %s. The lab needs a file system with locks; choose one with --lab or $DLR_LAB"):format(path,
    disk.cause(number)), 0)
end

--- Those who only look take a shared lock, and so never take each other for a holder.
---@param path string
---@return boolean
function disk.is_locked(path)
  if not disk.kind(path) then return false end
  local lock = try_lock(path, LOCK_SHARED_NOW)
  if lock then lock:close() end
  return not lock
end

--- Locks a file until the result is closed or the process ends, however it ends.
---@param path string
---@return file*? lock nil if another holds it
function disk.lock(path)
  while true do
    local lock = try_lock(path, LOCK_EXCLUSIVE_NOW)
    if lock or disk.is_locked(path) then return lock end
    C.lab_usleep(1000) -- someone was only looking
  end
end

--- Raises if the file system of a folder has no locks.
---@param folder string
function disk.check_locks(folder)
  local path = folder .. "/.lock-" .. disk.random_name()
  local ok, lock = pcall(try_lock, path, LOCK_SHARED_NOW)
  if ok and lock then lock:close() end
  os.remove(path)
  if not ok then error(lock, 0) end
end

--- Twelve random hexadecimal digits.
---@return string
function disk.random_name()
  local source = assert(io.open("/dev/urandom", "rb"))
  source:setvbuf("no")
  local bytes = source:read(6)
  source:close()
  return ("%02x"):rep(6):format(bytes:byte(1, 6))
end

return disk
