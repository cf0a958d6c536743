-- A step's gradients of a convolution before a max pool, beside those of the reference loops in float64.
local dl = require("dl")

local function draw(low, high) return math.random(low, high) end

-- Small whole numbers make every sum exact, so that both precisions choose the same pixels and give the same bits.
local function whole(shape) return dl.randint(-4, 5, shape):to("float32") end

local function random_layer()
  local filter, window = { draw(1, 7), draw(2, 7) }, { draw(1, 3), draw(2, 3) }
  local stride = draw(1, 4) == 1 and { draw(1, 2), draw(1, 3) } or { 1, 1 }
  local channels = ({ 1, 2, 3, 6, 8, 11, 16, 20 })[draw(1, 8)]
  local x = whole({ draw(1, 9), filter[1] + draw(6, 22), filter[2] + draw(8, 22), channels }):permute({ 0, 3, 1, 2 })
  return {
    x = draw(1, 4) == 1 and x:contiguous() or x,
    weight = whole({ draw(1, 40), channels, filter[1], filter[2] }),
    options = { stride = stride, padding = { draw(0, filter[1]), draw(0, 3) } },
    window = window,
    ceil_mode = draw(0, 1) == 1,
    has_bias = draw(0, 3) > 0,
    frozen = draw(1, 8) == 1,
    relu_before = draw(0, 1) == 1,
    relu_between = draw(0, 1) == 1,
  }
end

local function gradients(layer, dtype)
  local x = layer.x:to(dtype):detach():requires_grad_()
  local weight = layer.weight:to(dtype):detach():requires_grad_(not layer.frozen)
  local bias = layer.has_bias and layer.weight:sum({ dim = { 1, 2, 3 } }):to(dtype):requires_grad_() or nil
  local y = dl.conv2d(layer.relu_before and x:relu() or x, weight, bias, layer.options)
  y = dl.max_pool2d(layer.relu_between and y:relu() or y, layer.window, { ceil_mode = layer.ceil_mode })
  y:backward(y:detach():remainder(5) - 2)
  return { x = x.grad, weight = weight.grad, bias = bias and bias.grad }
end

describe("a convolution before a max pool", function()
  local threads, winograd = dl.get_num_threads(), dl.is_winograd_enabled()
  after_each(function()
    dl.set_num_threads(threads)
    dl.set_winograd_enabled(winograd)
  end)
  if dl.isa() == "reference" then return end

  it("has the reference's gradients when a step skips the pool's zeros", function()
    math.randomseed(6)
    dl.manual_seed(6)
    dl.set_winograd_enabled(false)
    local used = { pooled_data = 0, pooled_weight = 0 }
    for trial = 1, tonumber(os.getenv("DLR_TRIALS")) or 24 do
      local layer = random_layer()
      dl.set_num_threads(draw(1, 3))
      local expected, step = gradients(layer, "float64"), dl.step(gradients)
      dl.profiler.start()
      for _ = 1, 3 do -- the third run may use a kept copy of the weight
        local got = step(layer, "float32")
        for name, gradient in pairs(expected) do
          assert.is_true(dl.equal(gradient:to("float32"), got[name]), ("trial %d: %s"):format(trial, name))
        end
      end
      for _, entry in ipairs(dl.profiler.stop().entries) do used[entry.kernel] = (used[entry.kernel] or 0) + 1 end
    end
    assert.is_true(used.pooled_data >= 4 and used.pooled_weight >= 4)
  end)

  it("lets NaN reach the gradients", function()
    local layer = { x = whole({ 4, 14, 14, 8 }):permute({ 0, 3, 1, 2 }), weight = whole({ 16, 8, 5, 5 }), options = {},
      window = 2, ceil_mode = false, has_bias = true }
    layer.x:select(0, 2):select(1, 7):select(1, 7):fill_(0 / 0)
    local got = dl.step(gradients)(layer, "float32")
    assert.same({ false, false, true, false }, got.x:isnan():flatten(1):any(1):tolist())
    assert.is_true(got.weight:isnan():all():item() and got.bias:isnan():all():item())
  end)
end)
