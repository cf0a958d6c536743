-- Ops with a gradient that is written in Lua, and gradcheck.
local dl = require("dl")
local support = require("spec.autograd.support")
local tensors = require("spec.support.tensors")

local autograd, leaf = dl.autograd, support.leaf
local close, raises = tensors.assert_close, tensors.assert_raises

local function op(forward, backward)
  local class = autograd.Function("Mine")
  class.forward, class.backward = forward, backward
  return class
end

local function double(_, x) return x * 2 end

-- Gives factor * x * w and exp(x), and the position of the largest x.
local Pair = op(function(ctx, x, factor, w)
  local e = x:exp()
  ctx:save_for_backward(x, nil, e)
  ctx.factor, ctx.w = factor, w
  return x * w * factor, e, x:argmax(), "note"
end, function(ctx, dp, de)
  local x, e = ctx.saved_tensors[1], ctx.saved_tensors[3]
  return dp * ctx.w * ctx.factor + de * e, nil, ctx.needs_input_grad[3] and dp * x * ctx.factor or nil
end)

describe("autograd.Function", function()
  it("takes and gives any values, broadcasts, and has second derivatives", function()
    local x, w = leaf({ 0.5, -1, 2 }), leaf({ 3 })
    local product, e, position, note = Pair.apply(x, 2, w)
    assert.same({ "Mine", true, false, "note" }, { product.grad_fn, e.requires_grad, position.requires_grad, note })
    assert.is_true(autograd.gradcheck(Pair.apply, { x, 2, w }))
    assert.is_true(autograd.gradgradcheck(Pair, { x, 2, w }))
    assert.is_true(autograd.gradgradcheck(function(v) return (Pair:apply(v, 2, w:detach())) end, x))
    assert.is_false(dl.no_grad(Pair.apply, x, 2, w).requires_grad)
  end)

  it("links a saved result that is gone to the graph again", function()
    local Exp = op(function(ctx, x)
      ctx.e = x:exp()
      return ctx.e * 1, ctx.e
    end, function(ctx, a, b) return (a + b) * ctx.e end)
    local x = leaf(1)
    local y = dl.scope(function() return (Exp(x)) end)
    close(math.exp(1), autograd.grad(autograd.grad(y, x, { create_graph = true }), x))
  end)

  it("works in steps, and across scopes", function()
    local x, w = leaf({ 0, 1 }), leaf({ 3 })
    local train = dl.step(function() Pair(x, 2, w * 1):sum():backward() end)
    train()
    local built = dl.stats().plans_built
    train()
    train()
    assert.is_true(dl.stats().plans_built <= built + 1)
    dl.scope(function() return Pair(x, 2, w * 1):sum() end):backward()
    close({ 24, 24 }, x.grad)
    close({ 8 }, w.grad)
  end)

  it("copies an input that it returns, and lets its gradient write to what it gets", function()
    local Reverse = op(function(_, x) return x end, function(_, dy) return dy:neg_() end)
    local x = leaf({ 1, -2 })
    local h = x * 1
    local y = Reverse(h):relu_() + h * 10
    y:sum():backward()
    close({ 9, 10 }, x.grad)
    close({ 1, -2 }, h)
  end)

  it("marks results as constant", function()
    local Split = op(function(ctx, x)
      local sign = x:sign()
      ctx:mark_non_differentiable(sign)
      return sign, x * 2
    end, function(_, none, dy) return none or dy * 2 end)
    local x = leaf(3)
    local sign, y = Split(x)
    assert.is_false(sign.requires_grad)
    close(2, autograd.grad(y, x))
  end)

  it("refuses a second derivative that could be wrong", function()
    local Sine = op(function(ctx, x)
      ctx:save_for_backward(x:cos())
      return x:sin()
    end, function(ctx, dy) return dy * ctx.saved_tensors[1] end)
    local x = leaf(1)
    local slope = autograd.grad(Sine(x), x, { create_graph = true })
    close(math.cos(1), slope)
    raises(function() (slope + x):backward() end, "Mine has no second derivative")
    assert.is_nil(x.grad)
    local w = leaf(2)
    close(slope, autograd.grad(slope * w, w))
    Sine.once_differentiable = false
    raises(function() autograd.gradgradcheck(Sine, x) end, "gradgradcheck: the derivative of element 0", "inputs[1]")
  end)

  it("refuses it also if the constant hides in a list or comes from a pass of its own", function()
    local Listed = op(function(ctx, x)
      ctx.slopes = { { x:cos() } }
      return x:sin()
    end, function(ctx, dy) return dy * ctx.slopes[1][1] end)
    local x = leaf({ 1 })
    for name, y in pairs({ Mine = Listed(x), Recompute = support.Recompute(dl.nn.Tanh(), x) }) do
      local slope = autograd.grad(y, x, { create_graph = true })
      raises(function() autograd.grad(slope * x, x) end, name .. " has no second derivative")
    end
  end)

  it("may run backward passes of its own", function()
    local model = dl.nn.Sequential { dl.nn.Linear(2, 3), dl.nn.Tanh() }:double()
    local x = leaf({ { 1, 2 } })
    local all = { x, unpack(model:parameters()) }
    local expected = autograd.grad(model(x):sum(), all)
    local Inner = op(support.Recompute.forward, function(ctx, dy)
      local input = ctx.saved_tensors[1]:detach():requires_grad_()
      dl.enable_grad(ctx.module, input):backward(dy)
      return nil, input.grad
    end)
    for _, run in ipairs({
      function() return support.Recompute(model, unpack(all)) end,
      function() return Inner(model, x) end,
    }) do
      dl.step(function() run():sum():backward() end)()
      for index, tensor in ipairs(all) do
        close(expected[index], tensor.grad, 1e-12)
        tensor.grad = nil
      end
    end
    dl.optim.SGD(model, { lr = 1 })
    raises(function() Inner(model, x):sum():backward({ count = 1 }) end, "counted samples", "inputs of the op")
  end)

  it("shares nodes with the pass around it, and nests only so deep", function()
    local x = leaf(2)
    local h = x * x
    local Shared = op(double, function(_, dy)
      dl.enable_grad(function() (h * 10):backward() end)
      return dy * 2
    end)
    local y = Shared(h) + h
    y:backward()
    close(4 * 13, x.grad)
    support.assert_leaves_nothing(function()
      local Endless
      Endless = op(double, function() dl.enable_grad(Endless, x):backward() end)
      raises(function() Endless(x):backward() end, "at most 50 deep")
    end)
  end)

  it("names each mistake, and leaves nothing behind", function()
    local function backward_with(gradient) return function(x) op(double, gradient)(x * 1):sum():backward() end end
    for _, case in ipairs({
      { backward_with(function() error("mine") end), "custom_spec.lua:", "mine" },
      { backward_with(function() end), "Mine.backward: expected a gradient or nil for each of forward's 1" },
      { backward_with(function(_, dy) return dy, dy end), "got 2 values" },
      { backward_with(function() return 1 end), "expected a tensor or nil for argument 1, got 1" },
      { backward_with(function(_, dy) return dy:sum() end), "Mine gave float64 [] as the gradient of float64 [2]" },
      { backward_with(function(_, dy) return dy:to("int64") end), "Mine gave int64 [2]" },
      { backward_with(function(ctx) ctx:save_for_backward() end), "call it in forward" },
      { backward_with(function() dl.optim.SGD({ leaf(1) }, { lr = 1 }) end), "inside a gradient or a hook" },
      { coroutine.wrap(backward_with(function() coroutine.yield() end)), "yield" },
      { function(x) op(double)(x) end, "Mine has no backward" },
      { function(x) op(function(_, v) return v:mul_(2) end, print)(x * 1) end, "wrote in place to argument 1" },
      { function(x) op(double, print)({ x }) end, "argument 1 is a list" },
      { function(x) op(function(_, v) return { v * 2 } end, print)(x) end, "returned a list" },
      { function(x) select(2, Pair(x, 1, x)):mul_(2):sum():backward() end, "that Mine saved", "changed in place" },
      { function(x)
        local y = Pair(x * 1, 1, x):sum()
        x:detach():zero_() -- which Pair has in a field
        y:backward()
      end, "changed in place" },
      { function(x)
        local y = Pair(x, 1, x):sum()
        y:backward()
        y:backward()
      end, "already freed" },
    }) do
      support.assert_leaves_nothing(function()
        raises(function() case[1](leaf({ 1, 2 })) end, unpack(case, 2))
        case[1] = nil
      end)
    end
  end)

  it("keeps its context as long as the graph needs it, and no longer", function()
    local contexts = setmetatable({}, { __mode = "k" })
    local Noted = op(function(ctx, x)
      contexts[ctx], ctx.input, ctx.list = true, x, { x * 2 }
      return x * 2
    end, function(ctx, dy) return dy * ctx.list[1] / ctx.input end)
    local function alive()
      support.assert_leaves_nothing(function() end)
      return next(contexts) ~= nil
    end
    local x = leaf(3)
    local y = Noted(Noted(x))
    y:backward({ retain_graph = true })
    assert.is_true(alive())
    y:backward()
    assert.is_false(alive())
    close(8, x.grad)
    support.assert_leaves_nothing(function() Noted(Noted(Noted(x))) end)
    assert.is_false(alive())
  end)
end)

describe("gradcheck", function()
  it("finds a wrong gradient, and changes nothing", function()
    local Wrong = op(double, function(_, dy) return dy * dl.tensor({ 2, 3 }) end)
    local x = leaf({ 1, 2 })
    raises(function() autograd.gradcheck(Wrong.apply, x) end,
      "element 1 of the results by element 1 of inputs[1] is 3, but finite differences give 2")
    assert.is_false(autograd.gradcheck(Wrong.apply, { x }, { raise_exception = false }))
    assert.is_false(autograd.gradcheck(function(v) return v:detach() end, x, { raise_exception = false }))
    assert.is_nil(x.grad)
    assert.same({ 1, 2 }, x:tolist())
  end)

  it("refuses what it cannot check", function()
    raises(function() autograd.gradcheck(dl.exp, dl.ones({ 1 }):requires_grad_()) end, "make it float64")
    raises(function() autograd.gradcheck(dl.exp, dl.ones({ 1 })) end, "requires a gradient")
    raises(function() autograd.gradcheck(dl.argmax, leaf({ 1 })) end, "no floating-point tensor")
    raises(function() autograd.gradcheck(dl.exp, dl.ones({ 4000 }):double():requires_grad_()) end, "past the limit")
  end)
end)
