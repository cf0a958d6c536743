-- For a process that has children of its own to look after, or that turns into another program.
local disk = require("lab.disk")
local ffi = require("ffi")
local system = require("lab.system")

ffi.cdef([[
  int lab_fork(void) __asm__("fork");
  int lab_chdir(const char *path) __asm__("chdir");
  int lab_setenv(const char *name, const char *value, int replace) __asm__("setenv");
  int lab_execvp(const char *program, const char **words) __asm__("execvp");
  void lab_exit(int status) __asm__("_exit");
  int lab_getppid(void) __asm__("getppid");
  int lab_prctl(int option, unsigned long value) __asm__("prctl");
  void *lab_set_handler(int signal, void *handler) __asm__("signal");
  int lab_sigprocmask(int how, const void *signals, void *before) __asm__("sigprocmask");
  int lab_sigtimedwait(const void *signals, void *details, const lab_time *time) __asm__("sigtimedwait");
]])

local C = ffi.C ---@type any
local SET_MASK, SIGNAL_AT_PARENTS_DEATH = 2, 1

local processes = { SIGINT = 2, SIGQUIT = 3, SIGUSR1 = 10, SIGPIPE = 13, SIGTERM = 15, SIGCHLD = 17, CANNOT_RUN = 127 }

--- Calls `action` in a copy of this process, which then ends: with the status that it gives, or with 1 if it raises.
---@param action fun(): integer?
---@return integer pid
function processes.fork(action)
  io.stdout:flush()
  local child = C.lab_fork()
  if child < 0 then error("cannot start a process: " .. disk.cause(), 0) end
  if child > 0 then return child end
  local ok, result = pcall(action)
  if not ok then io.stderr:write("dlrun: ", tostring(result), "\n") end
  return C.lab_exit(ok and (result or 0) or 1)
end

--- Has the kernel kill this process when its parent ends.
---@param parent integer
---@return boolean is_there whether the parent has not ended already
function processes.die_with(parent)
  C.lab_prctl(SIGNAL_AT_PARENTS_DEATH, system.SIGKILL)
  return C.lab_getppid() == parent
end

--- Turns this process into a program. It returns only if that fails.
---@param words string[]
---@param variables string[]? to set, as NAME=VALUE
---@param folder string? to work in
---@return string problem
function processes.become(words, variables, folder)
  for _, variable in ipairs(variables or {}) do
    local name, value = variable:match("^([^=]*)=(.*)$")
    if name then C.lab_setenv(name, value, 1) end
  end
  -- sh ignores these for a command that ends with `&`.
  for _, signal in ipairs({ processes.SIGINT, processes.SIGQUIT }) do C.lab_set_handler(signal, nil) end
  C.lab_sigprocmask(SET_MASK, ffi.new("lab_spawn_block"), nil)
  if folder and C.lab_chdir(folder) ~= 0 then return ("cannot enter %s: %s"):format(folder, disk.cause()) end
  io.stdout:flush()
  C.lab_execvp(words[1], system.c_strings(words))
  return ("cannot run %s: %s"):format(words[1], disk.cause())
end

---@param signal integer
function processes.ignore(signal) C.lab_set_handler(signal, ffi.cast("void *", 1)) end

--- From now on SIGTERM, SIGUSR1 and the end of a child come only through the function that this returns. That waits
--- for at most some seconds, below 1, and says whether the process was asked to stop.
---@return fun(seconds: number): boolean
function processes.hold_signals()
  local signals = ffi.new("lab_spawn_block")
  for _, name in ipairs({ "SIGUSR1", "SIGTERM", "SIGCHLD" }) do C.lab_sigaddset(signals, processes[name]) end
  C.lab_set_handler(processes.SIGCHLD, nil)
  C.lab_sigprocmask(SET_MASK, signals, nil)
  return function(seconds)
    local signal = C.lab_sigtimedwait(signals, nil, ffi.new("lab_time", 0, seconds * 1e9))
    return signal == processes.SIGTERM or signal == processes.SIGUSR1
  end
end

---@param pid integer|string
---@return string? state a letter; nil if there is no such process
---@return integer? parent
---@return integer? group
local function status_of(pid)
  local state, parent, group = (disk.read(("/proc/%s/stat"):format(pid)) or ""):match("^.*%) (%a) (%d+) (%d+)")
  return state, tonumber(parent or "") --[[@as integer?]], tonumber(group or "") --[[@as integer?]]
end

---@param pid integer
---@return boolean
function processes.is_alive(pid) return (status_of(pid) or "Z") ~= "Z" end

---@param pid integer
---@return boolean
function processes.leads_group(pid) return select(3, status_of(pid)) == pid end

--- A process, its children, theirs, and so on.
---@param root integer
---@return integer[]
function processes.family(root)
  local children, found = {}, { root }
  for _, name in ipairs(disk.list("/proc")) do
    local parent = name:find("^%d+$") and select(2, status_of(name))
    if parent then
      children[parent] = children[parent] or {}
      table.insert(children[parent], tonumber(name))
    end
  end
  for _, pid in ipairs(found) do
    for _, child in ipairs(children[pid] or {}) do found[#found + 1] = child end
    children[pid] = nil
  end
  return found
end

return processes
