--- dl.nn.utils: Gradient clipping, for a module, a tensor or a list of them. No value is read back, so a planned step
--- stays in one piece.
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")

local C = native.C

local utils = {}

local norm_options = op("clip_grad_norm_(max_norm: number, norm_type: any = 2, error_if_nonfinite: bool = false)",
  function(max_norm, norm_type, error_if_nonfinite)
    if norm_type == "inf" then norm_type = math.huge end
    if type(norm_type) ~= "number" then
      errors.raise('clip_grad_norm_: norm_type must be a number or "inf", got %s', parts.describe(norm_type))
    end
    return max_norm, norm_type, error_if_nonfinite
  end)

--- Scales all gradients alike, so that their joint norm is at most `max_norm`.
---@param parameters dl.nn.Module|dl.Tensor|dl.Tensor[]
---@param ... any
---@return dl.Tensor norm as it was before
function utils.clip_grad_norm_(parameters, ...)
  local max_norm, norm_type, error_if_nonfinite = norm_options(...)
  local tensors = parts.tensors("clip_grad_norm_", parameters)
  local pointers, count = native.pointers(tensors)
  if error_if_nonfinite then
    local norm = native.call(C.dlr_grad_norm, pointers, count, norm_type):item()
    if norm ~= norm or norm == math.huge then errors.raise("clip_grad_norm_: the gradients' norm is %s", norm) end
    pointers = native.pointers(tensors)
  end
  return native.call(C.dlr_clip_grad_norm_, pointers, count, max_norm, norm_type)
end

local value_options = op("clip_grad_value_(clip_value: number)", function(clip_value)
  return clip_value
end)

--- Limits each element of the gradients to [-clip_value, clip_value].
---@param parameters dl.nn.Module|dl.Tensor|dl.Tensor[]
---@param ... any
function utils.clip_grad_value_(parameters, ...)
  local limit = value_options(...)
  local pointers, count = native.pointers(parts.tensors("clip_grad_value_", parameters))
  native.run(C.dlr_clip_grad_value_, pointers, count, limit)
end

return utils
