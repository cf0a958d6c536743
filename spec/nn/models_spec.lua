local dl = require("dl")
local support = require("spec.nn.support")
local tensors = require("spec.support.tensors")

local assert_raises = tensors.assert_raises

local function build(name)
  return support.fill(dl.models[name]((name == "cam" or name == "cloudunet") and { dropout = 0 } or nil))
end

describe("dl.models", function()
  local counts = { okamura = 116954, cloudunet = 1863553, encoderdecoder = 851065, dncnn = 112704,
    dncnn_mod = 10513828, cam = 468192 }

  for _, record in ipairs(support.recorded("models")) do
    it(record.name .. " has PyTorch's keys and outputs", function()
      local model = build(record.name)
      local state, keys = model:state_dict(), model:state_keys()
      for index, key in ipairs(keys) do
        keys[index] = ("%s[%s]"):format(key, table.concat(state[key]:shape(), ","))
      end
      assert.equal(record.keys, table.concat(keys, " "))
      assert.equal(counts[record.name], model:num_parameters())
      local x = support.pattern({ 3, 2, 10, 10 }, 100, "float32")
      support.assert_digest(record.outputs[1], model(x), 1e-5)
      support.assert_digest(record.outputs[2], model:eval()(x), 1e-5)
    end)
  end

  it("lists every model in names", function()
    local names = {}
    for name in pairs(dl.models) do names[#names + 1] = name ~= "names" and name or nil end
    table.sort(names)
    assert.same(names, dl.models.names)
  end)

  it("suggests the nearest name", function()
    assert_raises(function() return dl.models.okamuro end, "okamuro", "'okamura'")
    assert_raises(function() dl.models.cloudunet({ dropuot = 0 }) end, "'dropout'")
    assert_raises(function() return dl.models.bert end, "there are cam, cloudunet, dncnn, dncnn_mod, encoderdecoder")
    assert_raises(function() dl.models.okamura({ dropout = 0 }) end, "no arguments, got the option 'dropout'")
  end)

  it("runs cloudunet on any size, with dropout only in training", function()
    local model, x = dl.models.cloudunet(), dl.ones({ 2, 2, 7, 13 })
    assert.same({ 2, 1, 7, 13 }, model(x):shape())
    assert.not_same(model(x):tolist(), model(x):tolist())
    model:eval()
    assert.same(model(x):tolist(), model(x):tolist())
    assert_raises(function() model(dl.ones({ 1, 3, 10, 10 })) end, "in layer inc.double_conv.0 (Conv2d(2, 64, ")
  end)
end)

describe("twenty optimiser steps follow PyTorch's losses:", function()
  local function train(record, wrap)
    local model = build(record.name)
    local optimizer = support.evaluate(record.lua, dl.optim, { p = model })
    local step = wrap(function(x)
      local target = x:narrow(1, 0, 1) * 2 + x:narrow(1, 1, 1):square()
      if record.name == "okamura" then target = target:narrow(2, 2, 6):narrow(3, 2, 6) end
      optimizer:zero_grad()
      local loss = dl.mse_loss(model(x), target)
      loss:backward()
      optimizer:step()
      return loss
    end)
    local losses = {}
    for index = 1, 20 do
      losses[index] = step(support.pattern({ record.batch, 2, 10, 10 }, 199 + index, "float32")):item()
    end
    return losses
  end

  for _, record in ipairs(support.recorded("training")) do
    for _, mode in ipairs({ { "eagerly", function(step) return step end }, { "in dl.step", dl.step } }) do
      -- The truth is PyTorch's float64 run. The first loss, which no update has touched, must match it to rounding.
      -- Later ones may be five times as far from it as PyTorch's own float32 run ever gets.
      it(("%s, %s, %s"):format(record.name, record.lua, mode[1]), function()
        local drift = 0
        for index, exact in ipairs(record.float64) do
          drift = math.max(drift, math.abs(record.float32[index] / exact - 1))
        end
        for index, loss in ipairs(train(record, mode[2])) do
          assert.near(1, loss / record.float64[index], index == 1 and 2e-6 or 5 * drift, "step " .. index)
        end
      end)
    end
  end
end)

describe("dl.summary", function()
  it("gives shapes, parameters and mult-adds", function()
    local text = dl.summary(dl.models.okamura(), { 1, 2, 10, 10 })
    assert.matches("\n  Conv2d %(conv1%) +%[1, 100, 6, 6%] +5,100 +183,600\n", text)
    assert.matches("\n  Linear %(fc2a%) +%[1, 36%] +36,900 +36,900\n", text)
    assert.matches("Total parameters: 116,954\n", text)
    assert.matches("Total mult%-adds: 302,524\n", text)
    assert.matches("Parameter size: 0.47 MB", text)
  end)

  it("counts shared and frozen parameters once", function()
    local layer = dl.nn.Linear(2, 2)
    layer.bias:requires_grad_(false)
    local text = dl.summary(dl.nn.Sequential(layer, layer), dl.ones({ 3, 2 }))
    assert.matches("%(shared%)", text)
    assert.matches("Trainable parameters: 4\nFrozen parameters: 2\nTotal mult%-adds: 36\n", text)
  end)

  it("leaves state, modes and random numbers alone, even when it fails", function()
    local Noisy = dl.nn.module("Noisy")
    function Noisy:init() self:register_buffer("calls", dl.zeros({})) end
    function Noisy:forward(x) return x + dl.rand({ 1 }) + self.calls:add_(1) end
    local model = dl.nn.Sequential { Noisy(), dl.nn.BatchNorm1d(2), dl.nn.Dropout():eval(), dl.nn.Linear(2, 1) }
    local state, random = support.values(model:state_dict()), dl.get_rng_state():tolist()
    dl.summary(model, { 1, 2 })
    assert_raises(function() dl.summary(model, { 1, 3 }) end, "in layer 1 (BatchNorm1d")
    assert.same(state, support.values(model:state_dict()))
    assert.same(random, dl.get_rng_state():tolist())
    assert.same({ true, true, false }, { model.training, model[2].training, model[3].training })
    assert.equal(Noisy.forward, model[1].forward)
    assert_raises(function() dl.summary(model) end, "shape")
  end)
end)
