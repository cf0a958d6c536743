-- Gradient averaging, with real processes. One job runs all the scenarios of some modules in replicas/.
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")

local BUILT = process.program:gsub("bin/dlrun$", "spec/")

--- Declares a test for each scenario. The job runs when the first is reached; with `gpus`, on so many of the doubles.
local function describe_job(title, launcher, ranks, modules, gpus)
  describe(title, function()
    if gpus and not files.exists(BUILT .. "with-doubles") then return pending("needs the CUDA doubles") end
    local result
    local function outcome(job)
      local command = job.command(ranks, { "spec/parallel/replicas/rank.lua", unpack(modules) })
      local env = { DLR_DEVICE = "cpu" }
      if gpus then
        env = { DLR_DEVICE = "cuda", DLR_DOUBLE_GPUS = gpus, RANKS_SHARE_A_GPU = gpus < ranks and "yes" or nil }
        command = process.quote(BUILT .. "with-doubles") .. " " .. command
      end
      result = result or job.shell("exec " .. command, { env = env, timeout = 300 })
      return result
    end
    for _, name in ipairs(modules) do
      for _, scenario in ipairs(require("spec.parallel.replicas." .. name)) do
        jobs.it(launcher, scenario.title, function(job)
          assert(outcome(job).stdout:find("passed: " .. scenario.title .. "\n", 1, true), result.stderr)
        end)
      end
    end
    jobs.it(launcher, "end well", function(job) assert(outcome(job).status == 0, result.stderr) end)
  end)
end

describe_job("2 replicas", "dlrun", 2, { "gradients", "graphs", "rules", "pytorch", "autograd" })
describe_job("3 replicas", "dlrun", 3, { "gradients", "graphs", "rules", "models" })
describe_job("4 replicas", "dlrun", 4, { "gradients", "graphs" })
describe_job("3 replicas on two hosts", "hosts", 3, { "gradients" })
describe_job("2 replicas on two GPUs", "dlrun", 2, { "gradients", "graphs", "rules", "pytorch" }, 2)
describe_job("2 replicas on one GPU", "dlrun", 2, { "gradients", "rules" }, 1)

describe("replicas that fall out of step", function()
  local START = [[
    local dl = require("dl")
    local model = dl.nn.Sequential { dl.nn.Linear(2, 2), dl.nn.SyncBatchNorm(2) }
    dl.optim.SGD(model, { group = dl.world })
  ]]

  jobs.it("dlrun", "fail when one has more batches", function(job)
    local loop = "for _ = 0, dl.world.rank do model[1](dl.ones({ 2 })):sum():backward() end"
    local result = job.run(2, { "-e", START .. loop })
    assert.equal(1, result.status)
    assert.matches("backward", result.stderr)
    assert.matches("rank 0", result.stderr)
  end)

  jobs.it("dlrun", "name batch norm when only one is training", function(job)
    local result = job.run(2, { "-e", START .. "model:train(dl.world.rank == 0)(dl.ones({ 3, 2 })):sum():backward()" })
    assert.equal(1, result.status)
    assert.matches("sync_batch_norm", result.stderr)
    assert.matches("backward", result.stderr)
  end)
end)

describe("replicas in C", function()
  local program = BUILT .. "parallel_replicas_spec"
  if not files.exists(program) then return pending("needs the C tests to be built") end
  jobs.it("dlrun", "pass their tests on two ranks", function(job)
    local result = job.run(2, { "--exec", program })
    assert(result.status == 0, result.stdout .. result.stderr)
  end)
end)
