local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")

--- Okamura's retrieval network: reflectances [n, 2, 10, 10] to the log thickness of the central [n, 1, 6, 6].
local Okamura = layer.define("okamura()")

function Okamura:build()
  self.conv1 = nn.Conv2d(2, 100, 5)
  self.conv2 = nn.Conv2d(100, 2, 1)
  self.fc1a = nn.Linear(72, 1024)
  self.fc2a = nn.Linear(1024, 36)
end

---@param x dl.Tensor
---@return dl.Tensor
function Okamura:forward(x)
  local features = self.conv2(dl.relu(self.conv1(x))) + x:narrow(2, 2, 6):narrow(3, 2, 6)
  return self.fc2a(self.fc1a(features:flatten(1))):reshape({ x:size(0), 1, 6, 6 })
end

return Okamura
