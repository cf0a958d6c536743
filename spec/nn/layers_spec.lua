local dl = require("dl")
local support = require("spec.nn.support")
local tensors = require("spec.support.tensors")

local nn, pattern, assert_raises = dl.nn, support.pattern, tensors.assert_raises

local function make_inputs(kinds, turn, dtype)
  local inputs = {}
  for index, kind in ipairs(kinds) do
    if kind == "labels" then
      inputs[index] = dl.tensor({ 3, 0, 1, 1, 2 }, { dtype = "int64" })
    elseif kind == "values" then
      inputs[index] = pattern({ 5, 4 }, 29 + index, dtype) / 2 + 0.5
    else
      inputs[index] = pattern(kind, 19 + turn, dtype)
    end
  end
  return inputs
end

describe("a layer matches PyTorch's:", function()
  -- Lua cannot tell 1 from 1.0, and has false where Python has None.
  local function plain(text)
    return (text:gsub("(%d)%.0%f[%D]", "%1"):gsub("None", "False"))
  end

  for _, record in ipairs(support.recorded("layers")) do
    it(record.lua, function()
      for _, precision in ipairs({ { "float64", 1e-10 }, { "float32", 2e-5 } }) do
        local dtype, tolerance = unpack(precision)
        local layer = support.evaluate(record.lua, nn, { weight = pattern({ 4 }, 7) + 1.5 })
        assert.equal(plain(record.text), plain(tostring(layer)))
        support.fill(layer:to(dtype))
        for turn, expected in ipairs(record.outputs) do
          layer:train(turn < 3)
          support.assert_digest(expected, layer(unpack(make_inputs(record.inputs, turn, dtype))), tolerance)
        end
        local state, keys = layer:state_dict(), layer:state_keys()
        assert.same(record.keys, keys)
        for index, key in ipairs(keys) do
          support.assert_digest(record.state[index], state[key], tolerance)
        end
      end
    end)
  end
end)

describe("a new layer", function()
  it("is uniform within 1 / sqrt(fan-in)", function()
    dl.manual_seed(1)
    for _, case in ipairs({ { nn.Linear(50, 400), 50 }, { nn.Conv2d(8, 400, 3, { groups = 2 }), 36 },
      { nn.Conv1d(4, 400, 5), 20 }, { nn.ConvTranspose2d(7, 400, 2), 1600 } }) do
      for _, parameter in ipairs(case[1]:parameters()) do
        local scaled = parameter:detach() * math.sqrt(case[2])
        assert.is_true(parameter.requires_grad)
        assert.near(0.98, scaled:abs():amax():item(), 0.020001)
        assert.near(1 / math.sqrt(3), scaled:std():item(), 0.05)
      end
    end
  end)

  it("starts norms as the identity, and embeddings as normal with a zero padding row", function()
    assert.same({ weight = { 1, 1 }, bias = { 0, 0 }, running_mean = { 0, 0 }, running_var = { 1, 1 },
      num_batches_tracked = 0 }, support.values(nn.BatchNorm2d(2):state_dict()))
    assert.equal("int64", nn.BatchNorm2d(2):double().num_batches_tracked:dtype())
    assert.same({ weight = { 1, 1 }, bias = { 0, 0 } }, support.values(nn.LayerNorm(2):state_dict()))
    assert.same({ weight = { 1, 1 }, bias = { 0, 0 } }, support.values(nn.GroupNorm(1, 2):state_dict()))
    dl.manual_seed(2)
    local weight = nn.Embedding(100, 50, { padding_idx = 3 }).weight
    assert.near(1, weight:std():item(), 0.05)
    assert.equal(0, weight:select(0, 3):abs():sum():item())
  end)

  it("can wrap a given embedding", function()
    local embedding = nn.Embedding.from_pretrained(dl.tensor({ { 1, 2 }, { 3, 4 } }))
    assert.same({ { 3, 4 } }, embedding(dl.tensor({ 1 }, { dtype = "int64" })):tolist())
    assert.is_false(embedding.weight.requires_grad)
  end)

  it("takes a type", function()
    assert.equal("float64", nn.Linear(2, 2, { dtype = "float64" }).bias:dtype())
    assert.equal("float64", nn.BatchNorm1d(2, { dtype = "float64" }).running_var:dtype())
  end)

  it("refuses bad settings", function()
    for _, case in ipairs({
      { "Conv2d(2, 4, 3, { paddding = 1 })", "paddding", "'padding'" },
      { "Conv2d(2, 4)", "Conv2d", "kernel_size" },
      { "Conv2d(3, 4, 3, { groups = 2 })", "in_channels must be divisible by groups (2), got 3" },
      { "Conv2d(2, 4, { 3, 3, 3 })", "kernel_size must be a number or a list of 2, got (3, 3, 3)" },
      { "Conv2d(2, 4, 0)", "kernel_size must be whole and at least 1" },
      { "Conv2d(2, 4, 3, { padding = 'full' })", "padding", "full" },
      { "Conv2d(2, 4, 3, { padding = 'same', stride = 2 })", "stride must be 1" },
      { "Conv2d(2, 4, 3, { padding_mode = 'mirror' })", "padding_mode", "mirror" },
      { "Linear(-1, 2)", "in_features", "-1" },
      { "Linear(2.5, 2)", "in_features", "2.5" },
      { "Linear(2 ^ 40, 2 ^ 40)", "1099511627776" },
      { "Linear(2, 2, { dtype = 'int32' })", "floating-point" },
      { "BatchNorm2d(2, { momentum = 2 })", "momentum must be in [0, 1]" },
      { "GroupNorm(3, 4)", "divisible by num_groups (3)" },
      { "Dropout(1.5)", "p must be in [0, 1], got 1.5" },
      { "Hardtanh(1, 1)", "max_val must be greater than min_val, got 1" },
      { "Embedding(4, 2, 4)", "padding_idx must be in [-4, 4)" },
      { "MaxPool2d('2')", "kernel_size" },
      { "Upsample()", "neither" },
      { "MSELoss({ reduction = 'average' })", "reduction", "average" },
      { "Conv2D(1, 1, 1)", "Conv2D", "Conv2d" },
    }) do
      assert_raises(function() support.evaluate(case[1], nn) end, unpack(case, 2))
    end
  end)
end)

describe("dropout layers", function()
  it("act only in training", function()
    dl.manual_seed(3)
    local x = dl.ones({ 40, 50, 2, 2 })
    for _, layer in ipairs({ nn.Dropout(0.75), nn.Dropout2d({ p = 0.75 }) }) do
      local y = layer(x)
      assert.near(0.25, y:eq(4):sum():item() / x:numel(), 0.04)
      assert.equal(layer.class_name == "Dropout2d", y:amin({ 2, 3 }):eq(y:amax({ 2, 3 })):all():item())
      assert.is_true(layer:eval()(x):eq(1):all():item())
    end
  end)
end)

describe("batch norm", function()
  it("refuses one value per channel in training, with its state unchanged, and evaluates it", function()
    local layer = nn.BatchNorm1d(3)
    local before = support.values(layer:state_dict())
    assert_raises(function() layer(dl.ones({ 1, 3 })) end, "[1, 3]", "BatchNorm1d(3")
    assert.same(before, support.values(layer:state_dict()))
    tensors.assert_close({ { 1, 1, 1 } }, layer:eval()(dl.ones({ 1, 3 })), 1e-4)
  end)

  it("checks the number of dimensions", function()
    assert_raises(function() nn.BatchNorm2d(3)(dl.ones({ 3, 4, 4 })) end, "[n, c, h, w], got [3, 4, 4]")
  end)

  it("counts and averages batches in a planned step", function()
    local layer = nn.BatchNorm1d(1, { momentum = false })
    local step = dl.step(function(x) layer(x) end)
    for mean = 1, 5 do
      step(dl.tensor({ { mean - 1 }, { mean + 1 } }))
    end
    assert.equal(5, layer.num_batches_tracked:item())
    tensors.assert_close({ 3 }, layer.running_mean)
  end)
end)
