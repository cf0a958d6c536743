-- The seeded numbers that record.py also makes, and comparisons with what it recorded.
local ffi = require("ffi")

local numbers = { INPUT_SEED = 0, UPSTREAM_SEED = 100, DIRECTION_SEED = 200, STEP = 1e-6 }
local BUCKETS, FOLD_SEED = 37, 300

function numbers.sequence(seed, count, low, high)
  local state, values = (seed + 1) * (seed + 7) * 7919 % 2147483647, {}
  for i = -2, count do
    state = math.fmod(state * 48271, 2147483647)
    if i >= 1 then
      values[i] = low + (high - low) * (state / 2147483647)
    end
  end
  return values
end

local single = ffi.new("float[1]")

-- Rounds to float32, in place.
function numbers.rounded(values)
  for i = 1, #values do
    single[0] = values[i]
    values[i] = single[0]
  end
  return values
end

function numbers.parse(text)
  local values = {}
  for word in text:gmatch("%S+") do
    values[#values + 1] = assert(tonumber(word), word)
  end
  return values
end

function numbers.count(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

local function is_finite(value)
  return value > -math.huge and value < math.huge
end

local function is_near(actual, expected, allowance)
  if is_finite(expected) then
    return math.abs(actual - expected) <= allowance
  end
  return actual == expected or (actual ~= actual and expected ~= expected)
end

local function mismatch(i, shape, actual, expected)
  local index, rest = {}, i - 1
  for d = #shape, 1, -1 do
    table.insert(index, 1, rest % shape[d])
    rest = math.floor(rest / shape[d])
  end
  return ("at [%s] got %.12g, expected %s"):format(table.concat(index, ", "), actual, expected)
end

local function compare_list(actual, expected, record)
  local tolerance, typical = record.tolerance, record.typical or 0
  for i = 1, numbers.count(record.shape) do
    if not is_near(actual[i], expected[i], tolerance * (math.abs(expected[i]) + typical)) then
      return mismatch(i, record.shape, actual[i], expected[i])
    end
  end
end

local function compare_sums(actual, record)
  local listed, special = numbers.parse(record.special or ""), {}
  for i = 1, #listed, 2 do
    special[listed[i] + 1] = listed[i + 1]
  end
  local weights = numbers.sequence(FOLD_SEED, #actual, 0.5, 1.5)
  for bucket, expected in ipairs(numbers.parse(record.sums)) do
    local sum, squares = 0, 0
    for i = bucket, #actual, BUCKETS do
      if special[i] or not is_finite(actual[i]) then
        if not (special[i] and is_near(actual[i], special[i], 0)) then
          return mismatch(i, record.shape, actual[i], special[i] or "a finite value")
        end
      else
        sum = sum + actual[i] * weights[i]
        squares = squares + (math.abs(actual[i]) + (record.typical or 0)) ^ 2
      end
    end
    -- Rounding errors add up as a random walk; the last term covers those of the sum itself.
    local allowance = (2 * record.tolerance + 1e-13) * math.sqrt(squares) + 1e-10 * math.abs(expected)
    if not (is_near(sum, expected, allowance) and squares < math.huge) then
      local message = "the weighted sum of row-major positions %d, %d, ... is %.12g, expected %.12g"
      return message:format(bucket - 1, bucket - 1 + BUCKETS, sum, expected) .. " (record.py --whole lists elements)"
    end
  end
end

-- Returns what is wrong with the list `actual`, or nil. A record without values stands for the list `exact`.
function numbers.compare(actual, record, exact)
  if record.sums then
    return compare_sums(actual, record)
  end
  return compare_list(actual, record.values and numbers.parse(record.values) or exact, record)
end

return numbers
