-- Seeded random networks whose layers give work to every pass of the planner.
local dl = require("dl")

local networks = {}

-- Each makes a function of the present value and an earlier one, both [n, net.channels, net.side, net.side].
local LAYERS = {}

local function add(make) LAYERS[#LAYERS + 1] = make end

local function state(net, values)
  net.state[#net.state + 1] = values:to(net.dtype)
  return net.state[#net.state]
end

local function parameter(net, shape, scale)
  net.parameters[#net.parameters + 1] = state(net, dl.randn(shape) * scale):requires_grad_()
  return net.parameters[#net.parameters]
end

local function filter(net, inputs, size)
  return parameter(net, { net.channels, inputs, size, size }, 1 / math.sqrt(inputs) / size)
end

local function vector(net) return parameter(net, { net.channels }, 1) end

local function batch_norm(net)
  local mean, variance = state(net, dl.randn(net.channels)), state(net, dl.rand(net.channels) + 0.5)
  local weight, bias = vector(net), vector(net)
  return function(x) return dl.batch_norm(x, mean, variance, weight, bias, net.training) end
end

add(function(net)
  local weight, bias = filter(net, net.channels, 3), vector(net)
  return function(x) return dl.conv2d(x, weight, bias, { padding = 1 }) end
end)
add(function(net)
  local weight, norm = filter(net, net.channels, 3), batch_norm(net)
  return function(x, earlier) return norm(dl.conv2d(x, weight, nil, { padding = 1 })):add_(earlier):relu_() end
end)
add(function(net)
  local weight, norm = filter(net, net.channels, 1), batch_norm(net)
  return function(x, earlier) return dl.conv2d(norm(x):relu(), weight) + earlier end
end)
add(function(net)
  local weight, norm = filter(net, 1, 3), batch_norm(net)
  return function(x) return norm(dl.conv2d(x, weight, nil, { padding = 1, groups = net.channels })) end
end)
add(function(net)
  local weight = filter(net, 2 * net.channels, 1)
  return function(x, earlier) return dl.conv2d(dl.cat({ x, earlier }, 1), weight) end
end)
add(function(net)
  local weight = filter(net, net.channels, 2)
  return function(x) return dl.conv_transpose2d(dl.avg_pool2d(x, 2), weight, nil, { stride = 2 }) end
end)
add(function(net) -- a weight that is computed, and used twice
  local direction, length = filter(net, net.channels, 1), parameter(net, { net.channels, 1, 1, 1 }, 1)
  local function weight() return direction * length / direction:square():sum({ dim = 1, keepdim = true }):sqrt() end
  return function(x) return dl.conv2d(dl.conv2d(x, weight()):tanh(), weight()) end
end)
add(function(net) -- weights at offsets that change from call to call
  local weights = parameter(net, { 2, net.channels, net.channels }, 1 / math.sqrt(net.channels))
  local bias, norm = vector(net), batch_norm(net)
  return function(x)
    local rows = x:permute({ 0, 2, 3, 1 }):reshape({ -1, net.channels })
    rows = norm(dl.linear(rows, weights:select(0, net.turn % 2), bias))
    return rows:reshape({ -1, net.side, net.side, net.channels }):permute({ 0, 3, 1, 2 })
  end
end)
add(function(net)
  local units = net.channels
  local weights = { parameter(net, { 3 * units, units }, 0.2), parameter(net, { 3 * units, units }, 0.2) }
  local mixer = parameter(net, { units, 2 * units }, 0.2)
  return function(x)
    local steps = x:mean({ dim = 3 }):permute({ 2, 0, 1 }):contiguous():tanh()
    local both = dl.cat({ steps, (dl.gru(steps, false, weights, false)) }, 2)
    return x + dl.linear(both, mixer):permute({ 1, 2, 0 }):unsqueeze(3)
  end
end)
add(function(net)
  local norm = batch_norm(net)
  return function(x) return net.training and norm(x + 20) or norm(x) end
end)
add(function(net)
  local weight = parameter(net, { net.side, net.side }, 1)
  return function(x) return dl.layer_norm(x, { net.side, net.side }, weight) end
end)
add(function(net)
  local scale = parameter(net, { 1, net.channels, 1, 1 }, 1)
  return function(x) return x * scale * (1 + net.turn / 8) end
end)
add(function(net) -- state that is updated between the other layers
  local average = state(net, dl.zeros({ net.channels, net.side, net.side }))
  return function(x)
    local y = x - average
    average:mul_(0.5):add_(x:detach():mean({ dim = 0 }) * 0.5)
    return y + average
  end
end)
add(function(net)
  return function(x) return x + x:narrow(0, net.turn % x:size(0), 1) end
end)
add(function(net)
  return function(x, earlier)
    local y = x * 1
    y:narrow(1, net.turn % 2, 2):mul_(earlier:narrow(1, 1, 2):detach():tanh())
    return y
  end
end)
add(function(net)
  return function(x) return x:to("float64"):sin():to(net.dtype) + x end
end)
for _, layer in ipairs({
  function(x) return x:tanh() end,
  function(x) return x * (x * 1.7):sigmoid() + 0.1 * x end,
  function(x, earlier) return dl.relu(x + earlier) end,
  function(x) return dl.group_norm(x, x:size(1) % 4 == 0 and 4 or 1) end,
  function(x) return dl.softmax(x, 1) * x:size(1) end,
  function(x) return dl.dropout(x, 0.25) end,
  function(x) return dl.interpolate(dl.max_pool2d(x, 2), { scale_factor = 2 }) end,
  function(x) return dl.interpolate(dl.max_pool2d(x:relu(), 2), { scale_factor = 2 }) end,
  function(x, earlier) return dl.avg_pool2d(dl.cat({ x:tanh(), earlier:sin() }, 3), { 1, 2 }) end,
  function(x) return x * x:mean({ dim = { 2, 3 }, keepdim = true }):sigmoid() end,
  function(x) return x + x:narrow(1, 0, 0):sum({ dim = 1, keepdim = true }) end,
  function(x) return x + x:detach():mean():item() end, -- which splits the plan
  -- These mix the samples, so a band must end before them.
  function(x) return x - 0.5 * x:mean({ dim = 0, keepdim = true }) end,
  function(x) return dl.softmax(x, 0) * x:size(0) end,
  function(x) return dl.cat({ x:narrow(0, 1, x:size(0) - 1), x:narrow(0, 0, 1) }, 0) + x end,
  function(x, earlier)
    local fixed = earlier:detach() * 2
    local product = x:detach() * fixed
    fixed:narrow(0, 0, math.min(3, x:size(0))):fill_(1)
    return x + product:tanh() + fixed:mul_(0.1)
  end,
}) do
  add(function() return layer end)
end

local function reversal(net)
  return function(x) return x:index_select(0, x:size(0) - (net.spoilt and 0 or 1) - dl.arange(x:size(0))) end
end

local function pick(list) return list[math.random(#list)] end

-- The same seed gives a twin, with tensors of its own. `net.run(x, target)` returns a list of results, with gradients
-- if `net.training`, and then also updates the parameters. `net.state` lists all tensors that last between calls, and
-- `net.turn` moves offsets and numbers. If `net.can_fail`, setting `net.spoilt` puts an index out of range.
-- `net.forward(x, target)` only lists the loss and one layer's result.
function networks.random(seed)
  math.randomseed(seed)
  dl.manual_seed(seed)
  local net = { state = {}, parameters = {}, turn = 0, training = true }
  if seed % 8 == 0 then -- on the plain loops, which are slow
    net.dtype, net.channels, net.side, net.samples = "float64", 4, 8, math.random(30, 40)
  else
    net.dtype, net.channels, net.side = "float32", pick({ 3, 16, 16, 20 }), pick({ 8, 12, 12 })
    net.samples = seed % 5 == 0 and math.random(2) or math.random(17, 40)
  end
  local layers, earlier, fallible = {}, {}, math.random(14)
  net.can_fail = fallible <= 7
  for index = 1, 7 do
    layers[index], earlier[index] = (index == fallible and reversal or pick(LAYERS))(net), math.random(index)
  end
  local kept = math.random(#layers + 1)

  local function forward(x, target)
    local values = { x }
    for index, layer in ipairs(layers) do
      values[index + 1] = layer(values[index], values[earlier[index]])
    end
    return { dl.mse_loss(values[#values], target), values[kept] }
  end

  net.forward = forward

  function net.run(x, target)
    if not net.training then return dl.no_grad(forward, x, target) end
    x = x:detach():requires_grad_()
    local results = forward(x, target)
    results[1]:backward()
    results[#results + 1] = x.grad
    for _, weight in ipairs(net.parameters) do
      local gradient = weight.grad
      results[#results + 1], weight.grad = gradient, nil
      weight:detach():sub_(gradient:tanh() * 0.01)
    end
    return results
  end

  function net.images(count)
    return dl.randn({ count, net.side, net.side, net.channels }, { dtype = net.dtype }):permute({ 0, 3, 1, 2 })
  end
  return net
end

return networks
