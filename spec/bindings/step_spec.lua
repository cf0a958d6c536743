local dl = require("dl")
local programs = require("spec.support.programs")
local tensors = require("spec.support.tensors")
local close, raises = tensors.assert_close, tensors.assert_raises

local function growth(counter, action)
  local before = dl.stats()[counter]
  action()
  return dl.stats()[counter] - before
end

describe("dl.step", function()
  it("gives eager mode's values and gradients on random programs, first and on replay", function()
    for seed = 1, 200 do
      local program = programs.random(seed)
      local function run(x)
        local loss = program(x)
        x.grad = nil
        local ok = pcall(loss.backward, loss)
        return loss, ok and x.grad or false
      end
      local planned = dl.step(run)
      dl.manual_seed(seed)
      for _ = 1, 2 do
        local x = dl.randn({ 4, 4 }):requires_grad_()
        local loss, grad = run(x)
        local planned_loss, planned_grad = planned(x)
        close(loss, planned_loss, 1e-6)
        close(grad, planned_grad, 1e-6)
      end
    end
  end)

  it("makes little garbage, also where LuaJIT could go on compiling side traces", function()
    local lstm, x = dl.nn.LSTM(2, 4), dl.ones(3, 1, 2)
    local step = dl.step(function() return (lstm(x):view(3, 4):sum({ dim = 0 }):max(0)) end)
    for _ = 1, 500 do step() end
    local least = math.huge
    for _ = 1, 5 do
      collectgarbage("stop")
      local before = collectgarbage("count")
      for _ = 1, 20 do step() end
      least = math.min(least, (collectgarbage("count") - before) * 1024 / 20)
      collectgarbage("restart")
    end
    assert.is_true(least < 4000, least .. " bytes a step")
  end)

  it("replays one plan for new numbers, offsets and random draws, allocating nothing", function()
    local data, total = dl.arange(40):float(), dl.zeros(4)
    local step = dl.step(function(start, rate) total:add_(data:narrow(0, start, 4) * rate + dl.rand({ 4 })) end)
    dl.manual_seed(3)
    step(0, 1)
    local plans = dl.stats().plans_built
    assert.equal(
      0,
      growth("system_allocations", function()
        for i = 1, 9 do
          step(4 * i, i / 2)
        end
      end)
    )
    assert.equal(plans, dl.stats().plans_built)
    dl.manual_seed(3)
    local expected = data:narrow(0, 0, 4) + dl.rand({ 4 })
    for i = 1, 9 do
      expected = expected + (data:narrow(0, 4 * i, 4) * (i / 2) + dl.rand({ 4 }))
    end
    close(expected, total, 0)
  end)

  it("follows branches on values and changing shapes, past the size of its cache", function()
    local step = dl.step(function(x) return x:sum():item() % 2 == 0 and x * 2 or -x end)
    for _ = 1, 2 do
      for size = 1, 150 do
        assert.equal(size % 2 == 0 and 2 * size or -size, step(dl.ones(size)):sum():item())
      end
    end
  end)

  it("drops what nobody uses, and fuses ReLU and its gradient into products", function()
    local x, w = dl.randn({ 8, 8 }), dl.randn({ 8, 8 }):requires_grad_()
    assert.equal(1, growth("kernels_run", dl.step(function() return x + 1, x:exp():sum() and nil end)))
    local function train()
      w.grad = nil
      x:matmul(w):relu():matmul(x):backward(x)
    end
    local saved = growth("kernels_run", train) - growth("kernels_run", dl.step(train))
    if dl.isa() ~= "reference" then assert.is_true(saved >= 2) end
  end)

  it("reuses memory by lifetime", function()
    local x = dl.ones(2 ^ 18)
    local step = dl.step(function()
      local y = x
      for _ = 1, 200 do
        y = y + x
      end
      return y:mean()
    end)
    assert.is_true(growth("bytes_in_use", function() assert.equal(201, step():item()) end) < 4 * 2 ^ 20)
  end)

  it("keeps results, kept tensors and gradients, and releases the rest", function()
    local w, kept, dropped, grad = dl.ones(2):requires_grad_(), nil, nil, nil
    for _, wrap in ipairs({
      dl.step,
      function(action)
        return function(...) return dl.scope(action, ...) end
      end,
    }) do
      local step = wrap(function(scale)
        w.grad = nil
        dropped = w * scale
        kept = dl.keep(dropped + 1)
        dropped:sum():backward()
        grad = w.grad
        return { nested = { dropped * 2 } }
      end)
      local result, first_kept, first_grad = step(3), kept, grad
      step(5)
      close({ 6, 6 }, result.nested[1])
      close({ 4, 4 }, first_kept)
      close({ 3, 3 }, first_grad)
      raises(function() return dropped + 1 end, "dl.keep")
      raises(function() return dl.scope(dropped.sum, dropped) end, "dl.keep")
      raises(function() dl.keep(dropped) end, "dl.keep")
    end
  end)

  it("runs what came before a Lua error, as eager mode would", function()
    local x = dl.zeros(1)
    raises(
      dl.step(function()
        x:add_(1)
        error("stop")
      end),
      "stop"
    )
    close({ 1 }, x)
  end)

  it("leaves the model whole and usable when a kernel fails on bad data", function()
    local model = dl.nn.Linear(3, 2)
    local optimizer, before, leaked = dl.optim.Adam(model), model.weight:clone(), nil
    local train = dl.step(function(labels)
      optimizer:zero_grad()
      leaked = dl.keep(dl.cross_entropy(model(dl.ones(1, 3)), labels))
      leaked:backward()
      optimizer:step()
    end)
    raises(function() train(dl.tensor({ 7 }):long()) end, "7")
    close(before, model.weight, 0)
    raises(function() leaked:item() end, "the step that made it failed")
    train(dl.tensor({ 1 }):long())
    assert.is_true((model.weight - before):abs():min():item() > 0)
  end)

  it("lets a gradient that a failed step lost be zeroed and used again", function()
    local w = dl.zeros(1, 2):requires_grad_()
    local train = dl.step(function(labels)
      if w.grad then w.grad:zero_() end
      dl.cross_entropy(w, labels):backward()
    end)
    for _ = 1, 2 do
      raises(function() train(dl.tensor({ 7 }):long()) end, "7")
    end
    raises(function() w.grad:narrow(1, 0, 1):zero_() end, "the step that made it failed")
    train(dl.tensor({ 1 }):long())
    close({ { 0.5, -0.5 } }, w.grad)
  end)

  it("keeps temporaries apart when their lifetimes leave many gaps", function()
    local total = dl.step(function()
      local early, late, sum = {}, {}, dl.zeros(4)
      for i = 1, 1000 do
        early[i], late[i] = dl.full({ 4 }, 1), dl.full({ 4 }, i)
      end
      for _, x in ipairs(early) do
        sum:add_(x)
      end
      for _, x in ipairs(late) do
        sum:add_((x:expand(8, 4) + 1):sum(0))
      end
      return sum
    end)()
    close(dl.full({ 4 }, 1000 + 8 * (500500 + 1000)), total, 0)
  end)

  it("nests, and survives coroutines that leave it out of order", function()
    local inner = dl.step(function(x) return x + 1 end)
    close({ 4 }, dl.step(function(x) return inner(inner(x)) + 1 end)(dl.ones(1)))
    local suspended = coroutine.wrap(dl.step(function()
      local x = dl.ones(1)
      coroutine.yield()
      return x + 1
    end))
    dl.scope(suspended)
    raises(suspended, "dl.keep")
    close({ 2 }, dl.ones(1) + 1)
  end)
end)
