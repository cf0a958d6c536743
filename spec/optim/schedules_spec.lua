local dl = require("dl")
local json = require("dkjson")
local support = require("spec.nn.support")
local tensors = require("spec.support.tensors")

local schedules, assert_raises = dl.optim.lr_scheduler, tensors.assert_raises

local function new_optimizer()
  return dl.optim.SGD({ { params = dl.zeros({ 1 }), lr = 0.1 }, { params = dl.zeros({ 1 }), lr = 0.02 } })
end

local function build(call, o)
  local names = { o = o, inverse = function(epoch) return 1 / (1 + epoch) end }
  names.square = function(epoch) return epoch ^ 2 end
  if call:find("warm_up") then
    names.warm_up = { schedules.LinearLR(o, 0.1, { total_iters = 3 }), schedules.CosineAnnealingLR(o, 10) }
  elseif call:find("three") then
    names.three = { schedules.ExponentialLR(o, 0.5), schedules.LinearLR(o, 0.2), schedules.StepLR(o, 4) }
  end
  return support.evaluate(call, schedules, names)
end

for _, record in ipairs(support.recorded("schedules")) do
  describe(record.lua, function()
    local function rates_from(scheduler, first, rates)
      for index = first, 20 do
        scheduler:step(record.metrics[index])
        rates[index + 1] = scheduler:get_last_lr()
        assert.near(record.momenta and record.momenta[index] or 0, scheduler.optimizer.param_groups[2].momentum, 1e-15)
      end
      return rates
    end

    it("gives PyTorch's rates", function()
      local scheduler = build(record.lua, new_optimizer())
      tensors.assert_close(record.rates, rates_from(scheduler, 1, { scheduler:get_last_lr() }), 1e-15)
    end)

    it("resumes at any step, whether it is made before or after the optimiser is loaded", function()
      local whole = build(record.lua, new_optimizer())
      local expected = rates_from(whole, 1, { whole:get_last_lr() })
      local running = build(record.lua, new_optimizer())
      for done = 0, 19 do
        local saved, optimizer = running:state_dict(), new_optimizer()
        if done % 2 == 0 then optimizer:load_state_dict(running.optimizer:state_dict()) end
        local resumed = build(record.lua, optimizer)
        resumed:load_state_dict(json.decode(json.encode(saved)))
        tensors.assert_close(expected[done + 1], resumed:get_last_lr(), 1e-13)
        resumed:load_state_dict(saved)
        assert.same(expected, rates_from(resumed, done + 1, { unpack(expected, 1, done + 1) }))
        running:step(record.metrics[done + 1])
      end
    end)
  end)
end

describe("schedules", function()
  it("combine on one optimiser", function()
    local optimizer = new_optimizer()
    local halving, tenth = schedules.ExponentialLR(optimizer, 0.5), schedules.StepLR(optimizer, 2)
    for _ = 1, 2 do
      halving:step()
      tenth:step()
    end
    tensors.assert_close({ 0.0025, 0.0005 }, tenth:get_last_lr(), 1e-15)
  end)

  it("take a tensor as the metric, and count NaN as no better", function()
    local plateau = schedules.ReduceLROnPlateau(new_optimizer(), { patience = 0, factor = 0.5 })
    plateau:step(dl.tensor(1))
    plateau:step(0 / 0)
    assert.same({ 0.05, 0.01 }, plateau:get_last_lr())
    assert.equal(1, plateau.best)
  end)

  it("refuse bad settings and states", function()
    for _, case in ipairs({
      { "StepLR(o, 0)", "step_size must be at least 1, got 0" },
      { "StepLR(o, { stepsize = 1 })", "'step_size'" },
      { "StepLR(3)", "expected an optimiser" },
      { "StepLR(o, 1):step(0.5)", "takes no argument" },
      { "StepLR(o, 1).step()", "colon" },
      { "ReduceLROnPlateau(o).step(1)", "colon" },
      { "StepLR(o, 1):load_state_dict(LinearLR(o):state_dict())", "that of a LinearLR" },
      { "StepLR(o, 1):load_state_dict({ kind = 'StepLR', _last_lr = { 1 } })", "_last_lr must be a list of 2" },
      { "LinearLR(o, 0)", "start_factor must be in (0, 1]" },
      { "LambdaLR(o, { inverse })", "one for each of the 2 parameter groups" },
      { "LambdaLR(o, function() end)", "must return a finite number" },
      { "SequentialLR(o, warm_up, { 1, 2 })", "expected 1 milestones for 2 schedules, got 2" },
      { "SequentialLR(o, three, { 5, 2 })", "rising order" },
      { "SequentialLR(o, { StepLR(o, 1), ReduceLROnPlateau(o) }, { 1 })", "needs a metric" },
      { "ReduceLROnPlateau(o, { factor = 1 })", "factor must be in [0, 1)" },
      { "ReduceLROnPlateau(o):step()", "needs the metric" },
      { "CosineAnealingLR(o, 1)", "'CosineAnnealingLR'" },
    }) do
      assert_raises(function() build(case[1], new_optimizer()) end, case[2])
    end
    local optimizer = new_optimizer()
    local scheduler = schedules.StepLR(optimizer, 1)
    optimizer:add_param_group({ params = dl.zeros({ 1 }) })
    assert_raises(function() scheduler:step() end, "made for 2 parameter groups")
  end)
end)

describe("OneCycleLR", function()
  it("cycles Adam's first beta, restores it, and ends with its steps", function()
    local function new() return schedules.OneCycleLR(dl.optim.Adam({ dl.zeros({ 1 }) }), 1, 4, { pct_start = 0.5 }) end
    local scheduler, resumed = new(), new()
    scheduler:step()
    resumed:load_state_dict(scheduler:state_dict())
    tensors.assert_close({ 0.85, 0.999 }, resumed.optimizer.param_groups[1].betas, 1e-15)
    for _ = 2, 4 do resumed:step() end
    assert.near(4e-6, resumed:get_last_lr()[1], 1e-15)
    assert_raises(function() resumed:step() end, "all 4 steps have been taken")
    assert_raises(function() schedules.OneCycleLR(new_optimizer(), 1) end, "epochs and steps_per_epoch")
    assert_raises(function() schedules.OneCycleLR(dl.optim.Adadelta({ dl.zeros({ 1 }) }), 1, 4) end, "cycle_momentum")
  end)
end)
