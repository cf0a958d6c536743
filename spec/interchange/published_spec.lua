-- Published weights against what PyTorch makes of them; see record_published.py.
local dl = require("dl")
local files = require("spec.support.files")
local json = require("dkjson")
local raises = require("spec.support.tensors").assert_raises

local recorded = json.decode(files.read("spec/interchange/published.json"), 1, nil, nil)

local CHECKSUMS = {
  ["timm/resnet18.a1_in1k"] = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
  ["timm/resnet50.a1_in1k"] = "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
  ["distilbert/distilgpt2"] = "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b",
}

--- The model's weights, by way of the cache folder; or nil and why not.
local function weights_of(name)
  if name ~= "timm/resnet18.a1_in1k" and not os.getenv("DLR_LARGE_MODELS") then
    return nil, "DLR_LARGE_MODELS=1 downloads and tests " .. name
  end
  local home = os.getenv("XDG_CACHE_HOME") or (os.getenv("HOME") or "/tmp") .. "/.cache"
  local folder = (os.getenv("DLR_CACHE") or home .. "/dlrun") .. "/models"
  local path = ("%s/%s.safetensors"):format(folder, CHECKSUMS[name])
  if not files.exists(path) then
    if os.getenv("DLR_INSTALL") == "0" then return nil, "DLR_INSTALL=0 forbids downloading " .. name end
    local hub = os.getenv("HF_ENDPOINT") or "https://huggingface.co"
    local url = hub .. "/" .. name .. "/resolve/main/model.safetensors"
    local ok, problem = pcall(function()
      dl.io.make_directories(folder)
      dl.io.download(url, path, CHECKSUMS[name])
    end)
    if not ok then return nil, problem end
  end
  return dl.io.load(path)
end

--- Returns the output.
local function assert_agrees(name, model, input)
  local expected, output = recorded[name], dl.no_grad(model:eval(), input)
  assert.same(expected.shape, output:shape())
  local sample = output:flatten():index_select(0, dl.arange(0, output:numel(), expected.step, { dtype = "int64" }))
  local difference = (sample - dl.tensor(expected.values)):abs():max():item() / expected.scale
  assert(difference < 1e-4, ("%s differs by %g of its scale"):format(name, difference))
  assert.near(expected.scale, output:abs():max():item(), 1e-4 * expected.scale)
  return output
end

describe("published weights give PyTorch's outputs:", function()
  it("CAM", function()
    local path = files.shared_data("cot/pretrained/cam_fold_4.pth")
    local scene = files.shared_data("cot/original/LES_profile_00001.hdf5")
    if not path or not scene then return pending("needs ../shared/data/cot") end
    local model = dl.models.cam()
    model:load_state_dict(dl.io.load(path))
    local visible = (dl.io.load(scene, "Reflectance_0p66_(100m resolution)") - 0.1170) / 0.1903
    local infrared = (dl.io.load(scene, "Reflectance_2p13_(100m resolution)") - 0.0963) / 0.1261
    assert_agrees("cam", model, dl.stack({ visible, infrared }):unsqueeze(0):float())
  end)

  for _, name in ipairs({ "resnet18", "resnet50" }) do
    it(name, function()
      local weights, why_not = weights_of(("timm/%s.a1_in1k"):format(name))
      if not weights then return pending(why_not) end
      local model = dl.models["imagenet_" .. name]()
      model:load_state_dict(weights)
      local ramp = dl.arange(0, 2 * 3 * 224 * 224, 1, { dtype = "float64" }):reshape({ 2, 3, 224, 224 })
      assert_agrees(name, model, (ramp * ramp * 1e-6):sin():float())
    end)
  end

  it("distilgpt2", function()
    local weights, why_not = weights_of("distilbert/distilgpt2")
    if not weights then return pending(why_not) end
    local model = dl.models.gpt2({ n_layer = 6 })
    model:load_state_dict(weights)
    local logits = assert_agrees("distilgpt2", model, dl.tensor(recorded.distilgpt2.tokens, { dtype = "int64" }))
    assert.same(recorded.distilgpt2.likeliest, logits:argmax(-1):tolist())
  end)
end)

describe("gpt2", function()
  local function small()
    return dl.models.gpt2({ n_layer = 1, n_head = 2, n_embd = 8, vocab_size = 5, n_positions = 4 })
  end

  it("learns in planned steps", function()
    dl.manual_seed(0)
    local model, tokens = small(), dl.tensor({ { 3, 1, 3, 2, 0 } }, { dtype = "int64" })
    local optimizer = dl.optim.Adam(model, { lr = 0.02 })
    local train = dl.step(function()
      optimizer:zero_grad()
      dl.cross_entropy(model(tokens:narrow(1, 0, 4)):squeeze(0), tokens:narrow(1, 1, 4):squeeze(0)):backward()
      optimizer:step()
    end)
    for _ = 1, 100 do train() end
    assert.same({ { 1, 3, 2, 0 } }, model:eval()(tokens:narrow(1, 0, 4)):argmax(-1):tolist())
    raises(function() model(tokens) end, "a length of at most 4, got [1, 5]")
  end)

  it("takes the keys of the model without its head", function()
    local source, model, bare = small(), small(), { ["h.0.attn.bias"] = dl.ones({ 1, 1, 4, 4 }) }
    for key, value in pairs(source:state_dict()) do bare[key:match("^transformer%.(.*)")] = value end
    model:load_state_dict(bare)
    assert.same(source.transformer.wpe.weight:tolist(), model.transformer.wpe.weight:tolist())
  end)
end)
