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

  it("is collected for a number too, when garbage fills it to the last byte", function()
    local code = [[
      local x = dl.ones(2 ^ 20)
      for _, add in ipairs({ function() return x + 1 end, function() return x:add(x, 2) end }) do
        for _ = 1, 8 do
          while dl.stats().bytes_in_use < 2 ^ 24 - 2 ^ 21 do x:exp() end
          io.write(add():max():item())
        end
      end]]
    assert.equal("2222222233333333", output_of(code, "16M"))
  end)

  it("gets back what a failed op had taken", function()
    local code = "local x = dl.ones(2 ^ 20) print((pcall(x.var, x)), dl.ones(2 ^ 20):sum():item())"
    assert.equal("false\t1048576\n", output_of(code, "10M"))
  end)

  it("is freed along a chain of gradients of any length", function()
    local code = [[
      dl.scope(function()
        local last = dl.zeros(1)
        for _ = 1, 400000 do last.grad = dl.zeros(1) last = last.grad end
      end)
      collectgarbage()
      dl.zeros(0)
      print(dl.stats().bytes_in_use)]]
    assert.equal("0\n", output_of(code, "1G"))
  end)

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
