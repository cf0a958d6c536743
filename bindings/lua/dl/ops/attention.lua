--- Attention as a function. dl.nn has the layers.
local dl = require("dl.namespace")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local attend = native.C.dlr_scaled_dot_product_attention

---@type any, any
local options, given_scale = ffi.new("dlr_attention_options"), ffi.new("double[1]")
options.size = ffi.sizeof("dlr_attention_options")

--- softmax(scale * query key' + attn_mask) value, over the last two dimensions. A bool mask is true where a query may
--- look. With `need_weights`, the softmax is a second result.
dl.scaled_dot_product_attention = op(
  "scaled_dot_product_attention(query: tensor, key: tensor, value: tensor, attn_mask: tensor?, dropout_p: number = 0, "
    .. "is_causal: bool = false, scale: number?, enable_gqa: bool = false, need_weights: bool = false)",
  function(query, key, value, mask, dropout, is_causal, scale, enable_gqa, need_weights)
    options.dropout, options.is_causal, options.enable_gqa = dropout, is_causal, enable_gqa
    options.scale, given_scale[0] = scale and given_scale, scale or 0
    if need_weights then return native.call_pair(attend, query, key, value, mask, options, native.FURTHER) end
    return native.call(attend, query, key, value, mask, options, nil)
  end
)
