-- What may happen to weights before they are sent: pruning, clipping with noise, and rounding to 8 bits.
local dl = require("dl")
local random = require("workloads.federated.random")

local filters = {}

local LARGEST_CODE = 127

--- Zeroes that share of all the matrices' and kernels' elements which has the least magnitude.
---@param layout federated.Layout
---@param weights dl.Tensor
---@param share number
---@return dl.Tensor a new vector, or `weights` if nothing is pruned
function filters.prune(layout, weights, share)
  local count = math.floor(share * layout.matrices + 0.5)
  if count == 0 then return weights end
  return dl.scope(function()
    local smallest = weights:narrow(0, 0, layout.matrices):cpu():abs():argsort():narrow(0, 0, count)
    return weights:cpu():index_fill(0, smallest, 0):to(weights:device())
  end)
end

--- Scales the trainable part of a change down to the norm `clip_norm`, and adds Gaussian noise, in place.
---@param layout federated.Layout
---@param delta dl.Tensor
---@param options { clip_norm: number?, noise_multiplier: number }
---@param key integer seeds the noise
function filters.clip(layout, delta, options, key)
  if not options.clip_norm then return end
  local part = layout:trainable_part(delta)
  part:div_((part:norm() / options.clip_norm):clamp_min(1))
  if options.noise_multiplier == 0 then return end
  part:add_(random.with(key, dl.randn_like, part), { alpha = options.noise_multiplier * options.clip_norm })
end

--- The type and length of each tensor that `encode` gives.
---@param layout federated.Layout
---@param bits integer
---@return table<string, { dtype: string, size: integer }>
function filters.forms(layout, bits)
  if bits == 32 then return { delta = { dtype = "float32", size = layout.size } } end
  return { codes = { dtype = "int8", size = layout.trainable },
    scales = { dtype = "float32", size = #layout.parameters },
    buffers = { dtype = "float32", size = layout.size - layout.trainable } }
end

--- With 8 bits, each trainable tensor is rounded to the nearest of 255 even levels. Buffers stay exact, since a rounded
--- variance could turn negative.
---@param layout federated.Layout
---@param delta dl.Tensor
---@param bits integer
---@return table<string, dl.Tensor>
function filters.encode(layout, delta, bits)
  if bits == 32 then return { delta = delta } end
  local codes, scales = {}, {}
  for index, part in ipairs(layout:split(delta)) do
    scales[index] = part:abs():amax() / LARGEST_CODE -- NaN shows here, and the server sees it
    codes[index] = (part / scales[index]:clamp_min(1e-30)):nan_to_num():round():to("int8"):flatten()
  end
  return { codes = dl.cat(codes), scales = dl.stack(scales), buffers = layout:buffer_part(delta):clone() }
end

---@param layout federated.Layout
---@param tensors table<string, dl.Tensor> of the right forms
---@return dl.Tensor delta
function filters.decode(layout, tensors)
  if tensors.delta then return tensors.delta end
  return dl.scope(function()
    local delta = dl.cat({ tensors.codes:float(), tensors.buffers })
    for index, part in ipairs(layout:split(delta)) do part:mul_(tensors.scales:select(0, index - 1)) end
    return delta
  end)
end

return filters
