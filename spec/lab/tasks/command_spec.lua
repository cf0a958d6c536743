local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local support = require("spec.lab.support")
local system = require("lab.system")
local tasks = require("spec.lab.tasks.support")

local WITH_IMAGE = [[
description: my_task
resources:
    slots: 1
bind_mounts:
    - host_path: /workspace/ada/
      container_path: /run/determined/workdir/home/
    - host_path: /datasets/
      container_path: /run/determined/workdir/data/
      read_only: true
environment:
    image: some/image:tag
]]

local RANKS = 'print(("rank %d of %d on %s"):format(dl.world.rank, dl.world.size, os.getenv("SLURMD_NODENAME")))'

describe("dlrun task", function()
  local fixture
  before_each(function() fixture = tasks.open() end)
  after_each(function() fixture:close() end)

  it("runs a command here with its own flags, and exits with its status", function()
    files.write(fixture.home .. "/task.yaml", "description: first\nenvironment:\n  environment_variables: [A=1]\n")
    local result = fixture:dlrun("task", "run", "--config-file", "task.yaml", "--config=resources.slots=0", "sh", "-c",
      'printf "<%s>" "$A" "$PWD" "$@"; exit 3', "sh", "--batch_size", "-d", "$(no)", "")
    assert.equal(3, result.status)
    assert.matches(("<1><%s><--batch_size><-d><$(no)><>"):format(fixture.home), result.stdout, 1, true)
    assert.same({}, fixture:listed("task", "list", "--json"))
    local task = fixture:listed("task", "list", "--all", "--json")[1]
    assert.same({ "command", "first", "TERMINATED", 3, 0 },
      { task.kind, task.description, task.state, task.exit_status, task.slots })
    assert.matches("^description: first\n.*# %-%-config resources.slots=0$", fixture:output("task", "config", "1"))
    assert.equal("lab: ended with status 3", fixture:output("task", "logs", "1", "--tail", "1"):match("lab: .*"))
    assert.matches("task 1 is a command, not a shell", fixture:dlrun("shell", "logs", "1").stderr)
  end)

  it("takes a line for sh, a Lua script, an entrypoint, and a copy of a folder", function()
    files.write(fixture.home .. "/hello.lua", 'io.open("made", "w"):close() print("hello", ...)')
    assert.matches("\nB\n", fixture:output("task", "run", "echo b | tr b B") .. "\n")
    assert.matches("hello\t%-%-x=1", fixture:output("task", "run", "-c", ".", "--config", "entrypoint=hello.lua --x=1"))
    assert.is_false(files.exists(fixture.home .. "/made"))
    assert.is_true(files.exists(fixture.lab:path("tasks/2/made")))
  end)

  it("waits for slots, outlives the manager, and is killed", function()
    files.write(fixture.lab:path("settings.yaml"), "pool: local\ndevice: cpu\nmax_slots: 1\n")
    for id = 1, 3 do
      assert.equal(tostring(id), fixture:output("task", "run", "-d",
        ("echo %d >>ledger; until [ -e go%d ]; do sleep 0.05; done"):format(id, id)))
    end
    fixture:await(1, "RUNNING")
    fixture:kill_manager()
    files.write(fixture.home .. "/go1", "")
    assert.equal("PENDING", fixture:listed("task", "list", "--json")[1].state)
    assert.equal(0, fixture:await(1, "TERMINATED").exit_status)
    support.await(function() return files.read(fixture.home .. "/ledger") == "1\n2\n" end)
    for id = 3, 2, -1 do
      fixture:output("task", "kill", tostring(id))
      assert.is_true(fixture:await(id, "TERMINATED").killed)
    end
    assert.equal("1\n2\n", files.read(fixture.home .. "/ledger"))
    assert.matches("task 2 has ended", fixture:dlrun("task", "kill", "2").stderr)
  end)

  it("hands an image, its mounts and its work_dir to the container program", function()
    files.write(fixture.home .. "/task.yaml", WITH_IMAGE)
    fixture.env.PATH = tasks.path_with("sh env timeout")
    local refused = fixture:dlrun("shell", "start", "-d", "--config-file", "task.yaml")
    assert.matches("needs Apptainer, Podman or Docker", refused.stderr)
    fixture.env.PATH = support.programs({ apptainer = 'echo "$@"' }) .. ":" .. fixture.env.PATH
    assert.matches("/datasets/:/run/determined/workdir/data/:ro docker://some/image:tag .* /inside nvidia%-smi$",
      fixture:output("task", "run", "--config-file", "task.yaml", "--config", "work_dir=/inside", "nvidia-smi"))
  end)

  it("refuses what is wrong, and makes nothing", function()
    for wanted, change in pairs({
      ["config.yaml:2: resources.slot: unknown key.*slots"] = { config = "resources:\n  slot: 1" },
      ["searcher: is a key of experiments"] = { config = "searcher: {name: single}" },
      ["4096 slots are asked for"] = { overrides = { "resources.slots=4096" } },
      ["name a command"] = { command = {} },
      ["the command is empty"] = { command = { " " } },
      ["at most 1000 words"] = { command = { ("x"):rep(40000) } },
      ["no folder /absent"] = { config = "work_dir: /absent" },
      ["no folder relative"] = { working_folder = "relative" },
      ["relative path without"] = { files = { { path = "../up", content = "" } } },
      ["must be command, shell or notebook"] = { kind = "tensorboard" },
      ["for a shell with no command"] = { repl = true },
      ["takes no command"] = { kind = "notebook" },
      ["a span from a second"] = { kind = "notebook", config = "idle_timeout: 2 weeks" },
    }) do
      local parameters = { kind = "command", command = { "true" } }
      for key, value in pairs(change) do parameters[key] = value end
      local status, message = fixture.base:refusal("POST", "/tasks", parameters)
      assert.matches(wanted, message)
      assert.equal(400, status)
    end
    assert.same({}, fixture.base:call("GET", "/tasks", { all = true }).tasks)
    assert.equal(5400, require("lab.config.task").read("notebook", "idle_timeout: 1h30m", "c.yaml").idle_timeout)
  end)

  it("gives a command any words unchanged", function()
    local pieces, words = { "-", "--", "=", " ", "'", '"', "\\", "$HOME", "`", ";", "*", "%s", "\n", "é", "_", "a" }, {}
    math.randomseed(9)
    for index = 1, 60 do
      words[index] = ""
      for _ = 1, math.random(0, 5) do words[index] = words[index] .. pieces[math.random(#pieces)] end
    end
    fixture:output("task", "run", "sh", "-c", 'printf "%s\\0" "$@" >words', "sh", unpack(words))
    assert.equal(table.concat(words, "\0") .. "\0", files.read(fixture.home .. "/words"))
  end)

  it("lets others read a task, but not end it or see its variables", function()
    fixture.base.user = { name = "ada" }
    local path = "/tasks/" .. fixture.base:call("POST", "/tasks", { kind = "command", command = { "true" },
      config = "environment: {environment_variables: [KEY=hunter2]}", environment = { "OTHER=hunter2" } }).id
    assert.matches("hunter2", fixture.base:call("GET", path).config_text)
    fixture.base.user = { name = "bob" }
    for _, route in ipairs({ path, path .. "/log", "/tasks", "/jobs" }) do
      assert.not_matches("hunter2", require("dl.train.json").encode(fixture.base:call("GET", route)))
    end
    assert.same({ "KEY=..." }, fixture.base:call("GET", path).config.environment.environment_variables.cpu)
    assert.same({}, fixture.base:call("GET", "/tasks", { owner = "bob" }).tasks)
    assert.equal(403, (fixture.base:refusal("POST", path .. "/kill")))
    fixture.base.user = { name = system.account(), admin = true }
    assert.is_true(fixture.base:call("POST", path .. "/kill").killed)
  end)
end)

jobs.it("srun", "a task that is a Lua script has a rank on each slot of two nodes", function(slurm)
  local fixture = tasks.open(slurm)
  finally(function() fixture:close() end)
  files.write(fixture.home .. "/ranks.lua", 'local dl = require("dl") ' .. RANKS)
  local log = fixture:output("task", "run", "--config", "resources.slots=2", "--config", "slurm.slots_per_node=1",
    "ranks.lua")
  assert.matches("rank 0 of 2 on n1", log)
  assert.matches("rank 1 of 2 on n2", log)
end)
