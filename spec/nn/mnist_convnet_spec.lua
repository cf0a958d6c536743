local dl = require("dl")
local support = require("spec.nn.support")

describe("dl.models.mnist_convnet", function()
  it("follows PyTorch's losses for twenty steps", function()
    local model = support.fill(dl.models.mnist_convnet()):eval()
    local optimizer = dl.optim.Adadelta(model, { lr = 1, rho = 0.95, eps = 1e-7 })
    local step = dl.step(function(x, labels)
      optimizer:zero_grad()
      local loss = dl.cross_entropy(model(x), labels)
      loss:backward()
      optimizer:step()
      return loss
    end)
    for index, exact in ipairs(support.recorded("mnist")[1].float64) do
      local labels = dl.remainder(dl.arange(2) + (index - 1), 10)
      local loss = step(support.pattern({ 2, 1, 28, 28 }, 199 + index, "float32"), labels):item()
      assert.near(1, loss / exact, index == 1 and 2e-6 or 1e-3, "step " .. index)
    end
  end)
end)
