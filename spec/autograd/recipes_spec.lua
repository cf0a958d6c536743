-- What gradients of gradients are for, against PyTorch; record.py has the same recipes.
local dl = require("dl")
local json = require("dkjson")
local tensors = require("spec.support.tensors")

local nn, grad = dl.nn, dl.autograd.grad
local file = assert(io.open("spec/autograd/recorded.json"))
local recorded = json.decode(file:read("*a"))
file:close()

local dtype

local function wave(phase, shape)
  local positions = dl.arange(dl.zeros(shape):numel(), { dtype = "float64" })
  return (positions ^ 2 * 0.37 + phase):sin():reshape(shape):to(dtype):clone()
end

local function filled(model)
  for index, parameter in ipairs(model:to(dtype):parameters()) do
    parameter:detach():copy_(wave(index, parameter:shape()) * 0.5)
  end
  return model
end

local function digest(loss, list)
  local values = { loss:item() }
  for index, x in ipairs(list) do
    values[index + 1] = (x * wave(0.5, x:shape())):sum():item()
  end
  return values
end

local function gradients_of(model)
  local list = {}
  for index, parameter in ipairs(model:parameters()) do
    list[index] = parameter.grad
  end
  return list
end

-- Each takes dl.step, or what stands in for it.
local recipes = {}

function recipes.wgan_gp(step)
  local critic = filled(nn.Sequential {
    nn.Conv2d(2, 8, 3, { stride = 2, padding = 1 }), nn.LeakyReLU(0.2),
    nn.Conv2d(8, 6, 3, { padding = 1 }), nn.GroupNorm(2, 6), nn.LeakyReLU(0.2),
    nn.AvgPool2d(2), nn.Flatten(), nn.Linear(24, 1),
  })
  local optimizer, loss = dl.optim.SGD(critic, { lr = 0.01, momentum = 0.5 }), nil
  local train = step(function(real, fake, share)
    local mixed = (share * real + (1 - share) * fake):requires_grad_()
    local slope = grad(critic(mixed):sum(), mixed, { create_graph = true })
    local total = critic(fake):mean() - critic(real):mean() + 10 * ((slope:flatten(1):norm(2, 1) - 1) ^ 2):mean()
    optimizer:zero_grad()
    total:backward()
    optimizer:step()
    return total
  end)
  for index = 0, 2 do
    loss = train(wave(index, { 4, 2, 8, 8 }), wave(index + 7, { 4, 2, 8, 8 }), wave(index, { 4, 1, 1, 1 }):abs())
  end
  return digest(loss, critic:parameters())
end

function recipes.r1(step)
  local model = filled(nn.Sequential {
    nn.ConvTranspose2d(2, 6, 2, { stride = 2 }), nn.BatchNorm2d(6), nn.SiLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.LayerNorm(54), nn.Linear(54, 1),
  })
  local loss = step(function(real)
    local scores = model(real)
    local slope = grad(scores:sum(), real, { create_graph = true })
    local total = dl.binary_cross_entropy_with_logits(scores, dl.ones_like(scores)) + slope:square():sum()
    total:backward()
    return total
  end)(wave(0, { 3, 2, 3, 3 }):requires_grad_())
  return digest(loss, gradients_of(model))
end

function recipes.maml(step)
  local first = { wave(1, { 5, 3 }):requires_grad_(), wave(2, { 4, 5 }):requires_grad_() }
  local labels = dl.tensor({ 0, 3, 1, 2, 1, 0 }, { dtype = "int64" })
  local function loss_of(weights, phase)
    return dl.cross_entropy(dl.linear(dl.gelu(dl.linear(wave(phase, { 6, 3 }), weights[1])), weights[2]), labels)
  end
  return digest(step(function()
    local weights = first
    for index = 0, 1 do
      local gradients = grad(loss_of(weights, index), weights, { create_graph = true })
      weights = { weights[1] - 0.5 * gradients[1], weights[2] - 0.5 * gradients[2] }
    end
    local loss = loss_of(weights, 9)
    return loss, grad(loss, first)
  end)())
end

function recipes.pinn(step)
  local model = filled(nn.Sequential { nn.Linear(1, 6), nn.Tanh(), nn.Linear(6, 6), nn.GELU(), nn.Linear(6, 1) })
  local loss = step(function(x)
    local u = model(x)
    local slope = grad(u, x, dl.ones_like(u), { create_graph = true })
    local bend = grad(slope, x, dl.ones_like(u), { create_graph = true })
    local total = dl.mse_loss(bend + u * slope, x:sin())
    total:backward()
    return total
  end)(wave(0, { 7, 1 }):requires_grad_())
  return digest(loss, gradients_of(model))
end

function recipes.hessian_product(step)
  local model = filled(nn.ModuleList { nn.Embedding(5, 3), nn.LSTM(3, 4), nn.GRU(4, 5) })
  local tokens = dl.tensor({ { 0, 4 }, { 2, 2 }, { 1, 3 } }, { dtype = "int64" })
  local parameters, direction = model:parameters(), {}
  for index, parameter in ipairs(parameters) do
    direction[index] = wave(3, parameter:shape())
  end
  return digest(step(function()
    local loss = dl.cross_entropy(model[3]((model[2](model[1](tokens)))):flatten(0, 1), tokens:flatten())
    return loss, grad(grad(loss, parameters, { create_graph = true }), parameters, direction)
  end)())
end

describe("gradients of gradients agree with PyTorch in", function()
  for name in ("wgan_gp r1 maml pinn hessian_product"):gmatch("%S+") do
    it(name, function()
      for _, precision in ipairs({ { "float64", 1e-9 }, { "float32", 2e-4 } }) do
        dtype = precision[1]
        tensors.assert_close(recorded[name], recipes[name](function(action) return action end), precision[2])
        tensors.assert_close(recorded[name], recipes[name](dl.step), precision[2])
      end
    end)
  end
end)
