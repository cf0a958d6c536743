-- The parts that CloudUNet and CAM share, under the names that their checkpoints use.
local dl = require("dl.namespace")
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

return { named = named, double = double, down = down, Up = Up }
