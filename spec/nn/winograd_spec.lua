local dl = require("dl")
local process = require("spec.support.process")

describe("Winograd's algorithm", function()
  local x, weight

  ---A NaN makes 3×3 results NaN in a direct convolution, and more if it spreads through its tiles.
  local function count_nans() return dl.conv2d(x, weight, { padding = 1 }):isnan():sum() end

  setup(function()
    x, weight = dl.ones({ 2, 32, 16, 16 }, { device = "cpu" }), dl.ones({ 32, 32, 3, 3 }, { device = "cpu" })
    x:select(0, 0):select(0, 0):select(0, 5):select(0, 5):fill_(0 / 0)
  end)

  after_each(function() dl.set_winograd_enabled(true) end)

  it("keeps a NaN within its tiles, and never loses one", function()
    x = x:clone()
    x:select(0, 1):select(0, 3):select(0, 0):select(0, 0):fill_(math.huge)
    finally(function() x:select(0, 1):fill_(1) end)
    local spread = dl.conv2d(x, weight, { padding = 1 }):isfinite():logical_not()
    dl.set_winograd_enabled(false)
    local direct = dl.conv2d(x, weight, { padding = 1 }):isfinite():logical_not()
    assert.equal(32 * (9 + 4), direct:sum():item())
    assert.equal(32 * (9 + 4), direct:logical_and(spread):sum():item())
    assert.equal(0, spread:narrow(2, 11, 5):sum():item() + spread:narrow(3, 11, 5):sum():item())
  end)

  it("is turned off and on, also under a planned step", function()
    local step = dl.step(count_nans)
    for _, enabled in ipairs({ true, false, true }) do
      dl.set_winograd_enabled(enabled)
      assert.equal(enabled, dl.is_winograd_enabled())
      for _, run in ipairs({ count_nans, step, step }) do assert.equal(enabled, run():item() > 32 * 9) end
    end
  end)

  it("is turned off within a step for what follows", function()
    local before, after = dl.step(function()
      local first = count_nans()
      dl.set_winograd_enabled(false)
      return first, count_nans()
    end)()
    assert.is_true(before:item() > 32 * 9)
    assert.equal(32 * 9, after:item())
  end)

  it("is turned off by DLR_WINOGRAD=0", function()
    for value, expected in pairs({ ["0"] = "false\n", ["1"] = "true\n" }) do
      local result = process.dlrun({ "-e", "print(dl.is_winograd_enabled())" }, { env = { DLR_WINOGRAD = value } })
      assert.equal(expected, result.stdout)
    end
  end)
end)
