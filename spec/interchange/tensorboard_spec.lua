local dl = require("dl")
local files = require("spec.support.files")
local json = require("dkjson")
local process = require("spec.support.process")
local samples = require("spec.io.samples")
local tensors = require("spec.support.tensors")

local SummaryWriter, raises = dl.tensorboard.SummaryWriter, tensors.assert_raises
local python = os.getenv("DLR_PYTHON") or "python3"

--- What TensorBoard reads in each folder, or nil if it is not installed.
local function read(...)
  local result = process.run({ python, "spec/interchange/tensorboard_peer.py", ... })
  if result.status == 127 or result.stderr:find("No module named 'tensorboard'") then return nil end
  assert(result.status == 0, result.stderr)
  return unpack((json.decode(result.stdout, 1, nil, nil)))
end

local SCRIPT = [[
  local dl = require("dl")
  local flags = dl.flags.parse({ standard = { out = "unused", epochs = 1 } })
  local model, x = dl.nn.Linear(1, 1), dl.ones({ 4, 1 })
  dl.train.fit({ model = model, optimizer = dl.optim.SGD(model), train = dl.io.dataset({ x }), batch_size = 2,
    loss = function(input) return model(input):mean() end, epochs = flags.epochs,
    run = dl.train.open_run({ settings = flags, data_hash = "" }) })
]]

describe("TensorBoard", function()
  it("reads what a writer and a resumed run leave", function()
    local folder, out = files.temporary_folder() .. "/made/here", files.temporary_folder()
    local writer, pixels = SummaryWriter(folder), dl.arange(18):reshape({ 3, 2, 3 }):to("uint8")
    for step, value in ipairs({ 0.5, dl.tensor({ -2 }, { requires_grad = true }), 7 }) do
      writer:add_scalar("loss/τ", value, step)
    end
    writer:add_scalar("far", 1, { global_step = 2 ^ 40 })
    writer:add_scalars("both", { a = 1, b = 2 }, -3)
    writer:add_text("note", "± *so*", 0, { walltime = 12.5 })
    writer:add_histogram("weights", dl.tensor({ 0, 1, 1, 4, 0 / 0, math.huge }), 0, { bins = 2 })
    writer:add_histogram("constant", { 3, 3 })
    writer:add_image("colour", pixels)
    writer:add_image("grey", dl.tensor({ { -1, 0.5, 2 } }), 0, { dataformats = "HW" })
    writer:close()
    local purged = files.temporary_folder()
    writer = SummaryWriter(purged)
    for step = 1, 3 do writer:add_scalar("x", step, step) end
    SummaryWriter({ log_dir = purged, purge_step = 2 }):add_scalar("x", 9, 2)

    local script = files.write(samples.path("train.lua"), SCRIPT)
    for epochs = 1, 3 do
      local flag = epochs > 1 and "--tensorboard" or nil
      assert.equal(0, process.dlrun({ script, "--out", out, "--resume", "--epochs", epochs, flag }).status)
      assert.equal(epochs > 1, files.exists(out .. "/tensorboard"))
    end

    local seen, curve, after_purge, run = read(folder, folder .. "/both_b", purged, out .. "/tensorboard")
    if not seen then return pending("needs $DLR_PYTHON with TensorBoard") end
    assert.same({ { 1, 0.5 }, { 2, -2 }, { 3, 7 } }, seen["loss/τ"])
    assert.same({ { 2 ^ 40, 1 } }, seen.far)
    assert.same({ both = { { -3, 2 } } }, curve)
    assert.same({ x = { { 1, 1 }, { 2, 9 } } }, after_purge)
    assert.same({ "text", 12.5, "± *so*" }, seen["note/text_summary"])
    assert.same({ min = 0, max = 4, num = 4, sum = 6, sum_squares = 18, bucket_limit = { 2, 4 }, bucket = { 3, 1 } },
      seen.weights)
    assert.same({ { 3 }, { 2 } }, { seen.constant.bucket_limit, seen.constant.bucket })
    local function decoded(image)
      local bytes = image.png:gsub("..", function(hex) return string.char(tonumber(hex, 16)) end)
      return dl.io.load_image(samples.file(bytes))
    end
    assert.same({ 2, 3, pixels:tolist() }, { seen.colour.height, seen.colour.width, decoded(seen.colour):tolist() })
    assert.same({ { 0, 127, 255 } }, decoded(seen.grey):tolist()[1])
    assert.same({ { 1, 2 }, { 2, 4 }, { 3, 6 } }, run.step)
    local losses = {}
    for line in io.lines(out .. "/metrics.jsonl") do
      losses[#losses + 1] = { #losses + 1, json.decode(line).train_loss }
    end
    tensors.assert_close(losses, run.train_loss)
  end)

  it("gets nothing from a bad call", function()
    local folder = files.temporary_folder()
    local writer = SummaryWriter(folder)
    local path = folder .. "/" .. files.list(folder)[1]
    local before = files.read(path)
    raises(function() writer.add_scalar("x", 1, 1) end, "with a colon")
    raises(function() writer:add_scalar("x", dl.ones({ 2 })) end, "a number or a tensor of one", "[2]")
    raises(function() writer:add_scalar("x", 1, 0.5) end, "global_step must be a whole number")
    raises(function() writer:add_scalar("caf\233", 1) end, "UTF-8")
    raises(function() writer:add_histogram("x", { 0 / 0 }) end, "no finite values")
    raises(function() writer:add_image("x", dl.ones({ 5, 5, 3 })) end, "in the order CHW")
    raises(function() SummaryWriter(path) end, path)
    assert.equal(before, files.read(path))
  end)
end)
