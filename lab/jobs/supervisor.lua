-- The parent of a job's command, here or on a Slurm node. It needs no manager and never opens the database: what it
-- knows goes into the files that lab/jobs/records.lua lists.
local disk = require("lab.disk")
local ffi = require("ffi")
local records = require("lab.jobs.records")
local system = require("lab.system")

ffi.cdef([[
  int lab_fork(void) __asm__("fork");
  int lab_chdir(const char *path) __asm__("chdir");
  int lab_setenv(const char *name, const char *value, int replace) __asm__("setenv");
  int lab_execvp(const char *program, const char **words) __asm__("execvp");
  void lab_exit(int status) __asm__("_exit");
  int lab_getppid(void) __asm__("getppid");
  int lab_prctl(int option, unsigned long value) __asm__("prctl");
  int lab_set_affinity(int pid, size_t size, const uint8_t *mask) __asm__("sched_setaffinity");
  void *lab_set_handler(int signal, void *handler) __asm__("signal");
  int lab_sigaddset(void *signals, int signal) __asm__("sigaddset");
  int lab_sigprocmask(int how, const void *signals, void *before) __asm__("sigprocmask");
  int lab_sigtimedwait(const void *signals, void *details, const lab_time *time) __asm__("sigtimedwait");
]])

local C = ffi.C ---@type any
local SIGINT, SIGQUIT, SIGUSR1, SIGTERM, SIGCHLD = 2, 3, 10, 15, 17
local SET_MASK, SIGNAL_AT_PARENTS_DEATH, CANNOT_RUN = 2, 1, 127
local LOOK_INTERVAL = { ["local"] = 0.2, slurm = 0.9 } -- seconds, below 1

local supervisor = {}

---@param format string
---@param ... any
local function say(format, ...) io.stderr:write("lab: ", format:format(...), "\n") end

--- The command and its variables. Those that keep it to its slots come last, and so overrule the user's.
---@param order lab.JobOrder
---@param folder string
---@return lab.Launch
local function prepare(order, folder)
  local variables = { "DLR_THREADS=" .. order.threads, "OMP_NUM_THREADS=" .. order.threads, "PYTHONUNBUFFERED=1" }
  local gpus = order.gpus and table.concat(order.gpus, ",") or order.device == "cpu" and "" or nil
  for _, list in ipairs({ (order.environment.environment_variables or {})[order.device] or {}, order.variables,
    { "DLR_DEVICE=" .. order.device, gpus and "CUDA_VISIBLE_DEVICES=" .. gpus } }) do
    for _, variable in ipairs(list) do variables[#variables + 1] = variable end
  end
  variables[#variables + 1] = records.mark(folder)
  if (order.environment.image or {})[order.device] then
    return require("lab.jobs.container").launch(order, folder, variables)
  end
  local words = { unpack(order.command) }
  if words[1] == "dlrun" then words[1] = system.program end
  table.insert(variables, 1, ("PATH=%s:%s"):format(os.getenv("PATH") or "/usr/bin:/bin",
    system.program:match("^(.*)/")))
  return { words = words, variables = variables }
end

--- Turns the forked child into the command.
---@param order lab.JobOrder
---@param launch lab.Launch
---@param parent integer
local function become(order, launch, parent)
  -- Without its supervisor the job counts as ended, and its slots go to another.
  C.lab_prctl(SIGNAL_AT_PARENTS_DEATH, system.SIGKILL)
  if C.lab_getppid() ~= parent then return end
  system.detach()
  if order.cores then
    local mask = ffi.new("uint8_t[?]", system.MASK_BYTES)
    for _, core in ipairs(order.cores) do mask[math.floor(core / 8)] = mask[math.floor(core / 8)] + 2 ^ (core % 8) end
    C.lab_set_affinity(0, system.MASK_BYTES, mask)
  end
  for _, variable in ipairs(launch.variables) do
    local name, value = variable:match("^([^=]*)=(.*)$")
    C.lab_setenv(name, value, 1)
  end
  for _, signal in ipairs({ SIGINT, SIGQUIT }) do C.lab_set_handler(signal, nil) end -- sh ignores them for `&`
  C.lab_sigprocmask(SET_MASK, ffi.new("lab_spawn_block"), nil)
  if C.lab_chdir(order.working_folder) ~= 0 then
    return say("cannot enter %s: %s", order.working_folder, disk.cause())
  end
  C.lab_execvp(launch.words[1], system.c_strings(launch.words))
  say("cannot run %s: %s", launch.words[1], disk.cause())
end

--- Waits for the command, and passes on the manager's wishes and others' signals.
---@param order lab.JobOrder
---@param folder string
---@param child integer
---@param signals any those that are blocked
---@return lab.JobEnding
local function watch(order, folder, child, signals)
  local ending, pause, deadline = {}, ffi.new("lab_time", 0, LOOK_INTERVAL[order.pool] * 1e9), nil
  -- dlrun tells its ranks itself, and srun would kill them if it got the signal too.
  local listener = order.command[1] == "dlrun" and child or -child
  while not ending.exit_status do
    local signal, present = C.lab_sigtimedwait(signals, nil, pause), records.present(folder)
    ending.exit_status = system.reap(child)
    if signal == SIGTERM or signal == SIGUSR1 then ending.was_signalled = true end
    if ending.exit_status then
      ending.is_interrupted = ending.is_interrupted or present.kill
    elseif present.kill or system.clock() > (deadline or math.huge) or not next(present) and disk.is_gone(folder) then
      ending.is_interrupted = true
      system.signal(-child, system.SIGKILL)
    elseif present.stop and not deadline then
      ending.is_interrupted, deadline = true, system.clock() + order.grace
      system.signal(listener, SIGTERM)
    elseif signal == SIGTERM or signal == SIGUSR1 then
      system.signal(listener, SIGTERM)
    end
  end
  -- A shell dies of SIGTERM at once, while the program that it started is still saving.
  deadline = deadline or ending.was_signalled and system.clock() + order.grace or 0
  while system.clock() < deadline and not records.present(folder).kill
    and system.marked(records.mark(folder), child)[1] do
    system.sleep(LOOK_INTERVAL["local"])
  end
  return ending
end

---@param order lab.JobOrder
---@param folder string
---@param signals any
---@return lab.JobEnding
local function run(order, folder, signals)
  local launch, parent = prepare(order, folder), system.pid()
  for _, path in ipairs(order.writes) do disk.make_parents(path .. "/.") end
  say("starting on %s: %s", system.host_name(), system.quote(order.command))
  disk.write_json(folder .. "/started.json", { time = system.now(), host = system.host_name(), pid = parent,
    slurm_id = order.pool == "slurm" and os.getenv("SLURM_JOB_ID") or nil, clean_up = launch.clean_up })
  local child = C.lab_fork()
  if child < 0 then return { problem = "cannot start a process: " .. disk.cause() } end
  if child == 0 then
    pcall(become, order, launch, parent)
    C.lab_exit(CANNOT_RUN)
  end
  local ending = watch(order, folder, child, signals)
  ending.is_hopeless = ending.exit_status == CANNOT_RUN
  system.signal(-child, system.SIGKILL)
  system.kill_marked(records.mark(folder))
  if launch.clean_up and ending.exit_status ~= 0 then system.run(launch.clean_up, 60) end
  return ending
end

--- Runs the job in `folder`, unless another has claimed it.
---@param folder string
function supervisor.main(folder)
  local order, signals, lock = records.read_order(folder), ffi.new("lab_spawn_block"), nil
  for _, signal in ipairs({ SIGUSR1, SIGTERM, SIGCHLD }) do C.lab_sigaddset(signals, signal) end
  C.lab_set_handler(SIGCHLD, nil)
  C.lab_sigprocmask(SET_MASK, signals, nil)
  if order.pool == "local" then system.detach() end
  while order.pool == "local" and not lock and not records.present(folder).claim do
    lock = disk.lock(folder .. "/lock")
    if not lock then system.sleep(0.02) end -- the manager is looking, or a twin is about to claim
  end
  if not records.claim(folder) then return end
  local ok, ending = pcall(run, order, folder, signals)
  if not ok then ending = { problem = tostring(ending), is_hopeless = true } end
  if ending.exit_status and ending.exit_status ~= 0 then say("ended with status %d", ending.exit_status) end
  ending.time = system.now()
  -- A full disk must not turn a finished job into a lost one.
  while not disk.is_gone(folder) and not pcall(disk.write_json, folder .. "/ended.json", ending) do system.sleep(5) end
  if lock then lock:close() end
end

return supervisor
