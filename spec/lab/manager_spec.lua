local Manager = require("lab.manager")
local disk = require("lab.disk")
local files = require("spec.support.files")
local support = require("spec.lab.support")
local system = require("lab.system")

local function grid(name, values, more)
  local config = { searcher = { name = "grid", max_length = { epochs = 3 } },
    hyperparameters = { [name] = { type = "categorical", vals = values } } }
  for key, value in pairs(more or {}) do config[key] = value end
  return config
end

local function is_alive(pid) return not (disk.read(("/proc/%d/stat"):format(pid)) or ") Z"):find("%) Z") end

describe("the manager", function()
  local fixture, gate
  before_each(function() fixture, gate = support.open(), files.temporary_folder() .. "/gate" end)

  --- Starts a trial, and returns once it waits in its second epoch.
  local function start_gated(hyperparameters, entrypoint)
    hyperparameters = hyperparameters or {}
    hyperparameters.gate = gate
    local path = fixture:create({ hyperparameters = hyperparameters, entrypoint = entrypoint })
    local trial = fixture:run_until(function()
      local first = fixture:call("GET", path .. "/trials").trials[1]
      return first.length == 1 and first
    end)
    return path, trial, disk.read_json(fixture:out(trial, "process.json")).pid
  end

  it("lets trials fail alone, each for its reason", function()
    local experiment, trials = fixture:finish(fixture:create(grid("fate",
      { "none", "crash", "crash_once", "nan", "usage", "silent", "invalid", "killed" }, { max_restarts = 2 })))
    assert.same({ "COMPLETED", 1 / 3 }, { experiment.state, experiment.best_value })
    for index, expected in ipairs({
      { "COMPLETED", "start 1 2 3" },
      { "ERROR", "start 1 start start", "^exit status 1: dlrun: the trial broke" },
      { "COMPLETED", "start 1 start 2 3" },
      { "ERROR", "start 1 2 3", "^validation_loss is NaN or infinite at epoch 2" },
      { "ERROR", "start 1", "^exit status 2" },
      { "ERROR", "start 1 2 3", "^metrics.jsonl has no validation_loss" },
      { "CANCELED", "start 1", "^invalid hyperparameters" },
      { "ERROR", "start 1 start start", "^exit status 137: killed, perhaps for lack of memory$" },
    }) do
      assert.equal(expected[1], trials[index].state, trials[index].hyperparameters.fate)
      if index ~= 4 then assert.equal(expected[2], fixture:ledger(trials[index])) end -- NaN is killed when it is seen
      assert.matches(expected[3] or "^$", trials[index].problem or "")
    end
    assert.is_nil(experiment.problem)
    experiment = fixture:finish(fixture:create({ entrypoint = "no-such-program" }))
    assert.same({ "ERROR", "Trial 9: exit status 127" }, { experiment.state, experiment.problem })
  end)

  for fate, status in pairs({ none = 75, content = 0 }) do
    it("pauses a script that stops with status " .. status .. ", frees the slot, and goes on", function()
      local path, trial = start_gated({ fate = fate })
      assert.equal(trial.id, fixture:call("GET", "/slots").slots[1].job.trial_id)
      fixture:call("POST", path .. "/pause")
      assert.equal("PAUSED", select(2, fixture:finish(path))[1].state)
      assert.is_nil(fixture:call("GET", "/slots").slots[1].job)
      files.write(gate, "")
      fixture:call("POST", path .. "/activate")
      local experiment, trials = fixture:finish(path)
      assert.same({ "COMPLETED", 0, "start 1 start 2 3" },
        { experiment.state, trials[1].restarts, fixture:ledger(trial) })
    end)
  end

  it("counts the part that a trial has trained as progress, also once it is killed", function()
    for _, searcher in ipairs({ { max_length = { epochs = 4 } }, { max_length = { records = 80 } } }) do
      searcher.name = "single"
      local path = fixture:create({ searcher = searcher, hyperparameters = { gate = gate, global_batch_size = 2 } })
      fixture:run_until(function() return fixture:call("GET", path).best_value end)
      assert.equal(0.25, fixture:call("GET", path).progress)
      fixture:call("POST", path .. "/kill")
      assert.equal(0.25, fixture:finish(path).progress)
    end
  end)

  it("lets a script save after the shell that started it has died", function()
    local path, trial = start_gated({ fate = "slow" }, 'echo $$ >shell; dlrun trial.lua "$@"; true')
    local shell = tonumber(files.read(fixture.folder .. "/experiments/1/code/shell"))
    fixture:call("POST", path .. "/pause")
    fixture:run_until(function() return not disk.kind("/proc/" .. shell) end)
    files.write(fixture:out(trial, "may-save"), "")
    fixture:finish(path)
    assert.equal("start 1 saved", fixture:ledger(trial))
  end)

  it("says when a script ends before its length", function()
    assert.equal(1, fixture:finish(fixture:create({ hyperparameters = { fate = "early" } })).best_value)
    assert.matches("ended before epoch 3, so its validation_loss at 1 counts",
      fixture:call("GET", "/trials/1/log").text)
  end)

  it("says why a job cannot start", function()
    fixture:create()
    files.write(fixture.folder .. "/settings.yaml", "max_slots: none")
    local errors = io.stderr
    finally(function() io.stderr = errors end) -- luacheck: ignore 122
    io.stderr = io.tmpfile() -- luacheck: ignore 122
    assert.matches("settings.yaml:1: max_slots: expected",
      fixture:run_until(function() return fixture:call("GET", "/trials/1").reason end))
  end)

  it("gives no running job's core away when it sees other cores than the last manager did", function()
    local cores, detect = system.cores, { system.cores()[1] }
    finally(function() system.cores = cores end)
    system.cores = function() return detect end
    local path = start_gated()
    detect = { 1000, detect[1] } -- the held core is now slot 1
    fixture:create()
    fixture.manager:tick()
    assert.equal("PENDING", fixture:call("GET", "/jobs").jobs[2].state)
    files.write(gate, "")
    detect = { detect[2] }
    assert.equal("COMPLETED", fixture:finish(path).state)
  end)

  it("kills a trial that does not stop when it is cancelled", function()
    local path, trial, pid = start_gated({ fate = "deaf" })
    fixture:call("POST", path .. "/cancel")
    fixture:run_until(function() return files.exists(fixture.folder .. "/jobs/1/stop") end)
    assert.same({ "STOPPING_CANCELED", true }, { fixture:call("GET", "/trials/" .. trial.id).state, is_alive(pid) })
    fixture:call("POST", path .. "/kill")
    local experiment, trials = fixture:finish(path)
    assert.same({ "CANCELED", "CANCELED", false }, { experiment.state, trials[1].state, is_alive(pid) })
  end)

  it("goes on without a trial that is killed, running or waiting", function()
    local config = grid("quality", { 1, 2, 3 }, { resources = { max_slots = 1 } })
    config.hyperparameters.gate = gate
    local path = fixture:create(config)
    fixture:run_until(function() return fixture:call("GET", "/trials/1").length end)
    assert.equal(1, #fixture:call("GET", "/jobs").jobs)
    for id = 1, 2 do fixture:call("POST", ("/trials/%d/kill"):format(id)) end
    fixture:run_until(function() return fixture:call("GET", "/trials/1").ended end)
    files.write(gate, "")
    local experiment, trials = fixture:finish(path)
    assert.same({ "COMPLETED", "CANCELED", "CANCELED", "COMPLETED" },
      { experiment.state, trials[1].state, trials[2].state, trials[3].state })
  end)

  it("restarts a trial whose supervisor is killed, and never runs it twice at once", function()
    local path, trial, pid = start_gated()
    system.signal(disk.read_json(fixture.folder .. "/jobs/1/started.json").pid, system.SIGKILL)
    support.await(function() return not is_alive(pid) end)
    files.write(gate, "")
    assert.equal(1, select(2, fixture:finish(path))[1].restarts)
    assert.equal("start 1 start 2 3", fixture:ledger(trial))
  end)

  it("resumes without a restart after someone else's SIGTERM, as at Slurm's time limit", function()
    local path, trial = start_gated()
    system.signal(disk.read_json(fixture.folder .. "/jobs/1/started.json").pid, 15)
    fixture:run_until(function() return fixture:ledger(trial) == "start 1 start" end)
    files.write(gate, "")
    assert.equal(0, select(2, fixture:finish(path))[1].restarts)
  end)

  it("stops trials that set their own length as they pass their rungs", function()
    files.write(fixture.folder .. "/settings.yaml", "pool: local\ndevice: cpu\nmax_slots: 1")
    local path = fixture:create({ entrypoint = "trial.lua --epochs=1000000 --pause=0.01",
      hyperparameters = { quality = { type = "double", minval = 0, maxval = 9 } },
      searcher = { name = "adaptive_asha", time_metric = "batches", max_time = 40, max_trials = 4,
        mode = "aggressive" } })
    local best, goes_on = math.huge, 0
    for _, trial in ipairs(select(2, fixture:finish(path))) do
      local quality = trial.hyperparameters.quality
      assert.same({ "COMPLETED", { rung = 1, value = quality + 1 },
        quality < best and { rung = 2, value = quality + 1 / 4 } or nil },
        { trial.state, unpack(fixture:call("GET", "/trials/" .. trial.id).results) })
      best, goes_on = math.min(best, quality), goes_on + trial.rung - 1
    end
    assert.is_true(goes_on < 4)
  end)

  it("keeps the checkpoints that are asked for, and no others", function()
    local function kept(storage)
      local path = fixture:create({ checkpoint_storage = storage, checkpoint_policy = "none",
        hyperparameters = { quality = { type = "double", minval = 0, maxval = 0.01 } },
        searcher = { name = "adaptive_asha", max_trials = 2, divisor = 2, max_length = { epochs = 2 },
          mode = "aggressive", smaller_is_better = false } })
      local _, trials = fixture:finish(path)
      local lengths, on_disk = {}, 0
      for index, checkpoint in ipairs(fixture:call("GET", path .. "/checkpoints").checkpoints) do
        lengths[index] = files.read(fixture:call("GET",
          ("/checkpoints/%d/files/checkpoint.safetensors"):format(checkpoint.id)).path)
        assert.equal(tostring(checkpoint.length), lengths[index])
      end
      for _, file in ipairs(disk.files_under(fixture.lab:path("experiments/%d", trials[1].experiment_id), 1000)) do
        on_disk = on_disk + (file.path:find("safetensors") and 1 or 0)
      end
      assert.equal(#lengths, on_disk)
      return table.concat(lengths, " ")
    end
    assert.equal("1 1 2", kept(nil))
    assert.equal("1 2", kept({ save_trial_best = 0 }))
    assert.equal("1", kept({ save_trial_best = 0, save_trial_latest = 0, save_experiment_best = 1 }))
  end)

  it("keeps the best checkpoint of a trial that then gets worse", function()
    local path = fixture:create({ hyperparameters = { gate = gate },
      searcher = { name = "single", max_length = { epochs = 3 }, smaller_is_better = false } })
    fixture:run_until(function() return fixture:call("GET", "/trials/1").length end)
    files.write(gate, "")
    fixture:finish(path)
    local list = fixture:call("GET", path .. "/checkpoints").checkpoints
    assert.same({ 2, 1, 3 }, { #list, list[1].length, list[2].length })
  end)

  it("keeps the checkpoint of a line that comes just as it looks", function()
    local metrics = require("lab.experiments.metrics")
    local take = metrics.take
    finally(function() metrics.take = take end)
    metrics.take = function(database, experiment, trial, file, ...)
      metrics.take = take
      files.write(file, '{"epoch": 1, "validation_loss": 2}\n')
      return take(database, experiment, trial, file, ...)
    end
    local path = fixture:create({ entrypoint = { "sh", "-c",
      'cd "${3#*=}"; echo >checkpoint.safetensors; : >>metrics.jsonl; exec sleep 600', "sh" } })
    local trial = fixture:run_until(function()
      local first = fixture:call("GET", "/trials/1")
      return first.length and first
    end)
    fixture:call("POST", path .. "/kill")
    fixture:finish(path)
    assert.same({ 1, 2 }, { #trial.checkpoints, (trial.checkpoints[1] or {}).value })
  end)

  it("does not rank a checkpoint by the first of its folds alone", function()
    local script = [[out=${3#*=}; report() { echo >"$out/.new"; mv "$out/.new" "$out/checkpoint.safetensors"
      echo "{\"fold\": $1, \"epoch\": 1, \"validation_loss\": $2}" >>"$out/metrics.jsonl"; }
      report 0 1; until test -e "$0"; do sleep 0.02; done; report 1 5]]
    local path = fixture:create({ entrypoint = { "sh", "-c", script, gate },
      searcher = { name = "single", max_length = { epochs = 1 } } })
    fixture:run_until(function() return fixture:call("GET", "/trials/1").best_checkpoint_id end)
    files.write(gate, "")
    assert.equal(3, fixture:finish(path).best_value)
    local list = fixture:call("GET", path .. "/checkpoints").checkpoints
    assert.same({ 1, 3 }, { #list, list[1].value })
  end)

  for _, tool in ipairs({ "mv", "cp -a" }) do
    it("goes on in the new folder after " .. tool .. ", with trials that ran and that waited", function()
      files.write(fixture.folder .. "/settings.yaml", "pool: local\ndevice: cpu\nmax_slots: 1")
      local path, trial, pid = start_gated()
      local waiting, folder = fixture:create(), files.temporary_folder() .. "/new"
      fixture:run_until(function() return fixture:call("GET", "/jobs").jobs[2] end)
      local started, removed = fixture.folder .. "/jobs/1/started.json", gate .. ".container-removed"
      local record = disk.read_json(started)
      record.clean_up = { "touch", removed }
      disk.write_json(started, record)
      assert.is_true((system.run({ "sh", "-c", tool .. ' "$0" "$1"', fixture.folder, folder }, 60)))
      local new = support.reopen(folder)
      new:run_until(function() return new:ledger(trial) == "start 1 start" end)
      local is_copy = tool ~= "mv"
      assert.same({ is_copy, is_copy, not is_copy, not is_copy },
        { is_alive(pid), files.exists(fixture.folder), files.exists(removed), new.lab.name == fixture.lab.name })
      files.write(gate, "")
      assert.equal(0, select(2, new:finish(path))[1].restarts)
      assert.same({ "start 1 start 2 3", "start 1 2 3" },
        { new:ledger(trial), new:ledger(new:call("GET", waiting .. "/trials").trials[1]) })
      assert.is_false(files.exists(fixture.folder .. "/experiments/2/trials"))
      if is_copy then
        fixture:finish(path)
        assert.equal("start 1 2 3", fixture:ledger(trial))
      end
    end)
  end

  it("writes nothing once another has taken over", function()
    local old = Manager.new(fixture.lab)
    Manager.new(fixture.lab)
    local path = fixture:create()
    old:tick()
    assert.equal(0, fixture:call("GET", path).trials)
  end)
end)

describe("a manager that is killed", function()
  --- A manager that gets SIGKILL just before or after its Nth commit, start of a process or write of a file.
  local DOOMED = [[
    local folder, left = arg[1], tonumber(arg[2])
    local lab, system, disk = require("lab").open(folder), require("lab.system"), require("lab.disk")
    local function count()
      left = left - 1
      if left == 0 then system.signal(system.pid(), system.SIGKILL) end
    end
    local function after(...) count() return ... end
    for _, place in ipairs({ { system, "start" }, { disk, "write" }, { disk, "link" }, { disk, "remove" },
      { os, "rename" } }) do
      local action = place[1][ place[2] ]
      place[1][ place[2] ] = function(...) count() return after(action(...)) end
    end
    local rows = lab.database.rows
    lab.database.rows = function(self, sql, ...)
      if sql ~= "COMMIT" then return rows(self, sql, ...) end
      count()
      return after(rows(self, sql))
    end
    require("lab.manager").run(lab)]]

  it("loses and repeats nothing, and overbooks no core", function()
    local fixture, state, kills = support.open(), 12345, 0
    local quality = { type = "double", minval = 0, maxval = 1 }
    local path = fixture:create({ hyperparameters = { quality = quality, pause = 0.01 },
      searcher = { name = "adaptive_asha", max_trials = 8, divisor = 2, max_length = { epochs = 4 } } })
    repeat
      state = state * 48271 % 2147483647
      local result = require("spec.support.process").run({ "sh", "-c", '"$DLRUN" "$@"; exit $?', "sh", "-e", DOOMED,
        fixture.folder, 1 + state % (kills < 200 and 30 or 1e6) })
      kills = kills + 1
      assert.matches("^%s*$", (result.stderr:gsub("Killed", "")))
    until result.status ~= 137
    local experiment, trials = fixture:finish(path)
    assert.same({ "COMPLETED", 8, true }, { experiment.state, #trials, kills > 10 })
    for _, trial in ipairs(trials) do
      local expected, done = {}, 0
      for rung = 1, trial.rung do
        expected[#expected + 1] = "start"
        for epoch = done + 1, experiment.brackets[trial.bracket].rungs[rung] do
          expected[#expected + 1], done = epoch, epoch
        end
      end
      assert.same({ "COMPLETED", 0, table.concat(expected, " "), trial.hyperparameters.quality + 1 / done },
        { trial.state, trial.restarts, fixture:ledger(trial), trial.latest_value })
      local checkpoint = fixture:call("GET", "/checkpoints/" .. trial.best_checkpoint_id)
      assert.equal(tostring(done), files.read(checkpoint.folder .. "/checkpoint.safetensors"))
      assert.same({ tostring(checkpoint.id) }, files.list(checkpoint.folder .. "/.."))
    end
    assert.equal(0, fixture.lab.database:value([[SELECT count(*) FROM jobs a JOIN jobs b ON a.id < b.id
      AND a.slot_numbers = b.slot_numbers AND a.started < b.ended AND b.started < a.ended]]))
    assert.equal("ok", fixture.lab.database:value("PRAGMA integrity_check"))
  end)
end)
