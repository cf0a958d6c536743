local dl = require("dl")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")
local support = require("spec.train.support")

local function metrics_of(folder)
  local records = {}
  for line in files.read(folder .. "/metrics.jsonl"):gmatch("[^\n]+") do
    records[#records + 1] = dl.train.json.decode(line, folder)
  end
  return records
end

local function stop(ranks, out, ...)
  local result = support.run(ranks, out, "--resume", ...)
  assert.equal(0, result.status, result.stderr)
  assert.equal(1, support.occurrences(result.stdout, "Stopped as asked"))
end

describe("a planned stop", function()
  it("in fit validates where it is, and leaves no trace in the result", function()
    local out, steps = files.temporary_folder(), {}
    for _, flag in ipairs({ "--stop_after_batches=4", "--stop_after_batches=4", "--stop_after=1",
      "--stop_after_batches=8",
      "--stop_after_batches=12" }) do
      stop(1, out, flag)
    end
    assert.equal(support.unbroken(1), support.ending(support.run(1, out, "--resume", "--stop_after=3")))
    for index, record in ipairs(metrics_of(out)) do
      steps[index] = record.validation_loss and record.step .. (record.interim and "i" or "")
    end
    assert.same({ "4i", "6", "8i", "12", "18" }, steps)
  end)

  jobs.it("dlrun", "ends all ranks alike", function()
    local out = files.temporary_folder()
    stop(2, out, "--stop_after_batches=4")
    assert.equal(support.unbroken(2), support.ending(support.run(2, out, "--resume")))
  end)

  it("in a loop of the script's own comes at the end of an epoch", function()
    local out = files.temporary_folder()
    for _ = 1, 2 do stop(1, out, "--loop=own", "--stop_after=2") end
    assert.equal(support.unbroken(1, "--loop=own"), support.ending(support.run(1, out, "--loop=own", "--resume")))
    assert.matches("needs dl.train.fit", support.run(1, out, "--loop=own", "--stop_after_batches=2").stderr)
  end)
end)

describe("a stopped and resumed run equals an unbroken one:", function()
  local function model(layers)
    return files.write(files.temporary_folder() .. "/model.lua",
      ("local nn = require('dl').nn; return function(classes, shape) return nn.Sequential { %s } end"):format(layers))
  end

  local function assert_same_model(lines_at_stop, script, ...)
    local whole, broken, flags = files.temporary_folder(), files.temporary_folder(), { ... }
    local function run(out, ...)
      local words = { "--threads", "1", "scripts/" .. script, "--out", out, ... }
      local result = process.dlrun(table.move(flags, 1, #flags, #words + 1, words))
      assert.equal(0, result.status, result.stderr)
    end
    run(whole)
    run(broken, "--stop_after=1")
    assert.same({ lines_at_stop, false }, { #metrics_of(broken), files.exists(broken .. "/summary.json") })
    run(broken, "--resume")
    assert.is_true(files.read(whole .. "/model.safetensors") == files.read(broken .. "/model.safetensors"))
  end

  it("train_cot.lua, with all folds at the stop", function()
    local fixture = require("spec.workloads.cot.fixture")
    assert_same_model(5, "train_cot.lua", "--epochs=2", "--maps=none", "--data", fixture.write(fixture.scenes(5)),
      "--model", model("nn.Conv2d(2, 1, 3), nn.Dropout(0.1)"))
  end)

  it("lstm_stocks.lua", function()
    assert_same_model(1, "lstm_stocks.lua", "--epochs=2", "--window=4", "--model",
      model("nn.Flatten(), nn.Linear(8, 1)"))
  end)

  it("cifar_large_batch.lua, whose schedule depends on the length", function()
    assert_same_model(1, "cifar_large_batch.lua", "--epochs=2", "--eval_freq=1",
      "--lr_schedule_scheme=custom_one_cycle", "--lr_onecycle_num_epoch=1", "--lr_onecycle_high=0.3",
      "--model", model("nn.Conv2d(3, 8, 2, 16), nn.Flatten(), nn.Linear(32, classes)"))
  end)

  it("cifar_fedavg.lua", function()
    assert_same_model(1, "cifar_fedavg.lua", "--rounds=2", "--checkpoint_interval=1000", "--data",
      require("spec.workloads.federated.fixture").DATA, "--model", model("nn.Flatten(), nn.Linear(shape[1], classes)"))
  end)
end)
