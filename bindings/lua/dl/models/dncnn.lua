local layer = require("dl.nn.layer")
local nn = require("dl.nn")

local PLAIN = { padding = 1, bias = false }

--- Five convolutions at full resolution: reflectances [n, 2, h, w] to log thickness [n, 1, h, w].
local DnCNN = layer.define("dncnn()")

--- The layers before the last, which dncnn_mod shares.
---@return dl.nn.Module
function DnCNN.trunk()
  local layers = nn.Sequential { nn.Conv2d(2, 64, 3, PLAIN), nn.ReLU() }
  for _ = 1, 3 do
    layers:extend { nn.Conv2d(64, 64, 3, PLAIN), nn.BatchNorm2d(64), nn.ReLU() }
  end
  return layers
end

function DnCNN:build()
  self.dncnn = DnCNN.trunk():append(nn.Conv2d(64, 1, 3, PLAIN))
end

---@param x dl.Tensor
---@return dl.Tensor
function DnCNN:forward(x)
  return self.dncnn(x)
end

return DnCNN
