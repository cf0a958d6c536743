local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")
local unet = require("dl.models.unet")

--- Scales each channel by a factor from 0 to 1, which depends on the means and maxima of all channels.
local ChannelGate = nn.module("ChannelGate")

---@param channels integer
function ChannelGate:init(channels)
  local hidden = channels / 16
  self.mlp = nn.Sequential { nn.Flatten(), nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels) }
end

---@param x dl.Tensor
---@return dl.Tensor
function ChannelGate:forward(x)
  local logits = self.mlp(dl.adaptive_avg_pool2d(x, 1)) + self.mlp(dl.adaptive_max_pool2d(x, 1))
  return x * logits:sigmoid():unsqueeze(2):unsqueeze(3)
end

--- CAM, a U-Net with channel attention: reflectances [n, 2, h, w] to ln(thickness + 1) and the droplets' radius / 30,
--- as [n, 2, h, w], for h and w from 4 up.
local Cam = layer.define("cam(dropout: number = 0.5)")

function Cam:build()
  self.inc = unet.double(2, 32)
  self.down1 = unet.down(32, 64)
  self.down2 = unet.down(64, 128)
  self.attn1 = unet.named("ChannelGate", ChannelGate(32))
  self.attn2 = unet.named("ChannelGate", ChannelGate(64))
  self.up2 = unet.Up(128, 64, self.dropout)
  self.up1 = unet.Up(64, 32, self.dropout)
  self.cot = unet.double(32, 1)
  self.cer = unet.double(32, 1)
end

---@param x dl.Tensor
---@return dl.Tensor
function Cam:forward(x)
  local x1 = self.inc(x)
  local x2 = self.down1(x1)
  local features = self.up1(self.up2(self.down2(x2), self.attn2(x2)), self.attn1(x1))
  return dl.cat({ self.cot(features), self.cer(features) }, 1)
end

return Cam
