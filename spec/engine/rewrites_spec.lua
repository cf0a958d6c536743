-- What the planner's rewrites save, and cases where they must not apply. rewrites_spec.c has random ones.
local dl = require("dl")

local function images(n, channels, side) return dl.randn({ n, side, side, channels }):permute({ 0, 3, 1, 2 }) end

-- The kernels of a step, as lines of "kernel (op) shapes".
local function kernels_of(action)
  dl.profiler.start()
  dl.step(action)()
  local lines = {}
  for _, entry in ipairs(dl.profiler.stop().entries) do
    lines[#lines + 1] = ("%s (%s) %s\n"):format(entry.kernel, entry.op, entry.shapes):rep(entry.calls)
  end
  return table.concat(lines)
end

local function count(kernels, pattern) return select(2, ("\n" .. kernels):gsub("\n" .. pattern, "")) end

-- How often an element-wise kernel goes over a tensor of this shape.
local function passes(kernels, shape)
  local rest = " [^\n]*%[" .. table.concat(shape, ", ") .. "%]"
  return count(kernels, "pointwise" .. rest) + count(kernels, "chain" .. rest) + count(kernels, "copy" .. rest)
end

local function arena_of(action)
  dl.set_num_threads(2)
  dl.set_num_threads(1) -- a change frees the arena
  collectgarbage()
  local before = dl.stats().bytes_in_use
  dl.step(action)()
  return dl.stats().bytes_in_use - before
end

local function assert_as_eager(action) assert.is_true(dl.allclose(action(), dl.step(action)(), 1e-4, 1e-4)) end

describe("the planner", function()
  local threads = dl.get_num_threads()
  after_each(function() dl.set_num_threads(threads) end)
  if dl.isa() == "reference" then return end

  it("leaves no element-wise pass over an activation in the standard models", function()
    for name, shapes in pairs({
      resnet20 = { { 2, 3, 32, 32 }, { 2, 16, 32, 32 }, { 2, 32, 16, 16 }, { 2, 64, 8, 8 } },
      wideresnet = { { 2, 3, 32, 32 }, { 2, 16, 32, 32 }, { 2, 32, 16, 16 }, { 2, 64, 8, 8 } },
      lenet5 = { { 2, 1, 28, 28 }, { 2, 6, 28, 28 }, { 2, 6, 14, 14 }, { 2, 16, 10, 10 }, { 2, 16, 5, 5 } },
    }) do
      local model, x = dl.models[name](), dl.randn(shapes[1])
      local kernels = kernels_of(function() model(x):sum():backward() end)
      assert.is_true(count(kernels, "conv_weight") > 0)
      for _, shape in ipairs(shapes) do
        assert.equal(0, passes(kernels, shape), kernels)
      end
    end
  end)

  it("moves a producer down to an addend that is made after it", function()
    local x = dl.randn({ 5, 5 })
    local function late() return (x:matmul(x) + x:t():contiguous()):relu() end
    assert.equal(1, count(kernels_of(late), "matmul %(matmul %+ add %+ relu"))
    assert_as_eager(late)
  end)

  it("fuses a sum in place, also when it has a gradient", function()
    local x, weight = dl.randn({ 5, 7 }), dl.randn({ 7, 7 }):requires_grad_()
    assert.equal(0, passes(kernels_of(function() return x:matmul(weight):add_(x):relu():sum() end), { 5, 7 }))
    assert.equal(0, passes(kernels_of(function() return x:matmul(weight:detach()):add_(x) end), { 5, 7 }))
  end)

  it("gates a max pool's gradient as eager mode does, at NaN and at ties with zero", function()
    local x = dl.tensor({ { { { 0 / 0, 1, -1, -2, 0, -1, 2, 2 }, { 3, -1, -3, -1, -1, 0, 2, -5 } } } }):requires_grad_()
    local function gradient()
      x.grad = nil
      dl.max_pool2d(x:relu(), 2):backward(dl.tensor({ { { { 1, 1 / 0, 0 / 0, 4 } } } }))
      return x.grad + 0
    end
    assert.same({ 1, 0, 0, 0, 0, 0, 4, 0 }, gradient():select(2, 0):flatten():tolist())
    assert.same(gradient():tolist(), dl.step(gradient)():tolist())
  end)

  it("does not gate by a max pool's result that was changed", function()
    local x = images(2, 3, 4):requires_grad_()
    assert_as_eager(function()
      x.grad = nil
      local y = dl.max_pool2d(x:relu(), 2)
      y:detach():sub_(9)
      y:sum():backward()
      return x.grad + y:mean():detach()
    end)
  end)

  it("does not normalise again once an operand or the result was changed", function()
    local x = images(32, 16, 16)
    for changed = 1, 3 do
      assert_as_eager(function()
        local input, weight = x:cumsum(0), dl.ones(16)
        local y = dl.batch_norm(input, nil, nil, weight, nil, true)
        local written = { input, weight, y }
        written[changed]:mul_(2)
        return y:cumsum(0):cumsum(1):cumsum(2):cumsum(3):tanh() * 0 + y + input / 100
      end)
    end
  end)

  it("does not reuse, inside a band, a tensor that every part reads", function()
    local x = dl.randn({ 512, 512 })
    assert_as_eager(function() return dl.softmax(x + x:cumsum(1):narrow(0, 0, 1), 1):cumsum(0) end)
  end)

  it("makes the inputs of cat in its result", function()
    local x, weight = images(2, 16, 3), dl.randn({ 16, 16, 1, 1 })
    local function joined()
      local skip = dl.conv2d(x, weight):relu()
      return dl.cat({ skip, dl.conv2d(skip, weight) }, 1)
    end
    assert.equal(0, count(kernels_of(joined), "copy"))
    assert_as_eager(joined)
  end)

  it("lets each kind of layer, and its gradient, write and read a part of cat in any layout", function()
    local full, thin, square = dl.randn({ 16, 16, 3, 3 }) / 12, dl.randn({ 16, 1, 3, 3 }) / 3, dl.randn({ 16, 16 }) / 4
    local weights = { full:requires_grad_(), thin:requires_grad_(), square:requires_grad_() }
    local layers = {
      function(x) return dl.conv2d(x, full, nil, { padding = 1 }) end,
      function(x) return dl.conv2d(x, thin, nil, { padding = 1, groups = 16 }) end,
      function(x) return dl.conv_transpose2d(x, full, nil, { padding = 1 }) end,
      function(x) return dl.linear(x, square) end,
      function(x) return dl.batch_norm(x, nil, nil, nil, nil, true) end,
      function(x) return dl.layer_norm(x, { 16 }) end,
      function(x) return dl.max_pool2d(x, 3, 1, 1) end,
      function(x) return dl.avg_pool2d(x, 3, 1, 1) end,
      function(x) return dl.softmax(x, 1) end,
      function(x) return dl.softmax(x, 3) end,
      function(x) return x - x:mean({ dim = { 0, 2 }, keepdim = true }) end,
      function(x) return x:index_select(2, 15 - dl.arange(16)) end,
    }
    for _, x in ipairs({ images(2, 16, 16), dl.randn({ 2, 16, 16, 16 }) }) do
      for dim = 0, 3 do
        for _, layer in ipairs(layers) do
          assert_as_eager(function()
            local first = x:tanh():requires_grad_()
            local joined = dl.cat({ first, layer(first) }, dim)
            joined:sin():mean():backward()
            local results = { joined:detach():flatten(), first.grad:flatten() * 1000 }
            for _, weight in ipairs(weights) do
              results[#results + 1], weight.grad = weight.grad and weight.grad:flatten(), nil
            end
            return dl.cat(results, 0)
          end)
        end
      end
    end
  end)

  it("leaves an input of cat dense for a kernel that needs that", function()
    local x = dl.randn({ 5, 3, 16 })
    for _, layer in ipairs({ dl.nn.LSTM(16, 16), dl.nn.GRU(16, 16) }) do
      assert_as_eager(function()
        local skip = x:tanh()
        return dl.cat({ skip, (layer(skip)) }, 2):detach()
      end)
    end
  end)

  it("does not lose what an input of cat leads to because another input has failed", function()
    local rows, sums = dl.randn({ 4, 16 }), nil
    local step = dl.step(function(index)
      local picked, sound = rows:index_select(0, index), rows:tanh()
      local joined = dl.cat({ picked, sound }, 1)
      sums = dl.keep(sound:cumsum(0))
      return joined
    end)
    assert.has_error(function() step(dl.arange(4) + 1) end)
    assert.is_true(sums:equal(rows:tanh():cumsum(0)))
  end)

  it("drops optional outputs and gradients that nobody needs", function()
    local x, layer = images(2, 4, 6):requires_grad_(), dl.nn.Conv2d(4, 5, 1)
    local pool = kernels_of(function() return dl.max_pool2d(x, 2):detach() end)
    assert.matches("-> [2, 4, 3, 3]\n", pool, 1, true)
    local function without(...)
      local unwanted = { ... }
      return kernels_of(function()
        x.grad, layer.weight.grad, layer.bias.grad = nil, nil, nil
        layer(x):sum():backward()
        for _, tensor in ipairs(unwanted) do
          tensor.grad = nil
        end
      end)
    end
    assert.matches("-> [5, 4, 1, 1] [5]\n", without(), 1, true)
    assert.matches("-> [5, 4, 1, 1]\n", without(layer.bias), 1, true)
    assert.equal(0, count(without(x), "conv_data"))
    assert.equal(0, count(without(layer.weight, layer.bias), "conv_weight"))
  end)

  it("keeps one tensor, not two, for each norm and convolution", function()
    local LAYERS, x, model = 10, images(32, 16, 16), dl.nn.Sequential()
    for _ = 1, LAYERS do
      model:append(dl.nn.Sequential { dl.nn.Conv2d(16, 16, 1), dl.nn.BatchNorm2d(16), dl.nn.ReLU() })
    end
    assert.is_true(arena_of(function() model(x):sum():backward() end) < (LAYERS + 4) * 4 * x:numel())
  end)

  it("does not normalise again for every turn of a loop", function()
    local x = images(32, 16, 16)
    local kernels = kernels_of(function()
      local y, total = dl.batch_norm(x, nil, nil, nil, nil, true), x
      for _ = 1, 12 do
        total = total:cumsum(0):cumsum(1):cumsum(2) * y
      end
      return total
    end)
    assert.is_true(count(kernels, "normalize ") <= 5)
  end)

  it("writes a result over an input that is not needed again", function()
    local x = dl.randn({ 2 ^ 16 })
    assert.is_true(arena_of(function() return (x:cumsum(0) * 2):max() end) < 1.5 * 4 * x:numel())
  end)

  it("gives an arena that it has outgrown back to the system", function()
    local small, large = dl.zeros(2 ^ 20), dl.zeros(2 ^ 21)
    local step = dl.step(function(x) return x:cumsum(0):max() end)
    arena_of(function() step(small) end)
    local cached = dl.stats().bytes_cached
    step(large)
    assert.is_true(dl.stats().bytes_cached < cached + 2 ^ 20)
  end)
end)
