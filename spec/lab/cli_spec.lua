local disk = require("lab.disk")
local files = require("spec.support.files")
local json = require("dl.train.json")
local support = require("spec.lab.support")
local system = require("lab.system")

describe("dlrun experiment", function()
  local fixture
  before_each(function()
    fixture = support.open()
    fixture.cwd = files.temporary_folder()
    files.write(fixture.cwd .. "/trial.lua", files.read("spec/lab/trial.lua"))
  end)

  local function run(...)
    local result = fixture:dlrun(...)
    assert.equal(0, result.status, result.stderr)
    return result.stdout
  end
  local function create(config, ...)
    files.write(fixture.cwd .. "/c.yaml", support.config(config))
    return run("experiment", "create", "c.yaml", ...)
  end

  it("says that it waits for a paused experiment, that it has made a lab, and what det's commands are here", function()
    create({}, "--paused")
    assert.equal("Experiment 1 is PAUSED; waiting for `dlrun experiment activate 1`\n",
      fixture:dlrun("experiment", "wait", "1", "--timeout=0").stderr)
    for _, said in ipairs({ "Note: typo did not exist, and is now a new lab\n", "" }) do
      assert.equal(said, fixture:dlrun("experiment", "list", "--lab", "typo").stderr)
    end
    assert.matches("did you mean `dlrun task`?", fixture:dlrun("cmd", "run", "ls").stderr, 1, true)
  end)

  it("runs a search from a copy of the code, and shows it", function()
    disk.write(fixture.cwd .. "/runs/big", "")
    disk.write(fixture.cwd .. "/lib/a.log", "")
    disk.write(fixture.cwd .. "/lib/tool", "", true)
    files.write(fixture.cwd .. "/.gitignore", "# comment\r\n/runs/\r\n*.log\r\n")
    create({ name = "=1+1 \27[31m", searcher = { name = "grid", max_length = { epochs = 2 } },
      hyperparameters = { quality = { type = "int", minval = 1, maxval = 2, count = 2 } } }, "--paused")
    os.remove(fixture.cwd .. "/trial.lua")
    assert.same({ ".gitignore", "c.yaml", "lib", "trial.lua" }, files.list(fixture.folder .. "/experiments/1/code"))
    assert.same({ "tool" }, files.list(fixture.folder .. "/experiments/1/code/lib"))
    assert.is_true(disk.status(fixture.folder .. "/experiments/1/code/lib/tool").executable)
    run("experiment", "activate", "1")
    local log = run("experiment", "logs", "1", "-f")
    assert.matches("%[1%] epoch 2\n", log)
    assert.matches("%[2%] epoch 2\n", log)
    assert.equal("Experiment 1 is COMPLETED: the best validation_loss is 1.5, in trial 1\n",
      run("experiment", "wait", "1"))
    assert.matches("\n1 +=1%+1 %?%[31m +%S+ +COMPLETED +grid +2 +100%% ", run("experiment", "list"))
    assert.matches("\n1,'=1%+1 ", run("experiment", "list", "--csv"))
    assert.equal("=1+1 \27[31m", json.decode(run("experiment", "ls", "--json"), "list")[1].name)
    assert.matches("Best checkpoint +/.*/trials/1/checkpoints/%d+\n", run("experiment", "describe", "1"))
    assert.matches("\n2,validation_loss,,2,2.5\n", run("experiment", "describe", "1", "--metrics", "--csv"))
    assert.matches(",seconds,quality\n1,COMPLETED,1,1,2,1.5,1.5,0,", run("experiment", "list-trials", "1", "--csv"))
    assert.equal(1.5, json.decode(run("experiment", "list-checkpoints", "1", "--best=1", "--json"), "list")[1].value)
    assert.matches("Hyperparameters +quality=2\n", run("trial", "describe", "2"))
    assert.equal("epoch 2\n", run("trial", "logs", "2", "--tail", "1"))
    assert.matches('"entrypoint":"trial.lua"', run("experiment", "config", "1"))
    local saved = run("experiment", "download", "1", "--top_n", "2"):match("\n(checkpoints/trial_2_[^\n]*)")
    assert.equal("2", files.read(fixture.cwd .. "/" .. saved .. "/checkpoint.safetensors"))
    assert.matches("local +%S+ +0 +cpu +core %d+\n", run("slot", "list"))
    assert.equal("[]\n", run("job", "list", "--json"))
    assert.equal(2, fixture:dlrun("experiment", "delete", "1").status)
    run("experiment", "delete", "1", "--yes")
    support.await(function() return not fixture.lab:has_work() and not fixture.lab:has_manager() end)
    assert.same({ {}, "" }, { files.list(fixture.folder .. "/jobs"), files.read(fixture.folder .. "/manager.log") })
  end)

  it("warns of paths that trials will not find", function()
    disk.write(fixture.cwd .. "/scenes/a", "")
    files.write(fixture.cwd .. "/.detignore", "scenes")
    files.write(fixture.cwd .. "/c.yaml", support.config({ entrypoint = "trial.lua --model=./trial.lua",
      hyperparameters = { data = "scenes/", other = "~/x" } }))
    assert.matches("^Note: %C* lacks scenes; if it is a path, write /%C*/scenes\nNote: no shell reads ~/x%C*\n$",
      fixture:dlrun("experiment", "create", "c.yaml", "--dry-run").stderr)
  end)

  it("starts another manager after kill -9, which adopts the running trial", function()
    create({ hyperparameters = { gate = fixture.cwd .. "/gate" } })
    local trial = support.await(function()
      local first = fixture:call("GET", "/experiments/1/trials").trials[1]
      return first and first.length and first
    end)
    local first = fixture:call("GET", "/lab").manager.pid
    system.signal(first, system.SIGKILL)
    support.await(function() return not fixture.lab:has_manager() end)
    assert.matches("RUNNING", run("job", "list"))
    local second = support.await(function()
      local manager = fixture:call("GET", "/lab").manager
      return manager and manager.pid ~= first and manager.pid
    end)
    local standby = assert(io.popen(system.quote({ system.program, "experiment", "manage", "--lab", fixture.folder })))
    assert.matches("waiting to take over", standby:read("*l"))
    system.signal(second, system.SIGKILL)
    files.write(fixture.cwd .. "/gate", "")
    assert.equal("", standby:read("*a"))
    standby:close()
    assert.equal("COMPLETED", fixture:call("GET", "/experiments/1").state)
    assert.equal("start 1 2 3", fixture:ledger(trial))
  end)

  it("tells mistakes from failures", function()
    files.write(fixture.cwd .. "/bad.yaml", "searcher:\n  name: singel\n")
    for _, case in ipairs({
      { 2, "bad.yaml:2: searcher.name: expected one of", "create", "bad.yaml" },
      { 2, "cannot read absent.yaml", "create", "absent.yaml" },
      { 2, "there is no folder absent", "create", "bad.yaml", "absent" },
      { 2, "expected a whole number, got 'x'", "describe", "x" },
      { 2, "unknown command 'lisst'", "lisst" },
      { 1, "there is no experiment 4", "kill", "4" },
      { 1, "bad.yaml is no folder", "list", "--lab", "bad.yaml" },
    }) do
      local result = fixture:dlrun("experiment", unpack(case, 3))
      assert.equal(case[1], result.status)
      assert.matches("dlrun experiment: " .. case[2], result.stderr, 1, true)
    end
    files.write(fixture.cwd .. "/c.yaml", support.config({ hyperparameters = { fate = "usage" } }))
    local result = fixture:dlrun("experiment", "create", "c.yaml", "-f")
    assert.equal(1, result.status)
    assert.matches("Experiment 1 is ERROR\nTrial 1: exit status 2", result.stdout)
  end)
end)
