-- backward({ count = n }) and the other parts of data-parallel training, within one process.
local dl = require("dl")
local tensors = require("spec.support.tensors")

local nn, close, raises = dl.nn, tensors.assert_close, tensors.assert_raises

local function leaf() return dl.zeros({ 1 }, { requires_grad = true }) end
local function learn(x, slope, count) (x * slope):sum():backward({ count = count }) end

describe("backward with a count", function()
  it("gives the mean over the samples of accumulated calls", function()
    local x = leaf()
    learn(x, 4, 1)
    close({ 4 }, x.grad, 0)
    learn(x, 8, 3)
    close({ 7 }, x.grad)
    learn(x, 0 / 0, 0)
    close({ 7 }, x.grad)
    learn(x, 16, dl.tensor(0.5))
    close({ 8 }, x.grad)
  end)

  it("starts again once the gradient is cleared or written to", function()
    for _, clear in ipairs({
      function(optimizer) optimizer:zero_grad() end,
      function(optimizer) optimizer:zero_grad(false) end,
      function(_, x) x.grad:zero_() end,
      function(_, x) x.grad = dl.zeros({ 1 }) end,
    }) do
      local x = leaf()
      local optimizer = dl.optim.SGD({ x })
      learn(x, 4, 100)
      clear(optimizer, x)
      learn(x, 3, 1)
      close({ 3 }, x.grad, 0)
    end
  end)

  it("counts a call for all of an optimiser's parameters, and for none of another's", function()
    local early, late, other = leaf(), leaf(), leaf()
    dl.optim.SGD({ early, late })
    dl.optim.SGD({ other })
    learn(early + other, 4, 1)
    learn(late, 4, 3)
    close({ { 1 }, { 3 }, { 4 } }, dl.stack({ early.grad, late.grad, other.grad }))
    learn(early + other:narrow(0, 0, 1), 8, 4)
    close({ { 4.5 }, { 1.5 }, { 7.2 } }, dl.stack({ early.grad, late.grad, other.grad }))
  end)

  it("lets a call without a count add to the mean", function()
    local x = leaf()
    learn(x, 4, 1)
    learn(x, 8, 3)
    learn(x, 1)
    close({ 8 }, x.grad)
  end)

  it("gives zeros for no samples, whatever the loss is", function()
    local model = nn.Linear(3, 2)
    local loss = dl.cross_entropy(model(dl.ones({ 2, 3 })), dl.full({ 2 }, -100, { dtype = "int64" }))
    loss:backward({ count = 0 })
    close({ 0, 0 }, model.bias.grad, 0)
  end)

  it("needs no new plan for a new count", function()
    local x = leaf()
    local train = dl.step(function(first, second)
      x.grad = nil
      learn(x, 1, first)
      learn(x, 2, second)
    end)
    train(1, 1)
    local plans = dl.stats().plans_built
    train(1, 4)
    close({ 1.8 }, x.grad)
    assert.equal(plans, dl.stats().plans_built)
  end)

  it("refuses what is no count, and changes nothing", function()
    local x = leaf()
    for _, count in ipairs({ -1, 1 / 0, 0 / 0 }) do
      raises(function() learn(x, 1, count) end, "count must be finite and at least 0")
    end
    raises(function() learn(x, 1, "3") end, "count", "a number")
    assert.is_nil(x.grad)
  end)
end)

describe("an empty batch", function()
  local function check(model, shape, loss_of)
    for _, step in ipairs({ dl.scope, function(action) return dl.step(action)() end }) do
      model:zero_grad()
      step(function()
        local y = model(dl.zeros(shape))
        assert.equal(0, y:size(0))
        loss_of(y):backward()
      end)
      for parameter in model:parameters() do assert(parameter.grad:equal(dl.zeros_like(parameter))) end
    end
    for buffer in model:buffers() do assert(buffer:isfinite():all():item()) end
  end

  for _, name in ipairs(require("workloads.cot.options").MODELS) do
    it("passes through " .. name, function()
      check(dl.models[name](), { 0, 2, 10, 10 }, function(y) return dl.mse_loss(y, dl.zeros_like(y)) end)
    end)
  end

  it("passes through a classifier", function()
    local model = nn.Sequential { nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1),
      nn.Flatten(), nn.LayerNorm(4), nn.Dropout(), nn.Linear(4, 3), nn.LogSoftmax(1) }
    check(model, { 0, 3, 8, 8 }, function(y) return dl.cross_entropy(y, dl.zeros({ 0 }, { dtype = "int64" })) end)
  end)
end)

describe("SyncBatchNorm on one rank", function()
  it("is batch norm", function()
    local x = dl.randn({ 4, 3, 2, 2 })
    local plain, synchronised = nn.BatchNorm2d(3), nn.SyncBatchNorm(3, { process_group = dl.world })
    close(plain(x), synchronised(x), 0)
    close(plain.running_var, synchronised.running_var, 0)
  end)

  it("takes the place of a model's batch norms, with their tensors and keys", function()
    local Doubled = nn.module("Doubled", nn.BatchNorm1d)
    function Doubled:forward(x) return nn.BatchNorm1d.forward(self, x) * 2 end
    local model = nn.Sequential { nn.BatchNorm2d(3, { eps = 0.5 }), nn.Flatten(), Doubled(3), nn.LayerNorm(3) }
    local keys, weight, x = model:state_keys(), model[1].weight, dl.randn({ 4, 3, 1, 1 })
    local expected = model(x)
    assert.equal(model, nn.SyncBatchNorm.convert_sync_batchnorm(model))
    assert.matches("^SyncBatchNorm%(3, eps=0.5", tostring(model[1]))
    assert.same({ "Doubled", true }, { model[3].class_name, model[3].synchronized })
    assert.same(keys, model:state_keys())
    assert.equal(weight, model[1].weight)
    close(expected, model(x), 0)
  end)
end)

describe("data-parallel options", function()
  it("are refused with the remedy", function()
    local model = nn.Linear(2, 2)
    raises(function() nn.SyncBatchNorm(3, { process_group = 2 }) end, "such as dl.world, got 2")
    raises(function() nn.convert_sync_batchnorm({}) end, "expected a module")
    raises(function() dl.optim.SGD(model, { bucket_cap_mb = 0 }) end, "bucket_cap_mb must be above 0")
    raises(function() dl.optim.SGD(model):set_group({ size = 1 }) end, "such as dl.world")
    raises(function() dl.parallel.no_sync() end, "expected a function")
    raises(function() dl.parallel.broadcast_state(model, dl.world, 1) end, "expected a rank from 0 to 0, got 1")
  end)
end)
