local dl = require("dl")
local files = require("spec.support.files")
local tensors = require("spec.support.tensors")

local nn, assert_close, assert_raises = dl.nn, tensors.assert_close, tensors.assert_raises

local function overridden(options, changes)
  for key, value in pairs(changes or {}) do options[key] = value end
  return options
end

--- A small regression with dropout, batch norm, a short last batch and a schedule that fires.
local function problem(changes)
  dl.manual_seed(3)
  local x = dl.randn({ 50, 3 })
  local y = x:sum({ dim = 1, keepdim = true })
  local model = nn.Sequential { nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 1) }
  local optimizer = dl.optim.Adam(model, { lr = 0.3 })
  return overridden({
    model = model,
    optimizer = optimizer,
    scheduler = dl.optim.lr_scheduler.ReduceLROnPlateau(optimizer, { factor = 0.7, patience = 0 }),
    loss = function(input, target) return dl.mse_loss(model(input), target) end,
    train = dl.io.dataset({ x:narrow(0, 0, 37), y:narrow(0, 0, 37) }),
    validation = dl.io.dataset({ x:narrow(0, 37, 13), y:narrow(0, 37, 13) }),
    batch_size = 8,
    epochs = 10,
    quiet = true,
  }, changes)
end

--- One weight that SGD raises by 1 an epoch from 0; the validation loss is its squared distance from `goal`.
local function climb(goal, changes)
  local model = nn.Linear(1, 1, { bias = false })
  dl.no_grad(function() model.weight:fill_(0) end)
  local data = dl.io.dataset({ dl.ones({ 1, 1 }) })
  return overridden({
    model = model,
    optimizer = dl.optim.SGD(model, { lr = 1 }),
    loss = function(x) return model.training and -model(x):mean() or (model(x) - goal):square():mean() end,
    train = data,
    validation = data,
    batch_size = 1,
    epochs = 20,
    quiet = true,
  }, changes)
end

local function fit_in(folder, options, resume)
  options.run = dl.train.open_run({ settings = { out = folder, resume = resume }, data_hash = "0" })
  local ok, result = pcall(dl.train.fit, options)
  options.run:close()
  if not ok then error(result, 0) end
  return result
end

describe("dl.train.evaluate", function()
  it("weighs a short last batch by its samples, in evaluation mode and without gradients", function()
    local model, values = nn.Linear(1, 1), dl.tensor({ 1, 2, 3, 4, 20 })
    local means = dl.train.evaluate(dl.io.dataset({ values }), {
      model = model,
      batch_size = 2,
      metrics = { "large" },
      loss = function(x)
        assert.is_false(model.training)
        assert.is_false(model(x:unsqueeze(1)).requires_grad)
        return x:mean(), x:gt(3):to("float32"):mean()
      end,
    })
    assert.same({ loss = 6, large = 0.4 }, means)
    assert.is_true(model.training)
  end)

  it("weighs batches by `count`, and leaves out those that count for nothing", function()
    local means = dl.train.evaluate(dl.io.dataset(dl.tensor({ 1, 2, 0, 0, 9, 0 })), {
      model = nn.Identity(),
      batch_size = 2,
      count = function(x) return x:gt(0):sum() end,
      loss = function(x) return x:sum() / x:gt(0):sum() end,
    })
    assert.same({ loss = 4 }, means)
  end)
end)

describe("dl.train.fit", function()
  it("validates at an interval, and after the last epoch", function()
    local result, losses = dl.train.fit(climb(3, { epochs = 5, validation_interval = 2 })), {}
    for epoch, record in ipairs(result.history) do losses[epoch] = record.validation_loss end
    assert.same({ nil, 1, nil, 1, 4 }, losses)
    assert.equal(4, result.best_epoch)
    assert_raises(function() dl.train.fit(problem({ validation_interval = 2 })) end, "every epoch's validation")
  end)

  it("stops when an epoch's mean loss passes its limit", function()
    assert_raises(function() dl.train.fit(problem({ loss_limit = 0.01 })) end, "loss passed 0.01", "epoch 1")
  end)

  setup(function() stub(dl, "printf") end)
  teardown(function() dl.printf:revert() end)

  it("follows a loop written by hand", function()
    local options = problem({ epochs = 2 })
    local history = dl.train.fit(options).history
    options = problem()
    for epoch = 1, 2 do
      local sum = 0
      for x, y in options.train:batches(8, { shuffle = true, epoch = epoch }) do
        options.optimizer:zero_grad()
        local loss = options.loss(x, y)
        loss:backward()
        options.optimizer:step()
        sum = sum + loss:item() * x:size(0)
      end
      assert_close(sum / 37, history[epoch].train_loss, 1e-3)
      assert.equal(5 * epoch, history[epoch].step)
    end
  end)

  it("stops after `patience` worse epochs and restores the best weights", function()
    local options = climb(3, { patience = 2 })
    local result = dl.train.fit(options)
    assert.same({ 5, 3, 0, true }, { result.epoch, result.best_epoch, result.validation_loss, result.stopped_early })
    assert.equal(3, options.model.weight:item())
    assert.is_false(options.model.training)
  end)

  it("counts a tie as the best", function()
    assert.equal(3, dl.train.fit(climb(2.5, { patience = 1 })).best_epoch)
  end)

  it("steps a schedule by epoch or by batch, and clips gradients", function()
    for each_step, expected in pairs({ [false] = { 1, 0.5 }, [true] = { 1, 0.25 } }) do
      local options = climb(0, { epochs = 2, schedule_each_step = each_step, clip_grad_norm = 0.5 })
      options.train, options.validation = dl.io.dataset({ dl.ones({ 2, 1 }) }), nil
      options.scheduler = dl.optim.lr_scheduler.StepLR(options.optimizer, 1, 0.5)
      local history = dl.train.fit(options).history
      assert.same(expected, { history[1].lr, history[2].lr })
      assert_close(0.5 * (each_step and 1.875 or 3), options.model.weight:item())
    end
  end)

  it("ends with the same bits wherever it was broken off", function()
    local whole = files.temporary_folder()
    local result = fit_in(whole, problem())
    assert.is_true(result.history[10].lr < 0.3)
    for _, calls in ipairs({ 2, 9, 31, 69 }) do
      local folder, options, count = files.temporary_folder(), problem(), 0
      local loss = options.loss
      options.loss = function(...)
        count = count + 1
        if count == calls then error("broken off") end
        return loss(...)
      end
      assert_raises(function() fit_in(folder, options) end, "broken off")
      assert.same(result, fit_in(folder, problem(), true))
      for _, name in ipairs({ "checkpoint.safetensors", "metrics.jsonl", "loss.svg" }) do
        assert.is_true(files.read(whole .. "/" .. name) == files.read(folder .. "/" .. name), name)
      end
    end
  end)

  it("extends a finished run from its last weights, not its best, and refuses to shorten it", function()
    local folder = files.temporary_folder()
    fit_in(folder, climb(1, { epochs = 3 }))
    local options = climb(1, { epochs = 4 })
    assert.equal(9, fit_in(folder, options, true).history[4].validation_loss)
    assert.equal(1, options.model.weight:item())
    assert_raises(function() fit_in(folder, climb(1, { epochs = 2 }), true) end, "at epoch 4", "epochs is now 2")
  end)

  it("names the step at which the loss became NaN, and keeps the checkpoint before it", function()
    local folder, options = files.temporary_folder(), climb(0)
    options.loss = function(x) return -(options.model(x) + (1.5 - options.model(x):detach()):sqrt() * 0):mean() end
    options.validation = nil
    assert_raises(function() fit_in(folder, options) end, "training loss became NaN at step 3 (epoch 3)",
      "checkpoint of epoch 2")
    assert.equal(2, dl.train.checkpoint.load(folder .. "/checkpoint.safetensors").model.weight:item())
  end)

  it("never saves weights that an epoch's last update spoilt", function()
    local folder, options = files.temporary_folder(), climb(0)
    options.loss = function(x) return options.model(x):sqrt():mean() end
    assert_raises(function() fit_in(folder, options) end, "parameter weight became NaN or infinite at step 1")
    assert.same({}, files.list(folder))
  end)

  it("blames a NaN loss for a later step's failure, and writes no checkpoint after it on the timer", function()
    for _, interval in ipairs({ 0, 1000 }) do
      local folder, options, calls = files.temporary_folder(), problem({ checkpoint_interval = interval }), 0
      local loss = options.loss
      options.loss = function(...)
        calls = calls + 1
        assert(calls < 5, "a consequence")
        return loss(...) * (calls == 3 and 0 / 0 or 1)
      end
      local message = interval == 0 and "checkpoint from within epoch 1 is kept" or "may help."
      assert_raises(function() fit_in(folder, options) end, "loss became NaN at step 3 (epoch 1)", message)
      if interval == 0 then assert.equal(2, dl.train.checkpoint.load(folder .. "/checkpoint.safetensors").loop.step) end
    end
  end)

  it("names a wrong option", function()
    for expected, changes in pairs({
      ["patience"] = { patiense = 2 },
      ["epochs must be a whole number"] = { epochs = 0 },
      ["group must be dl.world"] = { group = 2 },
      ["run must come from"] = { run = "folder" },
      ["interval must be a number of seconds"] = { checkpoint_interval = -1 },
      ["count function must return a number from 0"] = { count = function() return -1 end },
      ["train must be a dataset"] = { train = {} },
      ["validation has no samples"] = { validation = dl.io.dataset({ dl.zeros({ 0, 1 }) }) },
      ["a tensor of one element"] = { loss = function() return 1 end },
    }) do
      assert_raises(function() dl.train.fit(climb(0, changes)) end, expected)
    end
  end)
end)
