local process = require("spec.support.process")

local function output_of(code, limit)
  local result = process.dlrun({ "-e", code }, { env = { DLR_MEMORY_LIMIT = limit } })
  assert.equal("", result.stderr)
  return result.stdout
end

describe("memory", function()
  it("stays bounded in a loop that drops tensors, with no collectgarbage", function()
    local peak = output_of([[
      for _ = 1, 300 do local x = dl.zeros({ 1024, 1024 }) end
      local step = dl.step(function() return dl.zeros({ 1024, 1024 }) end)
      dl.scope(function() for _ = 1, 300 do step() end end)
      print(dl.stats().bytes_peak + dl.stats().bytes_cached)]])
    assert.is_true(tonumber(peak) < 100e6)
  end)

  it("stays bounded when sizes keep changing", function()
    local held = output_of([[
      for size = 1, 200 do local x = dl.zeros({ size, 20000 }) end
      print(dl.stats().bytes_in_use + dl.stats().bytes_cached)]])
    assert.is_true(tonumber(held) < 150e6)
  end)

  it(
    "is collected before it is reported as exhausted: in ops, backward passes and steps",
    function()
      assert.equal(
        "240\t0\n",
        output_of(
          [[
      local w = dl.ones(2 ^ 18):requires_grad_()
      local function train() (w * w * w):sum():backward() end
      local planned = dl.step(train)
      for i = 1, 40 do
        for _ = 1, i % 11 do dl.zeros(2 ^ 18) end
        train()
        for _ = 1, i % 7 do dl.zeros(2 ^ 18) end
        planned()
      end
      print(w.grad:max():item(), w.grad:std():item())]],
          "12M"
        )
      )
    end
  )

  it("says what was asked when it runs out, and work goes on", function()
    local output = output_of(
      [[
      local kept = {}
      print(select(2, pcall(function() for i = 1, 20 do kept[i] = dl.zeros(2 ^ 18) end end)))
      print(select(2, pcall(dl.step(function() return dl.ones(2 ^ 20):exp():sum() end))))
      kept = nil
      print(dl.ones(2 ^ 20):sum():item())]],
      "8M"
    )
    assert.matches("zeros: out of memory on cpu: asked for 1.05 MB with 8.39 MB in use", output, 1, true)
    assert.matches("step: out of memory", output, 1, true)
    assert.matches("\n1048576\n$", output)
  end)
end)
