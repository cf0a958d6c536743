-- He et al.'s residual networks, by name: images [n, in_channels, h, w] to logits [n, num_classes].
local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")
local residual = require("dl.models.residual")

--- What brings a block's input to the shape of its output, unless it has that.
---@param inputs integer
---@param outputs integer
---@param stride integer
---@param convolution fun(...): dl.nn.Module
---@return dl.nn.Module?
local function shortcut(inputs, outputs, stride, convolution)
  if stride == 1 and inputs == outputs then return nil end
  return nn.Sequential { convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs) }
end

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
  self.downsample = shortcut(inputs, outputs, stride, convolution)
end

---@param x dl.Tensor
---@return dl.Tensor
function BasicBlock:forward(x)
  local y = self.bn2(self.conv2(dl.relu(self.bn1(self.conv1(x)))))
  return dl.relu(y + (self.downsample and self.downsample(x) or x))
end

--- Works at a quarter of its outputs' channels.
local Bottleneck = nn.module("Bottleneck")

---@param inputs integer
---@param outputs integer
---@param stride integer
---@param convolution fun(...): dl.nn.Module
function Bottleneck:init(inputs, outputs, stride, convolution)
  local width = outputs / 4
  self.conv1 = convolution(inputs, width, 1, 1)
  self.bn1 = nn.BatchNorm2d(width)
  self.conv2 = convolution(width, width, 3, stride)
  self.bn2 = nn.BatchNorm2d(width)
  self.conv3 = convolution(width, outputs, 1, 1)
  self.bn3 = nn.BatchNorm2d(outputs)
  self.downsample = shortcut(inputs, outputs, stride, convolution)
end

---@param x dl.Tensor
---@return dl.Tensor
function Bottleneck:forward(x)
  local y = dl.relu(self.bn2(self.conv2(dl.relu(self.bn1(self.conv1(x))))))
  return dl.relu(self.bn3(self.conv3(y)) + (self.downsample and self.downsample(x) or x))
end

---@type table<string, any>
local resnets = {}

--- Each group after the first doubles the channels and halves the image. The form for ImageNet, which is
--- torchvision's and timm's, starts by shrinking the image to a quarter.
---@param depth integer
---@param counts integer[] the blocks in each group
---@param first_width integer
---@param convolution fun(...): dl.nn.Module
---@param for_imagenet boolean?
local function define(depth, counts, first_width, convolution, for_imagenet)
  local name, classes = (for_imagenet and "imagenet_resnet" or "resnet") .. depth, for_imagenet and 1000 or 10
  local ResNet = layer.define(("%s(num_classes: int = %d, in_channels: int = 3)"):format(name, classes))
  local Block, expansion = BasicBlock, 1
  if for_imagenet and depth >= 50 then Block, expansion = Bottleneck, 4 end

  function ResNet:build()
    layer.check_sizes(self, 1, "num_classes", "in_channels")
    local width = first_width
    self.conv1 = convolution(self.in_channels, width, for_imagenet and 7 or 3, for_imagenet and 2 or 1)
    self.bn1 = nn.BatchNorm2d(width)
    for index, count in ipairs(counts) do
      local outputs = expansion * first_width * 2 ^ (index - 1)
      self["layer" .. index] = residual.group(Block, count, width, outputs, index == 1 and 1 or 2, convolution)
      width = outputs
    end
    self.fc = nn.Linear(width, self.num_classes)
  end

  ---@param x dl.Tensor
  ---@return dl.Tensor
  function ResNet:forward(x)
    x = dl.relu(self.bn1(self.conv1(x)))
    if for_imagenet then x = dl.max_pool2d(x, 3, { stride = 2, padding = 1 }) end
    for index = 1, #counts do
      x = self["layer" .. index](x)
    end
    return self.fc(dl.adaptive_avg_pool2d(x, 1):flatten(1))
  end

  resnets[name] = ResNet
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
--- dl.models.imagenet_resnet18, dl.models.imagenet_resnet34, dl.models.imagenet_resnet50: The residual network for
--- ImageNet, with the keys of torchvision and timm, whose weights it loads.
define(18, { 2, 2, 2, 2 }, 64, residual.normal_convolution, true)
define(34, { 3, 4, 6, 3 }, 64, residual.normal_convolution, true)
define(50, { 3, 4, 6, 3 }, 64, residual.normal_convolution, true)

return resnets
