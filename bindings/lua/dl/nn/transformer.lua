-- The transformer's layers and stacks. See docs/attention.md.
local Dropout = require("dl.nn.stateless").Dropout
local LayerNorm = require("dl.nn.norms").LayerNorm
local Linear = require("dl.nn.weighted").Linear
local ModuleList = require("dl.nn.containers").ModuleList
local MultiheadAttention = require("dl.nn.attention").MultiheadAttention
local deepcopy = require("dl.nn.deepcopy")
local dl = require("dl.namespace")
local init = require("dl.nn.initializers")
local layer = require("dl.nn.layer")
local op = require("dl.signature")
local parts = require("dl.nn.parts")

local MAX_LAYERS = 1000
local SIZES = 'dim_feedforward: int = 2048, dropout: number = 0.1, activation: any = "relu", '
local SETTINGS = "layer_norm_eps: number = 1e-5, batch_first: bool = false, norm_first: bool = false, "
  .. "bias: bool = true, dtype: any?"
local DECODING = "(tgt: any, memory: any, tgt_mask: any?, memory_mask: any?, tgt_key_padding_mask: any?, "
  .. "memory_key_padding_mask: any?, tgt_is_causal: bool = false, memory_is_causal: bool = false)"

--- A function that takes the arguments of `signature` by position or by name, and returns them all in order.
---@param signature string
---@return fun(...): ...
local function in_order(signature)
  local resolve, count = op(signature, function(...) return { ... } end), select(2, signature:gsub(":", ""))
  return function(...) return unpack(resolve(...), 1, count) end
end

--- Removes a setting, so that a part of the same name takes its place in PyTorch's order.
---@param self dl.nn.Module
---@param name string
---@return any
local function take(self, name)
  local value = self[name]
  self[name] = nil
  return value
end

---@param self dl.nn.Module
---@return dl.nn.Module
local function new_norm(self)
  return LayerNorm(self.d_model, { eps = self.layer_norm_eps, bias = self.bias, dtype = self.dtype })
end

---@param self dl.nn.Module
---@param attentions string[] their names; each is a block, and the feed-forward network is the last
local function build_layer(self, attentions)
  layer.check_sizes(self, 1, "d_model", "nhead", "dim_feedforward")
  layer.check(self, self.d_model % self.nhead == 0, "d_model", ("divisible by nhead (%d)"):format(self.nhead))
  local named = self.activation == "relu" or self.activation == "gelu"
  layer.check(self, named or type(self.activation) == "function" or parts.is_module(self.activation), "activation",
    '"relu", "gelu", a function or a module')
  local dropout, activation, options = take(self, "dropout"), take(self, "activation"), { dtype = self.dtype }
  for _, name in ipairs(attentions) do
    self[name] = MultiheadAttention(self.d_model, self.nhead, dropout, self.bias,
      { batch_first = self.batch_first, dtype = self.dtype })
  end
  self.linear1 = Linear(self.d_model, self.dim_feedforward, self.bias, options)
  self.dropout = Dropout(dropout)
  self.linear2 = Linear(self.dim_feedforward, self.d_model, self.bias, options)
  for block = 1, #attentions + 1 do self["norm" .. block] = new_norm(self) end
  for block = 1, #attentions + 1 do self["dropout" .. block] = Dropout(dropout) end
  self.activation = named and dl[activation] or activation
end

--- x + block(x), with the norm before the block or after the sum.
---@param self dl.nn.Module
---@param norm dl.nn.Module
---@param dropout dl.nn.Module
---@param block fun(self: dl.nn.Module, x: dl.Tensor, ...: any): dl.Tensor
---@param x dl.Tensor
---@param ... any for the block
---@return dl.Tensor
local function residual(self, norm, dropout, block, x, ...)
  if self.norm_first then return x + dropout(block(self, norm(x), ...)) end
  return norm(x + dropout(block(self, x, ...)))
end

---@type fun(self: dl.nn.Module, x: dl.Tensor, mask: dl.Tensor?, padding: dl.Tensor?, is_causal: boolean): dl.Tensor
local function attend_to_self(self, x, mask, padding, is_causal)
  return (self.self_attn(x, x, x, padding, false, mask, false, is_causal))
end

---@type fun(self: dl.nn.Module, x: dl.Tensor, memory: any, mask: any, padding: any, is_causal: boolean): dl.Tensor
local function attend_to_memory(self, x, memory, mask, padding, is_causal)
  return (self.multihead_attn(x, memory, memory, padding, false, mask, false, is_causal))
end

---@type fun(self: dl.nn.Module, x: dl.Tensor): dl.Tensor
local function feed_forward(self, x)
  return self.linear2(self.dropout(self.activation(self.linear1(x))))
end

--- Self-attention and a feed-forward network, each with a skip connection and a layer norm.
local EncoderLayer = layer.define("TransformerEncoderLayer(d_model: int, nhead: int, " .. SIZES .. SETTINGS .. ")")
local encoder_layer_arguments =
  in_order("TransformerEncoderLayer(src: any, src_mask: any?, src_key_padding_mask: any?, is_causal: bool = false)")

function EncoderLayer:build() build_layer(self, { "self_attn" }) end

--- forward(src, src_mask, src_key_padding_mask, is_causal = false)
---@param ... any
---@return dl.Tensor
function EncoderLayer:forward(...)
  local x = residual(self, self.norm1, self.dropout1, attend_to_self, encoder_layer_arguments(...))
  return residual(self, self.norm2, self.dropout2, feed_forward, x)
end

--- As TransformerEncoderLayer, with attention to the encoder's output between the two blocks.
local DecoderLayer = layer.define("TransformerDecoderLayer(d_model: int, nhead: int, " .. SIZES .. SETTINGS .. ")")
local decoder_layer_arguments = in_order("TransformerDecoderLayer" .. DECODING)

function DecoderLayer:build() build_layer(self, { "self_attn", "multihead_attn" }) end

--- forward(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask, tgt_is_causal = false,
--- memory_is_causal = false)
---@param ... any
---@return dl.Tensor
function DecoderLayer:forward(...)
  local x, memory, mask, memory_mask, padding, memory_padding, causal, memory_causal = decoder_layer_arguments(...)
  x = residual(self, self.norm1, self.dropout1, attend_to_self, x, mask, padding, causal)
  x = residual(self, self.norm2, self.dropout2, attend_to_memory, x, memory, memory_mask, memory_padding, memory_causal)
  return residual(self, self.norm3, self.dropout3, feed_forward, x)
end

---@param self dl.nn.Module
---@param name string
local function check_depth(self, name)
  layer.check(self, self[name] >= 1 and self[name] <= MAX_LAYERS, name, "from 1 to " .. MAX_LAYERS)
end

---@param self dl.nn.Module
---@param name string of the setting with the layer to copy
local function build_stack(self, name)
  layer.check(self, parts.is_module(self[name]), name, "a module")
  layer.check(self, self.norm == nil or parts.is_module(self.norm), "norm", "a module or nil")
  check_depth(self, "num_layers")
  local original, norm = take(self, name), take(self, "norm")
  self.layers = ModuleList()
  for _ = 1, self.num_layers do self.layers:append(deepcopy(original)) end
  self.norm = norm
end

---@param self dl.nn.Module
---@param x dl.Tensor
---@param ... any for each layer
---@return dl.Tensor
local function run_stack(self, x, ...)
  for index = 1, #self.layers do x = self.layers[index](x, ...) end
  return self.norm and self.norm(x) or x
end

--- Copies of an encoder layer in a row, and then `norm`, if it is given.
local Encoder = layer.define("TransformerEncoder(encoder_layer: any, num_layers: int, norm: any?, "
  .. "enable_nested_tensor: bool = true, mask_check: bool = true)")
local encoder_arguments =
  in_order("TransformerEncoder(src: any, mask: any?, src_key_padding_mask: any?, is_causal: bool = false)")

function Encoder:build() build_stack(self, "encoder_layer") end

--- forward(src, mask, src_key_padding_mask, is_causal = false)
---@param ... any
---@return dl.Tensor
function Encoder:forward(...) return run_stack(self, encoder_arguments(...)) end

--- Copies of a decoder layer in a row, and then `norm`, if it is given.
local Decoder = layer.define("TransformerDecoder(decoder_layer: any, num_layers: int, norm: any?)")
local decoder_arguments = in_order("TransformerDecoder" .. DECODING)

function Decoder:build() build_stack(self, "decoder_layer") end

--- forward takes the arguments of TransformerDecoderLayer's.
---@param ... any
---@return dl.Tensor
function Decoder:forward(...) return run_stack(self, decoder_arguments(...)) end

--- An encoder and a decoder, each with a last layer norm.
local Transformer = layer.define("Transformer(d_model: int = 512, nhead: int = 8, num_encoder_layers: int = 6, "
  .. "num_decoder_layers: int = 6, " .. SIZES .. "custom_encoder: any?, custom_decoder: any?, " .. SETTINGS .. ")")
local transformer_arguments = in_order("Transformer(src: any, tgt: any, src_mask: any?, tgt_mask: any?, "
  .. "memory_mask: any?, src_key_padding_mask: any?, tgt_key_padding_mask: any?, memory_key_padding_mask: any?, "
  .. "src_is_causal: bool = false, tgt_is_causal: bool = false, memory_is_causal: bool = false)")

function Transformer:build()
  local activation = take(self, "activation")
  for _, half in ipairs({ { "encoder", EncoderLayer, Encoder }, { "decoder", DecoderLayer, Decoder } }) do
    local name, Layer, Stack = unpack(half)
    local custom, depth = "custom_" .. name, "num_" .. name .. "_layers"
    layer.check(self, self[custom] == nil or parts.is_module(self[custom]), custom, "a module or nil")
    if not self[custom] then check_depth(self, depth) end
    self[name] = take(self, custom) or Stack(Layer(self.d_model, self.nhead, self.dim_feedforward, self.dropout,
      activation, self.layer_norm_eps, self.batch_first, self.norm_first, self.bias, { dtype = self.dtype }),
      self[depth], new_norm(self))
  end
  for _, parameter in ipairs(self:parameters()) do
    if parameter:dim() > 1 then init.xavier_uniform_(parameter) end
  end
end

--- forward(src, tgt, src_mask, tgt_mask, memory_mask, src_key_padding_mask, tgt_key_padding_mask,
--- memory_key_padding_mask, src_is_causal = false, tgt_is_causal = false, memory_is_causal = false)
---@param ... any
---@return dl.Tensor
function Transformer:forward(...)
  local source, target, source_mask, mask, memory_mask, source_padding, padding, memory_padding, source_causal, causal,
    memory_causal = transformer_arguments(...)
  local memory = self.encoder(source, source_mask, source_padding, source_causal)
  return self.decoder(target, memory, mask, memory_mask, padding, memory_padding, causal, memory_causal)
end

local square_mask = op("generate_square_subsequent_mask(sz: int, device: any?, dtype: any?)",
  function(size, device, dtype)
    return dl.full({ size, size }, -math.huge, { dtype = dtype, device = device }):triu(1)
  end)

--- A causal mask, which is -inf above the diagonal and else 0.
---@param ... any
---@return dl.Tensor
function Transformer.generate_square_subsequent_mask(...)
  return (square_mask(select((... == Transformer or parts.is_module((...))) and 2 or 1, ...)))
end

return {
  Transformer = Transformer,
  TransformerDecoder = Decoder,
  TransformerDecoderLayer = DecoderLayer,
  TransformerEncoder = Encoder,
  TransformerEncoderLayer = EncoderLayer,
}
