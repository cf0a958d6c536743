local layer = require("dl.nn.layer")
local nn = require("dl.nn")
local unet = require("dl.models.unet")

--- CloudUNet: reflectances [n, 2, h, w] to log thickness [n, 1, h, w], for h and w from 4 up.
local CloudUNet = layer.define("cloudunet(dropout: number = 0.5)")

function CloudUNet:build()
  self.inc = unet.double(2, 64)
  self.down1 = unet.down(64, 128)
  self.down2 = unet.down(128, 256)
  self.up3 = unet.Up(256, 128, self.dropout)
  self.up4 = unet.Up(128, 64, self.dropout)
  self.outc = unet.named("conv", nn.Conv2d(64, 1, 1))
  self.drop_channels = nn.Dropout2d(self.dropout)
end

---@param x dl.Tensor
---@return dl.Tensor
function CloudUNet:forward(x)
  local x1 = self.drop_channels(self.inc(x))
  local x2 = self.drop_channels(self.down1(x1))
  local x3 = self.drop_channels(self.down2(x2))
  return self.outc(self.up4(self.up3(x3, x2), x1))
end

return CloudUNet
