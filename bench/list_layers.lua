-- list_layers.lua MODEL: a line for each call of a layer with a weight, as bench/parts/layers.py reads them.
local dl = require("dl")

local task = require("task")(arg[1], 1)

---@param setting integer|integer[]
---@return integer
local function side(setting)
  return type(setting) == "table" and setting[1] or setting --[[@as integer]]
end

---@param kind string
---@return fun(layer: any, x: dl.Tensor): string
local function convolution(kind)
  return function(layer, x)
    return ("%s,inputs=%d,outputs=%d,size=%d,window=%d,padding=%d,stride=%d,groups=%d"):format(kind, layer.in_channels,
      layer.out_channels, x:size(-1), side(layer.kernel_size), side(layer.padding), side(layer.stride), layer.groups)
  end
end

local DESCRIPTIONS = {
  Conv2d = convolution("conv"),
  ConvTranspose2d = convolution("transposed"),
  Linear = function(layer) return ("linear,inputs=%d,outputs=%d"):format(layer.in_features, layer.out_features) end,
  LSTM = function(layer, x)
    return ("lstm,inputs=%d,outputs=%d,size=%d"):format(layer.input_size, layer.hidden_size,
      x:size(layer.batch_first and 1 or 0))
  end,
}

for name, describe in pairs(DESCRIPTIONS) do
  local forward = dl.nn[name].forward
  dl.nn[name].forward = function(layer, x, ...)
    print(("%s,bias=%d,first=%d"):format(describe(layer, x), layer.bias and 1 or 0, x.requires_grad and 0 or 1))
    return forward(layer, x, ...)
  end
end
task.model((task.next_batch()))
