-- What the residual networks share.
local nn = require("dl.nn")

local residual = {}

--- A convolution without a bias that keeps the image's size, but for its stride.
---@param inputs integer
---@param outputs integer
---@param size integer
---@param stride integer
---@return dl.nn.Module
function residual.convolution(inputs, outputs, size, stride)
  return nn.Conv2d(inputs, outputs, size, { stride = stride, padding = (size - 1) / 2, bias = false })
end

--- The same, starting with He et al.'s variance 2 / (size² outputs).
---@param ... integer
---@return dl.nn.Module
function residual.normal_convolution(...)
  local conv = residual.convolution(...)
  nn.init.kaiming_normal_(conv.weight, { mode = "fan_out", nonlinearity = "relu" })
  return conv
end

--- Blocks in a row, of which the first changes the shape.
---@param Block any takes inputs, outputs, stride and `...`
---@param count integer
---@param inputs integer
---@param outputs integer
---@param stride integer
---@param ... any
---@return dl.nn.Module
function residual.group(Block, count, inputs, outputs, stride, ...)
  local list = nn.Sequential { Block(inputs, outputs, stride, ...) }
  for _ = 2, count do
    list:append(Block(outputs, outputs, 1, ...))
  end
  return list
end

return residual
