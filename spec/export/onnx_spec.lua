-- ONNX files against onnx.checker and ONNX Runtime.
local dl = require("dl")
local Peer = require("spec.export.peer")
local each_case = require("spec.export.cases")

local function assert_agreement(peer)
  local problems = peer:problems()
  if not problems then return pending(Peer.MISSING) end
  assert.same({}, problems)
end

describe("ONNX Runtime gives our results for", function()
  local SHAPES = { lenet5 = { 1, 28, 28 }, mnist_convnet = { 1, 28, 28 }, stock_lstm = { 60, 2 } }
  local SETTINGS = { gpt2 = { n_layer = 2, n_head = 2, n_embd = 8, vocab_size = 11, n_positions = 6 } }
  -- These take seconds, and only repeat the layers of resnet18, resnet20 and vgg11.
  local LARGE = " resnet34 resnet44 resnet56 resnet110 vgg13 vgg16 vgg19 imagenet_resnet18 imagenet_resnet34 "
    .. "imagenet_resnet50 "

  it("every model of dl.models, at batch sizes other than the example's", function()
    local peer, everything = Peer.new(), os.getenv("DLR_LARGE_MODELS")
    for _, name in ipairs(dl.models.names) do
      if everything or not LARGE:find(" " .. name .. " ") then
        dl.scope(function()
          dl.manual_seed(1)
          local model = dl.models[name](SETTINGS[name])
          local shape = SHAPES[name] or (name:find("resnet") or name:find("vgg")) and { 3, 16, 16 } or { 2, 10, 10 }
          local function inputs(batch)
            return { name == "gpt2" and dl.randint(0, 11, { batch, 5 }) or dl.randn({ batch, unpack(shape) }) }
          end
          dl.no_grad(model, unpack(inputs(4))) -- which gives the batch norms statistics
          peer:add(name, model:eval(), { inputs(4), inputs(1) })
        end)
      end
    end
    assert_agreement(peer)
  end)

  it("graphs that depend on the batch size", function()
    local peer = Peer.new()
    for _, case in ipairs(require("spec.export.batched")) do
      peer:add(case[1], case[2], { { dl.randn({ 3, 4, 6 }) }, { dl.randn({ 1, 4, 6 }) }, { dl.randn({ 8, 4, 6 }) } })
    end
    assert_agreement(peer)
  end)

  -- What docs/export.md lists as refused.
  local REFUSED = { "_loss cannot be written", "entropy[_%a]* cannot be written", "masked_scatter_? cannot be written",
    "pad that crops", "bfloat16", "adaptive_max_pool%dd to a size", "of no elements", "updates its statistics",
    "output_padding past the stride", "depends on the input's values", "read into Lua", "draws random numbers" }

  local function is_refused(problem)
    for _, pattern in ipairs(REFUSED) do
      if problem:find(pattern) then return true end
    end
    return false
  end

  --- ONNX leaves empty tensors, NaN and the like to the runtime, and this one cannot scatter float16.
  local function is_defined(name, inputs)
    for _, x in ipairs(inputs) do
      if x:numel() == 0 or not x:double():isfinite():all():item() then return false end
    end
    return not (name:find("signed zeros") or name:find("scatter.*float16"))
  end

  -- A new op fails here until it is in engine/model/ops.c, and has a writer or is listed above.
  it("the cases that tie each op to PyTorch", function()
    local peer, unexpected = Peer.new(), {}
    each_case(function(name, case)
      local ok, problem
      if is_defined(name, case.inputs) then
        ok, problem = pcall(peer.add, peer, name, case.model, { case.inputs }, { batch_dim = false })
      else
        ok, problem = pcall(dl.export, case.model, case.inputs, peer.folder .. "/other.onnx", { batch_dim = false })
      end
      if not ok and not is_refused(problem) then unexpected[name] = problem end
    end)
    assert.same({}, unexpected)
    assert.is_true(#peer.labels > 900)
    assert_agreement(peer)
  end)
end)
