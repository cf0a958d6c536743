local dl = require("dl")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")
local support = require("spec.datasets.support")

local function summary_of(result, out)
  assert.equal(0, result.status, result.stderr)
  return dl.train.json.decode(files.read(out .. "/summary.json"), "summary")
end

describe("mnist.lua", function()
  it("learns generated images, and leaves the standard files", function()
    local out = files.temporary_folder()
    local result = process.dlrun({ "scripts/mnist.lua", "--out", out, "--epochs", "1", "--batch_size", "64" })
    local summary = summary_of(result, out)
    assert.matches("generated images.*1199882 parameters", result.stdout)
    assert(summary.test_accuracy > 0.9 and summary.test_loss < 1, result.stdout)
    assert.matches('"epoch":1.*"validation_loss"', (files.read(out .. "/metrics.jsonl"):gsub(" ", "")))
    assert.equal(255, select(2, dl.train.load_model(out)).scaling.divisor)
    assert(files.exists(out .. "/loss.svg"))
  end)

  jobs.it("dlrun", "trains a user's model on three ranks as on one, and resumes", function(launcher)
    local data, alone, shared = support.mnist(28), files.temporary_folder(), files.temporary_folder()
    local model = files.write(data .. "/model.lua", [[
      local nn = require("dl").nn
      return function(classes) return nn.Sequential { nn.Conv2d(1, 2, 28), nn.Flatten(), nn.Linear(2, classes) } end]])
    local function arguments(...) return { "scripts/mnist.lua", "--data", data, "--model", model, ... } end
    local one = summary_of(process.dlrun(arguments("--out", alone, "--batch_size", "12", "--lr", "3")), alone)
    summary_of(launcher.run(3, arguments("--out", shared, "--batch_size", "4", "--epochs", "1")), shared)
    local three = summary_of(launcher.run(3, arguments("--out", shared, "--batch_size", "4", "--resume")), shared)
    assert.near(one.test_loss, three.test_loss, 1e-3)
    assert.same({ 3, 3 }, { three.ranks, three.settings.lr })
  end)

  it("gives one plain message for bad data", function()
    local data = support.mnist(12)
    local result = process.dlrun({ "scripts/mnist.lua", "--data", data, "--out", data .. "/run", "--num_classes", "5" })
    assert.equal(1, result.status)
    assert.matches("^dlrun: MNIST: a label is out of range[^\n]*%-%-num_classes[^\n]*\n$", result.stderr)
  end)
end)
