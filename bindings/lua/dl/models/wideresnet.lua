local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")
local residual = require("dl.models.residual")

local convolution = residual.normal_convolution

--- Normalises before each convolution, so that nothing but sums lies on the skip path.
local WideBlock = nn.module("WideBlock")

---@param inputs integer
---@param outputs integer
---@param stride integer
function WideBlock:init(inputs, outputs, stride)
  self.bn1 = nn.BatchNorm2d(inputs)
  self.conv1 = convolution(inputs, outputs, 3, stride)
  self.bn2 = nn.BatchNorm2d(outputs)
  self.conv2 = convolution(outputs, outputs, 3, 1)
  if inputs ~= outputs then self.shortcut = convolution(inputs, outputs, 1, stride) end
end

---@param x dl.Tensor
---@return dl.Tensor
function WideBlock:forward(x)
  local active = dl.relu(self.bn1(x))
  local y = self.conv2(dl.relu(self.bn2(self.conv1(active))))
  return y + (self.shortcut and self.shortcut(active) or x)
end

--- Zagoruyko and Komodakis's WRN, without dropout: images [n, in_channels, h, w] to logits [n, num_classes].
local WideResNet = layer.define(
  "wideresnet(num_classes: int = 10, in_channels: int = 3, num_layers: int = 40, widen_factor: int = 1)")

function WideResNet:build()
  layer.check_sizes(self, 1, "num_classes", "in_channels", "widen_factor")
  local count, width = (self.num_layers - 4) / 6, 16 * self.widen_factor
  layer.check(self, count >= 1 and count % 1 == 0, "num_layers", "one of 10, 16, 22 and so on")
  self.conv1 = convolution(self.in_channels, 16, 3, 1)
  self.layer1 = residual.group(WideBlock, count, 16, width, 1)
  self.layer2 = residual.group(WideBlock, count, width, 2 * width, 2)
  self.layer3 = residual.group(WideBlock, count, 2 * width, 4 * width, 2)
  self.bn1 = nn.BatchNorm2d(4 * width)
  self.fc = nn.Linear(4 * width, self.num_classes)
  nn.init.zeros_(self.fc.bias)
end

---@param x dl.Tensor
---@return dl.Tensor
function WideResNet:forward(x)
  local features = dl.relu(self.bn1(self.layer3(self.layer2(self.layer1(self.conv1(x))))))
  return self.fc(dl.adaptive_avg_pool2d(features, 1):flatten(1))
end

return WideResNet
