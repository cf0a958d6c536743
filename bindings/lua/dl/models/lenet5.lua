local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")

local SIDE = 32 -- what the layers reduce to one pixel; smaller images are padded to it

--- LeNet-5: images [n, in_channels, image_size, image_size] to log probabilities [n, num_classes].
local LeNet5 = layer.define("lenet5(num_classes: int = 10, in_channels: int = 1, image_size: int = 28)")

function LeNet5:build()
  layer.check_sizes(self, 1, "num_classes", "in_channels", "image_size")
  layer.check(self, self.image_size <= SIDE, "image_size", "at most " .. SIDE)
  self.conv1 = nn.Conv2d(self.in_channels, 6, 5, { padding = math.ceil((SIDE - self.image_size) / 2) })
  self.conv2 = nn.Conv2d(6, 16, 5)
  self.conv3 = nn.Conv2d(16, 120, 5)
  self.fc4 = nn.Linear(120, 84)
  self.fc5 = nn.Linear(84, self.num_classes)
end

---@param x dl.Tensor
---@return dl.Tensor
function LeNet5:forward(x)
  x = dl.max_pool2d(dl.relu(self.conv1(x)), 2)
  x = dl.max_pool2d(dl.relu(self.conv2(x)), 2)
  x = dl.relu(self.conv3(x)):flatten(1)
  return dl.log_softmax(self.fc5(dl.relu(self.fc4(x))), 1)
end

return LeNet5
