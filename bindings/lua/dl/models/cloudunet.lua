local dl = require("dl.namespace")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")

--- A Sequential of one layer, whose name becomes part of the keys.
---@param name string
---@param module dl.nn.Module
---@return dl.nn.Module
local function named(name, module)
  local wrapper = nn.Sequential()
  wrapper:add_module(name, module)
  return wrapper
end

---@param inputs integer
---@param outputs integer
---@return dl.nn.Module
local function double(inputs, outputs)
  return named("double_conv", nn.Sequential {
    nn.Conv2d(inputs, outputs, 3, { padding = 1, bias = false }), nn.BatchNorm2d(outputs), nn.ReLU(),
    nn.Conv2d(outputs, outputs, 3, { padding = 1, bias = false }), nn.BatchNorm2d(outputs), nn.ReLU(),
  })
end

---@param inputs integer
---@param outputs integer
---@return dl.nn.Module
local function down(inputs, outputs)
  return named("maxpool_conv", nn.Sequential { nn.MaxPool2d(2), double(inputs, outputs) })
end

--- Doubles the resolution, pads to the size of the skip connection and merges the two.
local Up = nn.module("Up")

---@param inputs integer
---@param outputs integer
---@param dropout number
function Up:init(inputs, outputs, dropout)
  self.up = nn.ConvTranspose2d(inputs, inputs / 2, 2, { stride = 2 })
  self.dropout = nn.Dropout(dropout)
  self.conv = double(inputs, outputs)
end

---@param x dl.Tensor
---@param skip dl.Tensor
---@return dl.Tensor
function Up:forward(x, skip)
  x = self.dropout(self.up(x))
  -- Pooling rounded down, so at most one row and one column are missing.
  local rows, columns = skip:size(-2) - x:size(-2), skip:size(-1) - x:size(-1)
  if rows + columns > 0 then x = dl.pad(x, { 0, columns, 0, rows }) end
  return self.conv(dl.cat({ skip, x }, 1))
end

--- CloudUNet: reflectances [n, 2, h, w] to log thickness [n, 1, h, w], for h and w from 4 up.
local CloudUNet = layer.define("cloudunet(dropout: number = 0.5)")

function CloudUNet:build()
  self.inc = double(2, 64)
  self.down1 = down(64, 128)
  self.down2 = down(128, 256)
  self.up3 = Up(256, 128, self.dropout)
  self.up4 = Up(128, 64, self.dropout)
  self.outc = named("conv", nn.Conv2d(64, 1, 1))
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
