local dl = require("dl")
local jobs = require("spec.support.jobs")
local ranks = require("spec.support.ranks")
local support = require("spec.nn.support")
local tensors = require("spec.support.tensors")

local function begin(record, dtype)
  local w = (support.pattern({ 2, 3 }, 1, dtype) * record.start):requires_grad_()
  return w, dl.optim[record.name]({ w }, { weight_decay = record.weight_decay })
end

local function stepper(w, optimizer, wrap)
  local step = wrap(function(gradient)
    optimizer:zero_grad()
    local loss = (w * gradient):sum()
    loss:backward()
    optimizer:step()
  end)
  return function(first, last)
    for index = first, last do
      optimizer.param_groups[1].lr = 0.5 / index
      step(support.pattern({ 2, 3 }, 10 + index, w:dtype()) * (index - 1))
    end
  end
end

local function eagerly(step) return step end

describe("LARS and LAMB", function()
  for _, record in ipairs(support.recorded("layerwise")) do
    local title = ("%s from weights times %s, with decay %s"):format(record.name, record.start, record.weight_decay)

    it(title .. ", gives the recorded weights across a state_dict", function()
      local w, optimizer = begin(record, "float64")
      stepper(w, optimizer, eagerly)(1, 3)
      local second = dl.optim[record.name]({ w })
      second:load_state_dict(optimizer:state_dict())
      stepper(w, second, eagerly)(4, 6)
      tensors.assert_close(record.weights, w:detach(), 1e-12)
    end)

    it(title .. ", keeps one plan as the rate changes", function()
      local w, optimizer = begin(record, "float32")
      local train = stepper(w, optimizer, dl.step)
      train(1, 3)
      local before = dl.stats()
      train(4, 6)
      assert.same({ before.plans_built, before.plans_replayed + 3 },
        { dl.stats().plans_built, dl.stats().plans_replayed })
      tensors.assert_close(record.weights, w:detach(), 1e-5)
    end)
  end

  jobs.it("dlrun", "give on three ranks what one process gives", function(launcher)
    ranks.succeed(launcher, 3, [[
      local function fit(name, lr, options)
        dl.manual_seed(1)
        local x, nn = dl.randn({ 29, 3 }), dl.nn
        options.model = nn.Sequential { nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3) }
        options.optimizer = dl.optim[name](options.model, { lr = lr, weight_decay = 0.01 })
        options.train, options.epochs, options.quiet = dl.io.dataset({ x, x:sin() }), 4, true
        function options.loss(input, target) return dl.mse_loss(options.model(input), target) end
        local history = dl.train.fit(options).history
        assert(history[4].train_loss < 0.8 * history[1].train_loss)
        local first, _, second = unpack(options.model:parameters())
        return dl.cat({ first:flatten(), second:flatten() }):detach()
      end
      for _, case in ipairs({ { "LARS", 10 }, { "LAMB", 0.05 } }) do
        local alone = fit(case[1], case[2], { batch_size = 9, group = false })
        local shared = fit(case[1], case[2], { batch_size = 3, accumulation_steps = 2 })
        assert((alone - shared):abs():max():item() < 1e-5, case[1])
        same(world:broadcast(shared:clone()), shared:tolist())
      end
    ]])
  end)

  it("maximise, also with bfloat16 weights", function()
    for _, name in ipairs({ "LARS", "LAMB" }) do
      local w = dl.ones({ 4 }, { dtype = "bfloat16" }):requires_grad_()
      local optimizer = dl.optim[name]({ w }, { lr = name == "LARS" and 500 or 0.5, maximize = true })
      w:sum():backward()
      optimizer:step()
      assert.same({ 1.5, 1.5, 1.5, 1.5 }, w:tolist())
    end
  end)

  it("check their options", function()
    local w = dl.ones({ 1 })
    tensors.assert_raises(function() dl.optim.LARS({ w }, { trust_coefficient = -1 }) end, "trust_coefficient must be")
    tensors.assert_raises(function() dl.optim.LARS({ w }, { nesterov = true, momentum = 0 }) end, "needs momentum")
    tensors.assert_raises(function() dl.optim.LAMB({ w }, { betas = { 1, 0 } }) end, "betas must be")
  end)
end)
