-- Gradient penalties, hooks and users' ops among replicas.
local Recompute = require("spec.autograd.support").Recompute
local dl = require("dl")
local twins = require("spec.parallel.replicas.twins")

local nn, world = dl.nn, dl.world
local list, scenario = twins.scenarios()

local function make()
  return nn.Sequential { nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1) }:double()
end

--- Compares the gradients of `loss_of`, a mean over unequal parts of a batch, with those of the whole batch.
local function compare(mode, loss_of, prepare)
  local replica, twin = twins.make(make)
  twins.sgd(replica, world, 1e-5)
  local sizes, total = twins.sizes(function(rank) return 2 + rank end)
  local x = dl.randn({ total, 3 }, { dtype = "float64" })
  if prepare then prepare(replica) end
  local part = twins.part(x, sizes)
  mode(function() loss_of(replica, part, true):backward({ count = part:size(0) }) end)()
  loss_of(twin, x):backward()
  twins.assert_gradients(replica, twin, 1e-12)
end

scenario("average a gradient penalty", function(mode)
  compare(mode, function(model, x)
    x = x:detach():requires_grad_()
    return (dl.autograd.grad(model(x):sum(), x, { create_graph = true }):norm(2, 1) - 1):square():mean()
  end)
end)

scenario("average what users' ops and hooks give", function(mode)
  compare(mode, function(model, x, is_replica)
    local h = model[2](model[1](x))
    h:register_hook(function(g) return g:clamp(-0.01, 0.01) end)
    h = is_replica and Recompute(model[3], h, unpack(model[3]:parameters())) or model[3](h)
    model[5].weight:register_hook(function(g) return g * 3 end)
    return model[5](model[4](h)):square():mean()
  end)
end)

scenario("go on after a hook has failed on all of them", function(mode)
  compare(mode, function(model, x) return model(x):mean() end, function(replica)
    local handle = replica[1].bias:register_hook(function() error("mine") end)
    twins.assert_raises(mode(function() replica(dl.ones({ 3 }):double()):backward() end), "mine")
    handle:remove()
    replica:zero_grad()
  end)
end)

scenario("refuse what they cannot average or differentiate twice", function()
  local replica = twins.make(make)
  twins.sgd(replica, world)
  local x = dl.randn({ 2, 3 }, { dtype = "float64", requires_grad = true })
  twins.assert_raises(function() replica(x):sum():backward({ create_graph = true }) end, "averaged over ranks")
  local y = x:sum()
  y:register_hook(function() dl.enable_grad(function() replica(x:detach()):sum():backward() end) end)
  twins.assert_raises(function() y:backward() end, "inside a gradient or a hook")
  local slope = dl.autograd.grad(nn.SyncBatchNorm(3):double()(x):sin():sum(), x, { create_graph = true })
  twins.assert_raises(function() slope:sum():backward() end, "sync_batch_norm has no second derivative")
end)

return list
