-- Curves in the database. Each is a run of pieces, and a piece holds up to PIECE points of three doubles: the line of
-- metrics.jsonl, x and y.
local ffi = require("ffi")
local sqlite = require("lab.store.sqlite")

local curves = {}

local PIECE, POINT_BYTES, FEW_STRETCHES = 512, 24, 24
local Doubles = ffi.typeof("double[?]")

---@class lab.Series
---@field name string
---@field part string? such as "fold 2"
---@field x number[]
---@field y number[] NaN where the value was null

--- Adds points to the end of a curve.
---@param database lab.Database
---@param trial_id integer
---@param name string
---@param part string
---@param numbers number[] the line, x and y of each point
function curves.append(database, trial_id, name, part, numbers)
  local packed = Doubles(#numbers)
  for index, number in ipairs(numbers) do packed[index - 1] = number end
  local last = database:row([[SELECT id, points FROM curves WHERE trial_id = ? AND name = ? AND part = ?
    ORDER BY last_line DESC LIMIT 1]], trial_id, name, part)
  local done, count = 0, #numbers / 3
  while done < count do
    local held = last and #last.points < PIECE * POINT_BYTES and last.points or ""
    local taken = math.min(count - done, PIECE - #held / POINT_BYTES)
    local points = sqlite.blob(held .. ffi.string(packed + 3 * done, taken * POINT_BYTES))
    done = done + taken
    if held == "" then
      database:insert("curves", { trial_id = trial_id, name = name, part = part, last_line = numbers[3 * done - 2],
        points = points })
    else
      database:update("curves", last, { last_line = numbers[3 * done - 2], points = points })
    end
    last = nil
  end
end

--- Keeps the ends of a curve and, of each stretch between them, its lowest and highest point.
---@param series lab.Series receives the points
---@param numbers any the line, x and y of each point, from index 0
---@param first integer
---@param count integer of all points, those before `first` included
---@param most number
function curves.thin(series, numbers, first, count, most)
  local x, y, kept = series.x, series.y, 0
  local function keep(index)
    kept = kept + 1
    x[kept], y[kept] = numbers[3 * index + 1], numbers[3 * index + 2]
  end
  if count - first <= most then
    for index = first, count - 1 do keep(index) end
    return
  end
  local stretches, inner = math.floor((most - 2) / 2), count - first - 2
  -- Training changes most at its start, so where stretches are few the first ones are the shortest.
  local power = stretches < FEW_STRETCHES and 3 or 1
  local function start_of(stretch)
    return first + 1 + stretch + math.floor((inner - stretches) * (stretch / stretches) ^ power)
  end
  keep(first)
  for stretch = 0, stretches - 1 do
    local low = start_of(stretch)
    local high = low
    for index = low + 1, start_of(stretch + 1) - 1 do
      local value = numbers[3 * index + 2]
      if value < numbers[3 * low + 2] then low = index end
      if value > numbers[3 * high + 2] or value ~= value then high = index end
    end
    keep(math.min(low, high))
    if low ~= high then keep(math.max(low, high)) end
  end
  keep(count - 1)
end

local SHORT = Doubles(3 * PIECE)

--- The numbers of a curve's pieces. Those of a single piece last until the next call.
---@param pieces string[]
---@return any numbers
---@return integer points
local function joined(pieces)
  local numbers, filled = pieces[2] and Doubles(3 * PIECE * #pieces) or SHORT, 0
  for _, piece in ipairs(pieces) do
    local size = math.min(#piece, PIECE * POINT_BYTES)
    ffi.copy(numbers + filled / 8, piece, size)
    filled = filled + size
  end
  return numbers, filled / POINT_BYTES
end

--- A trial's curves, sorted by name and part.
---@param database lab.Database
---@param trial_id integer
---@param options { name: string?, after_line: integer?, most: integer? } `most` points in a curve, from 2
---@return lab.Series[]
function curves.read(database, trial_id, options)
  local after, all, pieces = options.after_line or 0, {}, {}
  local rows = database:rows("SELECT name, part, points FROM curves WHERE trial_id = ? AND last_line > ?"
    .. (options.name and " AND name = ?" or "") .. " ORDER BY name, part, last_line", trial_id, after, options.name)
  for index, row in ipairs(rows) do
    pieces[#pieces + 1] = row.points
    local following = rows[index + 1]
    if not following or following.name ~= row.name or following.part ~= row.part then
      local numbers, count = joined(pieces)
      local first = 0
      while numbers[3 * first] <= after do first = first + 1 end
      all[#all + 1], pieces = { name = row.name, part = row.part ~= "" and row.part or nil, x = {}, y = {} }, {}
      curves.thin(all[#all], numbers, first, count, options.most or math.huge)
    end
  end
  return all
end

return curves
