-- A small GPT: characters [n, length], as integers, to the logits of each next one, [n, length, symbols].
local dl = require("dl")
local nn = dl.nn

local CharTransformer = nn.module("CharTransformer")

---@param size { symbols: integer, context: integer, width: integer, heads: integer, layers: integer, dropout: number }
function CharTransformer:init(size)
  self.symbols = nn.Embedding(size.symbols, size.width)
  self.positions = nn.Parameter(dl.randn({ size.context, size.width }))
  local layer = nn.TransformerEncoderLayer(size.width, size.heads, 4 * size.width, size.dropout,
    { activation = "gelu", batch_first = true, norm_first = true })
  self.encoder = nn.TransformerEncoder(layer, size.layers, nn.LayerNorm(size.width))
  self.head = nn.Linear(size.width, size.symbols)
end

---@param characters dl.Tensor
---@return dl.Tensor
function CharTransformer:forward(characters)
  local x = self.symbols(characters) + self.positions:narrow(0, 0, characters:size(1))
  return self.head(self.encoder(x, { is_causal = true }))
end

return CharTransformer
