--- Attention and einsum in ONNX.
local shapes = require("dl.export.onnx.shapes")

local writers = {}

local MARKS = "01234567"

--- The labels of each operand's dimensions and of the result's, with marks for those of "...".
---@param equation string
---@param operands dl.export.Operand[]
---@return string[] terms
---@return string result
local function labels_of(equation, operands)
  local left, right = equation:gsub(" ", ""):match("^([^-]*)%-?>?(.*)$")
  if not equation:find("->", 1, true) then
    local single = {}
    for letter in left:gmatch("%a") do
      if select(2, left:gsub(letter, "")) == 1 then single[#single + 1] = letter end
    end
    table.sort(single)
    right = "..." .. table.concat(single)
  end
  local terms, widest = {}, 0
  for term in (left .. ","):gmatch("([^,]*),") do
    local spread = #operands[#terms + 1].shape - #term:gsub("%.", "")
    terms[#terms + 1], widest = term:gsub("%.%.%.", MARKS:sub(#MARKS - spread + 1)), math.max(widest, spread)
  end
  return terms, (right:gsub("%.%.%.", MARKS:sub(#MARKS - widest + 1)))
end

-- Runtimes differ about all but small letters, a given result and equal sizes.
function writers.einsum(g, y, equation, operands)
  local terms, result = labels_of(string.char(unpack(equation)), operands)
  local dtype, inputs, sizes, letters, count = shapes.working(y.dtype), {}, {}, {}, 0
  for index, x in ipairs(operands) do
    for dim, label in terms[index]:gmatch("()(.)") do
      if not letters[label] then letters[label], count = string.char(("a"):byte() + count), count + 1 end
      if (sizes[label] or 1) == 1 then sizes[label] = x.shape[dim] end
    end
  end
  if count > 26 then g:refuse("with over 26 letters") end
  for index, x in ipairs(operands) do
    local shape, broadcasts = {}, false
    for dim, label in terms[index]:gmatch("()(.)") do
      shape[dim] = x.shape[dim] == 1 and sizes[label] or 1
      broadcasts = broadcasts or shape[dim] ~= 1
    end
    inputs[index] = broadcasts and g.Expand(x(dtype), shape) or x(dtype)
  end
  inputs[#inputs + 1] = { equation = (table.concat(terms, ",") .. "->" .. result):gsub("%w", letters) }
  return g:cast(g.Einsum(unpack(inputs)), dtype, y.dtype)
end

--- `x` with each of its heads repeated, until there are `heads`.
---@param g dl.export.Builder
---@param x dl.export.Operand
---@param heads dl.export.Number?
---@return string
local function with_heads(g, x, heads)
  local own = x.shape[#x.shape - 2]
  if not heads or own == heads then return x(g.dtype) end
  local places = {}
  for head = 0, g:fixed(heads) - 1 do places[head + 1] = math.floor(head * g:fixed(own) / heads) end
  return g.Gather(x(g.dtype), places, { axis = -3 })
end

function writers.scaled_dot_product_attention(g, y, query, key, value, mask, options)
  local has_scale, scale, is_causal, is_grouped = unpack(options)
  local rank, heads = #query.shape, is_grouped ~= 0 and query.shape[#query.shape - 2] or nil
  g.dtype = y.dtype == "float64" and y.dtype or "float32"
  scale = has_scale ~= 0 and scale or 1 / math.sqrt(g:fixed(query.shape[rank]))
  local order = shapes.span(0, #key.shape - 2)
  order[#order + 1], order[#order + 2] = #key.shape - 1, #key.shape - 2
  local scores = g.MatMul(g.Mul(query(g.dtype), scale), g.Transpose(with_heads(g, key, heads), { perm = order }))

  local bias, blind = mask and (mask.dtype == "bool" and g.Where(mask(), 0, -math.huge) or mask(g.dtype)), nil
  if is_causal ~= 0 then
    local is_later = g.Greater(g:range(key.shape[#key.shape - 1]), g.Unsqueeze(g:range(query.shape[rank - 1]), { 1 }))
    bias = g.Where(is_later, -math.huge, bias or 0)
  end
  if mask then -- a query that sees no key gets zeros
    blind = g.Equal(g.ReduceMax(bias, #mask.shape + is_causal > 0 and { -1 }), -math.huge)
  end
  local shares = g.Softmax(bias and g.Add(scores, bias) or scores, { axis = -1 })
  if blind then shares = g.Where(blind, 0, shares) end
  return g:cast(g.MatMul(shares, with_heads(g, value, heads)), g.dtype, y.dtype),
    y.count > 1 and g:cast(shares, g.dtype, y.dtype) or nil
end

return writers
