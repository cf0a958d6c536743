-- What the comparison with PyTorch in spec/pytorch/ does not see: memory order, aliasing and failures.
local dl = require("dl")
local tensors = require("spec.support.tensors")

local function index(values) return dl.tensor(values, { dtype = "int64" }) end

local function channels_last(n, c, h, w) return dl.rand({ n, h, w, c }):permute({ 0, 3, 1, 2 }) end

describe("indexing", function()
  it("keeps channels last", function()
    local x = channels_last(2, 3, 4, 5)
    for _, y in ipairs({
      dl.cat({ x, x }, 1),
      dl.cat({ channels_last(2, 1, 4, 5), x }, 1),
      dl.cat({ x:narrow(1, 0, 2), x }, 1),
      dl.pad(x, { 1, 1, 2, 0 }),
      dl.pad(x, { 1, 1, 2, 0 }, "reflect"),
      x:index_select(0, index({ 1, 1, 0 })),
      x:flip({ 2, 3 }),
      x:roll(1, 3),
    }) do
      assert.is_true(y:permute({ 0, 2, 3, 1 }):is_contiguous())
    end
  end)

  it("gives row-major results for row-major inputs and for windows", function()
    local x = dl.rand({ 2, 1, 3 })
    assert.is_true(dl.cat({ x, x }, 1):is_contiguous())
    assert.is_true(dl.stack({ x, x }, -1):is_contiguous())
    assert.is_true(dl.arange(30):unfold(0, 5, 1):index_select(0, index({ 7, 2 })):is_contiguous())
  end)

  it("copies even when there is nothing to change, whereas splitting makes views", function()
    local x = dl.zeros({ 1, 2 })
    for _, y in ipairs({ dl.cat({ x }), x:flip(0), x:roll(0), x:tile({ 1 }), dl.pad(x, { 0, 0 }, "circular") }) do
      y:fill_(1)
    end
    x:chunk(2, 1)[2]:fill_(5)
    assert.same({ { 0, 5 } }, x:tolist())
  end)

  it("joins thousands of tensors, with their gradients", function()
    local x, parts = dl.ones({ 2 }):requires_grad_(), {}
    for k = 1, 5000 do parts[k] = x * k end
    local y = dl.stack(parts)
    assert.same({ 5000, 5000 }, y:select(0, -1):tolist())
    y:sum():backward()
    assert.same({ 12502500, 12502500 }, x.grad:tolist())
  end)

  it("writes nothing if any index is out of range", function()
    local x, bad = dl.zeros({ 3 }), index({ 0, 1, 3 })
    local function write() x:index_add_(0, bad, dl.ones({ 3 })) end
    tensors.assert_raises(write, "index_add", "index 3 is out of range for dimension 0 of size 3")
    tensors.assert_raises(function() x:scatter_(0, bad, 1) end, "scatter", "index 3")
    tensors.assert_raises(dl.step(write), "index_add", "index 3")
    assert.same({ 0, 0, 0 }, x:tolist())
  end)

  it("finds the one bad index among many", function()
    local rows = dl.zeros({ 100000 }, { dtype = "int32" })
    rows:narrow(0, 77777, 1):fill_(-5)
    tensors.assert_raises(function() dl.zeros({ 4, 2 }):index_select(0, rows) end, "index_select", "index -5")
    local x, columns = dl.zeros({ 4 }), dl.zeros({ 100000 }, { dtype = "int64" })
    for _, bad in ipairs({ -5, -1, 4, 2 ^ 40 }) do
      columns:narrow(0, 77777, 1):fill_(bad)
      local text = ("index %.0f"):format(bad)
      tensors.assert_raises(function() x:gather(0, columns) end, "gather", text)
      tensors.assert_raises(function() x:scatter_(0, columns, 1) end, "scatter", text)
    end
    assert.same({ 0, 0, 0, 0 }, x:tolist())
  end)

  it("reads a source or an index that is also the target as it was before", function()
    local x = index({ 1, 2, 0 })
    assert.same({ 0, 1, 2 }, x:scatter_(0, x, x):tolist())
    assert.same({ 2, 1, 3 }, x:index_add_(0, index({ 1, 2, 0 }), x):tolist())
  end)

  it("refuses a gradient through an index that has changed", function()
    local x, rows = dl.ones({ 3 }):requires_grad_(), index({ 0 })
    local y = x:index_select(0, rows):sum()
    rows:fill_(99)
    tensors.assert_raises(function() y:backward() end, "index_select")
  end)

  it("follows the values of a mask from one replay of a step to the next", function()
    local positive = dl.step(function(x) return x:masked_select(x:gt(0)) * 2 end)
    assert.same({ 2, 6 }, positive(dl.tensor({ 1, -2, 3 })):tolist())
    assert.same({ 4 }, positive(dl.tensor({ -1, 2, -3 })):tolist())
    assert.same({ 8, 10 }, positive(dl.tensor({ -1, 4, 5 })):tolist())
  end)

  it("refuses sizes beyond reach at once", function()
    local x, long = dl.zeros({ 2, 2 }), dl.zeros({ 1 }):expand({ 2 ^ 50 })
    tensors.assert_raises(function() dl.arange(1e30) end, "arange", "too many")
    tensors.assert_raises(function() x:tile({ 2 ^ 52, 2 ^ 52 }) end, "memory")
    tensors.assert_raises(function() dl.pad(x, { 2 ^ 52, 0, 2 ^ 52, 0 }) end, "pad")
    tensors.assert_raises(function() long:sort() end, "memory")
    tensors.assert_raises(function() long:unbind() end, "unbind", "at most")
    tensors.assert_raises(function() long:split(1) end, "split", "at most")
  end)
end)
