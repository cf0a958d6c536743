-- What signals to the launcher do.
local fates = require("spec.support.fates")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")

-- Rank 0 waits for a command of its own, which has the script's path among its words.
local BUSY = [[ready() if rank == 0 then os.execute("sh -c ': >child; sleep 100; :' " .. arg[0]) end
               idle()]]

local function launch_line(name, launcher, arguments)
  -- The signal is for dlrun, and salloc would be in between.
  if name ~= "salloc" then return launcher.command(2, arguments) end
  return process.quote(process.program) .. " -np 2 " .. table.concat(arguments, " ")
end

local function run_line(name, launcher, line, options)
  if name == "salloc" then line = "salloc --quiet --nodes=2 sh -c " .. process.quote(line) end
  return launcher.shell(line, options)
end

describe("nothing is left", function()
  local ENDINGS = {
    { "dlrun", "after Ctrl-C, which the whole group gets", "kill -INT -$job", 130 },
    { "dlrun", "after SIGINT to the launcher alone", "kill -INT $job", 130 },
    { "dlrun", "after a hang-up", "kill -HUP $job", 129 },
    { "dlrun", "after kill -9 of the launcher", "kill -9 $job", 137 },
    { "dlrun", "after kill -9 of its keeper", "kill -9 $(ps -o ppid= -p $(cat pid.0))", 137 },
    { "dlrun", "after kill -9 of the whole group", "kill -9 -$job", 137 },
    { "dlrun", "after kill -9 of a launcher with a frozen rank", "kill -STOP $(cat pid.1); kill -9 $job", 137 },
    { "salloc", "after Ctrl-C", "kill -INT -$job", 130 },
    { "salloc", "after kill -9 of the launcher", "kill -9 $job", 137 },
    { "hosts", "after Ctrl-C", "kill -INT -$job", 130 },
    { "hosts", "after kill -9 of the launcher", "kill -9 $job", 137 },
    { "srun", "after kill -9 of srun", "kill -9 $job", 137 },
    { "mpirun", "after kill -9 of mpirun", "kill -9 $job", 137 },
  }
  for _, ending in ipairs(ENDINGS) do
    local name, title, kill, status = unpack(ending)
    jobs.it(name, title, function(launcher)
      local folder, script = fates.script(BUSY)
      local temporary = files.temporary_folder()
      local line = fates.started(("TMPDIR=%s setsid %s"):format(temporary, launch_line(name, launcher, { script })), 2)
        .. "until [ -e child ]; do sleep 0.02; done; grep -h /dev/shm/ /proc/$(cat pid.0)/maps | grep -v deleted; "
        .. kill
        .. "; wait $job; echo $?; "
        -- The allocation has to last, or its end would do the clearing up.
        .. (name == "salloc" and "while kill -0 $(cat pid.0) 2>/dev/null; do sleep 0.05; done" or "")
      local result = run_line(name, launcher, line, { cwd = folder, timeout = 30 })
      assert.same({ 0, status .. "\n" }, { result.status, result.stdout })
      assert.same({}, fates.survivors(script))
      -- mpirun cannot remove its own folder when it is killed.
      if name ~= "mpirun" then assert.same({}, files.list(temporary)) end
    end)
  end
end)

describe("a request to stop", function()
  -- Saving takes longer than the grace that the ranks of a failed job get.
  local SAVING = [[
    local signals = require("dl.train.signals")
    signals.hold()
    ready()
    while signals.pending() == 0 do C.usleep(10000) end
    world:barrier()
    if rank == 0 then
      local start = dl.time()
      while dl.time() < start + tonumber(arg[1]) do C.usleep(10000) end
      print("saved")
    end
    os.exit(75)]]

  for _, case in ipairs({
    { "dlrun", "SIGTERM to the launcher", "kill -TERM $job", 2 },
    { "dlrun", "SIGUSR1 to the launcher", "kill -USR1 $job", 0 },
    { "dlrun", "SIGTERM to the launcher and the ranks, twice", "kill -TERM -$job; kill -TERM -$job", 0.2 },
    { "salloc", "SIGTERM to the launcher and its group", "kill -TERM -$job", 0.2 },
    { "hosts", "SIGTERM to the launcher and its group", "kill -TERM -$job", 2.2 },
  }) do
    local name, title, kill, seconds = unpack(case)
    jobs.it(name, "lets the ranks save, and is not restarted: " .. title, function(launcher)
      local folder, script = fates.script(SAVING)
      local command = "setsid " .. launch_line(name, launcher, { "--max-restarts", 1, script, seconds })
      local result = run_line(name, launcher, fates.started(command, 2) .. kill .. "; wait $job", { cwd = folder })
      assert.same({ 75, "saved\n" }, { result.status, result.stdout })
      assert.not_matches("dlrun: ", result.stderr)
    end)
  end

  -- mpirun kills all that is left as soon as one rank has ended with 75.
  jobs.it("hosts", "keeps the last lines of a rank whose keeper is slow to pass them on", function(launcher)
    local folder, script = fates.script([[
      ffi.cdef("int getppid(void);")
      if rank == 0 then
        os.execute(("kill -STOP %d; (sleep 0.5; : >woken; kill -CONT %d) &"):format(C.getppid(), C.getppid()))
        print("saved")
      end
      require("dl.groups").leave()
      assert(io.open("woken"), "this rank could end the job while the line is held")
      os.exit(75)]])
    local result = launcher.run(2, { script }, { cwd = folder })
    assert.same({ 75, "saved\n" }, { result.status, result.stdout })
  end)

  jobs.it("dlrun", "spares a rank that has finished and waits for the others", function(launcher)
    local folder, script = fates.script([[
      local signals = require("dl.train.signals")
      signals.hold()
      ready()
      if rank == 1 then return signals.release(false) end
      while signals.pending() == 0 do C.usleep(10000) end
      print("saved")
      os.exit(75)]])
    local waiting = "until [ $((0x$(ps -o ignored= -p $(cat pid.1)) >> 14 & 1)) = 1 ]; do sleep 0.02; done; "
    local line = fates.started(launcher.command(2, { script }), 2) .. waiting .. "kill $job; wait $job"
    assert.same({ status = 75, stdout = "saved\n", stderr = "" }, launcher.shell(line, { cwd = folder, timeout = 30 }))
  end)

  jobs.it("dlrun", "ends a script that does not handle it, as it would one process", function(launcher)
    local folder, script = fates.script("ready() idle()")
    local line = fates.started(launcher.command(2, { "--max-restarts", 1, script }), 2) .. "kill $job; wait $job"
    local result = launcher.shell(line, { cwd = folder })
    assert.equal(143, result.status)
    assert.matches("^dlrun: rank %d on %S+ was killed by SIGTERM\n$", result.stderr)
  end)
end)

describe("the launcher", function()
  jobs.it("dlrun", "ignores a hang-up under nohup", function(launcher)
    local folder, script = fates.script('ready() repeat C.usleep(10000) until io.open("go") dl.printf("finished")')
    local line = fates.started("setsid nohup " .. launcher.command(2, { script }), 2)
      .. "kill -HUP -$job; : >go; wait $job"
    assert.same({ status = 0, stdout = "finished\n", stderr = "" }, launcher.shell(line, { cwd = folder }))
  end)

  jobs.it("dlrun", "can be interrupted while nobody reads its output", function(launcher)
    local folder, script = fates.script('io.write(("x\\n"):rep(25000)) ready() while true do print("more") end')
    local line = "mkfifo pipe; exec 3<>pipe; " .. fates.started(launcher.command(2, { script }) .. " >pipe", 1)
    assert.equal(130, launcher.shell(line .. "kill -INT $job; wait $job", { cwd = folder, timeout = 30 }).status)
    assert.same({}, fates.survivors(script))
  end)
end)
