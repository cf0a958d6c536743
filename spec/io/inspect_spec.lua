local dl = require("dl")
local process = require("spec.support.process")
local samples = require("spec.io.samples")

describe("dlrun inspect", function()
  it("shows shapes, types, ranges and metadata", function()
    local path = samples.path("model.safetensors")
    dl.io.save(path, { bias = dl.tensor({ 1, 0 / 0, 4, -math.huge }), steps = dl.full({}, 7), w = dl.ones({ 40, 30 }) },
      { metadata = { note = "two\nlines\27", long = ("x"):rep(2000) } })
    assert.same({ status = 0, stderr = "", stdout = path .. [[
: safetensors, 3 entries, 1,205 values
  bias   float32 [4]       min 1, mean 2.5, max 4, 1 NaN, 1 infinite
  steps  float32 []        7
  w      float32 [40, 30]  min 1, mean 1, max 1
  metadata:
    long = ]] .. ("x"):rep(100) .. [[... (2,000 bytes)
    note = two\nlines\x1b
]] }, process.dlrun({ "inspect", path }))
  end)

  it("goes on after a file that fails, and lists what it cannot load", function()
    local result = process.dlrun({ "inspect", "absent.h5", samples.fixture("oddities.h5") })
    assert.same({ 1, "dlrun inspect: absent.h5 does not exist\n" }, { result.status, result.stderr })
    assert.matches("\n  text +%- +no tensor: it holds strings\n", result.stdout)
    assert.matches("\n  petabytes +float32 %[33554432, 33554432%]\n", result.stdout)
  end)
end)
