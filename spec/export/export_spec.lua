-- dl.export and dl.export.load. Every op goes through the file's runtime in onnx_spec.lua, as export checks itself.
local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")

local nn, FIXTURES = dl.nn, "spec/export/fixtures/"

local folder = files.temporary_folder()
local path = folder .. "/model.dlr"

local function exported(model, example, options)
  dl.export(model, example, path, options)
  return dl.export.load(path)
end

local function assert_close(expected, got)
  assert.equal(#expected, #got)
  for index, x in ipairs(expected) do
    assert.same({ x:dtype(), x:shape() }, { got[index]:dtype(), got[index]:shape() })
    assert.is_true(dl.allclose(x, got[index], { rtol = 1e-4, atol = 1e-5 }))
  end
end

describe("an exported model", function()
  for _, case in ipairs(require("spec.export.batched")) do
    it("runs at any batch size: " .. case[1], function()
      local model = exported(case[2], dl.randn({ 1, 4, 6 }))
      for _, batch in ipairs({ 1, 4, 9, 9, 9 }) do
        local x = dl.randn({ 6, 4, batch }):permute({ 2, 1, 0 })
        assert_close({ dl.no_grad(case[2], x) }, { model(x) })
      end
    end)
  end

  it("is in evaluation mode, and leaves modes and the random state as they were", function()
    local net = nn.Sequential { nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5), nn.ReLU() }
    local x = dl.randn({ 3, 2, 5, 5 })
    net(x)
    net[1]:eval()
    local random, mean = dl.get_rng_state(), net[2].running_mean:clone()
    local model = exported(function(input) return net(input) end, x)
    assert.same({ true, false, true }, { net.training, net[1].training, net[3].training })
    assert.is_true(dl.equal(random, dl.get_rng_state()) and dl.equal(mean, net[2].running_mean))
    assert_close({ net:eval()(x) }, { model(x) })
    assert.same({ name = "0.weight", dtype = "float32", shape = { 4, 2, 3, 3 } }, model.weights[1])
    model(x)
    local before = dl.stats().kernels_run
    assert.is_false(model(x).requires_grad)
    assert.equal(1, dl.stats().kernels_run - before) -- folded, fused and packed
  end)

  it("has the inputs and outputs of nested arguments and results", function()
    local lstm = nn.LSTM(3, 2)
    local function model(x, state, gain, settings)
      local y, last = lstm(x, state)
      return { y = y * gain * settings.factor, state = last }
    end
    local function arguments(n)
      return { dl.randn({ 5, n, 3 }), { dl.randn({ 1, n, 2 }), dl.randn({ 1, n, 2 }) }, dl.rand({ 2 }), { factor = 2 } }
    end
    local loaded = exported(model, arguments(2), { batch_dim = { 1, 1, -2, false }, metadata = { unit = "K" } })
    assert.equal("ExportedModel(input_0: float32 [5, n, 3], input_1: float32 [1, n, 2], input_2: float32 [1, n, 2], "
      .. "input_3: float32 [2] -> output_0: float32 [1, n, 2], output_1: float32 [1, n, 2], y: float32 [5, n, 2])",
      tostring(loaded))
    assert.same({ unit = "K" }, loaded.metadata)
    local given = arguments(7)
    local expected = model(unpack(given))
    assert_close({ expected.state[1], expected.state[2], expected.y }, { loaded(unpack(given)) })
  end)

  it("may read its weights, fill a cache, and return a weight or its input", function()
    local gain, cache = dl.tensor({ 3 }), nil
    local model = exported(function(x)
      cache = cache or dl.keep(dl.arange(2))
      return x * gain:item() + cache, gain, x
    end, dl.ones({ 1, 2 }))
    local x = dl.ones({ 2, 2 })
    for _ = 1, 2 do
      local y, weight, same = model(x)
      assert.same({ { { 3, 4 }, { 3, 4 } }, { 3 }, { { 1, 1 }, { 1, 1 } } },
        { y:tolist(), weight:tolist(), same:tolist() })
      weight:zero_()
      same:zero_()
    end
  end)

  it("has the example's shapes alone with batch_dim = false", function()
    local function reversed(x) return dl.stack({ x:select(0, 2), x:select(0, 1), x:select(0, 0) }) end
    local model = exported(reversed, dl.zeros({ 3 }), { batch_dim = false })
    assert.same({ 3, 2, 1 }, model(dl.tensor({ 1, 2, 3 })):tolist())
    assert.error_matches(function() model(dl.zeros({ 4 })) end, "expected 'input' of shape [3], got [4]", 1, true)
  end)

  it("of version 1 gives what it always gave, and its ops stay as they were", function()
    local values, model = dl.io.load(FIXTURES .. "version1.npz"), dl.export.load(FIXTURES .. "version1.dlr")
    assert_close({ values.scores, values.best }, { model(values.images, values.tokens) })
    for name, letters in files.read(FIXTURES .. "version1_ops.txt"):gmatch("(%S+) (%S+)") do
      assert.equal(letters, require("dl.export.calls").ops[name].letters)
    end
  end)

  it("is shown by dlrun inspect", function()
    dl.export(nn.Sequential { nn.Linear(3, 2), nn.ReLU() }, dl.ones({ 1, 3 }), path, { metadata = { a = "b\27" } })
    assert.equal(path .. [[: exported model, 2 ops, 2 weights, 8 values
  inputs:
    input     float32 [n, 3]
  outputs:
    output    float32 [n, 2]
  weights:
    0.weight  float32 [2, 3]
    0.bias    float32 [2]
  ops: 1 linear, 1 relu
  metadata:
    a = b\x1b
]], process.dlrun({ "inspect", path }).stdout)
    local result = process.dlrun({ "inspect", files.write(path, files.read(path):sub(1, -2)) })
    assert.same({ 1, true }, { result.status, result.stderr:find("is damaged: it is cut short") ~= nil })
  end)
end)

describe("dl.export refuses, and leaves the earlier file:", function()
  local state, total, layer, calls = dl.zeros({ 3 }), dl.zeros({ 3 }), nn.Linear(3, 3), 0
  local function count()
    calls = calls + 1
    return calls
  end
  for _, case in ipairs({
    { "a value read into Lua", function(x) return x:sum():item() > 0 and x or -x end, "read into Lua" },
    { "a read whose error is caught", function(x) return pcall(x.tolist, x) and x or -x end, "read into Lua" },
    { "a tensor used as a number", function(x) return x:narrow(1, x:argmax() % 2, 1) end, "read into Lua" },
    { "a shape from values", function(x) return x:masked_select(x:gt(0)) end, "masked_select gives depends on" },
    { "a branch on the batch", function(x) return x:size(0) > 2 and x:exp() or x:sin() end, "exp in place of sin" },
    { "a branch on a large batch", function(x) return x:size(0) > 5000 and x + 1 or x end, "with 100003 samples" },
    { "a branch on the example's", function(x) return x:size(0) == 7 and x or -x end,
      "with 7 samples.*leaves out neg" },
    { "a branch on one sample", function(x) return x:size(0) == 1 and x or -x end, "results with a batch of 1" },
    { "chunks", function(x) return dl.cat(x:split(128)) end,
      "narrow takes 2 with 2 samples and 128 with 100003" },
    { "a loop over samples", function(x) return dl.stack(x:unbind(0)) end, "loop over samples" },
    { "a square of the batch", function(x) return x * x:size(0) ^ 2 end, "takes 4 with 2 samples and 49 with 7" },
    { "a list as long as the batch", function(x) return dl.tensor(dl.ones({ x:size(0) }):tolist()) end, "Lua values" },
    { "a fixed batch", function(x) return x:reshape({ 7, 3 }) end, "batch of 1 in place of the example's 7" },
    { "random tensors", function(x) return x + dl.randn_like(x) end, "draws random numbers" },
    { "dropout", function(x) return dl.dropout(x) end, "dropout draws random numbers" },
    { "a counter", function(x) return x + count() ^ 2 end, "an op takes" },
    { "a write to state", function(x) return state:narrow(0, 0, 3):add_(x:sum(0)) end,
      "add_ writes to a tensor that outlasts" },
    { "running statistics", function(x) return dl.batch_norm(x, state, state + 1, nil, nil, true) end,
      "batch_norm writes" },
    { "a write to the input", function(x) return x:relu_() end, "relu_ writes to the input" },
    { "state in a variable", function(x)
      total = dl.keep(total + x:sum(0))
      return total
    end, "add takes a tensor that no traced op made" },
    { "autocast", function(x) return dl.autocast(layer, x) end, "linear runs under autocast" },
    { "an op that files lack", function(x) return nn.utils.clip_grad_norm_(layer, 1) * x end,
      "clip_grad_norm_ cannot be" },
    { "a derivative", function(x) return dl.autograd.grad(x:requires_grad_():sum(), x) end, "a backward pass cannot" },
    { "a backward pass", function(x)
      dl.enable_grad(function() layer(x):sum():backward() end)
      return x + 1
    end, "a backward pass cannot be exported" },
    { "a result that is no tensor", function(x) return x, 1 end, "must return tensors.*returned 1" },
    { "itself", function(x) return dl.export(layer, x, path) end, "calls dl.export" },
  }) do
    it(case[1], function()
      files.write(path, "earlier")
      assert.error_matches(function() dl.export(case[2], dl.randn({ 7, 3 }), path) end, case[3])
      assert.equal("earlier", files.read(path))
      assert.same({ { 0, 0, 0 }, true, true }, { state:tolist(), layer.training, dl.is_grad_enabled() })
      assert.equal(0, (state * 2):sum():item())
    end)
  end

  it("a model where tensors are read, by its kind", function()
    for extension, text in pairs({ dlr = "dl.export.load", onnx = "an ONNX model" }) do
      local written = folder .. "/kind." .. extension
      dl.export(layer, dl.ones({ 2, 3 }), written)
      assert.matches(text, select(2, pcall(dl.io.load, written)), 1, true)
    end
  end)

  it("bad arguments", function()
    local x = dl.ones({ 2, 3 })
    for _, case in ipairs({
      { "a module or a function", 5, x, path },
      { "Net is a class; pass an instance, as from Net(...)", dl.nn.module("Net"), x, path },
      { "the example must be a tensor", layer, { 2, 3 }, path },
      { "the path must be a string", layer, x },
      { "end the path in .dlr or .onnx", layer, x, folder .. "/model.safetensors" },
      { "at least one sample", layer, dl.ones({ 0, 3 }), path },
      { "input 2 has 3 samples", dl.add, { x, dl.ones({ 3 }) }, path },
      { "batch_dim must be false or one of the 2 dimensions", layer, x, path, { batch_dim = 2 } },
      { "did you mean 'input_names'", layer, x, path, { input_name = { "x" } } },
      { "named 'a'", layer, x, path, { input_names = { "a" }, output_names = { "a" } } },
      { "a value of the metadata must be a string", layer, x, path, { metadata = { a = 1 } } },
      { "missing", layer, x, folder .. "/missing/model.dlr" },
      { "median_all with this size", dl.median, x, folder .. "/model.onnx" },
    }) do
      assert.error_matches(function() dl.export(unpack(case, 2, 5)) end, case[1], 1, true)
    end
  end)
end)
