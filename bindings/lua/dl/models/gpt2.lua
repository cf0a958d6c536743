-- GPT-2.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local layer = require("dl.nn.layer")
local nn = require("dl.nn")
local parts = require("dl.nn.parts")
local state = require("dl.nn.state")

local DEVIATION = 0.02

--- A linear layer whose weight is [inputs, outputs].
local Conv1D = nn.module("Conv1D")

---@param inputs integer
---@param outputs integer
---@param deviation number
function Conv1D:init(inputs, outputs, deviation)
  self.weight = nn.Parameter(dl.empty({ inputs, outputs }):normal_(0, deviation))
  self.bias = nn.Parameter(dl.zeros({ outputs }))
end

---@param x dl.Tensor
---@return dl.Tensor
function Conv1D:forward(x) return dl.linear(x, self.weight:t(), self.bias) end

local Block = nn.module("GPT2Block")

---@param model any
function Block:init(model)
  local width, last = model.n_embd, DEVIATION / math.sqrt(2 * model.n_layer)
  self.n_head, self.dropout = model.n_head, model.dropout
  self.ln_1 = nn.LayerNorm(width)
  self.attn = nn.ModuleDict { { "c_attn", Conv1D(width, 3 * width, DEVIATION) },
    { "c_proj", Conv1D(width, width, last) } }
  self.ln_2 = nn.LayerNorm(width)
  self.mlp = nn.ModuleDict { { "c_fc", Conv1D(width, 4 * width, DEVIATION) },
    { "c_proj", Conv1D(4 * width, width, last) } }
end

---@param x dl.Tensor [n, length, width]
---@return dl.Tensor
function Block:forward(x)
  local p = self.training and self.dropout or 0
  local heads = self.attn.c_attn(self.ln_1(x)):reshape({ x:size(0), x:size(1), 3, self.n_head, -1 })
  local query, key, value = unpack(heads:permute({ 2, 0, 3, 1, 4 }):unbind(0))
  local mixed = dl.scaled_dot_product_attention(query, key, value, { is_causal = true, dropout_p = p })
  x = x + dl.dropout(self.attn.c_proj(mixed:transpose(1, 2):flatten(2)), p)
  return x + dl.dropout(self.mlp.c_proj(dl.gelu(self.mlp.c_fc(self.ln_2(x)), { approximate = "tanh" })), p)
end

--- GPT-2, with the settings and the keys of Hugging Face's GPT2LMHeadModel: tokens [n, length] to logits
--- [n, length, vocab_size].
local GPT2 = layer.define("gpt2(n_layer: int = 12, n_head: int = 12, n_embd: int = 768, vocab_size: int = 50257, "
  .. "n_positions: int = 1024, dropout: number = 0.1)")

function GPT2:build()
  layer.check_sizes(self, 1, "n_layer", "n_head", "n_embd", "vocab_size", "n_positions")
  layer.check(self, self.n_embd % self.n_head == 0, "n_embd", "a multiple of n_head")
  local blocks = nn.Sequential {}
  for _ = 1, self.n_layer do blocks:append(Block(self)) end
  self.transformer = nn.ModuleDict { { "wte", nn.Embedding(self.vocab_size, self.n_embd) },
    { "wpe", nn.Embedding(self.n_positions, self.n_embd) }, { "h", blocks }, { "ln_f", nn.LayerNorm(self.n_embd) } }
  self.transformer.wte.weight:detach():mul_(DEVIATION)
  self.transformer.wpe.weight:detach():mul_(DEVIATION)
end

---@param tokens dl.Tensor
---@return dl.Tensor
function GPT2:forward(tokens)
  if not dl.is_tensor(tokens) or tokens:dim() ~= 2 or tokens:size(1) > self.n_positions then
    errors.raise("gpt2: expected tokens [n, length] with a length of at most %d, got %s", self.n_positions,
      dl.is_tensor(tokens) and ("[%s]"):format(table.concat(tokens:shape(), ", ")) or parts.describe(tokens))
  end
  local net = self.transformer
  local x = net.wte(tokens) + net.wpe.weight:narrow(0, 0, tokens:size(1))
  return dl.linear(net.ln_f(net.h(dl.dropout(x, self.dropout, self.training))), net.wte.weight)
end

--- Published files may lack "transformer." before their keys, and may hold the causal masks and the output's weight,
--- which is the tokens' own.
---@param tensors table<string, dl.Tensor>
---@param options? boolean|{ strict: boolean }
---@return { missing_keys: string[], unexpected_keys: string[] }
function GPT2:load_state_dict(tensors, options)
  if not parts.is_plain_table(tensors) then return state.load(self, tensors, options) end
  local weights, prefix = {}, tensors["wte.weight"] and "transformer." or ""
  for key, value in pairs(tensors) do
    key = tostring(key)
    local is_mask = key:find("%.attn%.bias$") or key:find("%.attn%.masked_bias$")
    if not is_mask and not key:find("lm_head%.weight$") then weights[prefix .. key] = value end
  end
  return state.load(self, weights, options)
end

return GPT2
