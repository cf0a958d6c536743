local dl = require("dl")
local support = require("spec.nn.support")
local tensors = require("spec.support.tensors")

local nn, pattern, assert_close, assert_raises = dl.nn, support.pattern, tensors.assert_close, tensors.assert_raises

describe("a layer with attention matches PyTorch's:", function()
  local function check(record, dtype, tolerance, wrap)
    local layer = support.evaluate(record.lua, nn, { encoder_layer = nn.TransformerEncoderLayer(6, 2, 8),
      decoder_layer = nn.TransformerDecoderLayer(6, 2, 8), norm = nn.LayerNorm(6), tanh = dl.tanh })
    assert.equal(record.keys, table.concat(layer:state_keys(), " "))
    local names = { layer = support.fill(layer:to(dtype):eval()) }
    for name, shape in pairs(record.shapes) do names[name] = pattern(shape, dl.empty(shape):numel(), dtype) end
    for name, mask in pairs(record.masks) do names[name] = dl.tensor(mask):to("bool") end
    local results = wrap(function()
      local list, loss = { support.evaluate(record.call, {}, names) }, 0
      for _, result in ipairs(list) do loss = loss + (result * pattern(result:shape(), 50, dtype)):sum() end
      loss:backward()
      return list
    end)()
    assert.equal(#record.results, #results)
    for index, expected in ipairs(record.results) do support.assert_digest(expected, results[index], tolerance) end
    local gradients = {}
    for index, parameter in ipairs(layer:parameters()) do gradients[index] = parameter.grad:flatten() end
    support.assert_digest(record.gradients, dl.cat(gradients), tolerance)
  end

  for _, record in ipairs(support.recorded("attention")) do
    it(record.lua .. record.call:sub(6), function()
      check(record, "float64", 1e-10, function(action) return action end)
      check(record, "float32", 2e-5, dl.step)
    end)
  end
end)

describe("scaled_dot_product_attention", function()
  local attend = dl.scaled_dot_product_attention

  it("drops the weights that it returns", function()
    dl.manual_seed(1)
    local q, k, v = dl.randn({ 40, 4 }), dl.randn({ 50, 4 }), dl.randn({ 50, 3 })
    local _, whole = attend(q, k, v, { need_weights = true })
    local output, weights = attend(q, k, v, { dropout_p = 0.25, need_weights = true })
    assert.near(0.25, weights:eq(0):float():mean():item(), 0.04)
    assert_close(whole * weights:ne(0) / 0.75, weights)
    assert_close(weights:matmul(v), output)
    assert_raises(function() attend(q, k, v, { dropout_p = 2 }) end, "dropout from 0 to 1")
  end)

  it("applies a mask and is_causal together", function()
    local x, padding = pattern({ 3, 4 }, 1), dl.tensor({ 0, 1, 1 }):to("bool")
    local _, weights = attend(x, x, x, padding, { is_causal = true, scale = 0, need_weights = true })
    assert.same({ { 0, 0, 0 }, { 0, 1, 0 }, { 0, 0.5, 0.5 } }, weights:tolist())
  end)

  it("gives the same for long causal sequences, which it takes in blocks", function()
    dl.manual_seed(2)
    local future = dl.ones({ 600, 600 }):triu(1):to("bool")
    local cases = { { 130, 130 }, { 130, 70, { 70 } }, { 150, 200, { 2, 150, 1 } }, { 530, 140, { 530, 140 } } }
    for _, case in ipairs(cases) do
      local queries, keys, mask_shape = unpack(case)
      local mask = mask_shape and dl.rand(mask_shape):gt(0.3)
      local seen = future:narrow(0, 0, queries):narrow(1, 0, keys):logical_not():logical_and(mask or 1)
      local results = {}
      for index, options in ipairs({ { attn_mask = mask, is_causal = true }, { attn_mask = seen } }) do
        local q, kv = pattern({ 2, queries, 2 }, 1):requires_grad_(), pattern({ keys, 2 }, 2):requires_grad_()
        local output = attend(q, kv, kv, options)
        output:backward(pattern(output:shape(), 3))
        results[index] = { output:tolist(), q.grad:tolist(), kv.grad:tolist() }
      end
      assert_close(results[2], results[1], 1e-12)
    end
  end)

  it("multiplies in bfloat16 under autocast", function()
    local x = pattern({ 2, 5, 4 }, 1, "float32")
    local output = dl.autocast(attend, x, x, x, { is_causal = true })
    assert.equal("bfloat16", output:dtype())
    assert_close(attend(x, x, x, { is_causal = true }), output:float(), 2e-2)
  end)
end)

describe("MultiheadAttention", function()
  local x = pattern({ 3, 2, 6 }, 1, "float32")

  it("needs no mask beside is_causal", function()
    local mask = nn.Transformer.generate_square_subsequent_mask(3)
    assert.same({ 0, 0, -math.huge }, mask:select(0, 1):tolist())
    for _, added in ipairs({ false, true }) do
      local layer = nn.MultiheadAttention(6, 2, { add_bias_kv = added })
      assert_close(layer(x, x, x, { attn_mask = mask }), (layer(x, x, x, { is_causal = true })))
    end
  end)

  it("drops weights only in training", function()
    local layer = nn.MultiheadAttention(6, 2, 1)
    assert.equal(0, select(2, layer(x, x, x)):amax():item())
    assert_close(dl.ones({ 2, 3 }), select(2, layer:eval()(x, x, x)):sum(2))
  end)

  it("starts as PyTorch's does", function()
    dl.manual_seed(1)
    local layer = nn.MultiheadAttention(64, 4)
    assert.near(math.sqrt(6 / 256), layer.in_proj_weight:abs():amax():item(), 1e-3)
    assert.near(1 / 8, layer.out_proj.weight:abs():amax():item(), 1e-3)
    assert.equal(0, dl.cat({ layer.in_proj_bias, layer.out_proj.bias }):abs():amax():item())
  end)

  it("names what is wrong", function()
    local layer = nn.MultiheadAttention(6, 2)
    assert_raises(function() nn.MultiheadAttention(6, 4) end, "embed_dim must be divisible by num_heads (4)")
    assert_raises(function() layer(x) end, "expected a value for key")
    assert_raises(function() layer(x, 1, x) end, "expected a tensor, got 1")
    assert_raises(function() layer(x, x:transpose(0, 1), x) end, "batch_first = false", "key [keys, n, 6]", "[2, 3, 6]")
    assert_raises(function() layer(x, x, x, dl.zeros({ 3, 2 })) end, "key_padding_mask", "[2, 3]; got float32 [3, 2]")
    assert_raises(function() layer(x, x, x, { attn_mask = dl.eye(3):long() }) end, "[3, 3] or [4, 3, 3]; got int64")
    assert_raises(function() nn.TransformerEncoderLayer(6, 2, { activation = "swish" }) end, '"relu", "gelu"')
    assert_raises(function() nn.TransformerEncoder(nn.TransformerEncoderLayer, 2) end, "encoder_layer must be a module")
    assert_raises(function() nn.Transformer(6, 2, 0) end, "num_encoder_layers must be from 1 to 1000")
  end)
end)

describe("a stack", function()
  it("starts as copies of its layer, which Transformer draws anew", function()
    local original = nn.TransformerEncoderLayer(6, 2, 8)
    local encoder = nn.TransformerEncoder(original, 2)
    assert.equal(2 * original:num_parameters(), encoder:num_parameters())
    assert.same(support.values(original:state_dict()), support.values(encoder.layers[2]:state_dict()))
    local layers = nn.Transformer(6, 2, 2, 1, 8).encoder.layers
    assert.is_false(layers[1].linear1.weight:equal(layers[2].linear1.weight))
  end)
end)

describe("nn.deepcopy", function()
  it("keeps classes, names, modes and ties, and shares no memory", function()
    local model = nn.Sequential { nn.Linear(2, 2), nn.BatchNorm1d(2):eval() }
    model:add_module("head", nn.Linear(2, 2))
    model.head.weight = model[1].weight
    model.head.bias:requires_grad_(false)
    local copy, x = dl.scope(nn.deepcopy, model), dl.ones({ 3, 2 })
    local expected = model(x)
    for _, tensor in pairs(model:state_dict()) do tensor:zero_() end
    assert.equal(tostring(model), tostring(copy))
    assert.same(model:state_keys(), copy:state_keys())
    assert.same(expected:tolist(), copy(x):tolist())
    assert.equal(copy[1].weight, copy.head.weight)
    assert.same({ false, false }, { copy[2].training, copy.head.bias.requires_grad })
    assert_raises(function() nn.deepcopy(x) end, "expected a module")
  end)
end)
