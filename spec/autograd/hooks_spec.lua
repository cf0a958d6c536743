local dl = require("dl")
local support = require("spec.autograd.support")
local tensors = require("spec.support.tensors")

local nn, leaf = dl.nn, support.leaf
local close, raises = tensors.assert_close, tensors.assert_raises

describe("a tensor's hook", function()
  it("sees the whole gradient once, and may replace it, oldest first", function()
    local x, seen = leaf({ 1, 2 }), {}
    local h = x * 3
    h:register_hook(function(g) return g + 1 end)
    h:register_hook(function(g) return g * 2 end)
    local handle = x:register_hook(function(g) seen[#seen + 1] = g end)
    local y = h:sum() + h:select(0, 0) + x:select(0, 1) + x:sum()
    y:backward()
    assert.equal(1, #seen)
    close({ 19, 14 }, x.grad)
    x:sum():backward()
    close({ { 19, 14 }, { 1, 1 } }, dl.stack(seen))
    handle:remove()
    handle:remove()
    x:sum():backward()
    assert.equal(2, #seen)
    close({ 21, 16 }, x.grad)
  end)

  it("may write to its gradient without harm to other branches", function()
    local a, b = leaf({ 1, 2 }), leaf({ 1, 2 })
    a:register_hook(function(g) g:mul_(5) end)
    local y = (a + b) * dl.tensor({ 1, 2 })
    y:sum():backward()
    close({ { 5, 10 }, { 1, 2 } }, dl.stack({ a.grad, b.grad }))
  end)

  it("runs in steps, in autograd.grad and under create_graph", function()
    local x = leaf({ 1, 2 })
    x:register_hook(function(g) return g * g end)
    dl.step(function() x:square():sum():backward() end)()
    close({ 4, 16 }, x.grad)
    local slope = dl.autograd.grad(x:square():sum(), x, { create_graph = true })
    close({ 64, 256 }, dl.autograd.grad(slope:sum(), x))
  end)

  it("follows a parameter to another type", function()
    local layer, calls = nn.Linear(1, 1), 0
    local handle = layer.weight:register_hook(function() calls = calls + 1 end)
    layer:double()(leaf({ 1 })):backward()
    handle:remove()
    layer(leaf({ 1 })):backward()
    assert.equal(1, calls)
  end)

  it("may remove and add hooks", function()
    local x, calls = leaf(1), 0
    local handle
    local function renew()
      calls = calls + 1
      handle:remove()
      handle = x:register_hook(renew)
    end
    handle = x:register_hook(renew)
    x:backward()
    x:backward()
    handle:remove()
    assert.equal(2, calls)
  end)

  it("that fails leaves everything usable", function()
    support.assert_leaves_nothing(function()
      local x = leaf({ 1, 2 })
      for _, case in ipairs({
        { function() error("mine") end, "mine" },
        { function() return 2 end, "a tensor or nothing, got 2" },
        { function(g) return g:sum() end, "a hook gave float64 [] as the gradient of float64 [2]" },
      }) do
        local handle = x:register_hook(case[1])
        raises(dl.step(function() x:exp():sum():backward({ count = 2 }) end), case[2])
        handle:remove()
      end
      x:sum():backward()
      close({ 1, 1 }, x.grad)
      raises(function() x:detach():register_hook(print) end, "does not require a gradient")
      raises(function() x:register_hook(3) end, "expected a function")
    end)
  end)

  it("goes with its leaf or its graph, even if it refers to the tensor", function()
    support.assert_leaves_nothing(function()
      local x, weight = leaf({ 1, 2 }), dl.ones({ 2 })
      x:register_hook(function(g) return g * weight end)
      x:exp():register_hook(function(g) return g * weight end)
      local loss = x:exp():mean()
      loss:register_hook(function(g) return g * loss:detach() end)
      loss:backward()
    end)
  end)
end)

describe("retain_grad", function()
  it("keeps the gradient of a tensor that is no leaf, after its hooks and through writes", function()
    local x = leaf({ 1, 2 })
    local h = x + 1
    h:retain_grad()
    h:mul_(2)
    h:register_hook(function(g) return g + 1 end)
    assert.same({ true, false }, { h.retains_grad, x.retains_grad })
    h:square():sum():backward({ retain_graph = true })
    close({ 9, 13 }, h.grad)
    h:sum():backward()
    close({ { 11, 15 }, { 22, 30 } }, dl.stack({ h.grad, x.grad }))
  end)

  it("works in a step, and for a tensor that is gone", function()
    local x = leaf({ 1, 2 })
    local function forward()
      local h = x + 1
      h:retain_grad()
      return h:square():sum(), h
    end
    close({ 4, 6 }, dl.step(function()
      local loss, h = forward()
      loss:backward()
      return h
    end)().grad)
    dl.scope(function() return (forward()) end):backward()
    close({ 8, 12 }, x.grad)
  end)
end)

describe("a module's hook", function()
  local Both = nn.module("Both")
  function Both:forward(a, b) return a * b, a + b end -- luacheck: ignore 212

  it("sees and replaces inputs and outputs", function()
    local model, seen = nn.Sequential { nn.ReLU() }, nil
    local before = model[1]:register_forward_pre_hook(function(_, inputs) return -inputs[1] end)
    local after = model[1]:register_forward_hook(function(module, inputs, output)
      seen = { module == model[1], inputs[1]:tolist(), output:tolist() }
      return output + 1
    end)
    close({ 1, 3 }, model(leaf({ 1, -2 })))
    assert.same({ true, { -1, 2 }, { 0, 2 } }, seen)
    local copy = nn.deepcopy(model)
    before:remove()
    after:remove()
    close({ 1, 3 }, copy(leaf({ 1, -2 })))
    close({ 1, 0 }, model(leaf({ 1, -2 })))

    local both = Both()
    both:register_forward_pre_hook(function(_, inputs) return { inputs[1], 10 } end)
    both:register_forward_hook(function(_, _, outputs) return { outputs[2], outputs[1] } end)
    assert.same({ 12, 20 }, { both(2, 3) })
    raises(function() both:register_forward_hook() end, "expected a function")
  end)

  it("sees and replaces gradients", function()
    support.assert_leaves_nothing(function()
      local both, a, b, seen = Both(), leaf(2), leaf(3), nil
      both:register_full_backward_pre_hook(function(_, grad_output) return { grad_output[1] * 10, grad_output[2] } end)
      both:register_full_backward_hook(function(_, grad_input, grad_output)
        seen = dl.stack({ grad_input[1], grad_input[2], grad_output[1], grad_output[2] }):tolist()
        return { -grad_input[1], grad_input[2] }
      end)
      dl.step(function()
        local product, sum = both(a, b)
        product:relu_():add(sum * 2):backward()
      end)()
      assert.same({ 32, 22, 10, 2 }, seen)
      assert.same({ -32, 22 }, { a.grad:item(), b.grad:item() })
    end)
  end)

  it("is called for a first layer too, whose input has no gradient", function()
    local layer, seen = nn.Linear(1, 2), nil
    layer:register_full_backward_hook(function(_, grad_input, grad_output)
      seen = { grad_input[1] == nil, grad_output[1]:tolist() }
    end)
    layer(dl.ones({ 1 })):sum():backward()
    assert.same({ true, { 1, 1 } }, seen)
  end)
end)
