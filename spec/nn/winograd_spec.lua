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

  it("takes wide windows and conv1d along one axis, within its bound, eagerly and in a step", function()
    dl.manual_seed(3)
    for _, case in ipairs({
      { dl.conv2d, { 64, 2, 10, 10 }, { 100, 2, 5, 5 }, 0 },
      { dl.conv2d, { 6, 24, 13, 11 }, { 20, 24, 5, 4 }, 2 },
      { dl.conv1d, { 8, 40, 101 }, { 48, 40, 5 }, 2 },
    }) do
      local images, filters = dl.randn(case[2], { device = "cpu" }), dl.randn(case[3], { device = "cpu" })
      local function results(dtype)
        local a, b = images:to(dtype):detach():requires_grad_(), filters:to(dtype):detach():requires_grad_()
        local y = case[1](a, b, { padding = case[4] })
        y:square():sum():backward()
        return { y:detach(), a.grad, b.grad }
      end
      dl.set_winograd_enabled(false)
      local exact, direct = results("float64"), results("float32")
      dl.set_winograd_enabled(true)
      for _, run in ipairs({ results, dl.step(results) }) do
        local found = run("float32")
        assert.is_false(found[1]:equal(direct[1]))
        for index, expected in ipairs(exact) do
          assert.is_true((found[index] - expected):abs():max():item() < 1e-4 * expected:square():mean():sqrt():item())
        end
      end
    end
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
