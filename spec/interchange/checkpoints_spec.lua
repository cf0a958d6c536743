-- PyTorch's checkpoints. make_checkpoints.py has PyTorch write the fixtures.
local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")
local samples = require("spec.io.samples")
local tensors = require("spec.support.tensors")

local nn, raises = dl.nn, tensors.assert_raises

local function fixture(name) return "spec/interchange/fixtures/" .. name .. ".pt" end

--- A legacy file around a pickle of our own. It has one storage, "0", of four float32 zeros.
local function crafted(pickle)
  return samples.file("\128\2\138\10l\252\156F\249 j\168P\25.N.N." .. pickle .. ".]U\0010a."
    .. samples.little_endian(4, 8) .. ("\0"):rep(16))
end

--- The pickle of a view of that storage, from the pickles of its geometry.
local function view(offset, sizes, strides, count)
  return ("ctorch._utils\n_rebuild_tensor\n((U\7storagectorch\nFloatStorage\nU\0010U\3cpu%stQ%s(%st(%sttR"):format(
    count or "K\4", offset, sizes, strides)
end

local function refuses(path, ...) raises(function() dl.io.load(path) end, path, ...) end

describe("a PyTorch checkpoint", function()
  it("gives every type, from both containers", function()
    local expected = samples.of_every_type()
    expected.bfloat16 = expected.float32:to("bfloat16")
    for _, name in ipairs({ "types", "types_legacy" }) do
      assert.equal("pytorch", dl.io.format(fixture(name)))
      assert.same(samples.describe_all(expected), samples.describe_all(dl.io.load(fixture(name))))
    end
  end)

  for _, name in ipairs({ "mixture", "mixture_legacy", "mixture_protocol5" }) do
    it("keeps its nesting, plain values and shared storage: " .. name, function()
      local loaded = dl.io.load(fixture(name))
      assert.same({ numbers = { 0, 255, 256, -1, 65536, -2 ^ 40, 2 ^ 70, 0.1, math.huge }, flags = { true, false },
        text = "τ ± 1\0", bytes = { "\255\0a", "", "xy" }, set = { 7 }, size = { 3, 4 },
        types = { "torch.float16", "cuda:1", "cpu" }, counter = { [30] = 2, [80] = 1 },
        keys = { ["[1, 2]"] = "tuple", None = "none", [0.5] = "float", ["a/b"] = { c = "slash" } } }, loaded.plain)
      assert.same({ { 1 }, { 1, 1 } }, { loaded.parameter:tolist(), loaded.noted:tolist() })
      local views = loaded.views
      assert.is_true(loaded.twice[1] == loaded.twice[2] and loaded.twice[1][1] == views.base)
      views.base:add_(100)
      assert.same(views.base:t():tolist(), views.turned:tolist())
      assert.same({ { 105, 107 }, { 109, 111 } }, views.corner:tolist())
      assert.same({ { 100, 101, 102, 103 }, { 100, 101, 102, 103 } }, views.repeated:tolist())
      raises(function() return loaded.complex end, "'complex'", "torch.complex64, which dlrun lacks")
      raises(function() return loaded.nine_dims end, "more than 8 dimensions")
      raises(function() return loaded.negated end, "resolve_neg()")
    end)
  end

  it("may come from a GPU or a big-endian host, or lack checksums", function()
    assert.same({ 0, 1, 2 }, dl.io.load(fixture("gpu")):tolist())
    assert.same({ 0, 1, 2 }, dl.io.load(fixture("no_checksums")):tolist())
    local swapped = dl.io.load(fixture("big_endian"))
    for _, dtype in ipairs({ "int16", "float32", "float64" }) do
      assert.same({ { 0, 1, 2 }, { 3, 4, 5 } }, swapped[dtype]:tolist())
    end
  end)

  it("may come from Python 2, whose OrderedDict takes its pairs", function()
    local loaded = dl.io.load(crafted("ccollections\nOrderedDict\n]](U\1w" .. view("K\1", "K\2", "K\1") .. "ea\133R"))
    assert.same({ 0, 0 }, loaded.w:tolist())
  end)

  it("gives a part by its path", function()
    local path = fixture("mixture")
    assert.same({ { 5, 7 }, { 9, 11 } }, dl.io.load(path, "views/corner"):tolist())
    assert.same({ [30] = 2, [80] = 1 }, dl.io.load(path, "plain/counter"))
    assert.equal("slash", dl.io.load(path, "plain/keys/a/b/c"))
    assert.equal(false, dl.io.load(path, "plain/flags/1"))
    raises(function() dl.io.load(path, "views/corners") end, "has no entry", "did you mean 'views/corner'")
    raises(function() dl.io.load(path, "complex") end, "is no tensor")
  end)

  it("is listed and inspected", function()
    assert.same({ name = "model/_orig_mod.module.0.weight", dtype = "float32", shape = { 2, 3 } },
      dl.io.list(fixture("adam"))[1])
    assert.equal("[0.9, 0.999]", dl.io.metadata(fixture("adam"))["optimizer/param_groups/0/betas"])
    local result = process.dlrun({ "inspect", fixture("mixture") })
    assert.equal(0, result.status)
    assert.matches("views/corner +float32 %[2, 2%] +min 5, mean 8, max 11\n", result.stdout)
    assert.matches("plain/flags = [True, False]", result.stdout, 1, true)
  end)

  for name, class in pairs({ adam = "Adam", sgd = "SGD" }) do
    it("goes on training as PyTorch does: " .. class, function()
      local saved = dl.io.load(fixture(name))
      local model = nn.Sequential { nn.Linear(3, 2, { bias = false }), nn.BatchNorm1d(2) }
      local optimizer = dl.optim[class](model)
      raises(function() model:load_state_dict(saved) end, "whole checkpoint: pass its field 'model'")
      model:load_state_dict(saved.model)
      saved.optimizer.param_groups[1].maximize = nil -- as in older versions
      optimizer:load_state_dict(saved.optimizer)
      dl.mse_loss(model(saved.x), saved.y):backward()
      optimizer:step()
      for key, value in pairs(model:state_dict()) do tensors.assert_close(saved.next[key], value) end
      assert.same(samples.describe_all(saved.model), samples.describe_all((dl.train.load_model(fixture(name)))))
    end)
  end

  it("goes on with each schedule as PyTorch does", function()
    local lr = dl.optim.lr_scheduler
    local function optimizer() return dl.optim.SGD(nn.Linear(1, 1), { lr = 0.7, momentum = 0.9 }) end
    -- Settings that PyTorch saves differ from those in the file.
    local settings = { StepLR = { 9 }, MultiStepLR = { { 9 } }, ExponentialLR = { 0.1 }, CosineAnnealingLR = { 2 },
      LambdaLR = { function(epoch) return 1 / (1 + epoch) end }, OneCycleLR = { 0.5, 5 } }
    local cases = dl.io.load(fixture("schedules"))
    assert.equal(18, #cases)
    for _, case in ipairs(cases) do
      local own = optimizer()
      local scheduler = case.class ~= "SequentialLR" and lr[case.class](own, unpack(settings[case.class] or {}))
        or lr.SequentialLR(own, { lr.LinearLR(own), lr.CosineAnnealingLR(own, 2) }, { 1 })
      scheduler:load_state_dict(case.state)
      for index, rate in ipairs(case.rates) do
        if index > 1 then scheduler:step(case.class == "ReduceLROnPlateau" and 1 or nil) end
        assert.near(rate, own.param_groups[1].lr, 1e-12, case.class .. " at " .. index)
      end
    end
    raises(function() lr.ExponentialLR(optimizer(), 0.5):load_state_dict(cases[1].state) end, "got that of a StepLR")
    cases[3].state.milestones = { [3] = 1e15 }
    raises(function() lr.MultiStepLR(optimizer(), { 1 }):load_state_dict(cases[3].state) end, "milestones must be")
  end)

  it("is a model file, unless it is a lone tensor", function()
    assert.equal(2.5, dl.train.load_model(fixture("types")).scalar:item())
    raises(function() dl.train.load_model(fixture("gpu")) end, "holds no state_dict")
  end)

  it("is refused by the name of any other object, with the remedy", function()
    refuses(fixture("refused_command"), "posix.system", "runs no code", "save only tensors")
    refuses(fixture("refused_module"), "__main__.Net", "model.state_dict()")
    refuses(fixture("refused_module_legacy"), "__main__.Net", "model.state_dict()")
    refuses(fixture("refused_script"), "TorchScript", "torch.jit.load(path).state_dict()")
    refuses(fixture("refused_numpy"), "multiarray.scalar", "into floats")
    refuses(fixture("refused_namespace"), "argparse.Namespace", "vars(args)")
    refuses(fixture("refused_sparse"), "_rebuild_sparse_tensor", "to_dense()")
    refuses(crafted("\140\8builtins\140\4eval\147"), "builtins.eval")
    refuses(crafted("(ios\n\27popen\n"), "os.?popen")
    refuses(crafted("ctorch\nTensor\n)R"), "calls torch.Tensor")
  end)

  it("is refused if a view leaves its storage, or values are damaged", function()
    local huge = "\138\8\0\0\0\0\0\0\0\64"
    for _, geometry in ipairs({ { "K\1", "K\4", "K\1" }, { "K\0", "K\3", "K\2" }, { "K\0", "K\5", huge },
      { "K\3", "K\2", "J\255\255\255\255" }, { huge, "", "" } }) do
      refuses(crafted(view(unpack(geometry))), "does not lie within its storage")
    end
    refuses(crafted(view("K\0", "K\1", "K\1", "K\3")), "wrong size")
    refuses(crafted(view("K\0", "", "") .. view("K\0", "", "", "K\5") .. "\134"), "two sizes for one storage")
    refuses(samples.file(files.read(fixture("types_legacy")):sub(1, -2)), "is cut off")
    refuses(samples.file(samples.replace(files.read(fixture("gpu")), "\0\0\128\63", "\0\0\128\62")), "CRC error")
  end)

  it("cannot blow up", function()
    refuses(crafted("]q\0h\0a"), "holds itself")
    refuses(crafted("N" .. ("\133"):rep(101)), "more than 100 deep")
    refuses(crafted("N" .. ("q\0h\0\134"):rep(60)), "repeats its values too often")
    refuses(crafted("Nr\255\255\255\255"), "out of turn")
    refuses(crafted("X\255\255\255\127"), "ends early")
    refuses(crafted("c_codecs\nencode\nq\0U\200" .. ("a"):rep(200) .. "U\6latin1\134q\1" .. ("h\0h\1R"):rep(9)),
      "calls _codecs.encode")
    local repeated = crafted("(" .. view("K\0", "J\0\0\0\1", "K\0"):rep(200) .. "t")
    local before = dl.stats().bytes_in_use
    local views = dl.io.load(repeated)
    assert.is_true(dl.stats().bytes_in_use - before < 2 ^ 20)
    assert.same({ 2 ^ 24 }, views[200]:shape())
    assert.matches("200 entries", process.dlrun({ "inspect", repeated }).stdout)
  end)
end)

describe("load_state_dict", function()
  local function load(prefixes, options)
    local model, weights = nn.Sequential { nn.Linear(1, 1) }, {}
    weights[prefixes[1] .. "weight"], weights[prefixes[2] .. "bias"] = dl.full({ 1, 1 }, 2), dl.full({ 1 }, 3)
    return model:load_state_dict(weights, options), model(dl.ones({ 1 })):item()
  end

  it("drops what PyTorch's wrappers add to the keys", function()
    for _, prefix in ipairs({ "module.0.", "_orig_mod.0.", "module._orig_mod.0.", "0._orig_mod.",
      "module.module.0." }) do
      assert.equal(5, select(2, load({ prefix, prefix })))
    end
  end)

  it("drops it beside a wrapper's own key, as AveragedModel has", function()
    local model = nn.Linear(1, 1)
    local weights = { n_averaged = dl.ones({}), ["module.weight"] = dl.full({ 1, 1 }, 2),
      ["module.bias"] = dl.ones({ 1 }) }
    raises(function() model:load_state_dict(weights) end, "Linear:\n  unexpected keys: n_averaged\n")
    assert.same({ missing_keys = {}, unexpected_keys = { "n_averaged" } },
      model:load_state_dict(weights, { strict = false }))
    assert.equal(3, model(dl.ones({ 1 })):item())
  end)

  it("reports the keys as they were given", function()
    assert.same({ missing_keys = { "0.bias" }, unexpected_keys = { "_orig_mod.1.bias" } },
      (load({ "_orig_mod.0.", "_orig_mod.1." }, { strict = false })))
    raises(function() load({ "0.", "module.0." }) end, "missing keys: 0.bias", "unexpected keys: module.0.bias")
  end)
end)
