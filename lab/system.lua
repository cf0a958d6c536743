-- Processes, their environment and the clock.
local disk = require("lab.disk")
local ffi = require("ffi")

ffi.cdef([[
  typedef struct { int64_t seconds, nanoseconds; } lab_time;
  typedef struct { uint64_t opaque[64]; } lab_spawn_block;
  extern char **lab_environ __asm__("environ");
  int lab_clock_gettime(int clock, lab_time *time) __asm__("clock_gettime");
  int lab_nanosleep(const lab_time *time, lab_time *left) __asm__("nanosleep");
  int lab_gethostname(char *name, size_t size) __asm__("gethostname");
  int lab_isatty(int descriptor) __asm__("isatty");
  int lab_setsid(void) __asm__("setsid");
  int lab_getpid(void) __asm__("getpid");
  int lab_getpgid(int pid) __asm__("getpgid");
  unsigned lab_getuid(void) __asm__("getuid");
  unsigned lab_getgid(void) __asm__("getgid");
  char **lab_getpwuid(unsigned user) __asm__("getpwuid");
  int lab_kill(int pid, int signal) __asm__("kill");
  int lab_waitpid(int pid, int *status, int options) __asm__("waitpid");
  int lab_get_affinity(int pid, size_t size, uint8_t *mask) __asm__("sched_getaffinity");
  int lab_actions_init(void *actions) __asm__("posix_spawn_file_actions_init");
  int lab_actions_destroy(void *actions) __asm__("posix_spawn_file_actions_destroy");
  int lab_actions_open(void *actions, int descriptor, const char *path, int flags, unsigned mode)
    __asm__("posix_spawn_file_actions_addopen");
  int lab_actions_copy(void *actions, int from, int to) __asm__("posix_spawn_file_actions_adddup2");
  int lab_actions_close(void *actions, int descriptor) __asm__("posix_spawn_file_actions_addclose");
  int lab_attributes_init(void *attributes) __asm__("posix_spawnattr_init");
  int lab_attributes_flags(void *attributes, short flags) __asm__("posix_spawnattr_setflags");
  int lab_attributes_defaults(void *attributes, const void *signals) __asm__("posix_spawnattr_setsigdefault");
  int lab_sigaddset(void *signals, int signal) __asm__("sigaddset");
  int lab_spawn(int *pid, const char *program, const void *actions, const void *attributes, const char **words,
    const char **environment) __asm__("posix_spawnp");
]])

local C = ffi.C ---@type any
local APPEND_OR_CREATE, READABLE, NO_HANG, EINTR = 0x441, tonumber("666", 8), 1, 4
local OWN_GROUP_AND_SIGNALS = 0x0e -- POSIX_SPAWN_SETPGROUP, _SETSIGMASK and _SETSIGDEF
-- SIGKILL, SIGSTOP and the C library's own cannot be reset, and glibc 2.17 ends a child that is told to.
local LAST_SIGNAL, FIXED_SIGNALS = 64, { [9] = true, [19] = true, [32] = true, [33] = true }
local PROCESS_PATIENCE = 10 -- seconds for another process to get through an exec, or to die

local system = { SIGKILL = 9, MASK_BYTES = 1024 }

--- This dlrun.
system.program = disk.real_path("/proc/self/exe") or "dlrun"

---@param clock integer
---@return number seconds
local function read_clock(clock)
  local time = ffi.new("lab_time") ---@type any
  C.lab_clock_gettime(clock, time)
  return tonumber(time.seconds) + math.floor(tonumber(time.nanoseconds) / 1e6) / 1e3
end

---@return number seconds Unix time
function system.now() return read_clock(0) end

---@return number seconds for measuring spans
function system.clock() return read_clock(1) end

---@param seconds number
function system.sleep(seconds) C.lab_nanosleep(ffi.new("lab_time", math.floor(seconds), seconds % 1 * 1e9), nil) end

---@return string
function system.host_name()
  local name = ffi.new("char[256]")
  C.lab_gethostname(name, 255)
  return ffi.string(name)
end

--- Whether standard output is a terminal.
---@return boolean
function system.prints_to_terminal() return C.lab_isatty(1) == 1 end

---@return integer
function system.pid() return C.lab_getpid() end

---@return integer user
---@return integer group
function system.account_ids() return C.lab_getuid(), C.lab_getgid() end

--- The name of the Unix account.
---@return string
function system.account()
  local entry = C.lab_getpwuid(C.lab_getuid())
  return entry ~= nil and ffi.string(entry[0]) or tostring(C.lab_getuid())
end

--- The account's shell in /etc/passwd, or wherever accounts come from.
---@return string
function system.login_shell()
  local entry = C.lab_getpwuid(C.lab_getuid())
  return entry ~= nil and entry[5] ~= nil and ffi.string(entry[5]) or "" -- the two ids share one pointer's room
end

--- The cores that this process may use.
---@return integer[]
function system.cores()
  local mask, cores = ffi.new("uint8_t[?]", system.MASK_BYTES), {}
  if C.lab_get_affinity(0, system.MASK_BYTES, mask) ~= 0 then return { 0 } end
  for core = 0, 8 * system.MASK_BYTES - 1 do
    if bit.band(mask[math.floor(core / 8)], 2 ^ (core % 8)) ~= 0 then cores[#cores + 1] = core end
  end
  return cores
end

---@return string[] variables as NAME=VALUE
function system.environment()
  local variables = {}
  while C.lab_environ[#variables] ~= nil do variables[#variables + 1] = ffi.string(C.lab_environ[#variables]) end
  return variables
end

local OF_A_JOB = { "^SLURM_", "^PMIX_", "^OMPI_COMM_", "^DLR_JOB_", "^DLR_LAUNCH_ID=", "^DLR_RESTART_COUNT=" }

--- The environment without what marks this process as a part of some job, for starting one that is not.
---@return string[]
function system.own_environment()
  local kept = {}
  for _, variable in ipairs(system.environment()) do
    local is_marker = false
    for _, pattern in ipairs(OF_A_JOB) do is_marker = is_marker or variable:find(pattern) ~= nil end
    if not is_marker or variable:find("^SLURM_CONF") then kept[#kept + 1] = variable end
  end
  return kept
end

--- The path of a program on PATH.
---@param name string
---@param path string? in the place of $PATH
---@return string?
function system.find_program(name, path)
  for folder in (path or os.getenv("PATH") or ""):gmatch("[^:]+") do
    local found = disk.status(folder .. "/" .. name)
    if found and found.kind == "file" and found.executable then return folder .. "/" .. name end
  end
end

--- Words as a line that sh reads back as those words.
---@param words string[]
---@return string
function system.quote(words)
  local quoted = {}
  for index, word in ipairs(words) do
    local is_plain = word:find(index == 1 and "^[%w_./-]+$" or "^[%w_./=:,+@%%-]+$")
    quoted[index] = is_plain and word or "'" .. word:gsub("'", "'\\''") .. "'"
  end
  return table.concat(quoted, " ")
end

--- A list for C, ended by NULL. It borrows the strings.
---@param list string[]
---@return any
function system.c_strings(list)
  local array = ffi.new("const char *[?]", #list + 1)
  for index, text in ipairs(list) do array[index - 1] = text end
  return array
end

--- Starts a program in a process group of its own, with no input and none of our files.
---@param words string[]
---@param output string|integer the file that its output is added to; or a socket, as its input, and our own output
---@param environment string[]?
---@return integer? pid
---@return string? problem
local function spawn(words, output, environment)
  local actions, attributes, signals = ffi.new("lab_spawn_block"), ffi.new("lab_spawn_block"),
    ffi.new("lab_spawn_block")
  C.lab_actions_init(actions)
  if type(output) == "number" then
    C.lab_actions_copy(actions, output, 0)
  else
    C.lab_actions_open(actions, 0, "/dev/null", 0, 0)
    C.lab_actions_open(actions, 1, output, APPEND_OR_CREATE, READABLE)
    C.lab_actions_copy(actions, 1, 2)
  end
  for _, name in ipairs(disk.list("/proc/self/fd")) do
    if tonumber(name) > 2 then C.lab_actions_close(actions, tonumber(name)) end
  end
  C.lab_attributes_init(attributes)
  for signal = 1, LAST_SIGNAL do
    if not FIXED_SIGNALS[signal] then C.lab_sigaddset(signals, signal) end
  end
  C.lab_attributes_defaults(attributes, signals)
  C.lab_attributes_flags(attributes, OWN_GROUP_AND_SIGNALS)
  environment = environment or system.own_environment()
  local pid = ffi.new("int[1]")
  local failure = C.lab_spawn(pid, words[1], actions, attributes, system.c_strings(words),
    system.c_strings(environment))
  C.lab_actions_destroy(actions)
  if failure ~= 0 then return nil, ("cannot run %s: %s"):format(words[1], disk.cause(failure)) end
  return pid[0]
end
system.spawn = spawn

--- The exit status of a child that has ended, with 128 + N for signal N; or nil while it runs.
---@param pid integer
---@param wait boolean?
---@return integer?
function system.reap(pid, wait)
  local status = ffi.new("int[1]")
  local result
  repeat
    result = C.lab_waitpid(pid, status, wait and 0 or NO_HANG)
  until result >= 0 or ffi.errno() ~= EINTR
  if result == 0 then return nil end
  return status[0] % 128 == 0 and math.floor(status[0] / 256) or 128 + status[0] % 128
end

---@param pid integer or minus a process group
---@param signal integer
function system.signal(pid, signal) C.lab_kill(pid, signal) end

--- Leaves the terminal and the process group.
function system.detach() C.lab_setsid() end

--- The command that calls `main(folder)` of one of our modules. $DLR_DEVICE is for the jobs, and must not stop it.
---@param module string
---@param folder string
---@param entry string? another function than main
---@return string[]
function system.module_command(module, folder, entry)
  return { system.program, "--device", "cpu", "-e", ('require("%s").%s(...)'):format(module, entry or "main"), folder }
end

--- The variables, as NAME=value, that match none of the patterns.
---@param variables string[]
---@param patterns string[]
---@return string[]
function system.without(variables, patterns)
  local kept = {}
  for _, variable in ipairs(variables) do
    local is_kept = true
    for _, pattern in ipairs(patterns) do is_kept = is_kept and not variable:find(pattern) end
    if is_kept then kept[#kept + 1] = variable end
  end
  return kept
end

--- Starts a program that outlives this process and is no child of it. It should call `system.detach`.
---@param words string[]
---@param log string
---@param environment string[]?
function system.start(words, log, environment)
  disk.make_parents(log)
  local pid, problem = spawn({ "/bin/sh", "-c", 'cd / && exec "$@" &', "sh", unpack(words) }, log, environment)
  system.reap(pid or error(problem, 0), true)
end

--- Runs a program for at most `seconds`.
---@param words string[]
---@param seconds number
---@param environment string[]?
---@return boolean succeeded
---@return string output
function system.run(words, seconds, environment)
  local path = os.tmpname()
  local pid, problem = spawn(words, path, environment)
  local began, status = system.clock(), nil
  while pid and not status do
    system.sleep(math.min(0.002 + (system.clock() - began) / 10, 0.2))
    status = system.reap(pid)
    if not status and system.clock() - began > seconds then
      system.signal(-pid, system.SIGKILL)
      status, problem = system.reap(pid, true), ("%s timed out after %d s"):format(words[1], seconds)
    end
  end
  local output = problem or disk.read(path) or ""
  os.remove(path)
  return status == 0, output
end

-- Of /proc/PID/stat: vsize, startcode, env_start and env_end.
local MEMORY_FIELDS = "^.*%) " .. ("%S+ "):rep(20) .. "(%d+) %d+ %d+ (%d+) " .. ("%S+ "):rep(23) .. "(%d+) (%d+)"

--- The size of a process's environment.
---@param name string in /proc
---@return number bytes infinite while it is turning into another program
local function environment_size(name)
  local memory, code, first, last = (disk.read("/proc/" .. name .. "/stat") or ""):match(MEMORY_FIELDS)
  if not memory or memory == "0" then return 0 end
  return code == "0" and math.huge or tonumber(last) - tonumber(first)
end

--- During an exec the kernel gives a part of the environment, or none, so this waits for the whole.
---@param name string in /proc
---@param wanted string
---@param deadline number
---@return boolean
local function has_variable(name, wanted, deadline)
  while true do
    local environment = disk.read("/proc/" .. name .. "/environ")
    if not environment then return false end
    if ("\0" .. environment):find(wanted, 1, true) then return true end
    local is_whole = #environment % 512 > 0 or #environment >= environment_size(name) -- it is read in blocks
    if is_whole or system.clock() >= deadline then return false end
    system.sleep(0.001)
  end
end

--- The other live processes of this host whose environment holds `variable`.
---@param variable string as NAME=VALUE
---@param group integer? only those in this process group
---@return integer[]
function system.marked(variable, group)
  local wanted, found = "\0" .. variable .. "\0", {}
  -- Some sandboxes leave those fields empty for all processes.
  local deadline = environment_size("self") < math.huge and system.clock() + PROCESS_PATIENCE or 0
  for _, name in ipairs(disk.list("/proc")) do
    local pid = name:find("^%d+$") and tonumber(name) --[[@as integer]]
    local is_candidate = pid and pid ~= system.pid() and (not group or C.lab_getpgid(pid) == group)
    if is_candidate and has_variable(name, wanted, deadline) then found[#found + 1] = pid end
  end
  return found
end

--- Kills the processes of `system.marked(variable)`, and those that they have started meanwhile.
---@param variable string
function system.kill_marked(variable)
  local deadline = system.clock() + PROCESS_PATIENCE
  repeat
    local found = system.marked(variable)
    for _, pid in ipairs(found) do system.signal(pid, system.SIGKILL) end
    if found[1] then system.sleep(0.01) end
  until not found[1] or system.clock() > deadline
end

return system
