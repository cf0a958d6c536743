local process = require("spec.support.process")

describe("the API", function()
  it("survives arbitrary arguments", function()
    local result = process.dlrun(
      { "spec/bindings/hostile_calls.lua", "1", "40000" },
      { env = { DLR_MEMORY_LIMIT = "64M" } }
    )
    assert.equal("", result.stderr)
    assert.equal(0, result.status)
    assert.is_true(tonumber(result.stdout) > 2000)
  end)
end)
