local dl = require("dl")
local federated = require("workloads.federated")
local files = require("spec.support.files")
local fixture = require("spec.workloads.federated.fixture")
local gpu = require("spec.support.gpu")
local process = require("spec.support.process")
local assert_close = require("spec.support.tensors").assert_close

gpu.describe("federated rounds on a GPU", function()
  local device
  setup(function() device = dl.get_default_device() end)
  teardown(function() dl.set_default_device(device) end)

  it("go on from the CPU's checkpoint as the CPU does", function()
    for _, values in ipairs(fixture.VARIED) do
      local out, weights = files.temporary_folder(), {}
      for _, name in ipairs({ "cpu", "cuda" }) do
        dl.set_default_device(name)
        local task = fixture.task(fixture.PARTIAL, values)
        local server = federated.Server.new(task)
        local state = { server = server, simulation = federated.Simulation.new(task, server) }
        local results = federated.Results.open(task, { out = out, resume = name == "cuda" })
        if not results:restore(state) then
          state.simulation:run_round()
          results:save(state)
        end
        state.simulation:run_round()
        results:close()
        weights[name] = server.weights
      end
      assert.is_true(weights.cuda.is_cuda)
      assert_close(weights.cpu, weights.cuda, values["clients.update_bits"] and 2e-3 or 1e-4)
    end
  end)

  it("give the same bits on one rank and on two", function()
    local function output(ranks)
      local result = process.dlrun({ "-np", ranks, "--device", "cuda", "--deterministic", "-e", [[
        local fixture = require("spec.workloads.federated.fixture")
        local task = fixture.task(fixture.PARTIAL, fixture.VARIED[1], { ["trainer.rounds"] = 2 })
        require("dl").printf("%s", fixture.fingerprint(fixture.simulate(task)))
      ]] }, { env = { DLR_DOUBLE_GPUS = ranks } })
      assert(result.status == 0, result.stderr)
      return result.stdout
    end
    assert.equal(output(1), output(2))
  end)
end)
