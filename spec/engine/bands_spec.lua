-- Steps on tensors large enough to be cut into bands (engine/band.h). plans_spec.lua has random ones.
local dl = require("dl")
local tensors = require("spec.support.tensors")

local CHANNELS, SIDE = 16, 12

local function images(count) return dl.randn({ count, SIDE, SIDE, CHANNELS }):permute({ 0, 3, 1, 2 }) end

describe("bands", function()
  local threads = dl.get_num_threads()
  after_each(function() dl.set_num_threads(threads) end)

  it("hold only a part of what passes between their members", function()
    dl.set_num_threads(1) -- which also frees the arena
    local x = images(400)
    local step = dl.step(function() return dl.avg_pool2d(dl.softmax(dl.max_pool2d(x, 3, 1, 1), 1), SIDE) end)
    collectgarbage()
    local before = dl.stats().bytes_in_use
    local result = step()
    assert.is_true(dl.stats().bytes_in_use - before < x:numel() * 4 / 8)
    tensors.assert_close(dl.avg_pool2d(dl.softmax(dl.max_pool2d(x, 3, 1, 1), 1), SIDE), result, 1e-6)
  end)

  it("lose only what depends on a failure before them", function()
    local x, sound, spoilt = images(40), nil, nil
    local step = dl.step(function(index)
      local picked = x:index_select(0, index)
      sound = dl.keep(dl.softmax(x, 1))
      spoilt = dl.keep(dl.softmax(sound + picked, 1))
    end)
    tensors.assert_raises(function() step(dl.arange(40) + 1) end, "out of range")
    assert.is_true(dl.allclose(dl.softmax(x, 1), sound))
    assert.has_error(function() spoilt:sum():item() end)
  end)

  it("run no member on what a failure has left without values", function()
    dl.set_num_threads(1)
    local x, litter = dl.randn({ 64, 16, 16, 16 }, { dtype = "float64" }), dl.rand(2 ^ 21)
    dl.step(function() return litter:cumsum(0):sum() end)() -- as positions of a pool, these would be far out of range
    local step = dl.step(function(index)
      local picked = x:index_select(0, index):permute({ 0, 3, 1, 2 }):requires_grad_()
      dl.max_pool2d(picked, 2):cumsum(0):sum():backward()
      return picked.grad:tanh()
    end)
    tensors.assert_raises(function() step(dl.arange(64) + 1) end, "out of range")
    assert.equal(64 * 16 * 8 * 8, step(dl.arange(64)):gt(0):sum():item())
  end)
end)
