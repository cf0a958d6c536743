-- Multi-head attention. See docs/attention.md.
local Linear = require("dl.nn.weighted").Linear
local dl = require("dl.namespace")
local errors = require("dl.errors")
local init = require("dl.nn.initializers")
local layer = require("dl.nn.layer")
local native = require("dl.native")
local op = require("dl.signature")
local shape_text = require("dl.nn.state").shape_text

local WEIGHTS = { "q_proj_weight", "k_proj_weight", "v_proj_weight" }

--- Attention in `num_heads` heads, between learned projections of the queries, keys and values.
local Attention = layer.define("MultiheadAttention(embed_dim: int, num_heads: int, dropout: number = 0, "
  .. "bias: bool = true, add_bias_kv: bool = false, add_zero_attn: bool = false, kdim: int?, vdim: int?, "
  .. "batch_first: bool = false, dtype: any?)", "embed_dim num_heads=")

function Attention:build()
  local width, has_bias = self.embed_dim, self.bias
  self.kdim, self.vdim = self.kdim or width, self.vdim or width
  layer.check_sizes(self, 1, "embed_dim", "num_heads", "kdim", "vdim")
  layer.check(self, width % self.num_heads == 0, "embed_dim", ("divisible by num_heads (%d)"):format(self.num_heads))
  layer.check(self, self.dropout >= 0 and self.dropout <= 1, "dropout", "in [0, 1]")
  self.head_dim, self.bias = width / self.num_heads, nil
  if self.kdim == width and self.vdim == width then
    self.in_proj_weight = layer.parameter(self, { 3 * width, width }, 0)
  else
    for index, inputs in ipairs({ width, self.kdim, self.vdim }) do
      self[WEIGHTS[index]] = layer.parameter(self, { width, inputs }, 0)
    end
  end
  if has_bias then self.in_proj_bias = layer.parameter(self, { 3 * width }, 0) end
  if self.add_bias_kv then
    self.bias_k = layer.parameter(self, { 1, 1, width }, 0)
    self.bias_v = layer.parameter(self, { 1, 1, width }, 0)
  end
  self.out_proj = Linear(width, width, has_bias, { dtype = self.dtype })
  self:reset_parameters()
end

--- As in PyTorch, this leaves the weight of out_proj to that layer.
function Attention:reset_parameters()
  for _, name in ipairs(self.in_proj_weight and { "in_proj_weight" } or WEIGHTS) do
    init.xavier_uniform_(self[name])
  end
  if self.in_proj_bias then
    init.zeros_(self.in_proj_bias)
    init.zeros_(self.out_proj.bias)
  end
  if self.bias_k then
    init.xavier_normal_(self.bias_k)
    init.xavier_normal_(self.bias_v)
  end
end

--- The query, key and value, checked, as [n, length, features].
---@param self dl.nn.Module
---@param inputs dl.Tensor[]
---@return dl.Tensor[]
local function batches_of(self, inputs)
  local batches, widths, fits = {}, { self.embed_dim, self.kdim, self.vdim }, true
  for index, x in ipairs(inputs) do
    native.pointer(x, "MultiheadAttention")
    fits = fits and (x:dim() == 2 or x:dim() == 3) and x:dim() == inputs[1]:dim() and x:size(-1) == widths[index]
    if fits then batches[index] = x:dim() == 2 and x:unsqueeze(0) or self.batch_first and x or x:transpose(0, 1) end
    fits = fits and batches[index]:size(0) == batches[1]:size(0)
  end
  if fits and batches[2]:size(1) == batches[3]:size(1) then return batches end
  local form = self.batch_first and "[n, %s, %d]" or "[%s, n, %d]"
  return errors.raise("MultiheadAttention: with batch_first = %s, expected query %s, key %s and value %s, or all "
    .. "without n; got %s, %s and %s", tostring(self.batch_first), form:format("queries", widths[1]),
    form:format("keys", widths[2]), form:format("keys", widths[3]), shape_text(inputs[1]), shape_text(inputs[2]),
    shape_text(inputs[3]))
end

--- Projects the query (1), key (2) or value (3), and splits it into [n, heads, length, head_dim].
---@param self dl.nn.Module
---@param index integer
---@param x dl.Tensor
---@return dl.Tensor
local function heads_of(self, index, x)
  local width, first = self.embed_dim, (index - 1) * self.embed_dim
  local weight = self[WEIGHTS[index]] or self.in_proj_weight:narrow(0, first, width)
  x = dl.linear(x, weight, self.in_proj_bias and self.in_proj_bias:narrow(0, first, width))
  if index > 1 and self.bias_k then
    x = dl.cat({ x, (index == 2 and self.bias_k or self.bias_v):expand({ x:size(0), 1, width }) }, 1)
  end
  if index > 1 and self.add_zero_attn then x = dl.pad(x, { 0, 0, 0, 1 }) end
  return x:unflatten(2, { self.num_heads, self.head_dim }):transpose(1, 2)
end

--- A mask, checked, as numbers to add to the scores. A bool one is true where attention is barred.
---@param name string
---@param mask any
---@param ... integer[] the shapes that it may have
---@return dl.Tensor
local function additive(name, mask, ...)
  native.pointer(mask, "MultiheadAttention: " .. name)
  local allowed, fits = {}, false
  for index, shape in ipairs({ ... }) do
    allowed[index] = "[" .. table.concat(shape, ", ") .. "]"
    fits = fits or allowed[index] == shape_text(mask)
  end
  if not fits or not (mask:is_floating_point() or mask:dtype() == "bool") then
    errors.raise("MultiheadAttention: expected %s to be bool or floating-point, of shape %s; got %s %s", name,
      table.concat(allowed, " or "), mask:dtype(), shape_text(mask))
  end
  return mask:is_floating_point() and mask or dl.where(mask, -math.huge, 0)
end

--- Both masks as one, which broadcasts to [n, heads, queries, keys].
---@param self dl.nn.Module
---@param batches dl.Tensor[]
---@param batched boolean
---@param mask dl.Tensor?
---@param padding dl.Tensor?
---@return dl.Tensor?
local function merged(self, batches, batched, mask, padding)
  local count, queries, keys = batches[1]:size(0), batches[1]:size(1), batches[2]:size(1)
  if mask then
    mask = additive("attn_mask", mask, { queries, keys }, { count * self.num_heads, queries, keys })
    if mask:dim() == 3 then mask = mask:unflatten(0, { count, self.num_heads }) end
  end
  if not padding then return mask end
  padding = additive("key_padding_mask", padding, batched and { count, keys } or { keys })
  padding = padding:reshape({ count, 1, 1, keys })
  return mask and mask + padding or padding
end

local arguments = op("MultiheadAttention(query: any, key: any, value: any, key_padding_mask: any?, "
  .. "need_weights: bool = true, attn_mask: any?, average_attn_weights: bool = true, is_causal: bool = false)",
  function(...) return { ... } end)

--- forward(query, key, value, key_padding_mask, need_weights = true, attn_mask, average_attn_weights = true,
--- is_causal = false)
---@param ... any
---@return dl.Tensor output
---@return dl.Tensor? weights
function Attention:forward(...)
  local query, key, value, padding, need_weights, mask, averaged, is_causal = unpack(arguments(...), 1, 8)
  local batches = batches_of(self, { query, key, value })
  local batched, added_keys = query:dim() == 3, (self.bias_k and 1 or 0) + (self.add_zero_attn and 1 or 0)
  is_causal = is_causal and not mask -- beside a mask, it only says what that holds
  if is_causal and added_keys > 0 then -- which every query sees
    mask, is_causal = query:new_full({ batches[1]:size(1), batches[2]:size(1) }, -math.huge):triu(1), false
  end
  mask = merged(self, batches, batched, mask, padding)
  if mask and added_keys > 0 then mask = dl.pad(mask, { 0, added_keys }) end

  local output, weights = dl.scaled_dot_product_attention(heads_of(self, 1, batches[1]), heads_of(self, 2, batches[2]),
    heads_of(self, 3, batches[3]), mask, self.training and self.dropout or 0, is_causal, nil, false, need_weights)
  output = output:permute((self.batch_first or not batched) and { 0, 2, 1, 3 } or { 2, 0, 1, 3 }):flatten(2)
  output = self.out_proj(batched and output or output:squeeze(0))
  if not weights then return output end
  if averaged then weights = weights:mean(1) end
  return output, batched and weights or weights:squeeze(0)
end

return { MultiheadAttention = Attention }
