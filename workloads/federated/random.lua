-- Random draws that depend only on a seed and on what they are for, so that ranks, sites and resumed runs agree on them
-- without keeping or sending a generator.
local dl = require("dl")
local draws = require("dl.train.draws")
local native = require("dl.native")

local random = {}

---@alias federated.Draw fun(): number uniform in [0, 1)

--- A seed for one purpose.
---@param seed integer
---@param purpose string
---@param first integer? such as a client
---@param second integer? such as a round
---@return integer
function random.key(seed, purpose, first, second)
  local hash = dl.io.hash(("%.0f %s %.0f %.0f"):format(seed, purpose, first or 0, second or 0))
  return tonumber(hash:sub(-13), 16) --[[@as integer]]
end

--- Seeds all that a user's model or algorithm may draw from. Dropout stops mixing in the rank, for good, since a client
--- must get the same masks wherever it trains.
---@param key integer
function random.seed(key)
  dl.manual_seed(key)
  math.randomseed(key)
  native.C.dlr_set_dropout_stream(native.ctx, 0)
end

--- Calls `action` after random.seed(key), and then puts dl's generator back.
---@param key integer
---@param action function
---@param ... any
---@return any
function random.with(key, action, ...)
  local before = draws.get()
  random.seed(key)
  local result = action(...)
  draws.set(before)
  return result
end

---@param count integer
---@return number[]
local function uniforms(count)
  return dl.rand({ count }, { dtype = "float64", device = "cpu" }):tolist() --[[@as number[] ]]
end

--- Takes the arguments of `random.key`.
---@param ... any
---@return federated.Draw
function random.stream(...)
  local key, block, used = random.key(...), {}, 0
  return function()
    if used == #block then
      block, used, key = random.with(key, dl.scope, uniforms, math.min(4 * #block + 32, 4096)), 0, key + 1
    end
    used = used + 1
    return block[used]
  end
end

---@param draw federated.Draw
---@param count integer
---@return integer from 0 to count - 1
function random.below(draw, count)
  return math.floor(draw() * count)
end

--- Iterates over 0 to count - 1 in a random order, in time and memory for only those that are taken.
---@param draw federated.Draw
---@param count integer
---@return fun(): integer?
function random.shuffled(draw, count)
  local moved = {}
  return function()
    if count == 0 then return nil end
    local place = random.below(draw, count)
    local value = moved[place] or place
    count = count - 1
    moved[place] = moved[count] or count
    return value
  end
end

---@param draw federated.Draw
---@return number
function random.normal(draw)
  return math.sqrt(-2 * math.log(1 - draw())) * math.cos(2 * math.pi * draw())
end

--- The logarithm of a gamma variate, by Marsaglia and Tsang's method. The variate itself underflows at small shapes.
---@param draw federated.Draw
---@param shape number
---@return number
local function log_gamma_variate(draw, shape)
  if shape < 1 then return log_gamma_variate(draw, shape + 1) + math.log(1 - draw()) / math.max(shape, 1e-300) end
  local d = shape - 1 / 3
  while true do
    local x = random.normal(draw)
    local v = (1 + x / math.sqrt(9 * d)) ^ 3
    if v > 0 and math.log(1 - draw()) < x * x / 2 + d * (1 - v + math.log(v)) then return math.log(d * v) end
  end
end

--- Shares from the symmetric Dirichlet distribution. All are positive, and they add up to 1.
---@param draw federated.Draw
---@param concentration number
---@param count integer
---@return number[]
function random.dirichlet(draw, concentration, count)
  local shares, largest, total = {}, -math.huge, 0
  for index = 1, count do
    shares[index] = log_gamma_variate(draw, concentration)
    largest = math.max(largest, shares[index])
  end
  for index = 1, count do
    shares[index] = math.exp(math.max(shares[index] - largest, -600))
    total = total + shares[index]
  end
  for index = 1, count do shares[index] = shares[index] / total end
  return shares
end

return random
