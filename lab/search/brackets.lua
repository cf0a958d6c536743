-- How a search divides its trials into brackets, and where their rungs lie. A search that stops no trial early has
-- one bracket with one rung.

---@class lab.Bracket
---@field trials integer
---@field concurrent integer how many of them may train at once
---@field rungs integer[] total lengths, in the configuration's unit; empty if trials set their own length

--- The greatest power of `divisor` within `value`, without a logarithm's rounding.
---@param value number
---@param divisor number
---@param most integer
---@return integer
local function whole_logarithm(value, divisor, most)
  local power = 0
  while power < most and divisor ^ (power + 1) <= value do power = power + 1 end
  return power
end

---@param searcher lab.SearcherConfig
---@param length integer
---@return integer[] counts of rungs, the largest first
local function rung_counts(searcher, length)
  local counts = { unpack(searcher.bracket_rungs or {}) }
  table.sort(counts, function(a, b) return a > b end)
  if counts[1] then return counts end
  local most = 1 + whole_logarithm(math.min(length, searcher.max_trials), searcher.divisor, searcher.max_rungs - 1)
  local least = ({ aggressive = most, standard = math.floor((most - 1) / 2) + 1, conservative = 1 })[searcher.mode]
  for count = most, least, -1 do counts[#counts + 1] = #counts < searcher.max_trials and count or nil end
  return counts
end

---@param searcher lab.SearcherConfig
---@return lab.Bracket[]
return function(searcher)
  local length, total = searcher.max_length and searcher.max_length.count or searcher.max_time, searcher.max_trials
  local limit, divisor = searcher.max_concurrent_trials, searcher.divisor
  if not divisor then return { { trials = total, concurrent = limit > 0 and limit or total, rungs = { length } } } end

  local counts, brackets, weights, weight_sum, left = rung_counts(searcher, length --[[@as integer]]), {}, {}, 0, total
  for index, count in ipairs(counts) do
    weights[index] = math.min(divisor ^ (count - 1), 1e300) / count
    weight_sum = weight_sum + weights[index]
  end
  for index = #counts, 1, -1 do
    -- The margin keeps a share that is whole from being rounded down. Each earlier bracket needs a trial too.
    local share = math.min(math.max(1, math.floor(total * weights[index] / weight_sum + 1e-9)), left - index + 1)
    local bracket = { trials = index == 1 and left or share, rungs = {} }
    for rung = 1, counts[index] do
      bracket.rungs[rung] = math.max(1, math.floor(length / divisor ^ (counts[index] - rung)))
    end
    brackets[index], left = bracket, left - bracket.trials
  end
  local shared = math.max(limit, #counts)
  for index, bracket in ipairs(brackets) do
    bracket.concurrent = limit == 0 and math.max(brackets[#counts].trials, math.floor(divisor))
      or math.floor(shared / #counts) + (index <= shared % #counts and 1 or 0)
  end
  return brackets
end
