local dl = require("dl")

local TINY = 2 ^ -130 -- a denormal number in float32

describe("denormal numbers", function()
  local threads = dl.get_num_threads()
  setup(function() dl.set_num_threads(3) end)
  teardown(function() dl.set_num_threads(threads) end)

  for mode, wrap in pairs({ eager = function(action) return action end, planned = dl.step }) do
    it("are 0 in " .. mode .. " products on every thread, and stay in the ops between them", function()
      local x, weight = dl.full({ 256, 16, 8, 8 }, TINY), dl.ones(16, 16, 3, 3)
      local small = weight * 2 ^ -80
      local run = wrap(function()
        local doubled = x * 2
        local read = dl.conv2d(doubled, weight, nil, { padding = 1 })
        local made = dl.conv2d(read + 2 ^ -60, small, nil, { padding = 1 })
        return read:amax(), made:amax(), (made + doubled):mul(2):amin()
      end)
      for _ = 1, 3 do
        local read, made, kept = run()
        assert.same({ 0, 0, 4 * TINY }, { read:item(), made:item(), kept:item() })
      end
    end)
  end

  it("are 0 in softmax", function() assert.same({ 0, 1 }, dl.tensor({ -95, 0 }):softmax(0):tolist()) end)

  it("survive copies, conversions, comparisons, printing, float64 and Lua's own arithmetic", function()
    local x = dl.tensor({ TINY })
    assert.equal(0, x:matmul(dl.ones(1)):item())
    assert.equal(TINY, x:clone():double():float():to("bfloat16"):item())
    assert.is_true(x:gt(0):item())
    assert.matches("e%-40", tostring(x))
    local least = tonumber("5e-324")
    assert.is_true(least * 2 > least)
    local wide = dl.tensor({ least }, { dtype = "float64" })
    assert.equal(least, wide:matmul(dl.ones_like(wide)):item())
  end)
end)
