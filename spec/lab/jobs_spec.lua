local disk = require("lab.disk")
local files = require("spec.support.files")
local slots = require("lab.jobs.slots")
local support = require("spec.lab.support")
local system = require("lab.system")

describe("slots", function()
  it("are GPUs with a share of the cores, or else cores", function()
    local gpus, cores = { { gpu = "GPU-a", name = "A" }, { gpu = "GPU-b", name = "B" } }, { 0, 1, 4, 5, 6 }
    assert.same({ device = "cuda", name = "B", gpu = "GPU-b", cores = { 4, 5 } }, slots.divide({}, gpus, cores)[2])
    assert.same({}, slots.divide({}, gpus, { 0 })[2].cores)
    assert.same({ 5, 2, 3, 1, 0 }, { #slots.divide({}, {}, cores), #slots.divide({ cores_per_slot = 2 }, {}, cores),
      #slots.divide({ max_slots = 3 }, {}, cores), #slots.divide({ cores_per_slot = 9 }, {}, cores),
      #slots.divide({ device = "cuda" }, {}, cores) })
  end)

  it("go by priority, then by weight, and wait for a large job", function()
    local function chosen(count, ...)
      local waiting, ids = {}, {}
      for id, job in ipairs({ ... }) do
        waiting[id] = { id = id, experiment_id = job[1], slots = job.slots or 1, priority = job.priority or 42,
          weight = job.weight or 1 }
      end
      for index, job in ipairs(slots.assign(count, {}, waiting)) do ids[index] = job.id end
      return ids
    end
    assert.same({ 3, 1 }, chosen(2, { 1 }, { 1 }, { 2, priority = 1 }))
    assert.same({ 1, 3, 4 }, chosen(3, { 1 }, { 1 }, { 2, weight = 2 }, { 2, weight = 2 }))
    assert.same({ 4, 1 }, chosen(2, { 1 }, { 2, slots = 2 }, { 3 }, { 4, slots = 0 }))
  end)

  it("are never given twice, and every job gets its turn", function()
    local state, holders, waiting, served = 99, {}, {}, 0
    local function pick(count)
      state = state * 48271 % 2147483647
      return state % count + 1
    end
    for id = 1, 3000 do
      if id <= 300 then
        table.insert(waiting, { id = id, experiment_id = pick(3), slots = pick(5) - 1, priority = pick(2),
          weight = pick(3) })
      end
      for _, job in ipairs(slots.assign(6, holders, waiting)) do
        holders[#holders + 1], job.is_served, served = job, true, served + 1
      end
      for index = #waiting, 1, -1 do
        if waiting[index].is_served then table.remove(waiting, index) end
      end
      local taken = {}
      for _, job in ipairs(holders) do
        assert(#job.numbers == job.slots)
        for _, number in ipairs(job.numbers) do
          assert(not taken[number] and number < 6)
          taken[number] = true
        end
      end
      if holders[1] and pick(3) == 1 then table.remove(holders, pick(#holders)) end
    end
    assert.equal(300, served)
  end)
end)

local function variables_of(fixture, trial)
  local process, variables = disk.read_json(fixture:out(trial, "process.json")), {}
  for _, variable in ipairs(process.environment) do variables[variable:match("^[^=]*")] = variable:match("=(.*)") end
  return variables, process
end

describe("a local job", function()
  it("gets its core, its variables and its flags as they are", function()
    local fixture, text = support.open(), [[it's "$(touch x)" `y`; *]]
    local config = support.config({ name = text, hyperparameters = { text = text }, data = { url = "u" },
      environment = { environment_variables = { "GIVEN=" .. text, "CUDA_VISIBLE_DEVICES=0" } } })
    fixture:call("POST", "/experiments", { config = config, files = support.code(), environment = { "INHERITED=1" } })
    local variables, process = variables_of(fixture, select(2, fixture:finish("/experiments/1"))[1])
    assert.same({ text, text, "1", "", "1", '{"url":"u"}', { system.cores()[1] } },
      { process.flags.text, variables.GIVEN, variables.INHERITED, variables.CUDA_VISIBLE_DEVICES,
        variables.DLR_THREADS, variables.DLR_EXPERIMENT_DATA, process.cores })
    assert.is_nil(variables.HOME)
  end)

  it("sees only its own GPUs, of three that stand in for real ones", function()
    local fixture, run = support.open(), system.run
    finally(function() system.run = run end)
    system.run = function(words, ...)
      words[#words] = [[dl.cuda.device_count = function() return 3 end
        dl.cuda.get_device_properties = function(index) return { uuid = "u" .. index, name = "A 100" } end ]]
        .. words[#words]
      return run(words, ...)
    end
    files.write(fixture.folder .. "/settings.yaml", "pool: local\ndevice: cuda")
    local report = 'echo "$DLR_DEVICE $CUDA_VISIBLE_DEVICES"; true'
    fixture:create({ entrypoint = report, resources = { slots_per_trial = 2 } })
    fixture:finish(fixture:create({ entrypoint = report }))
    assert.equal("A 100", fixture:call("GET", "/slots").slots[3].name)
    assert.matches("\ncuda GPU%-u0,GPU%-u1\n", fixture:call("GET", "/trials/1/log").text)
    assert.matches("\ncuda GPU%-u2\n", fixture:call("GET", "/trials/2/log").text)
  end)

  it("leaves no process behind", function()
    local fixture = support.open()
    fixture:finish(fixture:create({ entrypoint = "setsid -f sh -c 'echo $$ >pid; exec sleep 600'; "
      .. "until test -s pid; do sleep 0.01; done; true" }))
    local pid = files.read(fixture.folder .. "/experiments/1/code/pid"):match("%d+")
    assert.truthy(support.await(function() return (disk.read("/proc/" .. pid .. "/stat") or ") Z"):find("%) Z") end))
  end)

  it("has processes that are found also in the middle of an exec", function()
    local mark, script = "MARK=" .. disk.random_name(), 'exec /bin/sh -c "$0" "$0"'
    local pid = assert(system.spawn({ "/bin/sh", "-c", script, script }, "/dev/null", { mark }))
    finally(function()
      system.signal(pid, system.SIGKILL)
      system.reap(pid, true)
    end)
    support.await(function() return system.marked(mark, pid)[1] end) -- at first it has this process's variables
    for _ = 1, 40 do assert.same({ pid }, system.marked(mark, pid)) end
  end)

  it("is stopped even before its process has a group", function()
    local fixture, module_command = support.open(), system.module_command
    finally(function() system.module_command = module_command end)
    system.module_command = function(...)
      local words = module_command(...)
      words[#words - 1] = [[local system, stop = require("lab.system"), ... .. "/stop"
        local detach, supervisor = system.detach, system.pid()
        function system.detach()
          while system.pid() ~= supervisor and not io.open(stop) do system.sleep(0.01) end
          if system.pid() ~= supervisor then system.sleep(0.3) end -- longer than between two looks for that file
          detach()
        end ]] .. words[#words - 1]
      return words
    end
    local path = fixture:create({ entrypoint = "sleep 600; true" })
    fixture:run_until(function() return fixture:call("GET", path).running_trials == 1 end)
    fixture:call("POST", path .. "/cancel")
    fixture:finish(path)
    assert.equal(128 + 15, fixture.lab.database:value("SELECT exit_status FROM jobs"))
  end)

  it("is refused if it could never run", function()
    local fixture = support.open("max_slots: 1")
    local function problem(config)
      return (select(2, fixture:refusal("POST", "/experiments",
        { config = support.config(config), files = support.code() })))
    end
    assert.matches("^config.yaml:1: resources.slots_per_trial: 2 slots are asked for, and .* has 1",
      problem({ resources = { slots_per_trial = 2 } }))
    assert.matches("entrypoint: the code has no file other.lua", problem({ entrypoint = "other.lua" }))
    support.with_variable("PATH", files.temporary_folder(), function()
      assert.matches("^config.yaml:1: environment.image: .* Apptainer, Podman or Docker, and none is on the PATH",
        problem({ environment = { image = "x" } }))
      assert.matches("resource_pool: the pool gpu needs Slurm", problem({ resources = { resource_pool = "gpu" } }))
    end)
  end)
end)

describe("a container, with a mock of", function()
  -- It notes its words and runs the command that follows the image.
  local MOCK = [[printf '%s\n' "$@" >"$0.words"; env >"$0.variables"
    until [ "${1#*lab/image}" != "$1" ]; do shift; done; shift; exec "$@"]]

  local function run(program)
    local fixture, folder = support.open("container: " .. program), support.programs({ [program] = MOCK })
    support.with_variable("PATH", folder .. ":" .. os.getenv("PATH"), function()
      assert.equal("COMPLETED", fixture:finish(fixture:create({
        environment = { image = { cpu = "lab/image:1", cuda = "other" }, environment_variables = { "SECRET=a b" } },
        bind_mounts = { { host_path = "/replaced", container_path = "/data" },
          { host_path = "/data sets", container_path = "/data", read_only = true },
          { host_path = "/w", container_path = "w" } } })).state)
    end)
    local words = files.read(("%s/%s.words"):format(folder, program)):gsub(fixture.folder:gsub("%p", "%%%0"), "LAB")
    assert.not_matches("a b", words)
    assert.not_matches("/replaced", words)
    return words:gsub("\n", "|"), files.read(("%s/%s.variables"):format(folder, program))
  end

  it("Apptainer", function()
    local words, variables = run("apptainer")
    assert.matches("^exec|%-%-pwd|LAB/experiments/1/code|", words)
    assert.matches("|--bind|/data sets:/data:ro|--bind|/w:LAB/experiments/1/code/w|docker://lab/image:1|", words, 1,
      true)
    assert.matches("APPTAINERENV_SECRET=a b\n", variables)
    assert.matches("APPTAINER_NO_EVAL=1\n", variables)
  end)

  for _, program in ipairs({ "podman", "docker" }) do
    it(program, function()
      local words, variables = run(program)
      assert.matches("^run|%-%-rm|%-%-init|%-%-name|dlrun%-%x+%-1|", words)
      assert.matches("|--volume|LAB/experiments/1/trials/1/out:LAB/experiments/1/trials/1/out"
        .. "|--volume|/data sets:/data:ro|", words, 1, true)
      assert.matches("|%-%-env|SECRET|.*|lab/image:1|sh|", words)
      assert.equal(program == "docker", words:find("|--user=", 1, true) ~= nil)
      assert.matches("SECRET=a b\n", variables)
    end)
  end

  it("each, is given only the job's GPUs", function()
    local order = { name = "n", device = "cuda", gpus = { "GPU-a", "GPU-b" }, working_folder = "/c", writes = {},
      bind_mounts = {}, environment = { image = { cuda = "i" } }, command = { "x" } }
    for program, expected in pairs({ apptainer = " --nv ", docker = ' --gpus "device=GPU-a,GPU-b" ',
      podman = " --device nvidia.com/gpu=GPU-a --device nvidia.com/gpu=GPU-b " }) do
      support.with_variable("PATH", support.programs({ [program] = "" }), function()
        assert.matches(expected, table.concat(require("lab.jobs.container").launch(order, "/j", {}).words, " "), 1,
          true)
      end)
    end
  end)
end)

describe("Slurm, as a mock,", function()
  local function with_slurm(scripts, action)
    scripts.sinfo, scripts.squeue = "echo 'cpu* (null)'; echo 'big gpu:a100:4'", scripts.squeue or ""
    scripts.scancel = 'echo "$@" >"$0.words"'
    local fixture, folder = support.open(), support.programs(scripts)
    files.write(fixture.folder .. "/settings.yaml", "pool: slurm\nslurm: {sbatch_args: [--account=site, --time=30]}")
    support.with_variable("PATH", folder .. ":" .. os.getenv("PATH"), function() action(fixture, folder) end)
  end

  it("gets the site's options, then the user's, and GPUs where the partition has them", function()
    with_slurm({ sbatch = 'echo "$@" >"$0.words"; echo 77' }, function(fixture, folder)
      local path = fixture:create({ name = "x\n#SBATCH --exclusive",
        resources = { slots_per_trial = 8, resource_pool = "big" },
        slurm = { sbatch_args = { "--qos high", "--time=5" }, slots_per_node = 4, gpu_type = "a100" } })
      fixture:run_until(function() return fixture:call("GET", "/jobs").jobs[1].slurm_id == "77" end)
      assert.matches(" --ntasks=8 --cpus-per-task=2 --ntasks-per-node=4 --gpus-per-task=a100:1 --account=site "
        .. "--time=30 --partition=big --qos high --time=5 /", files.read(folder .. "/sbatch.words"), 1, true)
      assert.not_matches("SBATCH", files.read(fixture.folder .. "/jobs/1/job.sh"))
      fixture:call("POST", path .. "/kill")
      assert.equal("CANCELED", fixture:finish(path).state)
      assert.matches("%-%-name=dlrun%-%x+%-1\n", files.read(folder .. "/scancel.words"))
      -- Had Slurm started it all the same, it would do nothing.
      assert.same({ true, "" }, { system.run({ "sh", fixture.folder .. "/jobs/1/job.sh" }, 60) })
      assert.is_false(files.exists(fixture.folder .. "/jobs/1/started.json"))
    end)
  end)

  it("is asked for GPUs once, however the partition is named", function()
    for _, case in ipairs({
      { "cpu", 0, {} }, { "cuda", 1, { "-pbig" } }, { "cuda", 1, {}, "SBATCH_PARTITION=big" },
      { "cpu", 0, { "-p cpu" }, "SBATCH_PARTITION=big" }, { "cuda", 0, { "--gres=gpu:1" } },
    }) do
      with_slurm({ sbatch = 'echo "$@" >"$0.words"; echo 77' }, function(fixture, folder)
        fixture:call("POST", "/experiments", { files = support.code(), environment = { case[4] },
          config = support.config({ slurm = { sbatch_args = case[3] } }) })
        fixture:run_until(function() return fixture:call("GET", "/jobs").jobs[1].slurm_id end)
        assert.same({ case[1], case[2] }, { disk.read_json(fixture.folder .. "/jobs/1/job.json").job.device,
          (select(2, files.read(folder .. "/sbatch.words"):gsub("gpus%-per%-task", ""))) })
      end)
    end
  end)

  it("fails a trial that it refuses, but keeps one while it is out of reach", function()
    with_slurm({ sbatch = "echo 'sbatch: error: Invalid account' >&2; exit 1" }, function(fixture)
      local experiment, trials = fixture:finish(fixture:create())
      assert.same({ "ERROR", "Slurm refused the job: sbatch: error: Invalid account" },
        { experiment.state, trials[1].problem })
    end)
    with_slurm({ sbatch = "echo 'Unable to contact slurm controller' >&2; exit 1" }, function(fixture)
      fixture:create()
      assert.matches("Unable to contact",
        fixture:run_until(function() return fixture:call("GET", "/trials/1").reason end))
      assert.equal("QUEUED", fixture:call("GET", "/trials/1").state)
    end)
  end)

  it("is not given a job again that it got just before a crash", function()
    local squeue = '[ -n "$SQUEUE_PARTITION" ] || echo "$(cat "$0.name") 5 PENDING Priority"'
    with_slurm({ sbatch = 'echo >"$0.words"', squeue = squeue }, function(fixture, folder)
      files.write(folder .. "/squeue.name", ("dlrun-%s-1"):format(fixture.lab.name))
      fixture:create()
      support.with_variable("SQUEUE_PARTITION", "other", function()
        assert.equal("Priority", fixture:run_until(function() return fixture:call("GET", "/trials/1").reason end))
      end)
      assert.is_false(files.exists(folder .. "/sbatch.words"))
    end)
  end)

  it("is not asked by a copy of the lab to cancel the original's job", function()
    with_slurm({ sbatch = "echo 77" }, function(fixture, folder)
      local path, copied = fixture:create(), files.temporary_folder() .. "/copy"
      fixture:run_until(function() return fixture:call("GET", "/jobs").jobs[1].slurm_id end)
      assert.is_true((system.run({ "cp", "-a", fixture.folder, copied }, 60)))
      local copy = support.reopen(copied)
      copy:call("POST", path .. "/kill")
      assert.equal("CANCELED", copy:finish(path).state)
      assert.not_matches(fixture.lab.name, files.read(folder .. "/scancel.words"))
    end)
  end)

  it("that loses a job costs its trial a restart", function()
    with_slurm({ sbatch = "echo 77" }, function(fixture)
      local clock, ahead = system.clock, 0
      finally(function() system.clock = clock end)
      system.clock = function() return clock() + ahead end
      fixture:create()
      fixture:run_until(function()
        ahead = ahead + 4
        return fixture:call("GET", "/trials/1").restarts == 1
      end)
      assert.matches("Slurm ended job 77 without its result", fixture:call("GET", "/trials/1/log").text)
    end)
  end)
end)
