-- parallel/job.h from a C program, which under srun and mpirun has no keeper.
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")

local PROGRAM = process.program:gsub("bin/dlrun$", "spec/rank_program")

describe("a C program", function()
  if not files.exists(PROGRAM) then return pending("needs the C tests to be built") end

  it(
    "is a job of one rank without a launcher",
    function() assert.matches("^%x+ 2@%S+\n$", process.run({ PROGRAM }).stdout) end
  )

  jobs.it("srun", "exchanges data across nodes, under one id that no other job has", function(slurm)
    local function run() return slurm.shell("srun --mpi=pmix -N2 -n3 " .. process.quote(PROGRAM)).stdout end
    local first = run()
    assert.matches("^(%x+) 2@n1 12@n1 22@n2\n%1 2@n1 12@n1 22@n2\n%1 2@n1 12@n1 22@n2\n$", first)
    assert.not_equal(first:match("%x+"), run():match("%x+"))
  end)

  jobs.it("dlrun", "learns that a rank has left, or passes another size", function(launcher)
    local left = launcher.run(2, { "--exec", PROGRAM, "leave" })
    assert.equal(1, left.status)
    assert.matches("^rank 1 exited early, while rank 0 still needs it\n", left.stderr)
    local other = launcher.run(2, { "--exec", PROGRAM, "disagree" })
    assert.matches("rank 1 exchanges 1 bytes, but rank 0 exchanges 4", other.stderr)
  end)

  jobs.it("dlrun", "hears of another rank's failure", function(launcher)
    local result = launcher.run(2, { "--exec", PROGRAM, "hang" })
    assert.matches("^(rank 1 on %S+ failed: the link is down\n)dlrun: %1$", result.stderr)
  end)

  jobs.it("mpirun", "ends the job if it hangs after reporting a failure", function(launcher)
    local line = "mpirun --allow-run-as-root --oversubscribe -np 2 " .. process.quote(PROGRAM) .. " hang"
    -- Several, since a fence that is left open makes Open MPI 4's mpirun crash or hang about one time in six.
    -- Each has its own TMPDIR, since those that start together can fail to make a folder that they share.
    local each = ("mkdir $job; (TMPDIR=$PWD/$job %s >/dev/null 2>&1; echo $?) &"):format(line)
    local jobs_at_once = ("for job in 1 2 3 4 5 6; do %s done; wait"):format(each)
    assert.equal(("1\n"):rep(6), launcher.shell(jobs_at_once, { cwd = files.temporary_folder(), timeout = 30 }).stdout)
  end)
end)
