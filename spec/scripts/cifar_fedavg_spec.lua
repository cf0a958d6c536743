local dl = require("dl")
local files = require("spec.support.files")
local fixture = require("spec.workloads.federated.fixture")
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

  it("stops on SIGTERM, and resumes to the model of an unbroken run", function()
    local folder, model = files.temporary_folder(), linear_model()
    local algorithm = files.write(folder .. "/signalled.lua", [[
      local ffi = require("ffi")
      ffi.cdef("int raise(int);")
      return { assign = function(server) if server.round == 2 and os.getenv("SIGNAL") then ffi.C.raise(15) end end }]])
    local function attempt(out, env, ...)
      return process.dlrun({ SCRIPT, "--data", fixture.DATA, "--model", model, "--algorithm", algorithm,
        "--rounds", "3", "--out", folder .. out, ... }, { env = env })
    end
    assert.equal(0, attempt("/whole").status)
    assert.equal(75, attempt("/broken", { SIGNAL = "1" }).status)
    assert.matches("general.seed was 1 and is now 2", attempt("/broken", nil, "-r", "--seed", "2").stderr)
    assert.matches("Resuming after round 1", attempt("/broken", nil, "-r").stdout)
    assert.equal(files.read(folder .. "/whole/model.safetensors"), files.read(folder .. "/broken/model.safetensors"))
    assert.equal(4, select(2, files.read(folder .. "/broken/results.csv"):gsub("\n", "")))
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
