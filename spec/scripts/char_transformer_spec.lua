local files = require("spec.support.files")
local process = require("spec.support.process")

local function train(...)
  return process.dlrun({ "examples/char_transformer/train.lua", "--context=8", "--width=16", "--layers=1", ... })
end

describe("examples/char_transformer", function()
  local path = files.temporary_folder() .. "/text.txt"
  files.write(path, ("aébaéc"):rep(40)) -- what follows "aé" depends on what came before

  it("learns what needs attention, and goes on from a prompt", function()
    local result = train("--text", path, "--steps=200", "--prompt=caé", "--length=13", "--temperature=0.1")
    assert.equal(0, result.status, result.stderr)
    assert.matches("240 characters of 4 kinds.*\ncaébaécaébaécaéb\n$", result.stdout)
  end)

  it("has a text of its own", function()
    local result = train("--steps=10", "--length=5")
    assert.equal(0, result.status, result.stderr)
    assert.matches("step 10: loss %d", result.stdout)
  end)

  it("refuses a short text and an unknown character", function()
    assert.matches("has 240 characters, and %-%-context 30 needs 310", train("--text", path, "--context=30").stderr)
    assert.matches("has 'z', which the text lacks", train("--text", path, "--prompt=az").stderr)
  end)
end)
