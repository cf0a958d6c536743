local dl = require("dl")
local support = require("spec.nn.support")
local assert_raises = require("spec.support.tensors").assert_raises

local models = dl.models

describe("the image classifiers", function()
  it("have the parameters of their PyTorch twins", function()
    for name, count in pairs({ lenet5 = 61706, wideresnet = 563930, resnet20 = 272474, resnet32 = 466906,
      resnet44 = 661338, resnet56 = 855770, resnet110 = 1730714, resnet18 = 11173962, resnet34 = 21282122,
      vgg11 = 9231114, vgg13 = 9416010, vgg16 = 14728266, vgg19 = 20040522 }) do
      assert.equal(count, dl.scope(function() return models[name]():num_parameters() end), name)
    end
  end)

  it("start with the specified values", function()
    dl.manual_seed(1)
    for _, name in ipairs({ "resnet20", "wideresnet" }) do
      assert.near(2 / (9 * 64), models[name]():state_dict()["layer3.0.conv1.weight"]:square():mean():item(), 2e-4)
    end
    assert.equal(0, models.wideresnet().fc.bias:abs():sum():item())
    assert.near(1 / (3 * 9 * 64), models.resnet18():state_dict()["layer1.0.conv1.weight"]:square():mean():item(), 2e-5)
  end)

  it("take other classes, channels and sizes", function()
    local function shape(model, channels, side) return model(dl.ones({ 2, channels, side, side })):shape() end
    assert.same({ 2, 100 }, shape(models.resnet20({ num_classes = 100 }), 3, 32))
    assert.same({ 2, 10 }, shape(models.resnet20({ in_channels = 1 }), 1, 28))
    assert.same({ 2, 7 }, shape(models.vgg11({ num_classes = 7, in_channels = 1 }), 1, 28))
    assert.same({ 2, 7 }, shape(models.wideresnet({ num_classes = 7, in_channels = 1, num_layers = 10 }), 1, 28))
    assert.same({ 2, 62 }, shape(models.lenet5({ num_classes = 62, image_size = 21 }), 1, 21))
    assert.equal(62006, models.lenet5({ in_channels = 3, image_size = 32 }):num_parameters())
    assert.equal(691674, models.wideresnet({ num_layers = 16, widen_factor = 2 }):num_parameters())
    assert_raises(function() models.wideresnet({ num_layers = 20 }) end, "num_layers must be one of 10, 16, 22")
    assert_raises(function() models.lenet5({ image_size = 64 }) end, "image_size must be at most 32")
    assert_raises(function() models.vgg11({ num_classes = 0 }) end, "num_classes must be")
  end)

  -- The bounds are those of models_spec.lua, and never below float32's rounding of a loss.
  for _, record in ipairs(support.recorded("classifiers")) do
    it(("include %s, with PyTorch's keys and its losses for %d steps"):format(record.name, #record.float64), function()
      local model, drift = support.fill(models[record.name]()), 0
      assert.same(record.keys, model:state_keys())
      local optimizer = dl.optim.SGD(model, { lr = record.lr, momentum = 0.9, weight_decay = 1e-4, nesterov = true })
      local step = dl.step(function(x, labels)
        optimizer:zero_grad()
        local loss = (record.name == "lenet5" and dl.nll_loss or dl.cross_entropy)(model(x), labels)
        loss:backward()
        optimizer:step()
        return loss
      end)
      for index, exact in ipairs(record.float64) do
        drift = math.max(drift, math.abs(record.float32[index] / exact - 1))
      end
      local first = #record.float64 == 1 and 1e-5 or 2e-6 -- the large models have longer sums
      for index, exact in ipairs(record.float64) do
        local labels = dl.remainder(dl.arange(record.shape[1]) + (index - 1), 10)
        local loss = step(support.pattern(record.shape, 199 + index, "float32"), labels):item()
        assert.near(1, loss / exact, index == 1 and first or math.max(5 * drift, first), "step " .. index)
      end
    end)
  end
end)
