-- What plans keep of weights between runs (engine/plan/preparations.c), and the folding of batch norm (fold.c).
local dl = require("dl")
local files = require("spec.support.files")
local tensors = require("spec.support.tensors")
local nn, close = dl.nn, tensors.assert_close

local function kept()
  collectgarbage()
  dl.zeros({ 1 }) -- an op carries out the releases that the collector has queued
  return dl.stats("cpu").bytes_constant
end

local function kernels_of(action, ...)
  local before = dl.stats().kernels_run
  action(...)
  return dl.stats().kernels_run - before
end

local function kernels_in(step, x)
  dl.profiler.start()
  step(x)
  local found = {}
  for _, entry in ipairs(dl.profiler.stop().entries) do
    found[entry.kernel:lower()] = true
  end
  return found
end

--- Gives its batch norms values that matter, and puts it in evaluation mode.
local function settled(model)
  for _, part in ipairs(model:modules()) do
    for _, name in ipairs(part.running_mean and { "running_mean", "running_var", "weight", "bias" } or {}) do
      if part[name] then part[name]:detach():uniform_(0.5, 2) end
    end
  end
  return model:eval()
end

local function convnet()
  return settled(nn.Sequential {
    nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.BatchNorm2d(8), nn.Conv2d(8, 16, 3), nn.Flatten(),
    nn.Linear(64, 5),
  })
end

local function image() return dl.randn({ 1, 3, 6, 6 }) end

local function inference(forward)
  return dl.step(function(...) return (dl.no_grad(forward, ...)) end)
end

--- Runs the step often enough to make its constants and use them. Every run has the same bits, and eager mode's values.
local function check(step, forward, ...)
  local first = step(...)
  close(dl.no_grad(forward, ...), first)
  close(first, step(...), 0)
  close(first, step(...), 0)
end

describe("a plan's constants", function()
  before_each(function()
    dl.manual_seed(5)
    dl.set_num_threads(dl.get_num_threads() + 1) -- which drops all plans and constants
    dl.set_num_threads(dl.get_num_threads() - 1)
  end)

  it("save work from the third run on, and are counted", function()
    local model = convnet()
    local step = inference(model)
    assert.is_true(kernels_in(step, image()).pointwise)
    assert.equal(0, kept())
    step(image())
    assert.is_true(kept() > 4 * (8 * 3 + 16 * 8) * 9)
    local x, before = image(), dl.stats()
    assert.same({ conv = true, normalize = true, copy = true, matmul = true }, kernels_in(step, x))
    assert.equal(before.plans_built, dl.stats().plans_built)
    assert.equal(before.bytes_constant, kept())
    check(step, model, image())
  end)

  it("follow every way of changing a weight or a statistic", function()
    local model, x = convnet(), image()
    local step = inference(model)
    local changes = {
      function(t) t:mul_(1.5) end,
      function(t) t:narrow(0, 1, 1):fill_(0.25) end,
      function(t) t:uniform_(0.5, 1) end,
      function(t) t:copy_(t * 0.5) end,
      dl.step(function(t) t:add_(0.125) end),
      function(t)
        dl.step(function()
          t:add_(0.125)
          close(dl.no_grad(model, x), step(x))
        end)()
      end,
    }
    for _, change in ipairs(changes) do
      for _, group in ipairs({ model:parameters(), model:buffers() }) do
        for _, tensor in ipairs(group) do
          if tensor:is_floating_point() then
            change(tensor:detach())
            check(step, model, x)
          end
        end
      end
    end
    model:load_state_dict(convnet():state_dict())
    check(step, model, x)
    model:train()(dl.randn({ 4, 3, 6, 6 })):sum():backward()
    check(step, model:eval(), x)
    dl.optim.SGD(model, { lr = 0.1 }):step()
    check(step, model, x)
    for _, part in ipairs(model:modules()) do
      if part.eps then part.eps = 0.5 end
    end
    check(step, model, x)
  end)

  it("tell apart models that take turns at one plan, and those that take a freed one's place", function()
    local models, x = { convnet(), convnet(), convnet() }, image()
    local function forward(model) return model(x) end
    local step = inference(forward)
    local counts = {}
    for round = 1, 3 do
      for _, model in ipairs(models) do
        counts[round] = kernels_of(step, model)
        close(dl.no_grad(model, x), step(model))
      end
    end
    assert.is_true(counts[3] < counts[1])

    local weight = dl.randn({ 8, 3, 3, 3 })
    local function normalized(mean) return dl.batch_norm(dl.conv2d(x, weight), mean, mean:exp()) end
    for _ = 1, 20 do
      dl.scope(function() check(inference(normalized), normalized, dl.randn({ 8 })) end)
    end
  end)

  it("tell apart the parts of one storage, and keep only so many", function()
    local bank, x = dl.randn({ 40, 16, 3, 3, 3 }), image()
    local function forward(index) return dl.conv2d(x, bank:select(0, index)) end
    local step = inference(forward)
    check(step, forward, 0)
    local one = kept()
    for index = 1, 39 do
      check(step, forward, index)
    end
    assert.is_true(one > 0 and kept() <= 16 * one)
  end)

  it("serve every use of a weight in a step with one copy", function()
    local lstm, x = nn.LSTM(4, 20), dl.randn({ 1, 1, 4 })
    local function unrolled(count)
      local y, state
      for _ = 1, count do
        y, state = lstm(x, state)
      end
      return y
    end
    check(inference(unrolled), unrolled, 1)
    local one = kept()
    check(inference(unrolled), unrolled, 9)
    assert.is_true(one > 0 and kept() == one)
    lstm.bias_hh_l0:detach():add_(1)
    check(inference(unrolled), unrolled, 9)
  end)

  it("go when their weights are trained or freed, and training makes none", function()
    dl.scope(function()
      local weight = dl.randn({ 8, 3, 3, 3 })
      local function forward(x) return dl.conv2d(x, weight) end
      check(inference(forward), forward, image())
      assert.is_true(kept() > 0)
    end)
    assert.equal(0, kept())

    local model = convnet()
    local optimizer, step = dl.optim.SGD(model, { lr = 1e-3 }), inference(model)
    local accumulate = dl.step(function() model(image()):sum():backward() end)
    for _ = 1, 3 do
      accumulate()
    end
    assert.equal(0, kept())
    check(step, model, image())
    optimizer:step()
    assert.is_true(kept() <= 256) -- the lone batch norm's reciprocal deviation, whose source has not changed
    for _ = 1, 3 do
      step(image())
      optimizer:step()
    end
    assert.is_true(kept() <= 256)
  end)

  it("are still made for a model that has been saved", function()
    local model = convnet()
    local step = inference(model)
    check(step, model, image())
    local before, folder = kept(), files.temporary_folder()
    dl.io.save(folder .. "/model.safetensors", model:state_dict())
    check(step, model, image())
    assert.equal(before, kept())
  end)

  it("are sound after a run that fails", function()
    local model, x = convnet(), image()
    local function forward(index) return dl.index_select(x, 0, index), dl.keep(model(x)) end
    local step = dl.step(function(index) return dl.no_grad(forward, index) end)
    for _ = 1, 3 do
      tensors.assert_raises(function() step(dl.tensor({ 7 }, { dtype = "int64" })) end, "index_select")
    end
    close(dl.no_grad(model, x), select(2, step(dl.tensor({ 0 }, { dtype = "int64" }))))
  end)
end)

describe("batch norm in evaluation mode", function()
  it("is folded into each kind of product", function()
    dl.manual_seed(6)
    for _, case in ipairs({
      { nn.Conv2d(3, 6, 3, { bias = false }), nn.BatchNorm2d(6), { 2, 3, 9, 8 } },
      { nn.Conv2d(4, 6, 2, { groups = 2, stride = 2 }), nn.BatchNorm2d(6, { affine = false }), { 1, 4, 6, 6 } },
      { nn.Conv2d(16, 16, 3, { padding = 1 }), nn.BatchNorm2d(16, { bias = false }), { 24, 16, 12, 12 } },
      { nn.Conv1d(3, 5, 2), nn.BatchNorm1d(5), { 2, 3, 9 } },
      { nn.ConvTranspose2d(5, 5, 2, { stride = 2 }), nn.BatchNorm2d(5), { 1, 5, 3, 3 } },
      { nn.Linear(7, 7), nn.BatchNorm1d(7), { 7, 7 } },
      { nn.Linear(7, 3):to("float64"), nn.BatchNorm1d(3):to("float64"), { 9, 7 } },
    }) do
      local model = settled(nn.Sequential { case[1], case[2], nn.ReLU() })
      local step, x = inference(model), dl.randn(case[3], { dtype = case[1].weight:dtype() })
      check(step, model, x)
      assert.is_nil(kernels_in(step, x).normalize)
    end
  end)

  it("is left alone where that would be wrong", function()
    dl.manual_seed(7)
    local conv, norm = nn.Conv2d(4, 4, 1), settled(nn.BatchNorm2d(4))
    local linear, flat = nn.Linear(4, 4), settled(nn.BatchNorm1d(4))
    local grouped = nn.ConvTranspose2d(4, 4, 1, { groups = 2 })
    for _, forward in ipairs({
      function(x) local y = conv(x); return norm(y) + y end,
      function(x) local y = conv(x); return y:sum() + norm(y) end,
      function(x) return norm(conv(x):transpose(1, 2)) end,
      function(x) return norm(conv(x):narrow(2, 1, 2)) end,
      function(x) return norm(grouped(x)) end,
      function(x) return flat(linear(x:select(0, 0))) end,
      function(x)
        local changing = x * 2
        local y = conv(changing)
        changing:add_(1)
        return norm(y) + changing
      end,
    }) do
      local step, x = inference(forward), dl.randn({ 4, 4, 4, 4 })
      check(step, forward, x)
      assert.is_true(kernels_in(step, x).normalize)
    end
  end)

  it("keeps its gradients when it is frozen in training", function()
    local model, x = convnet(), image()
    local function gradient()
      model:zero_grad()
      model(x):square():sum():backward()
      return model:parameters()[1].grad:clone()
    end
    close(gradient(), dl.step(gradient)(), 1e-4)
    model:requires_grad_(false):parameters()[1]:requires_grad_()
    close(gradient(), dl.step(gradient)(), 1e-4)
  end)
end)
