-- Assertions on tensors and errors.
local assert = require("luassert")

local tensors = {}

local function plain(value)
  if type(value) == "number" or type(value) == "boolean" then return value end
  if type(value) == "table" then return value end
  return value:tolist()
end

local function first_difference(expected, actual, tolerance, place)
  if type(expected) == "table" and type(actual) == "table" then
    if #expected ~= #actual then return ("x%s has %d entries, expected %d"):format(place, #actual, #expected) end
    for index = 1, #expected do
      local found = first_difference(expected[index], actual[index], tolerance, place .. "[" .. index - 1 .. "]")
      if found then return found end
    end
    return nil
  end
  if expected == actual or (expected ~= expected and actual ~= actual) then return nil end
  if type(expected) == "number" and type(actual) == "number" and math.abs(expected) < math.huge
    and math.abs(expected - actual) <= tolerance * (1 + math.abs(expected)) then
    return nil
  end
  return ("x%s is %s, expected %s"):format(place, tostring(actual), tostring(expected))
end

--- Asserts equal shapes, and values within tolerance * (1 + |expected|); the default is 1e-5. NaN matches NaN.
--- Either side is a tensor, a nested list or a number.
function tensors.assert_close(expected, actual, tolerance)
  local difference = first_difference(plain(expected), plain(actual), tolerance or 1e-5, "")
  assert(difference == nil, difference)
end

--- Asserts that `action` raises an error that contains each of the further arguments as plain text. Returns it.
function tensors.assert_raises(action, ...)
  local ok, problem = pcall(action)
  assert(not ok, "expected an error")
  problem = tostring(problem)
  for _, part in ipairs({ ... }) do
    assert(problem:find(part, 1, true), ("expected %q in the error: %s"):format(part, problem))
  end
  return problem
end

return tensors
