--- Heat maps with colour bars, as PNG.
local Canvas = require("dl.plot.canvas")
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local font = require("dl.plot.font")
local palettes = require("dl.plot.palettes")
local text = require("dl.plot.text")
local ticks = require("dl.plot.ticks")
local values = require("dl.plot.values")
local viewer = require("dl.plot.viewer")

local OP = "plot.heatmaps"
--- Small maps are enlarged by whole factors to about SIDE pixels, and thin ones stretched to at least LEAST_SIDE.
local SIDE, LEAST_SIDE, MAX_SIDE, MAX_PIXELS, MAX_COLUMNS = 320, 96, 16384, 2 ^ 28, 4
local MARGIN, GAP, BAR_WIDTH, TICK_LENGTH = 16, 8, 14, 5
local LINE = 2 * font.HEIGHT + GAP
local WHITE, INK, GREY, MAGENTA, FIRST_SHADE = 0, 1, 2, 3, 4

---@class dl.plot.Panel
---@field values dl.Tensor [rows, columns]
---@field title? string
---@field min? number
---@field max? number
---@field palette? "viridis"|"jet"|"gray"|"diverging"
---@field label? string of the colour bar

---@class dl.plot.HeatmapsOptions
---@field panels dl.plot.Panel[]
---@field title? string
---@field origin? "upper"|"lower" where row 0 is; "upper" by default
---@field columns? integer panels side by side; up to 4 by default

---@class dl.plot.Map a panel, checked and measured
---@field panel dl.plot.Panel
---@field palette string
---@field rows integer
---@field columns integer
---@field width integer
---@field height integer
---@field data ffi.cdata*
---@field low number
---@field high number
---@field ticks dl.plot.Tick[]
---@field ticks_width integer

local panel_fields = {
  values = "any", title = "string", min = "number", max = "number", palette = "string", label = "string",
}

--- Limits that are not given come from the finite values; a diverging scale is then centred on zero.
---@param map dl.plot.Map
---@return number low, number high
local function limits_of(map)
  local min, max = map.panel.min, map.panel.max
  check.that(not min or values.is_finite(min), OP, "min", "finite", min)
  check.that(not max or values.is_finite(max), OP, "max", "finite", max)
  if min and max then
    if min > max then errors.raise("%s: min must not exceed max, got %g and %g", OP, min, max) end
    return ticks.widen(min, max)
  end
  local low, high, data = math.huge, -math.huge, map.data
  for index = 0, map.rows * map.columns - 1 do
    if values.is_finite(data[index]) then low, high = math.min(low, data[index]), math.max(high, data[index]) end
  end
  if low > high then low, high = 0, 1 end
  if map.palette == "diverging" then
    high = math.max(-low, high)
    low = -high
  end
  if min then return min, select(2, ticks.widen(min, math.max(min, high))) end
  if max then return (ticks.widen(math.min(low, max), max)), max end
  return ticks.widen(low, high)
end

---@param panel dl.plot.Panel
---@param name string
---@return dl.plot.Map
local function map_of(panel, name)
  local tensor = check.fields(OP, name, panel, panel_fields).values
  local shape = dl.is_tensor(tensor) and tensor:shape() or {}
  local rows, columns = shape[1], shape[2]
  local valid = #shape == 2 and math.min(rows, columns) >= 1 and math.max(rows, columns) <= MAX_SIDE
    and rows * columns <= 2 ^ 26
  check.that(valid, OP, "the values of " .. name,
    ("a tensor [rows, columns] with sides from 1 to %d and up to 8192 x 8192 values"):format(MAX_SIDE), tensor)
  local zoom = math.max(1, math.floor(SIDE / math.max(rows, columns) + 0.5))
  local map = {
    panel = panel,
    palette = check.choice(OP, "palette", panel.palette or "viridis", palettes.names),
    rows = rows,
    columns = columns,
    width = columns * math.max(zoom, math.ceil(LEAST_SIDE / columns)),
    height = rows * math.max(zoom, math.ceil(LEAST_SIDE / rows)),
    data = values.of(tensor),
    ticks_width = 0,
  }
  map.low, map.high = limits_of(map)
  map.ticks = ticks.linear(map.low, map.high, math.max(3, math.min(8, map.height / 36)))
  for _, tick in ipairs(map.ticks) do map.ticks_width = math.max(map.ticks_width, 2 * font.WIDTH * #tick.label) end
  return map
end

--- The width that the colour bar, its ticks and its label add to a map.
---@param map dl.plot.Map
---@return integer
local function bar_room(map)
  return 2 * GAP + BAR_WIDTH + map.ticks_width + (map.panel.label and LINE or 0)
end

--- Writes a line about `middle`, within `room` pixels from `start`: in small letters, then cut short, if it must.
---@param canvas dl.plot.Canvas
---@param line string
---@param place { start: number, room: number, middle: number, across: integer, upwards?: boolean }
local function write_fitted(canvas, line, place)
  local characters = text.characters(line, math.floor(place.room / font.WIDTH))
  local size = 2 * font.WIDTH * #characters <= place.room and 2 or 1
  local length = size * font.WIDTH * #characters
  local latest = place.start + place.room - length
  local start = math.floor(math.max(place.start, math.min(place.middle - length / 2, latest)))
  local across = place.across + (size == 1 and 6 or 0)
  if place.upwards then
    canvas:write(across, start + length, characters, size, INK, true)
  else
    canvas:write(start, across, characters, size, INK)
  end
end

---@alias dl.plot.Shades { first: integer, count: integer }

--- The palettes in use share the image's 256 colours. An odd count puts a shade at the very middle of the scale.
---@param canvas dl.plot.Canvas
---@param maps dl.plot.Map[]
---@return table<string, dl.plot.Shades>
local function add_colours(canvas, maps)
  canvas:add_colour(255, 255, 255)
  canvas:add_colour(34, 34, 34)
  canvas:add_colour(176, 176, 176)
  canvas:add_colour(255, 0, 255)
  local names, shades = {}, {}
  for _, map in ipairs(maps) do
    if not shades[map.palette] then names[#names + 1], shades[map.palette] = map.palette, {} end
  end
  local count = math.floor((256 - FIRST_SHADE) / #names)
  count = count - (count + 1) % 2
  for index, name in ipairs(names) do
    shades[name] = { first = FIRST_SHADE + (index - 1) * count, count = count }
    for shade = 0, count - 1 do canvas:add_colour(palettes.colour(name, shade / (count - 1))) end
  end
  return shades
end

---@param canvas dl.plot.Canvas
---@param map dl.plot.Map
---@param shades dl.plot.Shades
---@param x integer
---@param y integer
---@param flipped boolean
local function draw_cells(canvas, map, shades, x, y, flipped)
  local across, down = map.width / map.columns, map.height / map.rows
  local low, last, missing = map.low, shades.count - 1, map.palette == "gray" and MAGENTA or GREY
  local scale = last / (map.high - low)
  local line = ffi.new("uint8_t[?]", map.width)
  for row = 0, map.rows - 1 do
    local start = (flipped and map.rows - 1 - row or row) * map.columns
    for column = 0, map.columns - 1 do
      local value = map.data[start + column]
      local shade = math.floor(math.max(0, math.min(last, (value - low) * scale)) + 0.5)
      ffi.fill(line + column * across, across, value ~= value and missing or shades.first + shade)
    end
    for copy = 0, down - 1 do canvas:paste_row(x, y + row * down + copy, line, map.width) end
  end
  canvas:frame(x, y, map.width, map.height, INK)
end

---@param canvas dl.plot.Canvas
---@param map dl.plot.Map
---@param shades dl.plot.Shades
---@param x integer
---@param y integer
local function draw_bar(canvas, map, shades, x, y)
  local bottom, span = y + map.height - 1, map.height - 1
  for step = 0, span do
    canvas:fill(x, bottom - step, BAR_WIDTH, 1, shades.first + math.floor(step / span * (shades.count - 1) + 0.5))
  end
  canvas:frame(x, y, BAR_WIDTH, map.height, INK)
  local labels = x + BAR_WIDTH + GAP
  for _, tick in ipairs(map.ticks) do
    local row = bottom - math.floor((tick.value - map.low) / (map.high - map.low) * span + 0.5)
    -- Ticks point inwards: next to a label they would read as a minus sign.
    canvas:fill(x + BAR_WIDTH - TICK_LENGTH, row, TICK_LENGTH, 1, INK)
    canvas:write(labels, row - 7, text.characters(tick.label, 30), 2, INK)
  end
  if not map.panel.label then return end
  write_fitted(canvas, map.panel.label, {
    start = y, room = map.height, middle = y + map.height / 2, across = labels + map.ticks_width + GAP, upwards = true,
  })
end

local heatmaps = {}

--- Writes a PNG of matrices as coloured panels. Values beyond the limits take the end colours. NaN is grey, or magenta
--- on the gray palette.
---@param path string ends in .png
---@param options dl.plot.HeatmapsOptions
function heatmaps.several(path, options)
  values.check_path(OP, path, ".png")
  options = check.fields(OP, "the options", options,
    { panels = "table", title = "string", origin = "string", columns = "number" })
  local count = #check.list(OP, "panels", options.panels)
  check.that(count > 0, OP, "the number of panels", "at least 1", count)
  local flipped = check.choice(OP, "origin", options.origin or "upper", { "upper", "lower" }) == "lower"
  local columns = options.columns or math.ceil(count / math.ceil(count / MAX_COLUMNS))
  columns = math.min(count, check.whole(OP, "columns", columns, 1))

  local maps, cell_width, map_height, title_room = {}, 0, 0, 0
  local top = MARGIN + (options.title and LINE + GAP or 0)
  local width, height
  for index, panel in ipairs(options.panels) do
    local map = map_of(panel, ("panel %d"):format(index))
    maps[index], cell_width = map, math.max(cell_width, map.width + bar_room(map) + MARGIN)
    map_height, title_room = math.max(map_height, map.height), panel.title and LINE or title_room
    width, height = MARGIN + columns * cell_width, top + math.ceil(count / columns) * (title_room + map_height + MARGIN)
    if width * height > MAX_PIXELS or math.max(width, height) > 2 ^ 16 then
      errors.raise("%s: the picture would take %d x %d pixels or more; draw fewer or smaller panels", OP, width, height)
    end
  end

  local canvas = Canvas.new(width, height)
  local shades = add_colours(canvas, maps)
  canvas:fill(0, 0, width, height, WHITE)
  if options.title then
    write_fitted(canvas, options.title, { start = GAP, room = width - 2 * GAP, middle = width / 2, across = MARGIN })
  end
  for index, map in ipairs(maps) do
    local x = MARGIN + (index - 1) % columns * cell_width
    local y = top + math.floor((index - 1) / columns) * (title_room + map_height + MARGIN) + title_room
    draw_cells(canvas, map, shades[map.palette], x, y, flipped)
    draw_bar(canvas, map, shades[map.palette], x + map.width + GAP, y)
    if map.panel.title then
      write_fitted(canvas, map.panel.title,
        { start = x, room = cell_width - MARGIN, middle = x + map.width / 2, across = y - LINE })
    end
  end
  canvas:save(path)
  viewer.offer(path, "image/png")
end

--- Writes a PNG of one matrix in colour.
---@param path string ends in .png
---@param tensor dl.Tensor [rows, columns]
---@param options? { title?: string, min?: number, max?: number, palette?: string, label?: string, origin?: string }
function heatmaps.one(path, tensor, options)
  options = check.fields("plot.heatmap", "the options", options,
    { title = "string", min = "number", max = "number", palette = "string", label = "string", origin = "string" })
  local panel = { values = tensor }
  for field in pairs(panel_fields) do panel[field] = panel[field] or options[field] end
  heatmaps.several(path, { panels = { panel }, origin = options.origin })
end

return heatmaps
