--- Numbers that depend on the batch size n. A dl.export.Number is a plain number, or base + slope * n.
local linear = {}

---@class dl.export.Linear
---@field base number
---@field slope number NaN for a size that depends on n in some other way
local Linear = {}

---@alias dl.export.Number any

---@param base number
---@param slope number
---@return dl.export.Number
function linear.new(base, slope) return slope == 0 and base or setmetatable({ base = base, slope = slope }, Linear) end

linear.BATCH, linear.IRREGULAR = linear.new(0, 1), linear.new(0, 0 / 0)

---@param value any
---@return boolean
function linear.varies(value) return getmetatable(value) == Linear end

---@param number dl.export.Number
---@return number base
---@return number slope
function linear.parts(number)
  if linear.varies(number) then return number.base, number.slope end
  return number, 0
end

---@param number dl.export.Number
---@param batch integer
---@return number
function linear.at(number, batch) return linear.varies(number) and number.base + number.slope * batch or number end

function Linear.__add(a, b)
  local base, slope = linear.parts(a)
  local other_base, other_slope = linear.parts(b)
  return linear.new(base + other_base, slope + other_slope)
end

function Linear.__mul(a, b)
  if linear.varies(b) then a, b = b, a end
  return linear.varies(b) and linear.IRREGULAR or linear.new(a.base * b, a.slope * b)
end

function Linear.__unm(a) return a * -1 end
function Linear.__sub(a, b) return a + -b end
function Linear.__eq(a, b) return a.base == b.base and a.slope == b.slope end

return linear
