-- Combines a round's vectors: their weighted mean, as a running sum, or their median or trimmed mean by coordinate.
local dl = require("dl")

local COLUMNS = 2 ^ 16 -- sorted at a time, which bounds the memory that sorting takes

---@class federated.Mean
---@field total number of the weights so far
---@field private kind "mean"|"median"|"trimmed_mean"
---@field private trim number the share left out at each end
---@field private sum dl.Tensor?
---@field private rows dl.Tensor[] on the host
local Mean = {}
Mean.__index = Mean

---@param kind string
---@param trim number
---@return federated.Mean
function Mean.new(kind, trim)
  return setmetatable({ kind = kind, trim = trim, total = 0, rows = {} }, Mean)
end

--- The median and the trimmed mean ignore weights, which a hostile client could choose.
---@param vector dl.Tensor which must not be written to afterwards
---@param weight number
function Mean:add(vector, weight)
  self.total = self.total + weight
  if self.kind ~= "mean" then
    table.insert(self.rows, dl.keep(vector:cpu()))
  elseif self.sum then
    self.sum:add_(vector, { alpha = weight })
  else
    self.sum = dl.keep(vector * weight)
  end
end

---@param rows dl.Tensor[]
---@param cut integer how many to leave out at each end
---@param result dl.Tensor
---@param start integer
local function fill_columns(rows, cut, result, start)
  local length, parts = math.min(COLUMNS, result:size(0) - start), {}
  for index, row in ipairs(rows) do parts[index] = row:narrow(0, start, length) end
  result:narrow(0, start, length):copy_(dl.stack(parts, 1):sort(1):narrow(1, cut, #rows - 2 * cut):mean(1))
end

--- Gives the result, and starts anew. Something must have been added.
---@return dl.Tensor
function Mean:take()
  local sum, rows, total = self.sum, self.rows, self.total
  self.sum, self.rows, self.total = nil, {}, 0
  if sum then return sum:div_(total) end
  local cut = math.floor((#rows - 1) / 2)
  if self.kind == "trimmed_mean" then cut = math.min(cut, math.floor(self.trim * #rows + 1e-9)) end
  local result = dl.empty_like(rows[1])
  for start = 0, result:size(0) - 1, COLUMNS do dl.scope(fill_columns, rows, cut, result, start) end
  return result:to(dl.get_default_device())
end

return Mean
