-- `dlrun export`, on the model files that the scripts leave.
local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")

--- Saves a model as a run does, exports it and loads that.
local function through_command(model, description, ...)
  local folder = files.temporary_folder()
  dl.train.save_model(folder .. "/model.safetensors", model:eval(), description)
  local result = process.dlrun({ "export", folder, folder .. "/out.dlr", ... })
  return result.status == 0 and dl.export.load(folder .. "/out.dlr") or nil, result
end

local function assert_close(expected, got)
  assert.same(expected:shape(), got:shape())
  assert.is_true(dl.allclose(expected, got, { rtol = 1e-4, atol = 1e-5 }))
end

describe("dlrun export", function()
  it("gives a retrieval that turns reflectances into thickness", function()
    local model, x = dl.models.okamura(), dl.rand({ 3, 2, 10, 10 })
    local retrieval = assert(through_command(model,
      { workload = "cot", model = "okamura", mean = { 0.1, 0.2 }, std = { 0.3, 0.4 } }))
    local scaled = dl.stack({ (x:select(1, 0) - 0.1) / 0.3, (x:select(1, 1) - 0.2) / 0.4 }, 1)
    assert_close((model(scaled):exp() - 0.01):relu(), retrieval(x))
    assert.same({ model = "okamura", channels = "visible,infrared" }, retrieval.metadata)
  end)

  it("takes the original's weights, which have no description, if --model names their retrieval", function()
    local model, x, folder = dl.models.okamura():eval(), dl.rand({ 3, 2, 10, 10 }), files.temporary_folder()
    local weights, out = folder .. "/weights.safetensors", folder .. "/out.dlr"
    dl.io.save(weights, model:state_dict())
    assert.equal(0, process.dlrun({ "export", weights, out, "--model", "okamura" }).status)
    local scaled = dl.stack({ (x:select(1, 0) - 0.1562) / 0.2152, (x:select(1, 1) - 0.1022) / 0.1091 }, 1)
    assert_close((model(scaled):exp() - 0.01):relu(), dl.export.load(out)(x))
  end)

  for _, relative in ipairs({ false, true }) do
    it("gives a forecaster that turns bars into prices" .. (relative and ", with --relative" or ""), function()
      local Forecaster, model = require("workloads.stocks.forecaster"), dl.models.stock_lstm()
      local form = { features = { "close", "volume" }, window = 4, horizon = 1, relative = relative }
      local data = { form = form, rows = dl.rand({ 9, 2 }, { dtype = "float64" }) * 20 + 100 }
      local windows = { starts = { 0, 2, 4 }, targets = { 101, 105, 110 } }
      local forecaster = Forecaster.new(model, form, Forecaster.fit_scaling(data, windows))
      local forecast = assert(through_command(model, forecaster:description({ name = "stock_lstm" }, data)))
      assert_close(forecaster:prices(data, windows), forecast(data.rows:unfold(0, 4, 2):transpose(1, 2)))
    end)
  end

  it("gives a classifier of pixels, also from a federated run", function()
    local model, pixels = dl.models.lenet5(7, 3, 32), dl.randint(0, 256, { 2, 3, 32, 32 }, { dtype = "uint8" })
    local classify = assert(through_command(model, { workload = "federated", model = "lenet5", num_classes = 7,
      input_shape = { 3, 32, 32 }, scaling = { divisor = 255, mean = { 0.5 }, std = { 0.25 } } }))
    assert_close(model((pixels / 255 - 0.5) / 0.25), classify(pixels))
  end)

  it("needs the file of the user's own model, and says what else is wrong", function()
    local source = files.write(files.temporary_folder() .. "/own.lua", "return require('dl').nn.Linear(3, 2)")
    local model, x = dofile(source), dl.rand({ 2, 3 })
    local description = { model = "own.lua", model_hash = "0", num_classes = 2, input_shape = { 3 } }
    assert_close(model(x), assert(through_command(model, description, "--model", source))(x))
    for _, case in ipairs({
      { 2, "add --model with the path of own.lua", description },
      { 2, "unknown flag --modle", description, "--modle" },
      { 2, "expected a run's folder and the file to write", description, "more" },
      { 1, "from none of dlrun's scripts", {} },
    }) do
      local _, result = through_command(model, unpack(case, 3))
      assert.equal(case[1], result.status)
      assert.matches(case[2], result.stderr, 1, true)
    end
  end)
end)
