local dl = require("dl")
local cot = require("workloads.cot")
local tensors = require("spec.support.tensors")

local nn, SCALING = dl.nn, { mean = { 0.2, 0.1 }, std = { 0.5, 0.25 } }

--- Slides the model over the scene one window at a time, as the paper describes it.
local function rebuilt_by_hand(model, scene, size)
  local height, width = unpack(scene.visible:shape())
  local input = dl.stack({ (scene.visible - 0.2) / 0.5, (scene.infrared - 0.1) / 0.25 }):to("float32"):unsqueeze(0)
  local sums = dl.zeros({ height - 10 + size, width - 10 + size })
  local counts = dl.zeros_like(sums)
  for i = 0, math.ceil((height - 10) / size) do
    for j = 0, math.ceil((width - 10) / size) do
      local row, column = math.min(i * size, height - 10), math.min(j * size, width - 10)
      local answer = model(input:narrow(2, row, 10):narrow(3, column, 10)):detach():reshape({ size, size })
      sums:narrow(0, row, size):narrow(1, column, size):add_(answer)
      counts:narrow(0, row, size):narrow(1, column, size):add_(1)
    end
  end
  return sums / counts
end

describe("cot.Retriever", function()
  for _, case in ipairs({ { 10, 10, 10 }, { 6, 10, 10 }, { 10, 11, 37 }, { 6, 72, 72 }, { 2, 23, 12 } }) do
    local size, height, width = unpack(case)
    it(("rebuilds %d x %d pixels from answers of %d x %d"):format(height, width, size, size), function()
      dl.manual_seed(size)
      local model = nn.Sequential { nn.Flatten(), nn.Dropout(0.5), nn.Linear(200, size * size),
        nn.Unflatten(1, { 1, size, size }) }
      local scene = { visible = dl.rand({ height, width }):to("float64") }
      scene.infrared = scene.visible:square()
      local retriever = cot.Retriever.new(model, SCALING)
      local rebuilt = retriever:rebuild(scene, retriever:windows(scene, size))
      assert.is_true(model.training)
      model:eval()
      tensors.assert_close(rebuilt_by_hand(model, scene, size), rebuilt)
    end)
  end

  it("takes CAM's first channel as ln(thickness + 1)", function()
    local model, input = dl.models.cam():eval(), dl.randn({ 3, 2, 10, 10 })
    model:get_submodule("cot.double_conv.4").bias:detach():fill_(1)
    local thickness = model(input):narrow(1, 0, 1):exp() - 1
    tensors.assert_close((thickness + 0.01):log(), cot.Retriever.new(model, SCALING):patches(input), 1e-5)
  end)

  it("refuses a model whose output is not a centre of its input", function()
    for shape, model in pairs({
      ["[2, 1, 9, 9]"] = nn.Conv2d(2, 1, 2),
      ["[2, 3, 10, 10]"] = nn.Conv2d(2, 3, 1),
      ["[2, 200]"] = nn.Flatten(),
    }) do
      tensors.assert_raises(function() cot.Retriever.new(model, SCALING) end, "[n, 1, 10, 10]", shape)
    end
  end)
end)
