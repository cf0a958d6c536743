-- Steps on tensors large enough to be cut into bands (engine/band.h), against eager mode.
local dl = require("dl")
local tensors = require("spec.support.tensors")

local CHANNELS, SIDE = 16, 12
local TRIALS = tonumber(os.getenv("DLR_TRIALS")) or 40

local function parameter(parameters, shape, scale)
  parameters[#parameters + 1] = (dl.randn(shape) * scale):requires_grad_()
  return parameters[#parameters]
end

-- Each makes a function of the present value and an earlier one, both [n, CHANNELS, SIDE, SIDE].
local LAYERS = {
  function(parameters)
    local weight = parameter(parameters, { CHANNELS, CHANNELS, 3, 3 }, 0.08)
    local bias = parameter(parameters, { CHANNELS }, 1)
    return function(x) return dl.conv2d(x, weight, bias, { padding = 1 }) end
  end,
  function(parameters)
    local weight = parameter(parameters, { CHANNELS, 2 * CHANNELS, 1, 1 }, 0.2)
    return function(x, earlier) return dl.conv2d(dl.cat({ x, earlier }, 1), weight) end
  end,
  function(parameters)
    local weight = parameter(parameters, { CHANNELS, CHANNELS, 2, 2 }, 0.2)
    return function(x) return dl.conv_transpose2d(dl.avg_pool2d(x, 2), weight, nil, { stride = 2 }) end
  end,
  function(parameters)
    local weight, bias = parameter(parameters, { CHANNELS, CHANNELS }, 0.2), parameter(parameters, { CHANNELS }, 1)
    return function(x)
      local rows = x:permute({ 0, 2, 3, 1 }):reshape({ -1, CHANNELS })
      return dl.linear(rows, weight, bias):reshape({ -1, SIDE, SIDE, CHANNELS }):permute({ 0, 3, 1, 2 })
    end
  end,
  function(parameters)
    local weight, bias = parameter(parameters, { CHANNELS }, 1), parameter(parameters, { CHANNELS }, 1)
    return function(x) return dl.batch_norm(x + 20, nil, nil, weight, bias, true) end
  end,
  function(parameters)
    local weight = parameter(parameters, { SIDE, SIDE }, 1)
    return function(x) return dl.layer_norm(x, { SIDE, SIDE }, weight) end
  end,
  function(parameters)
    local scale = parameter(parameters, { 1, CHANNELS, 1, 1 }, 1)
    return function(x) return x * scale end
  end,
}
for _, layer in ipairs({
  function(x) return x:tanh() end,
  function(x, earlier) return dl.relu(x + earlier) end,
  function(x) return dl.group_norm(x, 4) end,
  function(x) return dl.softmax(x, 1) * CHANNELS end,
  function(x) return dl.dropout(x, 0.25) end,
  function(x) return dl.interpolate(dl.max_pool2d(x, 2), { scale_factor = 2 }) end,
  function(x) return x * x:mean({ dim = { 2, 3 }, keepdim = true }):sigmoid() end,
  -- These mix the samples, so a band must end before them.
  function(x) return x - x:mean({ dim = 0, keepdim = true }) end,
  function(x) return dl.softmax(x, 0) * x:size(0) end,
  function(x) return x + x:narrow(0, 2, 1) end,
  function(x) return dl.cat({ x:narrow(0, 1, x:size(0) - 1), x:narrow(0, 0, 1) }, 0) + x end,
  function(x, earlier)
    local fixed = earlier:detach() * 2
    local product = x:detach() * fixed
    fixed:narrow(0, 0, 3):fill_(1)
    return x + product:tanh() + fixed:mul_(0.1)
  end,
}) do
  LAYERS[#LAYERS + 1] = function() return layer end
end

local function random_network(seed)
  math.randomseed(seed)
  dl.manual_seed(seed)
  local parameters, layers, earlier = {}, {}, {}
  for index = 1, 7 do
    layers[index], earlier[index] = LAYERS[math.random(#LAYERS)](parameters), math.random(index)
  end
  local kept = math.random(8)
  return function(x, target)
    local values = { x }
    for index, layer in ipairs(layers) do
      values[index + 1] = layer(values[index], values[earlier[index]])
    end
    local loss = dl.mse_loss(values[#values], target)
    x.grad = nil
    for _, weight in ipairs(parameters) do
      weight.grad = nil
    end
    loss:backward()
    local results = { loss, values[kept], x.grad }
    for _, weight in ipairs(parameters) do
      results[#results + 1] = weight.grad
    end
    return results
  end
end

local function images(count) return dl.randn({ count, SIDE, SIDE, CHANNELS }):permute({ 0, 3, 1, 2 }) end

describe("bands", function()
  local threads = dl.get_num_threads()
  after_each(function() dl.set_num_threads(threads) end)

  it("give eager mode's values and gradients on random networks, and the same bits on every run", function()
    for seed = 1, TRIALS do
      dl.set_num_threads(seed % 3 + 1)
      local network = random_network(seed)
      local planned, count = dl.step(network), math.random(17, 40)
      local x, target, results = images(count):requires_grad_(), images(count), {}
      for index, run in ipairs({ network, planned, planned }) do
        dl.manual_seed(seed)
        results[index] = run(x, target)
      end
      assert.equal(#results[1], #results[2])
      for index, expected in ipairs(results[1]) do
        -- By the norm, since rounding may tip a ReLU here and there. A part in the wrong place is off by a tenth.
        -- Some gradients, such as a bias's before a norm, are nothing but rounding.
        local gap, size = (results[2][index] - expected):norm():item(), expected:norm():item()
        assert(gap <= 1e-3 * size + 1e-4, ("seed %d, result %d: off by %g of %g"):format(seed, index, gap, size))
        assert.is_true(results[2][index]:equal(results[3][index]))
      end
    end
  end)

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
end)
