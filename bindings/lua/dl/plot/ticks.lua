--- Round tick positions and their labels.
local ticks = {}

---@alias dl.plot.Tick { value: number, label: string }

--- Widens a range that is too narrow to divide, as when all values are equal.
---@param low number
---@param high number
---@return number low, number high
function ticks.widen(low, high)
  local size = math.max(math.abs(low), math.abs(high))
  if high - low > math.max(size * 1e-12, 1e-290) then return low, high end
  local margin = size > 1e-280 and size * 0.05 or 1
  return low - margin, high + margin
end

--- Scientific notation without a plus or leading zeros in the exponent.
---@param value number
---@param decimals integer
---@return string
local function scientific(value, decimals)
  return (("%%.%de"):format(decimals):format(value):gsub("e%+?(%-?)0*(%d)", "e%1%2"))
end

--- Up to `most` + 1 multiples of 1, 2 or 5 times a power of ten.
---@param low number
---@param high number
---@param most number
---@param least_step? number 1 keeps the ticks whole
---@return dl.plot.Tick[]
function ticks.linear(low, high, most, least_step)
  local rough = math.max((high - low) / most, least_step or 0)
  local power = math.floor(math.log10(rough))
  local fraction = rough / 10 ^ power
  local digit = fraction <= 1.0001 and 1 or fraction <= 2.0001 and 2 or fraction <= 5.0001 and 5 or 10
  if digit == 10 then digit, power = 1, power + 1 end
  local step = digit * 10 ^ power
  local magnitude = math.floor(math.log10(math.max(math.abs(low), math.abs(high), step)))
  local list = {}
  for multiple = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) do
    local value = multiple == 0 and 0 or multiple * step
    local label
    if magnitude >= 6 or magnitude < -3 then
      label = value == 0 and "0" or scientific(value, magnitude - power)
    else
      label = ("%%.%df"):format(math.max(0, -power)):format(value)
    end
    list[#list + 1] = { value = value, label = label }
  end
  return list
end

--- Ticks for a logarithmic axis between positive limits: powers of ten, with 2 and 5 between when there is room.
---@param low number
---@param high number
---@param most number
---@return dl.plot.Tick[]
function ticks.logarithmic(low, high, most)
  local decades = math.log10(high) - math.log10(low)
  if decades < 1 then return ticks.linear(low, high, most) end
  local stride = math.ceil(decades / most)
  local plain = low >= 1e-4 and high < 1e6
  local list = {}
  for power = math.floor(math.log10(low) / stride) * stride, math.ceil(math.log10(high)), stride do
    for _, digit in ipairs(3 * decades <= most + 1 and { 1, 2, 5 } or { 1 }) do
      local value = digit * 10 ^ power
      if value >= low and value <= high then
        list[#list + 1] = { value = value, label = plain and ("%g"):format(value) or scientific(value, 0) }
      end
    end
  end
  return list
end

return ticks
