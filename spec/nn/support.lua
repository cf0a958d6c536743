-- The Lua side of record.py: the same weights and data, and the recorded results.
local assert = require("luassert")
local dl = require("dl")
local json = require("dkjson")
local tensors = require("spec.support.tensors")

local support = {}

--- The records in recorded/NAME.jsonl.
function support.recorded(name)
  local records = {}
  for line in io.lines("spec/nn/recorded/" .. name .. ".jsonl") do
    records[#records + 1] = json.decode(line, 1, nil, nil) -- without metatables
  end
  assert(#records > 0)
  return records
end

--- Evaluates a recorded call, whose function is in `library` and whose other names are in `names`.
function support.evaluate(call, library, names)
  return setfenv(assert(loadstring("return " .. call)), setmetatable(names or {}, { __index = library }))()
end

--- Scrambled values in [-1, 1); float64 unless `dtype` says otherwise.
function support.pattern(shape, salt, dtype)
  local count, prime = 1, 16777213
  for _, size in ipairs(shape) do
    count = count * size
  end
  return dl.scope(function()
    local index = dl.arange(0, count, 1, { dtype = "int64" })
    local mixed = dl.remainder(index * 7919 + salt * 104729, prime)
    mixed = dl.remainder(mixed * mixed + index, prime)
    local values = dl.remainder(mixed * mixed, prime):to("float64") / 2 ^ 23 - 1
    return values:reshape(shape):to(dtype or "float64"):clone()
  end)
end

function support.fill(module)
  local state, keys = module:state_dict(), module:state_keys()
  for salt, key in ipairs(keys) do
    local tensor = state[key]
    if tensor:dtype() ~= "int64" then
      local values = support.pattern(tensor:shape(), salt)
      if tensor:dim() > 1 then
        tensor:copy_(values / math.sqrt(tensor:numel() / tensor:size(0)))
      else
        tensor:copy_(values / 8 + ((key:find("weight$") or key:find("running_var$")) and 1 or 0))
      end
    end
  end
  return module
end

--- Asserts that `x` has the recorded shape and weighted sums.
function support.assert_digest(expected, x, tolerance)
  assert.same(expected.shape, x:shape())
  local sums = {}
  for index = 1, 3 do
    local weighted = x:detach():to("float64") * support.pattern(x:shape(), 90 + index)
    sums[index] = weighted:sum():item() / math.sqrt(math.max(x:numel(), 1))
  end
  tensors.assert_close(expected.sums, sums, tolerance)
end

--- The names that an iterator such as named_parameters() gives.
function support.names(iterator)
  local names = {}
  for name in iterator do
    names[#names + 1] = name
  end
  return names
end

--- Every value of a state_dict, for exact comparison.
function support.values(state)
  local values = {}
  for key, tensor in pairs(state) do
    values[key] = tensor:tolist()
  end
  return values
end

return support
