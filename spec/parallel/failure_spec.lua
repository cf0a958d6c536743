-- However one rank fails, all end soon, and the last lines say which and why.
local dl = require("dl")
local fates = require("spec.support.fates")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")

-- How many lines of its own a launcher may add after the cause. dlrun's never does.
local TRAILING_LINES = { dlrun = 3, salloc = 0, hosts = 0, mpirun = 15, srun = 15 }

local FAILURES = {
  {
    title = "raises an error while the others compute",
    under = "dlrun mpirun srun salloc hosts",
    body = [[if rank == 2 then now() error("no such layer", 0) end
             if rank == 0 then while true do end end idle()]],
    cause = "rank 2 on %S+ failed: no such layer",
    status = 1,
  },
  {
    title = "is killed while the others wait for it",
    under = "dlrun mpirun srun hosts",
    body = "if rank == 2 then now() C.kill(C.getpid(), 9) end world:all_reduce(dl.ones({ 4 }))",
    cause = "rank 2 on %S+ was killed by SIGKILL",
    status = 137,
  },
  {
    title = "crashes",
    under = "dlrun",
    body = "if rank == 0 then now() C.kill(C.getpid(), 11) end world:barrier()",
    cause = "rank 0 on %S+ was killed by SIGSEGV",
    status = 139,
  },
  {
    title = "raises an error, and another crashes while it clears up",
    under = "dlrun",
    body = [[if rank == 2 then now() error("no such layer", 0) end
             pcall(world.barrier, world) C.usleep(500000) C.kill(C.getpid(), 11)]],
    cause = "rank 2 on %S+ failed: no such layer",
    status = 1,
  },
  {
    title = "exits with a status",
    under = "dlrun",
    body = "if rank == 1 then now() os.exit(7) end world:barrier()",
    cause = "rank 1 on %S+ failed: it exited with status 7",
    status = 7,
  },
  {
    title = "means to exit with a status, and is killed before it has",
    under = "dlrun",
    body = [[ffi.cdef("int raise(int); int __cxa_atexit(void *, intptr_t, void *);")
             if rank == 1 then now() C.__cxa_atexit(C.raise, 9, nil) os.exit(7) end world:barrier()]],
    cause = "rank 1 on %S+ failed: it exited with status 7",
    status = 7,
  },
  {
    title = "calls os.exit(0) while the others need it",
    under = "dlrun mpirun srun",
    body = "if rank == 2 then now() os.exit(0) end world:barrier()",
    cause = "failed: [^\n]*rank 2",
    status = 1,
  },
  {
    title = "reaches its script's end while the others need it",
    under = "dlrun",
    body = "if rank == 0 then return now() end world:barrier()",
    cause = "failed: [^\n]*rank 0",
    status = 1,
  },
  {
    title = "vanishes with status 0",
    under = "dlrun mpirun srun",
    body = "if rank == 2 then now() C._exit(0) end world:barrier()",
    cause = "rank 2 on %S+ exited early, with status 0",
    status = 1,
  },
  {
    title = "fails and then hangs in its clean-up, as do the others",
    under = "dlrun mpirun srun",
    body = [[ffi.cdef("void dlr_job_report(const char *); void *signal(int, void *);")
             C.signal(15, ffi.cast("void *", 1))
             if rank == 2 then now() require("dl.native").parallel().dlr_job_report("the link is down") end
             idle()]],
    cause = "rank 2 on %S+ failed: the link is down",
    status = 1,
  },
}

describe("a job ends when a rank", function()
  for _, case in ipairs(FAILURES) do
    for name in case.under:gmatch("%S+") do
      jobs.it(name, case.title, function(launcher)
        local folder, script = fates.script("ready() world:barrier()\n" .. case.body)
        local result = launcher.run(3, { script }, { cwd = folder, timeout = 30 })
        local seconds = dl.time() - tonumber(files.read(folder .. "/failed_at"))
        local after = result.stderr:match(".*dlrun: [^\n]-" .. case.cause .. "[^\n]*\n(.*)$")
        assert(after, result.stderr)
        assert(select(2, after:gsub("\n", "")) <= TRAILING_LINES[name], result.stderr)
        assert.not_equal(0, result.status)
        if name == "dlrun" then assert.equal(case.status, result.status) end
        assert(seconds < 5, ("it took %.1f s"):format(seconds))
        assert.same({}, fates.survivors(script))
      end)
    end
  end
end)

describe("the report of a failure", function()
  jobs.it("dlrun", "comes once and last, with its calls, when all ranks have the same error", function(launcher)
    local folder, script = fates.script([[
      local function build() error("no such layer", 0) end
      print("loading") world:barrier() build()]])
    local result = launcher.shell(launcher.command(4, { script }) .. " 2>&1", { cwd = folder })
    assert.matches(
      "^" .. ("loading\n"):rep(4) .. "dlrun: rank %d on %S+ failed: no such layer\n  at %S+ in build\n  at %S+\n$",
      result.stdout
    )
  end)

  jobs.it("dlrun", "names a script that does not load", function(launcher)
    local result = launcher.run(2, { "absent.lua" })
    assert.equal(1, result.status)
    assert.matches("^dlrun: rank %d on %S+ failed: cannot open absent.lua[^\n]*\n$", result.stderr)
  end)

  jobs.it("dlrun", "names a rank that never joins", function(launcher)
    local line = 'if [ "$PMIX_RANK" = 1 ]; then exec %s; fi; exec "$DLRUN" -e "print(1)"'
    local late = launcher.run(2, { "--timeout", "0.3", "--exec", "sh", "-c", line:format("sleep 100") })
    assert.same({ 1, "" }, { late.status, late.stdout })
    assert.matches("rank 1 has kept rank 0 waiting for [%d.]+ s at the start of the job; %-%-timeout", late.stderr)
    local gone = launcher.run(2, { "--exec", "sh", "-c", line:format("true") })
    assert.same({ 1, "" }, { gone.status, gone.stdout })
    assert.matches("rank 1 on %S+ exited early", gone.stderr)
  end)

  jobs.it("dlrun", "names a rank that is frozen, after --timeout", function(launcher)
    local folder, script = fates.script("ready() if rank == 1 then C.kill(C.getpid(), 19) end world:barrier()")
    -- Rank 1 has to bear with a rank 0 that is slow to start.
    local line = 'exec "$DLRUN" --timeout $((RANK == 0 ? 2 : 600)) "$0"'
    local result = launcher.run(2, { "--exec", "sh", "-c", line, script }, { cwd = folder })
    assert.equal(1, result.status)
    assert.matches("rank 0 on %S+ failed: [^\n]*rank 1", result.stderr)
    assert.same({}, fates.survivors(script))
  end)

  jobs.it("srun", "names the rank when a node's only task is killed from outside", function(launcher)
    local folder, script = fates.script("ready() idle()")
    local kill = 'parent() { ps -o ppid= -p "$1" | tr -d " "; }; kill -9 $(parent $(parent $(cat pid.1))); wait $job'
    local line = fates.started(launcher.command(2, { script }), 2) .. kill
    local result = launcher.shell(line, { cwd = folder, timeout = 30 })
    assert(result.status ~= 0 and result.status ~= 124, result.stderr)
    assert.matches("rank 1 on n2 was killed", result.stderr:match("dlrun: [^\n]*") or result.stderr)
    assert.same({}, fates.survivors(script))
  end)
end)

describe("a rank that has finished", function()
  for _, name in ipairs({ "dlrun", "mpirun", "srun" }) do
    jobs.it(name, "is no failure while another works on alone", function(launcher)
      local folder, script = fates.script([[
        world:barrier()
        if rank == 1 then note("done") os.exit(0) end
        repeat C.usleep(300000) until io.open("done")
        print("saved")]])
      assert.same({ status = 0, stdout = "saved\n", stderr = "" }, launcher.run(2, { script }, { cwd = folder }))
    end)
  end
end)

describe("--max-restarts", function()
  local BODY = [[
    local count = tonumber(os.getenv("DLR_RESTART_COUNT"))
    if rank == 1 then print(count .. " " .. os.getenv("DLR_LAUNCH_ID")) end
    if rank == 1 and count < tonumber(arg[1]) then os.exit(tonumber(arg[2])) end
    world:barrier()]]

  for _, name in ipairs({ "dlrun", "salloc", "hosts" }) do
    jobs.it(name, "starts the ranks again, and tells them so", function(launcher)
      local folder, script = fates.script(BODY)
      local result = launcher.run(2, { "--max_restarts=3", script, 1, 5 }, { cwd = folder })
      assert.equal(0, result.status, result.stderr)
      assert.matches("^0 (%x+)\n1 %1\n$", result.stdout)
      assert.matches("exited with status 5\ndlrun: starting the ranks again %(restart 1 of 3%)\n$", result.stderr)
    end)
  end

  jobs.it("dlrun", "gives up after that many, and at once on a usage error", function(launcher)
    local folder, script = fates.script(BODY)
    local crashed = launcher.run(2, { "--max-restarts", 2, script, 9, 5 }, { cwd = folder })
    assert.same({ 5, 3 }, { crashed.status, #jobs.sorted_lines(crashed.stdout) })
    assert.matches("rank 1 [^\n]* status 5\n$", crashed.stderr)
    local misused = launcher.run(2, { "--max-restarts", 2, script, 9, 2 }, { cwd = folder })
    assert.same({ 2, 1 }, { misused.status, #jobs.sorted_lines(misused.stdout) })
    assert.not_equal(crashed.stdout:match("%x+\n"), misused.stdout:match("%x+\n"))
  end)
end)
