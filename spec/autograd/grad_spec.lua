-- dl.autograd.grad and create_graph. spec/pytorch checks every op's second derivative.
local dl = require("dl")
local leaf = require("spec.autograd.support").leaf
local tensors = require("spec.support.tensors")

local grad, close, raises = dl.autograd.grad, tensors.assert_close, tensors.assert_raises

describe("autograd.grad", function()
  it("gives a tensor for a tensor and a list for a list, and leaves .grad alone", function()
    local x, w = leaf({ 1, 2 }), leaf({ 3, 4 })
    close({ 3, 4 }, grad((x * w):sum(), x))
    local gradients = grad((x * w):sum(), { w, x, w })
    close({ { 1, 2 }, { 3, 4 }, { 1, 2 } }, dl.stack(gradients))
    gradients[1]:zero_()
    close({ 1, 2 }, gradients[3])
    assert.is_nil(x.grad)
    assert.is_nil(w.grad)
    assert.is_false(gradients[2].requires_grad)
  end)

  it("takes several outputs, and inputs that are no leaves or are outputs themselves", function()
    local x = leaf({ 1, 2 })
    local h = x * x
    local y = h:select(0, 1) * 3
    local gradients = grad({ y, h, x }, { h, x, y }, { dl.ones({}), dl.tensor({ 1, 10 }), dl.ones({ 2 }) })
    close({ 1, 13 }, gradients[1])
    close({ 3, 53 }, gradients[2])
    close(1, gradients[3])
  end)

  it("does only the work that the inputs need", function()
    local x, w = leaf({ 1, 2 }), leaf({ 3, 4 })
    local h = x:exp()
    local function kernels(inputs)
      local y, before = (h * w):sum(), dl.stats().kernels_run
      grad(y, inputs)
      return dl.stats().kernels_run - before
    end
    assert.is_true(kernels({ h }) < kernels({ h, w }))
    h:sum():backward() -- that part of the graph was not freed
    local later = h * 2
    close({ 3, 4 }, grad((later * w):sum(), later))
    raises(function() grad((h * w):sum(), x) end, "already freed at exp")
  end)

  it("tells an unused input from one whose gradient is zero", function()
    local x, unused = leaf({ 1, -2 }), leaf({ 5 })
    raises(function() grad(x:sum(), { x, unused }) end, "do not depend on inputs[2]", "allow_unused")
    assert.is_nil(grad(x:sum(), { x, unused }, { allow_unused = true })[2])
    close({ 0 }, grad(x:sum(), unused, { materialize_grads = true }))
    close({ 0, 0 }, grad(grad(x:relu():sum(), x, { create_graph = true }):sum(), x))
  end)

  it("refuses bad arguments", function()
    local x = leaf({ 1, 2 })
    raises(function() grad(x * 2, x) end, "grad: expected one element")
    raises(function() grad(x:sum(), dl.ones({ 2 })) end, "does not require a gradient")
    raises(function() grad(x:sum(), {}) end, "grad: inputs: expected a tensor or a list")
    raises(function() grad(x:sum(), { x, 3 }) end, "grad: inputs: expected a tensor, got 3")
    raises(function() grad(x * 2, x, dl.ones({ 3 })) end, "the gradient has the shape [3]")
    raises(function() grad(x * 2, x, { x, x }) end, "at most 1 gradients")
    raises(function() x:sum():backward({ create_graph = true, count = 2 }) end, "count cannot be given")
    raises(function() return dl.autograd.grads end, "did you mean 'grad'")
  end)

  it("has a sibling that adds several tensors' gradients to the leaves", function()
    local x = leaf({ 1, 2 })
    local h = x * x
    dl.autograd.backward({ h:sum(), h }, { dl.ones({}), dl.tensor({ 1, 2 }) })
    close({ 4, 12 }, x.grad)
  end)
end)

describe("create_graph", function()
  it("works to any order", function()
    local x = leaf(0.5)
    local y = (x * 2):sin()
    for _ = 1, 4 do
      y = grad(y, x, { create_graph = true })
    end
    close(16 * math.sin(1), y, 1e-12)
  end)

  it("gives third derivatives of the ops whose gradients have a second form", function()
    dl.manual_seed(1)
    local x = dl.randn({ 2, 2, 2, 2 }, { dtype = "float64", requires_grad = true })
    local lstm = dl.nn.LSTM(2, 2):double()
    for _, action in ipairs({
      function(v) return dl.conv_transpose2d(dl.conv2d(v, v, nil, { padding = 1 }), v) end,
      function(v) return dl.group_norm(v, 1):softmax(1) * dl.batch_norm(v, nil, nil, nil, nil, true) end,
      function(v) return dl.max_pool2d(v:silu(), 2) * dl.avg_pool2d(v:gelu(), 2) end,
      function(v) return v:std(1) * v:prod(0) * v:norm(3, 2):cumsum(0) end,
      function(v) return (lstm(v:flatten(0, 1))) end,
      function(v)
        local y = v * v
        y:select(0, 0):mul_(v:select(0, 1))
        return y:unfold(3, 1, 1):sort(0)
      end,
    }) do
      local function slope(v) return grad(action(v):sin():sum(), v, { create_graph = true }):sum({ 0, 2, 3 }) end
      assert.is_true(dl.autograd.gradgradcheck(slope, x))
    end
  end)

  it("goes through attention, einsum and a transformer layer", function()
    jit.opt.start("+fuse") -- as in a stock luajit; these calls provoke the fault told of at is_open() in dl/native.lua
    finally(function() jit.opt.start("-fuse") end)
    dl.manual_seed(2)
    local function random(...) return dl.randn({ ... }, { dtype = "float64", requires_grad = true }) end
    local check, attend = dl.autograd.gradgradcheck, dl.scaled_dot_product_attention
    local query, key, value = random(2, 3, 2), random(1, 3, 2), random(1, 3, 2)
    local seen = dl.tensor({ { 1, 0, 1 }, { 0, 0, 0 }, { 0, 1, 1 } }):to("bool") -- the second query sees no key
    assert.is_true(check(attend, { query, key, value, seen, { enable_gqa = true } }))
    assert.is_true(check(attend, { query, key, value, random(3, 3), { is_causal = true } }))
    assert.is_true(check(function(q)
      dl.manual_seed(3)
      return attend(q, key, value, nil, { dropout_p = 0.5 })
    end, query))
    local long = random(130, 2):detach() -- so many causal queries go in blocks
    assert.is_true(check(function(w)
      return attend(long:matmul(w), long * w:sum(), long, nil, { is_causal = true }):sum(0)
    end, random(2, 2)))
    assert.is_true(check(dl.einsum, { "hqf,akf,kk->qh", query, key, random(3, 3) }))
    assert.is_true(check(dl.nn.TransformerEncoderLayer(4, 2, 3, 0, "gelu"):double(), random(3, 1, 4)))
  end)

  it("is right where a formula masks zeros", function()
    assert.is_true(dl.autograd.gradgradcheck(dl.prod, leaf({ { 2, 0, 3 }, { 0, 5, 7 } })))
    assert.is_true(dl.autograd.gradgradcheck(dl.pow, { leaf({ 2, 3 }), leaf({ 0, 1 }) }))
    local x = leaf({ 1000, -1 })
    close({ 0, math.exp(-1) }, grad(grad(dl.elu(x):sum(), x, { create_graph = true }):sum(), x))
  end)

  it("leaves a .grad that is in the graph, and adds to it out of place", function()
    local x = leaf({ 1, 2 })
    x:pow(3):sum():backward({ create_graph = true })
    local first = x.grad
    x:square():sum():backward({ create_graph = true })
    close({ 3, 12 }, first)
    close({ 8, 14 }, grad(x.grad:sum(), x))
    x.grad = nil
  end)

  it("keeps the types of the forward pass under autocast", function()
    local x, w = dl.full({ 1, 1 }, 1.001):requires_grad_(), dl.full({ 1, 1 }, 1.001):requires_grad_()
    local y = x:matmul(w):sum()
    close({ { 1.001 } }, dl.autocast(function() return grad(y, x, { create_graph = true }) end), 1e-6)
  end)
end)
