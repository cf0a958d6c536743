-- He et al.'s residual networks for small images, by name: images [n, in_channels, h, w] to logits [n, num_classes].
local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")
local residual = require("dl.models.residual")

local BasicBlock = nn.module("BasicBlock")

---@param inputs integer
---@param outputs integer
---@param stride integer
---@param convolution fun(...): dl.nn.Module
function BasicBlock:init(inputs, outputs, stride, convolution)
  self.conv1 = convolution(inputs, outputs, 3, stride)
  self.bn1 = nn.BatchNorm2d(outputs)
  self.conv2 = convolution(outputs, outputs, 3, 1)
  self.bn2 = nn.BatchNorm2d(outputs)
  if stride > 1 then
    self.downsample = nn.Sequential { convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs) }
  end
end

---@param x dl.Tensor
---@return dl.Tensor
function BasicBlock:forward(x)
  local y = self.bn2(self.conv2(dl.relu(self.bn1(self.conv1(x)))))
  return dl.relu(y + (self.downsample and self.downsample(x) or x))
end

---@type table<string, any>
local resnets = {}

--- Each group after the first doubles the channels and halves the image.
---@param depth integer
---@param counts integer[] the blocks in each group
---@param first_width integer
---@param convolution fun(...): dl.nn.Module
local function define(depth, counts, first_width, convolution)
  local ResNet = layer.define(("resnet%d(num_classes: int = 10, in_channels: int = 3)"):format(depth))

  function ResNet:build()
    layer.check_sizes(self, 1, "num_classes", "in_channels")
    local width = first_width
    self.conv1 = convolution(self.in_channels, width, 3, 1)
    self.bn1 = nn.BatchNorm2d(width)
    for index, count in ipairs(counts) do
      local stride = index == 1 and 1 or 2
      self["layer" .. index] = residual.group(BasicBlock, count, width, stride * width, stride, convolution)
      width = stride * width
    end
    self.fc = nn.Linear(width, self.num_classes)
  end

  ---@param x dl.Tensor
  ---@return dl.Tensor
  function ResNet:forward(x)
    x = dl.relu(self.bn1(self.conv1(x)))
    for index = 1, #counts do
      x = self["layer" .. index](x)
    end
    return self.fc(dl.adaptive_avg_pool2d(x, 1):flatten(1))
  end

  resnets["resnet" .. depth] = ResNet
end

--- dl.models.resnet20, dl.models.resnet32, dl.models.resnet44, dl.models.resnet56, dl.models.resnet110: He et al.'s
--- residual network for CIFAR, 16 to 64 channels wide: images [n, in_channels, h, w] to logits [n, num_classes].
--- dl.models.resnet18, dl.models.resnet34: A residual network 64 to 512 channels wide, which for small images starts
--- with a 3×3 convolution and no pooling, unlike torchvision's.
for _, count in ipairs({ 3, 5, 7, 9, 18 }) do
  define(6 * count + 2, { count, count, count }, 16, residual.normal_convolution)
end
define(18, { 2, 2, 2, 2 }, 64, residual.convolution)
define(34, { 3, 4, 6, 3 }, 64, residual.convolution)

return resnets
