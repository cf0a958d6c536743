-- The parent of a job's command, here or on a Slurm node. It needs no manager and never opens the database: what it
-- knows goes into the files that lab/jobs/records.lua lists.
local disk = require("lab.disk")
local ffi = require("ffi")
local processes = require("lab.processes")
local records = require("lab.jobs.records")
local system = require("lab.system")

ffi.cdef([[int lab_set_affinity(int pid, size_t size, const uint8_t *mask) __asm__("sched_setaffinity");]])

local C = ffi.C ---@type any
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
  if not processes.die_with(parent) then return end
  system.detach()
  if order.cores then
    local mask = ffi.new("uint8_t[?]", system.MASK_BYTES)
    for _, core in ipairs(order.cores) do mask[math.floor(core / 8)] = mask[math.floor(core / 8)] + 2 ^ (core % 8) end
    C.lab_set_affinity(0, system.MASK_BYTES, mask)
  end
  say("%s", processes.become(launch.words, launch.variables, order.working_folder))
end

--- Waits for the command, and passes on the manager's wishes and others' signals.
---@param order lab.JobOrder
---@param folder string
---@param child integer
---@param wait fun(seconds: number): boolean from processes.hold_signals
---@return lab.JobEnding
local function watch(order, folder, child, wait)
  local ending, deadline = {}, nil
  -- dlrun tells its ranks itself, and srun would kill them if it got the signal too.
  local listener = order.command[1] == "dlrun" and child or -child
  while not ending.exit_status do
    local is_signalled, present = wait(LOOK_INTERVAL[order.pool]), records.present(folder)
    ending.exit_status = system.reap(child)
    if is_signalled then ending.was_signalled = true end
    if ending.exit_status then
      ending.is_interrupted = ending.is_interrupted or present.kill
    elseif present.kill or system.clock() > (deadline or math.huge) or not next(present) and disk.is_gone(folder) then
      ending.is_interrupted = true
      system.signal(-child, system.SIGKILL)
    elseif present.stop and not deadline then
      ending.is_interrupted, deadline = true, system.clock() + order.grace
      system.signal(listener, processes.SIGTERM)
    elseif is_signalled then
      system.signal(listener, processes.SIGTERM)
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
---@param wait fun(seconds: number): boolean
---@return lab.JobEnding
local function run(order, folder, wait)
  local launch, parent = prepare(order, folder), system.pid()
  for _, path in ipairs(order.writes) do disk.make_parents(path .. "/.") end
  say("starting on %s: %s", system.host_name(), system.quote(order.command))
  disk.write_json(folder .. "/started.json", { time = system.now(), host = system.host_name(), pid = parent,
    slurm_id = order.pool == "slurm" and os.getenv("SLURM_JOB_ID") or nil, clean_up = launch.clean_up })
  local has_child, child = pcall(processes.fork, function()
    pcall(become, order, launch, parent)
    return processes.CANNOT_RUN
  end)
  if not has_child then return { problem = tostring(child) } end
  -- Until the child has made its group, a signal to that would be lost.
  while processes.is_alive(child) and not processes.leads_group(child) do system.sleep(0.001) end
  local ending = watch(order, folder, child, wait)
  ending.is_hopeless = ending.exit_status == processes.CANNOT_RUN
  system.signal(-child, system.SIGKILL)
  system.kill_marked(records.mark(folder))
  if launch.clean_up and ending.exit_status ~= 0 then system.run(launch.clean_up, 60) end
  return ending
end

--- Runs the job in `folder`, unless another has claimed it.
---@param folder string
function supervisor.main(folder)
  local order, wait, lock = records.read_order(folder), processes.hold_signals(), nil
  if order.pool == "local" then system.detach() end
  while order.pool == "local" and not lock and not records.present(folder).claim do
    lock = disk.lock(folder .. "/lock")
    if not lock then system.sleep(0.02) end -- the manager is looking, or a twin is about to claim
  end
  if not records.claim(folder) then return end
  local ok, ending = pcall(run, order, folder, wait)
  if not ok then ending = { problem = tostring(ending), is_hopeless = true } end
  if ending.exit_status and ending.exit_status ~= 0 then say("ended with status %d", ending.exit_status) end
  ending.time = system.now()
  -- A full disk must not turn a finished job into a lost one.
  while not disk.is_gone(folder) and not pcall(disk.write_json, folder .. "/ended.json", ending) do system.sleep(5) end
  if lock then lock:close() end
end

return supervisor
