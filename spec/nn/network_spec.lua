-- What the recorded PyTorch cases cannot show: randomness, accuracy, and where dlrun differs on purpose.
local dl = require("dl")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function channels_last(x) return x:permute({ 0, 2, 3, 1 }):contiguous():permute({ 0, 3, 1, 2 }) end
local function labels(list) return dl.tensor(list, { dtype = "int64" }) end

describe("network ops", function()
  before_each(function() dl.manual_seed(1) end)

  describe("dropout", function()
    it("zeroes a share p, scales the rest, and sends gradients through the same mask", function()
      local x = dl.ones({ 200, 200 }):requires_grad_()
      local y = dl.dropout(x, 0.75)
      y:sum():backward()
      assert.equal(40000, (y:eq(0):sum() + y:eq(4):sum()):item())
      assert_close(0.75, y:eq(0):sum():item() / 40000, 0.005)
      assert.is_true(x.grad:eq(y):all():item())
    end)

    it("drops whole channels in dropout2d", function()
      local planes = dl.dropout2d(dl.ones({ 50, 40, 3, 3 })):flatten(2)
      assert_close(planes:amin(2), planes:amax(2), 0)
      assert_close(1, planes:mean(), 0.04)
      assert.is_true(planes:ne(planes:narrow(0, 0, 1)):any():item())
      assert_raises(function() dl.dropout2d(dl.ones({ 4, 4 })) end, "dropout2d", "[4, 4]")
    end)

    for _, name in ipairs({ "dropout", "dropout2d" }) do
      it(name .. " draws by position and keeps the memory order", function()
        local x = dl.randn({ 3, 19, 4, 5 })
        dl.manual_seed(2)
        local expected = dl[name](x)
        dl.manual_seed(2)
        local y = dl[name](channels_last(x))
        assert_close(expected, y, 0)
        assert.is_true(expected:is_contiguous())
        assert.is_true(y:permute({ 0, 2, 3, 1 }):is_contiguous())
      end)

      it(name .. " draws eager mode's masks in a replayed step", function()
        local x, step = dl.ones({ 8, 8, 2, 2 }), dl.step(dl[name])
        local eager = { dl[name](x, 0.5), dl[name](x, 0.5), dl[name](x, 0.2) }
        assert.is_true(eager[1]:ne(eager[2]):any():item())
        dl.manual_seed(1)
        for k, p in ipairs({ 0.5, 0.5, 0.2 }) do assert_close(eager[k], step(x, p), 0) end
      end)
    end
  end)

  describe("batch_norm", function()
    it("refuses one value per channel in training before anything changes, and evaluates it", function()
      local x, mean, variance = dl.tensor({ { 3, 5 } }), dl.ones({ 2 }), dl.full({ 2 }, 4)
      local function train() dl.batch_norm(x, mean, variance, { training = true }) end
      assert_raises(train, "1 value per channel", "[1, 2]")
      assert_close({ 1, 1 }, mean, 0)
      assert_close({ 4, 4 }, variance, 0)
      assert_close({ { 1, 2 } }, dl.batch_norm(x, mean, variance))
    end)

    it("leaves the running statistics alone on an empty batch", function()
      local mean, variance = dl.ones({ 2 }), dl.ones({ 2 })
      assert.same({ 0, 2, 3 }, dl.batch_norm(dl.zeros({ 0, 2, 3 }), mean, variance, { training = true }):shape())
      assert_close({ 2, 2 }, mean + variance, 0)
    end)

    it("keeps an evaluation's gradient when training follows it", function()
      local x, mean, variance = dl.tensor({ { 1 }, { 5 } }), dl.ones({ 1 }), dl.full({ 1 }, 4)
      local weight = dl.ones({ 1 }):requires_grad_()
      local y = dl.batch_norm(x, mean, variance, weight)
      dl.batch_norm(x, mean, variance, { training = true })
      y:sum():backward()
      assert_close({ 2 }, weight.grad)
    end)

    it("measures the variance when the mean is 100,000 deviations", function()
      local x = dl.randn({ 16, 9, 40, 40 }) + 1e5
      local expected = x:to("float64"):var({ dim = { 0, 2, 3 } })
      for _, input in ipairs({ x, channels_last(x) }) do
        local variance = dl.zeros({ 9 })
        dl.batch_norm(input, dl.zeros({ 9 }), variance, { training = true, momentum = 1 })
        assert_close(expected, variance, 1e-6)
      end
    end)

    it("keeps a NaN to its channel", function()
      local y = dl.batch_norm(dl.tensor({ { 0 / 0, 1 }, { 1, 3 } }), { training = true })
      assert_close({ { 0 / 0, -1 }, { 0 / 0, 1 } }, y)
    end)
  end)

  describe("losses", function()
    it("refuse to broadcast, and show both shapes", function()
      for _, name in ipairs({ "mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy" }) do
        assert_raises(function() dl[name](dl.zeros({ 4, 1 }), dl.zeros({ 4 })) end, name, "[4, 1] and [4]")
      end
    end)

    it("give ln 2 for two equal huge logits", function()
      assert_close(math.log(2), dl.cross_entropy(dl.tensor({ { 1e8, 1e8 } }), labels({ 1 })), 1e-7)
    end)

    it("are 0 with a zero gradient when every target is ignored", function()
      for _, options in ipairs({ { label_smoothing = 0 }, { label_smoothing = 0.1, weight = dl.ones({ 3 }) } }) do
        local x = dl.randn({ 2, 3 }):requires_grad_()
        local loss = dl.cross_entropy(x, labels({ -100, -100 }), options)
        loss:backward()
        assert.equal(0, loss:item())
        assert_close(dl.zeros({ 2, 3 }), x.grad, 0)
      end
    end)

    it("average more float16 terms than that type can count", function()
      local x = dl.zeros({ 70000, 2 }, { dtype = "float16" })
      assert_close(math.log(2), dl.cross_entropy(x, dl.zeros({ 70000 }, { dtype = "int64" })), 1e-3)
      assert_close(1, dl.mse_loss(x, x + 1), 0)
    end)

    it("name a bad label in a replayed step, before the weights change", function()
      local x = dl.zeros({ 2, 3 }):requires_grad_()
      local step = dl.step(function(target)
        x.grad = nil
        dl.cross_entropy(x, target):backward()
        dl.no_grad(function() x:sub_(x.grad) end)
      end)
      step(labels({ 0, 2 }))
      local before = x:tolist()
      assert_raises(function() step(labels({ 0, 3 })) end, "cross_entropy", "label 3 at position 1", "0 to 2")
      assert.same(before, x:tolist())
    end)
  end)

  describe("pooling", function()
    local most = 2 ^ 31 - 1

    it("takes the largest options at no cost", function()
      local x = dl.tensor({ { { { 1, 4 }, { 3, 2 } } } }):requires_grad_()
      local y = dl.max_pool2d(x, most, most, 2 ^ 30 - 1) + dl.avg_pool2d(x, most, most, 2 ^ 30 - 1, false, false)
      y:sum():backward()
      assert_close({ { { { 6.5 } } } }, y)
      assert_close({ { { { 0.25, 1.25 }, { 0.25, 0.25 } } } }, x.grad)
    end)

    it("gives -infinity and no gradient where a dilated window misses the input", function()
      local x = dl.ones({ 1, 1, 1 }):requires_grad_()
      local y, indices = dl.max_pool1d(x, 2, 1, 1, 2, { return_indices = true })
      y:sum():backward()
      assert.same({ -math.huge, -1, 0 }, { y:item(), indices:item(), x.grad:item() })
    end)

    it("refuses sizes past its limits", function()
      local x = dl.ones({ 1, 1, 2, 2 })
      assert_raises(function() dl.max_pool2d(x, 2 ^ 31) end, "kernel_size", "2^31")
      assert_raises(function() dl.max_pool2d(x, most, 1, 0, most) end, "too small")
      assert_raises(function() dl.interpolate(x, most) end, "interpolate", "2^31")
      assert_raises(function() dl.adaptive_avg_pool2d(x, -1) end, "output_size")
      assert_raises(function() dl.avg_pool2d(dl.ones({ 1, 1, 0, 2 }), 1) end, "[1, 1, 0, 2]")
      for _, factor in ipairs({ 0 / 0, 1 / 0, -2, 0, "2", {} }) do
        assert_raises(function() dl.interpolate(x, { scale_factor = factor }) end, "scale_factor")
      end
    end)
  end)

  it("give a result or an error that names them, for empty and degenerate inputs", function()
    local function ones(size) return dl.ones({ size }):requires_grad_() end
    local function zero_labels(x) return dl.zeros_like(x, { dtype = "int64" }) end
    local calls = {
      { "max_pool1d", function(x) return x, 2, 1, 1 end },
      { "max_pool2d", function(x) return x, 1, { return_indices = true } end },
      { "avg_pool2d", function(x) return x, 2, 3, 1, true end },
      { "adaptive_avg_pool2d", function(x) return x, 3 end },
      { "adaptive_max_pool1d", function(x) return x, 2 end },
      { "interpolate", function(x) return x, 2 end },
      { "batch_norm", function(x, c) return x, nil, nil, ones(c), ones(c), true end },
      { "batch_norm", function(x, c) return x, dl.ones({ c }), dl.ones({ c }), ones(c) end },
      { "group_norm", function(x, c) return x, 1, ones(c), ones(c) end },
      { "layer_norm", function(x, _, last) return x, last, ones(last), ones(last) end },
      { "normalize", function(x) return x end },
      { "log_softmax", function(x) return x, -1 end },
      { "dropout", function(x) return x end },
      { "dropout2d", function(x) return x end },
      { "embedding", function(x, c, last) return zero_labels(x), dl.ones({ c, last }):requires_grad_(), 0 end },
      { "one_hot", function(x) return zero_labels(x) end },
      { "huber_loss", function(x) return x, x * 2, "none" end },
      { "binary_cross_entropy", function(x) return x, x end },
      { "cross_entropy", function(x) return x, x end },
      { "nll_loss", function(x) return x, zero_labels(x:dim() > 1 and x:sum(1) or x:sum()) end },
    }
    for number = 0, 120 do -- every shape of up to four sizes from 0 to 2
      local shape, rest = {}, number
      while rest > 0 do
        shape[#shape + 1], rest = (rest - 1) % 3, math.floor((rest - 1) / 3)
      end
      for _, entry in ipairs(calls) do
        local name, x = entry[1], dl.rand(shape):requires_grad_()
        local ok, y = pcall(dl[name], entry[2](x, shape[2] or 1, shape[#shape] or 1))
        if not ok then
          assert(y:find(name .. ":", 1, true), ("%s of [%s]: %s"):format(name, table.concat(shape, ", "), y))
        elseif y.requires_grad then
          y:sum():backward()
          assert(not x.grad or x.grad:isfinite():all():item(), name)
        end
      end
    end
  end)

  it("let a result be changed in place", function()
    local x, index = dl.randn({ 2, 4, 6 }):requires_grad_(), labels({ { 0, 1 } })
    local rows = dl.embedding(index, x:select(0, 0))
    for _, y in ipairs({ dl.max_pool1d(x, 2), dl.group_norm(x, 2), dl.layer_norm(x, 6), rows }) do
      x.grad = nil
      y:relu():sum():backward({ retain_graph = true })
      local expected = x.grad
      x.grad = nil
      y:relu_():sum():backward()
      assert_close(expected, x.grad)
    end
  end)
end)
