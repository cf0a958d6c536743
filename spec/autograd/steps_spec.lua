-- Penalties, hooks and users' ops on random networks, planned against eager. DLR_TRIALS sets the number of networks.
local dl = require("dl")
local networks = require("spec.support.networks")

local TRIALS = tonumber(os.getenv("DLR_TRIALS")) or 12

local Swish = dl.autograd.Function("Swish")

function Swish.forward(ctx, x)
  ctx.x = x
  return x * x:sigmoid()
end

function Swish.backward(ctx, dy)
  local s = ctx.x:sigmoid()
  return dy * s * (1 + ctx.x * (1 - s))
end

--- Every gradient of a loss with a penalty, and what the hooks saw on the way.
local function penalised(net, x, target)
  local seen = {}
  x = x:detach():requires_grad_()
  local start = Swish(x)
  local loss, middle = unpack(net.forward(start, target))
  start:register_hook(function(gradient) gradient:mul_(0.5) end)
  middle:register_hook(function(gradient) seen[#seen + 1] = gradient end)
  middle:retain_grad()
  local slope = dl.autograd.grad(loss * x:numel(), x, { create_graph = true });
  (loss + slope:square():mean()):backward()
  local results = { slope, x.grad, middle.grad, unpack(seen) }
  for _, weight in ipairs(net.parameters) do
    results[#results + 1], weight.grad = weight.grad, nil
  end
  return results
end

describe("a gradient penalty with hooks and a user's op", function()
  for seed = 1, TRIALS do
    it("is in a step as in eager mode, on network " .. seed, function()
      local eager, planned = networks.random(seed), networks.random(seed)
      local samples = math.min(eager.samples, 18)
      local step, x, target = dl.step(penalised), eager.images(samples), eager.images(samples)
      for call = 1, 2 do
        dl.manual_seed(call)
        local expected = dl.scope(penalised, eager, x, target)
        dl.manual_seed(call)
        local actual, largest = step(planned, x, target), 0
        assert.equal(#expected, #actual)
        for _, tensor in ipairs(expected) do largest = math.max(largest, tensor:abs():max():item()) end
        for index, tensor in ipairs(expected) do -- by the norm, since rounding may tip a ReLU
          local gap, size = (actual[index] - tensor):norm():item(), tensor:norm():item()
          assert(gap <= 1e-3 * size + 1e-5 * largest, ("result %d: off by %g of %g"):format(index, gap, size))
        end
      end
    end)
  end
end)
