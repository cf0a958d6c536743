local DnCNN = require("dl.models.dncnn")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")

--- dncnn with two linear layers in place of its last convolution: [n, 2, 10, 10] to [n, 1, 10, 10].
local DnCNNMod = layer.define("dncnn_mod()")

function DnCNNMod:build()
  self.dncnn = DnCNN.trunk():extend { nn.Flatten(), nn.Linear(6400, 1600), nn.Linear(1600, 100) }
end

---@param x dl.Tensor
---@return dl.Tensor
function DnCNNMod:forward(x)
  return self.dncnn(x):reshape({ x:size(0), 1, 10, 10 })
end

return DnCNNMod
