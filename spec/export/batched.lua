-- Models whose graphs depend on the batch size, or that write in place. Each takes [n, 4, 6] and is right for any n.
local dl = require("dl")

local nn = dl.nn

dl.manual_seed(1)
local encoder = nn.TransformerEncoderLayer(6, 2, { dim_feedforward = 8, batch_first = true }):eval()
local transformer = nn.Transformer(6, 2, 1, 1, { dim_feedforward = 8, batch_first = true }):eval()
local attention, gru = nn.MultiheadAttention(6, 3):eval(), nn.GRU(6, 3, { num_layers = 2, bidirectional = true })
local norms = nn.Sequential { nn.InstanceNorm1d(4), nn.PReLU(4), nn.RMSNorm(6), nn.GroupNorm(2, 4) }:eval()

return {
  { "sizes", function(x) return x:reshape({ 2 * x:size(0), 12 }):narrow(0, 1, 2 * x:size(0) - 1):t() end },
  { "numbers", function(x) return x:sum(0) / x:size(0) + (0.1 * x:size(0) + 3), x:var(0, false) end },
  { "new tensors", function(x)
    local n = x:size(0)
    return dl.arange(n):view({ n, 1, 1 }) * x + dl.ones({ n, 4, 1 }), dl.eye(n), dl.tensor({ 1, 2 }):expand({ n, 2 })
  end },
  { "pairs of samples",
    function(x) return x:flatten(1):matmul(x:flatten(1):t()):tril():flatten(), x:slice(0, 0, nil, 2) end },
  { "along the batch", function(x)
    return x:roll(1, 0), x:flip(0):cumsum(0), (x:sort(0)), x:select(0, x:size(0) - 1), x["repeat"](x, { 2, 1, 1 })
  end },
  { "writes through views", function(x)
    local y = dl.zeros({ x:size(0), 6, 4 })
    local corner = y:select(2, 0)
    y:transpose(1, 2):narrow(1, 0, 2):copy_(x:narrow(1, 2, 2))
    y:add_(1):select(0, -1):masked_fill_(x:select(0, 0):t():gt(0), 5)
    return y, corner * 2
  end },
  { "a constant that is written to", function(x) return dl.tensor({ 1, 2, 3, 4, 5, 6 }):add_(x:sum({ 0, 1 })) end },
  { "a step inside", dl.step(function(x) return (x * 2):relu() end) },
  { "einsum", function(x) return dl.einsum("bij,bkj->bik", x, x), dl.einsum("...j,cij", x, x) end },
  { "transformer encoder", function(x) return encoder(x, { src_key_padding_mask = x:select(2, 0):gt(1.5) }) end },
  { "transformer", function(x)
    return transformer(x, x:narrow(1, 0, 3), { tgt_mask = nn.Transformer.generate_square_subsequent_mask(3) })
  end },
  { "attention across samples", function(x) return attention(x, x, x) end },
  { "GRU with the batch second", function(x) return gru(x:transpose(0, 1)) end },
  { "norms", function(x) return norms(x) end },
}
