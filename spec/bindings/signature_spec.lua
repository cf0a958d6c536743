local op = require("dl.signature")

-- Enough calls that the compiled wrappers are tested too.
local function repeatedly(check)
  for _ = 1, 150 do check() end
end

local function shown(...)
  local words = {}
  for index = 1, select("#", ...) do
    local value = select(index, ...)
    words[index] = type(value) == "table" and "{" .. table.concat(value, ",") .. "}" or tostring(value)
  end
  return table.concat(words, " ")
end

describe("dl.signature", function()
  local keyed = op("keyed(a: int, dim: ints?, b: bool = true, c: int = 3, d: int = 4, e: int = 5)", shown)
  local sized = op("sized(a: string, size: sizes, b: bool = false)", shown)

  it("takes arguments by position, by name and by NumPy's name", function()
    repeatedly(function()
      assert.equal("1 nil true 3 4 5", keyed(1, {}))
      assert.equal("1 {2} false 3 4 5", keyed(1, 2, { b = false }))
      assert.equal("1 {7,8} true 3 4 9", keyed(1, { axis = { 7, 8 }, e = 9 }))
      assert.equal("1 {2} false 0 0 0", keyed({ a = 1, dim = 2, b = false, c = 0, d = 0, e = 0 }))
      assert.equal("1 nil true 3 4 6", keyed(1, nil, nil, nil, nil, nil, { e = 6 }, nil, nil))
    end)
  end)

  it("takes sizes as a list or spread out", function()
    repeatedly(function()
      assert.equal("x {2} false", sized("x", 2))
      assert.equal("x {2,3} true", sized("x", { 2, 3 }, true))
      assert.equal("x {2,3,4,5} true", sized("x", 2, 3, 4, 5, { b = true }))
      assert.equal("x {1,2,3,4,5,6} true", sized("x", 1, 2, 3, 4, 5, 6, true))
      assert.equal("x {2} false", sized("x", { size = 2 }))
    end)
  end)

  it("still refuses what is wrong once it is compiled", function()
    repeatedly(function()
      assert.error_matches(function() keyed(1, 2, { dim = 2 }) end, "dim is given twice")
      assert.error_matches(function() keyed(1, { b = true, f = 2 }) end, "unknown option 'f'")
      assert.error_matches(function() keyed(1, { 2, b = true }) end, "'b' cannot go inside it")
      assert.error_matches(function() keyed(1, { 2, 2.5 }) end, "expected a whole number")
      assert.error_matches(function() keyed(1, 2, true, 3, 4, 5, 6) end, "at most 6 arguments, got 7")
      assert.error_matches(function() sized("x", 2, true, false) end, "at most 3 arguments, got 4")
    end)
  end)
end)
