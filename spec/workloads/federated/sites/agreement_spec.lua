local agreement = require("workloads.federated.sites.agreement")
local fixture = require("spec.workloads.federated.fixture")

describe("a client's settings", function()
  it("may differ from the server's in the rounds, unless its rates depend on them", function()
    local function difference(values)
      return agreement.compare(agreement.settings(fixture.task(values)),
        agreement.settings(fixture.task(values, { ["trainer.rounds"] = 9 })))
    end
    local values = { ["trainer.lr_scheduler"] = "CosineAnnealingLR" }
    assert.is_nil(difference(values))
    values["trainer.global_lr_scheduler"] = true
    assert.matches("trainer.rounds is 9 at the client, but 3 at the server", difference(values), 1, true)
    values["parameters.learning_rate.T_max"] = 100
    assert.is_nil(difference(values))
  end)
end)
