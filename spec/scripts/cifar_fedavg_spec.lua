local dl = require("dl")
local files = require("spec.support.files")
local fixture = require("spec.workloads.federated.fixture")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")

local SCRIPT = "scripts/cifar_fedavg.lua"

local function run(...) return process.dlrun({ "--threads", "1", SCRIPT, ... }) end

--- A model without batch norm, since a client's last batch may have one sample.
local function linear_model()
  return files.write(files.temporary_folder() .. "/linear.lua", [[
    local nn = require("dl").nn
    return function(classes, shape)
      return nn.Sequential { nn.Flatten(), nn.Linear(shape[1] * (shape[2] or 1) * (shape[3] or 1), classes) }
    end]])
end

describe("cifar_fedavg.lua", function()
  it("learns generated images, and leaves Plato's table and the usual files under the base", function()
    local base = files.temporary_folder()
    local result = run("--datasource", "MNIST", "--data", "generated", "--model", linear_model(), "--rounds", "2",
      "--algorithm", "fedprox", "-b", base, "--log=info", "-u")
    assert.equal(0, result.status, result.stderr)
    assert.matches("^%[INFO%]%[%d%d:%d%d:%d%d%]: Algorithm: fedprox", result.stdout)
    assert.matches("Using generated images", result.stdout)
    local out = base .. "/results/MNIST_linear_fedprox/"
    assert.same({ "accuracy.svg", "checkpoint.previous.safetensors", "checkpoint.safetensors", "clients.png",
      "loss.svg", "metrics.jsonl", "model.safetensors", "results.csv", "run.json", "summary.json" },
      dl.io.list_directory(out))
    assert.matches("^round,accuracy,elapsed_time\n1,[%d.]+,[%d.]+\n2,", files.read(out .. "results.csv"))
    assert.is_true(dl.train.json.decode(files.read(out .. "summary.json"), "summary").test_accuracy > 0.9)
  end)

  it("stops on SIGTERM with every finished round saved, and resumes to the model of an unbroken run", function()
    local folder, model = files.temporary_folder(), linear_model()
    -- FedAdam writes to its state in place, and `receive` here does so before the signal is obeyed.
    local algorithm = files.write(folder .. "/signalled.lua", [[
      local dl, ffi = require("dl"), require("ffi")
      ffi.cdef("int raise(int);")
      local fedadam = require("workloads.federated.algorithms.fedadam")
      local function reach(place, server) if place .. server.round == os.getenv("SIGNAL") then ffi.C.raise(15) end end
      -- As if the test took too long: the signal comes in its first batch, and the end in its second.
      local function cut_test_short()
        local cross_entropy, signals = dl.cross_entropy, { 9, 15 }
        function dl.cross_entropy(...)
          ffi.C.raise(table.remove(signals))
          return cross_entropy(...)
        end
      end
      return { start = fedadam.start, assign = function(server) reach("assign", server) end,
        begin = function(job)
          if "train" .. job.assignment.round ~= os.getenv("SIGNAL") or dl.world.rank < dl.world.size - 1 then return end
          job.assignment.epochs = 2 ^ 31
          ffi.C.raise(15)
        end,
        aggregate = function(server)
          reach("aggregate", server)
          if "test" .. server.round == os.getenv("SIGNAL") then cut_test_short() end
          return fedadam.aggregate(server)
        end,
        receive = function(server, report)
          reach("receive", server)
          server.state.m:mul_(0.9)
          server.mean:add(report.delta, report.samples)
        end }]])
    local function words(out, ...)
      return { SCRIPT, "--data", fixture.DATA, "--model", model, "--algorithm", algorithm, "--rounds", "3", "--out",
        folder .. "/" .. out, ... }
    end
    local function attempt(out, ...) return process.dlrun(words(out, ...)) end
    assert.equal(0, attempt("whole").status)
    for _, case in ipairs({ { "assign2", 1, "0" }, { "aggregate2", 2, "0" }, { "receive3", 2, "3600" },
      { "train3", 2, "3600", ranks = not jobs.lacks("dlrun") and 2 }, { "test3", 2, "3600", status = 137 } }) do
      local place, rounds, interval = unpack(case)
      local out, arguments = folder .. "/" .. place, words(place, "--checkpoint_interval", interval)
      if case.ranks then table.insert(arguments, 1, "--nproc_per_node=" .. case.ranks) end
      local stopped = process.run({ "sh", "-c", '"$DLRUN" "$@"; exit $?', "sh", unpack(arguments) },
        { env = { SIGNAL = place } })
      assert.equal(case.status or 75, stopped.status, stopped.stderr)
      assert.equal(1 + rounds, select(2, files.read(out .. "/results.csv"):gsub("\n", "")))
      assert.matches("Resuming after round " .. rounds, attempt(place, "-r").stdout)
      assert.equal(files.read(folder .. "/whole/model.safetensors"), files.read(out .. "/model.safetensors"))
      assert.equal(4, select(2, files.read(out .. "/results.csv"):gsub("\n", "")))
    end
    assert.matches("general.seed was 1 and is now 2", attempt("whole", "-r", "--seed", "2").stderr)
  end)

  it("explains a wrong flag and missing data", function()
    local result = run("--algorithm", "fedfoo")
    assert.equal(2, result.status)
    assert.matches("--algorithm: algorithm.type must be a Lua file or one of fedavg", result.stderr, 1, true)
    result = run("--data", "FashionMNIST", "-b", files.temporary_folder())
    assert.equal(1, result.status)
    assert.matches("/data does not exist; pass --download", result.stderr, 1, true)
  end)
end)
