-- Searches over the scripts that dlrun ships, through the command line, with models that take no time.
local disk = require("lab.disk")
local files = require("spec.support.files")
local json = require("dl.train.json")
local launchers = require("spec.support.jobs")
local process = require("spec.support.process")
local support = require("spec.lab.support")
local system = require("lab.system")

local LR = { type = "log", minval = -3, maxval = -2 }
local MNIST = { script = "mnist.lua", layers = "nn.Flatten(), nn.Linear(784, 10)" }

--- Runs a search to its end, and returns what `describe` says, and the logs.
local function search(shell, case, config)
  local folder = files.temporary_folder()
  files.write(folder .. "/" .. case.script, files.read("scripts/" .. case.script))
  files.write(folder .. "/tiny.lua",
    ("local nn = require('dl').nn; return function(_, shape) return nn.Sequential { %s } end"):format(case.layers))
  config.entrypoint = { case.script, "--model=tiny.lua", unpack(case.flags and case.flags() or {}) }
  files.write(folder .. "/search.yaml", support.config(config))
  local result = shell('"$DLRUN" experiment create search.yaml --follow >&2 && "$DLRUN" experiment describe 1 --json',
    { cwd = folder, env = { DLR_LAB = folder .. "/lab" } })
  assert.equal(0, result.status, result.stderr)
  return json.decode(result.stdout, "describe"), result.stderr
end

--- Two trials train for one unit, and the better goes on to a second.
local function assert_searches(shell, pool, case)
  local hyperparameters = case.hyperparameters or { lr = LR }
  hyperparameters.global_batch_size = 256
  local experiment, log = search(shell, case, { resources = { resource_pool = pool }, hyperparameters = hyperparameters,
    max_restarts = 0, searcher = { name = "adaptive_asha", max_trials = 2, divisor = 2, mode = "aggressive",
      max_length = { [case.unit or "epochs"] = 2 } } })
  local loser, winner = unpack(experiment.trials)
  if loser.rung > winner.rung then loser, winner = winner, loser end
  assert.same({ pool, "COMPLETED", 1, "COMPLETED", 2 },
    { experiment.pool, loser.state, loser.length, winner.state, winner.length }, log)
  assert.is_true(winner.best_value < loser.best_value)
  local best = experiment.best_checkpoint
  assert.same({ winner.id, winner.best_value }, { best.trial_id, best.value })
  assert.is_true(files.exists(("%s/trials/%d/out/model.safetensors"):format(experiment.folder, winner.id)))
end

describe("a search runs over", function()
  for _, case in ipairs({
    MNIST,
    { script = "train_cot.lua", layers = "nn.Conv2d(2, 1, 3)", flags = function()
      local scenes = require("spec.workloads.cot.fixture")
      return { "--maps=none", "--data", scenes.write(scenes.scenes(5)) }
    end },
    { script = "lstm_stocks.lua", layers = "nn.Flatten(), nn.Linear(8, 1)", hyperparameters = { lr = LR, window = 4 } },
    { script = "cifar_large_batch.lua", layers = "nn.Conv2d(3, 8, 2, 16), nn.Flatten(), nn.Linear(32, 10)",
      hyperparameters = { lr = LR, train_images = 512, test_images = 64 } },
    { script = "cifar_fedavg.lua", layers = "nn.Flatten(), nn.Linear(shape[1], 10)", unit = "rounds",
      hyperparameters = { ["set.parameters.optimizer.lr"] = LR },
      flags = function() return { "--data", disk.real_path(require("spec.workloads.federated.fixture").DATA) } end },
  }) do
    it(case.script, function() assert_searches(process.shell, "local", case) end)
  end

  launchers.it("srun", "a cluster", function(cluster) assert_searches(cluster.shell, "slurm", MNIST) end)
end)

describe("a trial with two slots trains data-parallel", function()
  local function assert_two_ranks(shell, pool)
    local _, log = search(shell, MNIST, { resources = { slots_per_trial = 2, resource_pool = pool },
      slurm = { slots_per_node = 1 }, hyperparameters = { global_batch_size = 256 },
      searcher = { name = "single", max_length = { batches = 3 } } })
    assert.matches("%-np 2 .*%-%-batch_size=128 .* of 2 ranks.*step 3: validation loss", log)
  end

  launchers.it("srun", "on two nodes", function(cluster) assert_two_ranks(cluster.shell, "slurm") end)
  if #system.cores() < 2 then return pending("needs two cores") end
  launchers.it("dlrun", "here", function() assert_two_ranks(process.shell, "local") end)
end)
