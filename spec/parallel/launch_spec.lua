-- Ranks start, know their places, and get their input and output carried.
local fates = require("spec.support.fates")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")

local PLACE = [[local w = dl.world
  local sum = w:all_reduce(dl.tensor({ w.rank + 1 })):item()
  for name, value in pairs({ RANK = w.rank, WORLD_SIZE = w.size, LOCAL_RANK = w.local_rank,
    LOCAL_WORLD_SIZE = w.local_size }) do assert(os.getenv(name) == tostring(value), name) end
  print(("%d/%d, %d/%d here, sum %d"):format(w.rank, w.size, w.local_rank, w.local_size, sum))]]
local TWO_HERE = { "0/2, 0/2 here, sum 3", "1/2, 1/2 here, sum 3" }
local TWO_AND_ONE = { "0/3, 0/2 here, sum 6", "1/3, 1/2 here, sum 6", "2/3, 0/1 here, sum 6" }

local function lines_of(result)
  assert.equal(0, result.status, result.stderr)
  return jobs.sorted_lines(result.stdout)
end

describe("ranks", function()
  for _, name in ipairs({ "dlrun", "mpirun" }) do
    jobs.it(name, "know their places on one host", function(launcher)
      local result = launcher.run(2, { "-e", PLACE })
      assert.same(TWO_HERE, lines_of(result))
      assert.equal("", result.stderr)
    end)
  end

  for _, name in ipairs({ "srun", "salloc", "salloc without PMIx", "hosts" }) do
    jobs.it(
      name,
      "know their places on two hosts",
      function(launcher) assert.same(TWO_AND_ONE, lines_of(launcher.run(3, { "-e", PLACE }))) end
    )
  end

  for _, name in ipairs({ "dlrun", "salloc", "hosts" }) do
    jobs.it(name, "that run a program get torchrun's variables, and those of -x", function(launcher)
      local line = 'echo "$RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $KEPT $GIVEN"'
      local result = launcher.run(
        3,
        { "-x", "KEPT", "-x", "GIVEN=b=$c; d", "-x", "ABSENT", "--exec", "sh", "-c", line },
        { env = { KEPT = "a", GIVEN = "old", RANK = "9" } }
      )
      local expected = name == "dlrun" and { "0/3 0/3", "1/3 1/3", "2/3 2/3" } or { "0/3 0/2", "1/3 1/2", "2/3 0/1" }
      for index, place in ipairs(expected) do
        expected[index] = place .. " a b=$c; d"
      end
      assert.same(expected, lines_of(result))
      assert.equal("dlrun: ignoring -x ABSENT: it is not set here\n", result.stderr)
    end)

    jobs.it(name, "get the arguments, settings and folder as they were given, and rank 0 the input", function(launcher)
      local folder, script = fates.script([[print(rank, io.read("*a"), dl.get_num_threads(), os.getenv("DLR_TIMEOUT"),
        os.getenv("DLR_NOTE"), io.open("job.lua") ~= nil, table.concat(arg, "|"))]])
      local words = { "a b", "", ":", "$(true);'\"", "--mca", "-np", "9" }
      local result = launcher.run(
        2,
        { "--threads=3", "--tag-output", "--timeout", "77", "--", script, unpack(words) },
        { cwd = folder, stdin = "typed", env = { DLR_NOTE = "x y" } }
      )
      local rest = "\t3\t77\tx y\ttrue\t" .. table.concat(words, "|")
      assert.same({ "[0] 0\ttyped" .. rest, "[1] 1\t" .. rest }, lines_of(result))
    end)
  end

  jobs.it("srun", "know their place when there is only one", function(slurm)
    assert.same({ "0/1, 0/1 here, sum 1" }, lines_of(slurm.shell('srun -n1 "$DLRUN" -e ' .. process.quote(PLACE))))
  end)

  it("are told why each foreign flag is ignored", function()
    local flags = "--monitor-interval 1 --start-timeout 9 --no-stall-check --cycle-time-ms 1"
    local result = process.shell('"$DLRUN" ' .. flags .. ' -e ""')
    assert.equal(0, result.status)
    assert.matches(
      "^[^\n]*interval: dlrun sees[^\n]*\n[^\n]*timeout, %-%-no%-stall%-check: %-%-timeout.*\n.*bucket_cap_mb\n$",
      result.stderr
    )
  end)

  jobs.it("dlrun", "start with torchrun's and horovodrun's flags", function()
    local hostfile = files.write(files.temporary_folder() .. "/hosts", "# mine\r\nlocalhost slots=2\r\n")
    for _, flags in ipairs({
      "--standalone --nnodes=1 --nproc_per_node=2",
      "--nnodes 1:1 --nproc-per-node 2",
      "-np 2 -H localhost:2",
      "--num-proc 2 --hostfile " .. hostfile,
    }) do
      assert.same(TWO_HERE, lines_of(process.shell(('"$DLRUN" %s -e %s'):format(flags, process.quote(PLACE)))))
    end
    local noted = process.dlrun({ "--nproc_per_node=2", "--rdzv_backend=c10d", "--master_port", "29500", "-e", PLACE })
    assert.same(TWO_HERE, lines_of(noted))
    assert.equal("dlrun: ignoring --rdzv-backend, --master-port: ranks find each other through PMIx\n", noted.stderr)
  end)

  jobs.it("dlrun", "share the cores, unless they are told otherwise or were bound apart", function(launcher)
    local code, unset = "print(dl.get_num_threads())", { env = { DLR_THREADS = "" } }
    local cores = tonumber(process.dlrun({ "-e", code }, unset).stdout)
    local half = tostring(math.max(1, math.floor(cores / 2)))
    assert.same({ half, half }, lines_of(launcher.run(2, { "-e", code }, unset)))
    assert.same({ "5", "5" }, lines_of(launcher.run(2, { "-e", code }, { env = { DLR_THREADS = "5" } })))
    local each = lines_of(process.dlrun({ "--nproc_per_node", "cpu", "-e", code }, unset))
    assert.same({ cores, "1" }, { #each, each[#each] })

    local first, last = files.read("/proc/self/status"):match("Cpus_allowed_list:%s*(%d+)%-(%d+)")
    if not first then return end
    local bound = ([[exec taskset -c $((PMIX_RANK == 0 ? %d : %d)) "$DLRUN" -e "dl.world:barrier()
      print(require('dl.native').parallel().dlr_job_core_sharers())"]]):format(first, last)
    assert.same({ "1", "2", "2" }, lines_of(launcher.run(3, { "--exec", "sh", "-c", bound })))
  end)

  jobs.it("dlrun", "make progress when there are 32, even with few descriptors allowed", function(launcher)
    local code = "local x = dl.ones({ 1 }) for _ = 1, 4 do dl.world:all_reduce(x) end dl.printf('%d', x)"
    assert.same(
      { tostring(32 ^ 4) },
      lines_of(launcher.shell("ulimit -Sn 100; " .. launcher.command(32, { "-e", code })))
    )
  end)

  jobs.it("dlrun", "of jobs side by side keep to their own", function(launcher)
    local folder, script = fates.script([[
      note(arg[1] .. rank)
      for _, name in ipairs({ "10", "11", "20", "21", "30", "31" }) do repeat C.usleep(5000) until io.open(name) end
      dl.printf("%s %d", arg[1], world:all_reduce(dl.tensor({ tonumber(arg[1]) })))]])
    local line = ("for job in 1 2 3; do %s $job & done; wait"):format(launcher.command(2, { script }))
    assert.same({ "1 2", "2 4", "3 6" }, lines_of(launcher.shell(line, { cwd = folder })))
  end)

  for _, name in ipairs({ "dlrun", "srun" }) do
    jobs.it(name, "may run dlrun themselves, alone or as another job", function(launcher)
      local code = [[if dl.world.rank == 1 then
        os.execute('"$DLRUN" -e "print(dl.world.size)"; "$DLRUN" --standalone -np 3 -e "dl.printf(dl.world.size)"')
      end dl.world:barrier()]]
      assert.same({ "1", "3" }, lines_of(launcher.run(2, { "-e", code })))
    end)
  end
end)

describe("output", function()
  jobs.it("dlrun", "comes in whole lines, however they are written", function(launcher)
    local code = [[for line = 1, 20 do
      for _ = 1, 3 do io.write(tostring(dl.world.rank):rep(line * 2000)) io.flush() dl.world:barrier() end
      io.write("\n")
    end io.stderr:write("unfinished")]]
    local result = launcher.run(3, { "-e", code })
    local expected = {}
    for rank = 0, 2 do
      for line = 1, 20 do
        expected[#expected + 1] = tostring(rank):rep(line * 6000)
      end
    end
    assert(table.concat(expected, "\n") == table.concat(lines_of(result), "\n"), "lines were mixed or lost")
    assert.equal("unfinished\nunfinished\nunfinished", result.stderr)
  end)

  jobs.it("dlrun", "that cannot be written is a failure, and a reader that leaves ends the job", function(launcher)
    local full = launcher.shell(launcher.command(2, { "-e", "print(1)" }) .. " >/dev/full")
    assert.same({ 1, "dlrun: cannot write to standard output\n" }, { full.status, full.stderr })
    local endless = launcher.command(2, { "-e", "while true do print('y') end" })
    assert.same(
      { status = 0, stdout = "y\n", stderr = "" },
      launcher.shell(endless .. " | head -n 1", { timeout = 30 })
    )
  end)

  jobs.it("dlrun", "shows rank 0's progress bar on a terminal, until another rank prints", function(launcher)
    local folder, script = fates.script([[
      local function await(text)
        repeat C.usleep(5000) until assert(io.open("screen")):read("*a"):find(text, 1, true)
      end
      if rank == 0 then require("dl.progress").new(4, { interval = 0 }):update(2) await("2/4") end
      world:barrier()
      if rank == 1 then print("a warning") end]])
    local line = ("script -qec %s /dev/null >screen"):format(process.quote(launcher.command(2, { script })))
    assert.equal(0, launcher.shell(line, { cwd = folder, env = { TERM = "xterm" }, timeout = 30 }).status)
    assert.matches("^\r[^\n]*%[#+%.+%] 2/4[^\n]*\r\27%[Ka warning\r\n$", files.read(folder .. "/screen"))
  end)
end)

describe("the launcher refuses", function()
  jobs.it("dlrun", "a program or a libpmix that is not there", function(launcher)
    local program = launcher.run(2, { "--max-restarts", 2, "--exec", "./absent" })
    assert.same(
      { 127, "dlrun: cannot start ./absent: No such file or directory\n" },
      { program.status, program.stderr }
    )
    local library = launcher.run(2, { "-e", "" }, { env = { DLR_PMIX_LIBRARY = "libm.so.6" } })
    assert.equal(1, library.status)
    assert.matches("^dlrun: cannot use libm.so.6 %(it lacks PMIx_.*libpmix%-dev.*DLR_PMIX_LIBRARY\n$", library.stderr)
  end)

  jobs.it("dlrun", "a user with neither an account nor HOME, on which PMIx 5 would crash", function()
    local stranger = "unshare --user --map-user=54321 env -u HOME "
    if process.shell(stranger .. "true").status ~= 0 then return pending("needs user namespaces") end
    local result = process.shell(stranger .. [["$DLRUN" -np 2 -e '']])
    assert.equal(1, result.status)
    assert.matches("^dlrun: PMIx needs a home folder.*set HOME\n$", result.stderr)
  end)

  jobs.it("dlrun", "to run alone when the server of its variables has gone", function()
    local result = process.dlrun({ "-e", "print(1)" }, { env = { PMIX_NAMESPACE = "old", PMIX_RANK = "1" } })
    assert.same({ 1, "" }, { result.status, result.stdout })
    assert.matches("cannot reach the launcher's PMIx server.*unset PMIX_NAMESPACE", result.stderr)
  end)

  it("the tasks of launchers that have no PMIx", function()
    for _, case in ipairs({
      { { SLURM_STEP_NUM_TASKS = "2", SLURM_STEP_ID = "0" }, "srun --mpi=pmix" },
      { { PMI_SIZE = "2" }, "dlrun -np N" },
      { { TORCHELASTIC_RUN_ID = "none", WORLD_SIZE = "2" }, "give its flags to dlrun" },
    }) do
      local result = process.dlrun({ "-e", "print(1)" }, { env = case[1] })
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.matches(case[2], result.stderr, 1, true)
    end
  end)

  jobs.it("hosts", "a host that cannot be reached, with ssh's reason", function(launcher)
    local result = launcher.shell('"$DLRUN" -H alpha,gamma -e "print(1)"', { timeout = 30 })
    assert(result.status ~= 0 and result.status ~= 124)
    assert.matches("Could not resolve hostname gamma", result.stderr)
  end)
end)

describe("--check-build", function()
  for _, case in ipairs({ { "srun", "srun --mpi=pmix is offered" }, { "salloc without PMIx", "through mpirun" } }) do
    jobs.it(
      case[1],
      "says what Slurm offers",
      function(slurm)
        assert.matches(case[2], slurm.shell('"$DLRUN" --check-build').stdout:match("\nSlurm[^\n]*"), 1, true)
      end
    )
  end

  jobs.it("mpirun", "tries the launcher", function()
    local text = process.dlrun({ "--check-build" }).stdout
    assert.matches("\nPMIx +OpenPMIx %d[^\n]*libpmix[^\n]*\nLauncher +dlrun %-np 2 works\nmpirun +Open MPI %d", text)
  end)
end)
