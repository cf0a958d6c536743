local dl = require("dl")
local raises = require("spec.support.tensors").assert_raises

local function kernels(action, ...)
  local before = dl.stats().kernels_run
  action(...)
  return dl.stats().kernels_run - before
end

local function gelu(x) return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x * x * x)):tanh()) end

describe("a chain of element-wise ops in a step", function()
  it("is one kernel, and its gradient few, with the bits of eager mode", function()
    local x, dy = dl.randn({ 33, 65 }):requires_grad_(), dl.randn({ 33, 65 })
    assert.equal(1, kernels(dl.step(gelu), x:detach()))
    local function gradient()
      x.grad = nil
      gelu(x):backward(dy)
      return x.grad
    end
    assert.same(gradient():tolist(), dl.step(gradient)():tolist())
    assert.is_true(kernels(dl.step(gradient)) * 6 <= kernels(gradient))
  end)

  it("is all that a composed activation needs, and one more for its gradient", function()
    local x, dy = dl.randn({ 33, 65 }):requires_grad_(), dl.randn({ 33, 65 })
    for _, name in ipairs({ "relu6", "hardtanh", "hardsigmoid", "hardswish", "mish" }) do
      assert.equal(1, kernels(dl.step(dl[name]), x:detach()), name)
      x.grad = nil
      assert.is_true(kernels(dl.step(function() dl[name](x):backward(dy) end)) <= 2, name)
    end
  end)

  it("updates state in place, with each replay's numbers", function()
    local function adam(w, m, v, g, t)
      m:mul_(0.9):add_(0.1 * g)
      v:mul_(0.999):add_(0.001 * g * g)
      w:sub_(0.01 * (m / (1 - 0.9 ^ t)) / ((v / (1 - 0.999 ^ t)):sqrt() + 1e-8))
    end
    local step, eager, planned = dl.step(adam), {}, {}
    for i = 1, 3 do
      eager[i], planned[i] = dl.ones({ 7, 5 }), dl.ones({ 7, 5 })
    end
    local plans = dl.stats().plans_built
    for t = 1, 4 do
      local g = dl.randn({ 7, 5 })
      adam(eager[1], eager[2], eager[3], g, t)
      assert.equal(1, kernels(step, planned[1], planned[2], planned[3], g, t))
    end
    assert.equal(plans + 1, dl.stats().plans_built)
    for i = 1, 3 do
      assert.same(eager[i]:tolist(), planned[i]:tolist())
    end
  end)

  it("reaches past unrelated instructions, and takes broadcast inputs", function()
    local x, w, bias = dl.randn({ 8, 8 }), dl.randn({ 8, 8 }), dl.randn({ 8 })
    local step = dl.step(function()
      local gate = (x + bias):sigmoid()
      return gate * x:matmul(w):tanh(), gate
    end)
    assert.equal(2, kernels(step))
  end)

  it("does not take views of one storage to be the same because they once were", function()
    local data = dl.zeros({ 2, 3 })
    local step = dl.step(function(i, j)
      data:select(0, i):add_(1)
      return data:select(0, j) * 2
    end)
    assert.same({ 2, 2, 2 }, step(0, 0):tolist())
    assert.same({ 0, 0, 0 }, step(0, 1):tolist())
  end)

  it("does not lose a kept result with a failure that it does not depend on", function()
    local rows, waves = dl.randn({ 10, 16 }), nil
    local function make_waves() return dl.arange(64):view({ 4, 16 }):to(rows):sin() end
    local step = dl.step(function(index)
      local picked = rows:index_select(0, index)
      waves = waves or dl.keep(make_waves())
      return picked + waves
    end)
    assert.has_error(function() step(dl.arange(4) + 8) end)
    assert.is_true(step(dl.arange(4)):equal(rows:narrow(0, 0, 4) + make_waves()))
  end)

  it("loses a kept result that a failure has left half made", function()
    local rows, state, sum = dl.randn({ 10, 16 }), dl.zeros({ 4, 16 }), nil
    local step = dl.step(function(index)
      local picked = rows:index_select(0, index)
      sum = dl.keep(state:cumsum(0))
      state:sub_(sum:add_(picked))
    end)
    assert.has_error(function() step(dl.arange(4) + 8) end)
    assert.has_error(function() sum:tolist() end)
    assert.is_true(state:equal(dl.zeros({ 4, 16 })))
  end)

  it("makes the writes before a failure and none after it", function()
    local failures = {
      ["division by zero"] = function() return dl.ones({ 3 }):long():floor_divide(dl.zeros({ 3 }):long()) end,
      ["out of range"] = function() return dl.ones({ 3 }):index_select(0, dl.tensor({ 0, 1, 7 }):long()) end,
    }
    for _, text in ipairs({ "division by zero", "out of range" }) do
      local state = dl.ones({ 3 })
      local step = dl.step(function()
        state:mul_(2):add_(1)
        local result = failures[text]()
        state:mul_(5)
        return result
      end)
      raises(step, text)
      assert.same({ 3, 3, 3 }, state:tolist())
    end
  end)
end)
