-- Simonyan and Zisserman's networks, with batch norm and one linear layer, by name: images [n, in_channels, h, w]
-- from 16×16 up to logits [n, num_classes].
local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")

local WIDTHS = { 64, 128, 256, 512, 512 }
local CONVOLUTIONS = { -- in each stage
  vgg11 = { 1, 1, 2, 2, 2 }, vgg13 = { 2, 2, 2, 2, 2 }, vgg16 = { 2, 2, 3, 3, 3 }, vgg19 = { 2, 2, 4, 4, 4 },
}

---@param self any
---@param x dl.Tensor
---@return dl.Tensor
local function forward(self, x)
  return self.fc(dl.adaptive_avg_pool2d(self.features(x), 1):flatten(1))
end

---@type table<string, any>
local networks = {}

--- dl.models.vgg11, dl.models.vgg13, dl.models.vgg16, dl.models.vgg19: Simonyan and Zisserman's network, with batch
--- norm and one linear layer: images [n, in_channels, h, w] from 16×16 up to logits [n, num_classes].
for name, counts in pairs(CONVOLUTIONS) do
  local VGG = layer.define(name .. "(num_classes: int = 10, in_channels: int = 3)", nil, forward)
  function VGG:build()
    layer.check_sizes(self, 1, "num_classes", "in_channels")
    local inputs = self.in_channels
    self.features = nn.Sequential()
    for stage, width in ipairs(WIDTHS) do
      if stage > 1 then self.features:append(nn.MaxPool2d(2)) end
      for _ = 1, counts[stage] do
        self.features:extend { nn.Conv2d(inputs, width, 3, { padding = 1 }), nn.BatchNorm2d(width), nn.ReLU() }
        inputs = width
      end
    end
    self.fc = nn.Linear(inputs, self.num_classes)
  end
  networks[name] = VGG
end

return networks
