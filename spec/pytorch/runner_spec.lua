-- The runner must notice each kind of fault. These are recorded cases with a wrong Lua side.
local json = require("dkjson")
local run = require("spec.pytorch.runner")
local tensors = require("spec.support.tensors")

local function refuses(name, lua, ...)
  for line in io.lines("spec/pytorch/recorded/core.jsonl") do
    if line:find(('{"name":"%s",'):format(name), 1, true) then
      local record = json.decode(line)
      record.lua = lua
      return tensors.assert_raises(function() run(record) end, name, ...)
    end
  end
  error("no case is named " .. name)
end

local NUDGED = "local y = x:tanh():clone(); if %s then y:select(0, 2):select(0, 66):add_(%g) end; return y"

describe("the conformance runner", function()
  it("notices a wrong type, shape or number of results", function()
    refuses("x.tanh()", "x:tanh():to('float64')", "float32", "result 1 is float64")
    refuses("x.tanh()", "x:tanh():flatten()", "[201], expected float64 [3, 67]")
    refuses("x.tanh()", "x:tanh(), x", "got 2 results")
  end)

  it("notices one element that is slightly off", function()
    refuses("x.tanh()", NUDGED:format("true", 1e-7), "float64", "weighted sum")
    refuses("x.tanh()", NUDGED:format("real == 'float32'", 1e-4), "float32", "at [2, 66]")
    refuses("x.tanh()", NUDGED:format("not x:is_contiguous()", 1e-7), "gaps")
  end)

  it("notices NaN, and its absence", function()
    refuses("x.tanh()", "x:tanh() + nan", "got nan")
    refuses("x.log() at edges", "x:log():nan_to_num(0, inf, -inf)", "expected nan")
  end)

  it("notices a wrong or a missing gradient", function()
    refuses("x.tanh()", "x:tanh() + (x - x:detach()) * 1e-6", "gradient of x")
    refuses("x.tanh()", "x:tanh():detach()", "requires_grad")
  end)

  it("notices a missing error", function() refuses("x + y mismatch", "x", "got none") end)
end)
