-- Speed of the matrix products and convolutions, layer by layer:
--   ./run --threads 1 bench/kernels.lua [GROUP...]
-- Each figure is the best of many runs. Only multiplications by real pixels are counted, none by padding.
local dl = require("dl")

local SECONDS_PER_FIGURE, LEAST_RUNS = 0.1, 5

---@class bench.Layer
---@field name string
---@field flops number of one of its three products
---@field input integer[]
---@field weight integer[]
---@field bias integer? its length
---@field apply fun(x: any, weight: any, bias: any): any
---@field first boolean? its input needs no gradient
---@field times integer? how often the model has it

--- A convolution of square images; `options` may also hold bias, transposed, first and times.
---@param batch integer
---@param inputs integer
---@param outputs integer
---@param size integer
---@param kernel integer
---@param options table
---@return bench.Layer
local function conv(batch, inputs, outputs, size, kernel, options)
  local stride, padding, groups = options.stride or 1, options.padding or 0, options.groups or 1
  local joined = options.transposed and size * kernel or 0 -- pairs of a pixel and a tap, along one axis
  for start = -padding, options.transposed and -1 or size + padding - kernel, stride do
    joined = joined + math.min(start + kernel, size) - math.max(start, 0)
  end
  local settings = { stride = stride, padding = padding, groups = groups }
  local convolve = options.transposed and dl.conv_transpose2d or dl.conv2d
  return {
    name = ("%s %d→%d %d×%d"):format(options.transposed and "convT" or "conv", inputs, outputs, kernel, kernel)
      .. (stride > 1 and (", stride %d"):format(stride) or "")
      .. (groups > 1 and (", %d groups"):format(groups) or "")
      .. (" on %d×%d×%d"):format(batch, size, size),
    flops = 2 * batch * inputs * outputs / groups * joined ^ 2,
    input = { batch, size, size, inputs },
    weight = options.transposed and { inputs, outputs, kernel, kernel } or { outputs, inputs / groups, kernel, kernel },
    bias = options.bias and outputs,
    apply = function(x, weight, bias) return convolve(x, weight, bias, settings) end,
    first = options.first,
    times = options.times,
  }
end

---@param batch integer
---@param inputs integer
---@param outputs integer
---@return bench.Layer
local function linear(batch, inputs, outputs)
  return {
    name = ("linear %d→%d on %d"):format(inputs, outputs, batch),
    flops = 2 * batch * inputs * outputs,
    input = { batch, inputs },
    weight = { outputs, inputs },
    bias = outputs,
    apply = dl.linear,
  }
end

---@param size integer
---@return bench.Layer
local function matmul(size)
  return {
    name = ("matmul %d×%d×%d"):format(size, size, size),
    flops = 2 * size ^ 3,
    input = { size, size },
    weight = { size, size },
    apply = function(a, b) return dl.matmul(a, b) end,
  }
end

local GROUP_NAMES = { "okamura", "cloudunet", "thin", "dense" }
local GROUPS = {
  okamura = {
    conv(128, 2, 100, 10, 5, { bias = true, first = true }),
    conv(128, 100, 2, 6, 1, { bias = true }),
    linear(128, 72, 1024),
    linear(128, 1024, 36),
  },
  cloudunet = {
    conv(128, 2, 64, 10, 3, { padding = 1, first = true }),
    conv(128, 64, 64, 10, 3, { padding = 1, times = 2 }),
    conv(128, 64, 128, 5, 3, { padding = 1 }),
    conv(128, 128, 128, 5, 3, { padding = 1, times = 2 }),
    conv(128, 128, 256, 2, 3, { padding = 1 }),
    conv(128, 256, 256, 2, 3, { padding = 1 }),
    conv(128, 256, 128, 2, 2, { stride = 2, transposed = true, bias = true }),
    conv(128, 256, 128, 5, 3, { padding = 1 }),
    conv(128, 128, 64, 5, 2, { stride = 2, transposed = true, bias = true }),
    conv(128, 128, 64, 10, 3, { padding = 1 }),
    conv(128, 64, 1, 10, 1, { bias = true }),
  },
  thin = {
    conv(128, 64, 1, 10, 3, { padding = 1 }),
    conv(128, 3, 16, 32, 3, { padding = 1 }),
    conv(128, 1, 6, 28, 5, { padding = 2 }),
    conv(64, 16, 32, 32, 3, { padding = 1, stride = 2 }),
    conv(32, 50, 70, 9, 3, { padding = 1 }),
    conv(32, 128, 128, 16, 3, { padding = 1, groups = 16 }),
    conv(32, 96, 96, 16, 3, { padding = 1, groups = 96 }),
    conv(1, 32, 32, 144, 3, { padding = 1 }),
  },
  dense = { linear(1, 1024, 1024), linear(16, 1024, 1024), linear(128, 6400, 1600), matmul(256), matmul(1024) },
}

---@param fn fun(): any
---@return number seconds
local function best_time(fn)
  local step = dl.step(fn)
  local best, runs, deadline = math.huge, 0, dl.time() + SECONDS_PER_FIGURE
  while runs < LEAST_RUNS or dl.time() < deadline do
    dl.scope(function()
      local start = dl.time()
      step()
      best = math.min(best, dl.time() - start)
    end)
    runs = runs + 1
  end
  return best
end

--- Random values, with the channels of images last in memory.
---@param shape integer[] as it is in memory
---@return any
local function activations(shape)
  local x = dl.randn(shape)
  return #shape == 4 and x:permute({ 0, 3, 1, 2 }):detach() or x
end

---@param layer bench.Layer
---@return (number|false)[] seconds of the forward pass, the input's gradient and the parameters' gradients
local function measure(layer)
  local x, weight, bias = activations(layer.input), dl.randn(layer.weight), layer.bias and dl.randn({ layer.bias })
  local dy = layer.apply(x, weight, bias)

  local copying = best_time(function() return dy:clone() end) -- backward starts with a copy of dy

  ---@param leaves any[]
  ---@return number
  local function gradient_time(leaves)
    for _, leaf in ipairs(leaves) do leaf:requires_grad_(true) end
    local y = layer.apply(x, weight, bias)
    local seconds = best_time(function()
      for _, leaf in ipairs(leaves) do leaf.grad = nil end
      y:backward(dy, true)
    end)
    for _, leaf in ipairs(leaves) do leaf:requires_grad_(false) end
    return seconds - copying
  end

  local forward = best_time(function() return layer.apply(x, weight, bias) end)
  return { forward, not layer.first and gradient_time({ x }), gradient_time({ weight, bias }) }
end

print("| Layer | Forward ms | GFLOP/s | Input gradient ms | GFLOP/s | Weight gradient ms | GFLOP/s |")
print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
for _, group in ipairs(#arg > 0 and arg or GROUP_NAMES) do
  if not GROUPS[group] then
    error(("no group %s; there are %s"):format(group, table.concat(GROUP_NAMES, ", ")), 0)
  end
  local total = 0
  for _, layer in ipairs(GROUPS[group]) do
    local cells = { layer.name .. (layer.times and (", %d times"):format(layer.times) or "") }
    for _, seconds in ipairs(dl.scope(function() return measure(layer) end)) do
      cells[#cells + 1] = seconds and ("%.3f | %.0f"):format(1000 * seconds, layer.flops / seconds / 1e9) or "|"
      total = total + (seconds or 0) * (layer.times or 1)
    end
    print(("| %s |"):format(table.concat(cells, " | ")))
  end
  print(("| **%s: %.2f ms in all** | | | | | | |"):format(group, 1000 * total))
end
