local dl = require("dl")
local programs = require("spec.support.programs")
local tensors = require("spec.support.tensors")
local close, raises = tensors.assert_close, tensors.assert_raises

local function leaf(values) return dl.tensor(values, { requires_grad = true }) end

describe("autograd", function()
  it("accumulates until the gradient is cleared", function()
    local x = leaf({ 1, 2 })
    for _ = 1, 2 do
      (x * x):sum():backward()
    end
    close({ 4, 8 }, x.grad)
    x.grad = nil
    x:backward(dl.tensor({ 5, 6 }))
    close({ 5, 6 }, x.grad)
  end)

  it("gives each leaf a gradient of its own", function()
    local a, b, upstream = leaf({ 1, 2 }), leaf({ 3, 4 }), dl.ones(2);
    (a + b):backward(upstream)
    a.grad:mul_(5)
    close({ 1, 1 }, b.grad)
    close({ 1, 1 }, upstream)
  end)

  it("stops at no_grad, detach and frozen parameters", function()
    local x, frozen = leaf({ 2 }), leaf({ 3 }):requires_grad_(false)
    local constant = dl.no_grad(function() return x * x end);
    (x * constant + x:detach() * frozen):backward()
    close({ 4 }, x.grad)
    assert.is_nil(frozen.grad)
    raises(function() constant:backward() end, "does not require a gradient")
    assert.is_false(pcall(dl.no_grad, error))
    assert.is_true(dl.is_grad_enabled())
  end)

  it("refuses a freed graph, unless it was retained", function()
    local x = leaf({ 3 })
    local y = x * x
    y:backward({ retain_graph = true })
    y:backward()
    raises(function() (y + x):backward() end, "already freed", "retain_graph")
    close({ 12 }, x.grad)
  end)

  it("lets a view of a parameter serve many passes", function()
    local x = leaf({ { 1, 2 } })
    local row = x:t():select(1, 0)
    for _ = 1, 2 do
      (row * row):sum():backward()
    end
    close({ { 4, 8 } }, x.grad)
  end)

  it("refuses a saved tensor that was changed, through any alias, and changes no gradient", function()
    for _, change in ipairs({
      function(y) y:add_(1) end,
      function(y) y:detach():zero_() end,
      function(y) dl.no_grad(y.copy_, y:narrow(0, 0, 1), 2) end,
    }) do
      local x = leaf({ 1, 2 })
      local y = x:exp()
      local loss = y:sum() + x:sum()
      change(y)
      raises(function() loss:backward() end, "exp", "changed in place")
      assert.is_nil(x.grad)
    end
  end)

  it("refuses to write to a leaf while tracking", function()
    local x = leaf({ 1, 2 })
    raises(function() x:add_(1) end, "no_grad")
    raises(function() x:select(0, 0):zero_() end, "no_grad")
    local hidden = dl.no_grad(x.narrow, x * 1, 0, 0, 1)
    raises(function() hidden:mul_(2) end, "take the view again")
  end)

  it("lets an earlier view see a later write to its base", function()
    local x, buffer = leaf({ 1, 2 }), dl.zeros(4)
    local middle = buffer:narrow(0, 1, 2)
    buffer:narrow(0, 0, 2):copy_(x * x);
    (middle * 10):sum():backward()
    close({ 0, 40 }, x.grad)
  end)

  it("makes a reshaped tensor into a parameter that can be updated", function()
    local source = dl.ones(4)
    local weight = source:reshape({ 2, 2 }):requires_grad_()
    dl.no_grad(weight.add_, weight, 1)
    close({ { 2, 2 }, { 2, 2 } }, weight)
    close({ 1, 1, 1, 1 }, source)
  end)

  it("keeps earlier views of such a parameter out of its graph", function()
    local weight = dl.ones(4000):narrow(0, 3996, 4):reshape({ 2, 2 }):detach()
    local row, scale = weight:select(0, 1), leaf({ 3 })
    weight:requires_grad_():requires_grad_(false):mul_(scale)
    assert.is_false(row.requires_grad);
    (row:sum() + weight:sum()):backward()
    close({ 4 }, scale.grad)
  end)

  it("sums the gradients of many slices into one tensor", function()
    local x = dl.ones({ 200, 1000 }):requires_grad_()
    local function backward()
      local y, loss = x * 2, 0
      for row = 0, 199 do
        loss = loss + y:select(0, row):sum() * row
      end
      local before = dl.stats().kernels_run;
      (loss + y:sum()):backward()
      return dl.stats().kernels_run - before
    end
    assert.is_true(backward() < 200 * 2 + 10) -- a product and a sum in place for each row
    close(dl.arange(1, 201) * 2, x.grad:select(1, 999), 0)
  end)

  it("walks and frees a very deep graph", function()
    local x = leaf({ 1 })
    dl.scope(function()
      local y = x
      for _ = 1, 100000 do
        y = y + x
      end
      y:backward({ retain_graph = true })
    end)
    close({ 100001 }, x.grad, 0)
  end)

  it("either refuses or agrees with finite differences, on random programs with views and writes", function()
    local checked = 0
    for seed = 1, 300 do
      local program = programs.random(seed)
      dl.manual_seed(seed)
      local x, direction = dl.randn({ 4, 4 }):double():requires_grad_(), dl.randn({ 4, 4 }):double()
      local ok, problem = pcall(function() program(x):backward() end)
      if ok then
        local function at(shift) return program(x:detach() + direction * shift):item() end
        local slope = x.grad and (x.grad * direction):sum():item() or 0
        close((at(1e-6) - at(-1e-6)) / 2e-6, slope, 1e-5)
        checked = checked + 1
      else
        assert.matches("changed in place", problem)
      end
    end
    assert.is_true(checked > 150)
  end)
end)
