--- Line plots, as SVG.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local files = require("dl.io.files")
local text = require("dl.plot.text")
local ticks = require("dl.plot.ticks")
local values = require("dl.plot.values")
local viewer = require("dl.plot.viewer")

local OP = "plot.lines"
local PLOT_WIDTH, PLOT_HEIGHT = 600, 340
--- The reader chooses the font, so widths are estimates.
local CHARACTER_WIDTH, LINE_HEIGHT = 7.5, 20
local MAX_POINTS, MAX_MARKED_POINTS = 1e7, 30
--- Okabe and Ito's colours, which stay apart for colour-blind readers. Further series repeat them with dashes.
local COLOURS = { "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000" }
local DASHES = { "none", "7 3", "2 3" }
local ESCAPES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }

---@class dl.plot.Series
---@field name? string
---@field x? number[]|dl.Tensor 1, 2, ... by default
---@field y number[]|dl.Tensor

---@class dl.plot.LinesOptions
---@field series dl.plot.Series[]
---@field title? string
---@field x_label? string
---@field y_label? string
---@field log_x? boolean
---@field log_y? boolean
---@field marks? { x: number, label?: string }[] dashed upright lines

---@alias dl.plot.Line { name?: string, x: number[], y: number[], drawn: boolean[] }
---@alias dl.plot.Axis { ticks: dl.plot.Tick[], place: fun(value: number): number }

---@param name string
---@param source any
---@return number[]
local function numbers_of(name, source)
  if not dl.is_tensor(source) then
    for _, value in ipairs(check.list(OP, name, source)) do
      if type(value) ~= "number" then check.that(false, OP, "each value of " .. name, "a number", value) end
    end
    return source
  end
  local valid = #source:shape() == 1 and source:numel() <= MAX_POINTS
  local array = values.of(check.that(valid, OP, name, "one-dimensional, with up to 10 million points", source))
  local list = {}
  for index = 1, source:numel() do list[index] = array[index - 1] end
  return list
end

---@param value number
---@param logarithmic? boolean
---@return boolean
local function has_place(value, logarithmic)
  return values.is_finite(value) and (not logarithmic or value >= 1 / values.LARGEST)
end

---@param series dl.plot.Series
---@param index integer
---@param options dl.plot.LinesOptions
---@return dl.plot.Line
local function line_of(series, index, options)
  local name = ("series %d"):format(index)
  check.fields(OP, name, series, { name = "string", x = "any", y = "any" })
  local line = { name = series.name, x = {}, y = numbers_of("y of " .. name, series.y), drawn = {} }
  if series.x ~= nil then
    line.x = numbers_of("x of " .. name, series.x)
    if #line.x ~= #line.y then errors.raise("%s: %s has %d values of x, but %d of y", OP, name, #line.x, #line.y) end
  end
  for point, y in ipairs(line.y) do
    line.x[point] = line.x[point] or point
    line.drawn[point] = has_place(line.x[point], options.log_x) and has_place(y, options.log_y)
  end
  return line
end

--- The range of the drawn points on one axis and of `extra`, and whether they are all whole numbers.
---@param lines dl.plot.Line[]
---@param axis "x"|"y"
---@param extra number[]
---@return number low, number high, boolean whole
local function range_of(lines, axis, extra)
  local low, high, whole = math.huge, -math.huge, true
  local function include(value)
    low, high, whole = math.min(low, value), math.max(high, value), whole and value % 1 == 0
  end
  for _, line in ipairs(lines) do
    for point, value in ipairs(line[axis]) do
      if line.drawn[point] then include(value) end
    end
  end
  for _, value in ipairs(extra) do include(value) end
  if low > high then return 1, 1, true end
  return low, high, whole
end

--- An axis that maps the range, with a little room at both ends, onto 0 to 1.
---@param low number
---@param high number
---@param whole boolean
---@param logarithmic? boolean
---@return dl.plot.Axis
local function axis_of(low, high, whole, logarithmic)
  local scale = logarithmic and math.log10 or function(value) return value end
  if logarithmic and high < low * (1 + 1e-9) then low, high = low / 2, high * 2 end
  if whole and low == high and not logarithmic then low, high = low - 1, high + 1 end
  low, high = ticks.widen(scale(low), scale(high))
  local margin = (high - low) * 0.04
  low, high = low - margin, high + margin
  return {
    ticks = logarithmic and ticks.logarithmic(10 ^ math.max(low, -305), 10 ^ math.min(high, 305), 8)
      or ticks.linear(low, high, 9, whole and 1 or nil),
    place = function(value) return (scale(value) - low) / (high - low) end,
  }
end

---@param x number
---@param y number
---@param content string
---@param most integer characters
---@param attributes string
---@return string
local function text_element(x, y, content, most, attributes)
  local escaped = table.concat(text.characters(content, most)):gsub("[&<>]", ESCAPES)
  return ('<text x="%.1f" y="%.1f" %s>%s</text>'):format(x, y, attributes, escaped)
end

---@param content string
---@param most integer
---@return number
local function width_of(content, most)
  return #text.characters(content, most) * CHARACTER_WIDTH
end

---@param index integer
---@return string colour, string attributes
local function stroke_of(index)
  local colour = COLOURS[(index - 1) % #COLOURS + 1]
  local dashes = DASHES[math.floor((index - 1) / #COLOURS) % #DASHES + 1]
  return colour, ('fill="none" stroke="%s" stroke-width="1.8" stroke-dasharray="%s"'):format(colour, dashes)
end

--- The drawing functions append to `svg`. Their origin is the top left corner of the plotting area.
---@param svg string[]
---@param x_axis dl.plot.Axis
---@param y_axis dl.plot.Axis
local function draw_axes(svg, x_axis, y_axis)
  local widest = 0
  for _, tick in ipairs(x_axis.ticks) do widest = math.max(widest, width_of(tick.label, 30) + 10) end
  local label_every = math.ceil(widest * #x_axis.ticks / PLOT_WIDTH)
  for index, tick in ipairs(x_axis.ticks) do
    local x = x_axis.place(tick.value) * PLOT_WIDTH
    svg[#svg + 1] = ('<path d="M%.1f 0V%d" stroke="#e6e6e6"/>'):format(x, PLOT_HEIGHT)
    if (index - 1) % label_every == 0 then
      svg[#svg + 1] = text_element(x, PLOT_HEIGHT + 19, tick.label, 30, 'class="x-tick" text-anchor="middle"')
    end
  end
  for _, tick in ipairs(y_axis.ticks) do
    local y = (1 - y_axis.place(tick.value)) * PLOT_HEIGHT
    svg[#svg + 1] = ('<path d="M0 %.1fH%d" stroke="#e6e6e6"/>'):format(y, PLOT_WIDTH)
    svg[#svg + 1] = text_element(-8, y + 4.5, tick.label, 30, 'class="y-tick" text-anchor="end"')
  end
  svg[#svg + 1] = ('<rect width="%d" height="%d" fill="none" stroke="#888"/>'):format(PLOT_WIDTH, PLOT_HEIGHT)
end

--- Short lines get a dot at every point, and others where a point stands alone between gaps.
---@param svg string[]
---@param line dl.plot.Line
---@param index integer
---@param x_axis dl.plot.Axis
---@param y_axis dl.plot.Axis
local function draw_line(svg, line, index, x_axis, y_axis)
  local colour, stroke = stroke_of(index)
  local path, drawn = {}, line.drawn
  for point = 1, #drawn do
    if drawn[point] then
      local x, y = x_axis.place(line.x[point]) * PLOT_WIDTH, (1 - y_axis.place(line.y[point])) * PLOT_HEIGHT
      path[#path + 1] = ("%s%.1f %.1f"):format(drawn[point - 1] and "L" or "M", x, y)
      if #drawn <= MAX_MARKED_POINTS or not (drawn[point - 1] or drawn[point + 1]) then
        svg[#svg + 1] = ('<circle cx="%.1f" cy="%.1f" r="2.8" fill="%s"/>'):format(x, y, colour)
      end
    end
  end
  if #path == 0 then return end
  svg[#svg + 1] = ('<path class="series" d="%s" %s stroke-linejoin="round"/>'):format(table.concat(path, "\n"), stroke)
end

---@param svg string[]
---@param marks { x: number, label?: string }[]
---@param x_axis dl.plot.Axis
local function draw_marks(svg, marks, x_axis)
  for index, mark in ipairs(marks) do
    local x = x_axis.place(mark.x) * PLOT_WIDTH
    svg[#svg + 1] = ('<path class="mark" d="M%.1f 0V%d" stroke="#555" stroke-dasharray="5 4"/>'):format(x, PLOT_HEIGHT)
    if mark.label then
      local right = x < PLOT_WIDTH / 2
      svg[#svg + 1] = text_element(x + (right and 6 or -6), 18 + (index - 1) % 4 * LINE_HEIGHT, mark.label, 40,
        ('fill="#555" text-anchor="%s"'):format(right and "start" or "end"))
    end
  end
end

--- The legend stands beside the plot, where it hides no data.
---@param svg string[]
---@param lines dl.plot.Line[]
---@return number width, number height
local function draw_legend(svg, lines)
  local width, height = 0, 0
  for index, line in ipairs(lines) do
    if line.name then
      local _, stroke = stroke_of(index)
      svg[#svg + 1] = ('<path d="M%d %dh22" %s/>'):format(PLOT_WIDTH + 14, height + 10, stroke)
      svg[#svg + 1] = text_element(PLOT_WIDTH + 42, height + 14.5, line.name, 40, 'class="legend"')
      width, height = math.max(width, 36 + width_of(line.name, 40)), height + LINE_HEIGHT
    end
  end
  return width, height
end

---@param svg string[]
---@param options dl.plot.LinesOptions
---@param y_axis dl.plot.Axis
---@return number left the room that the y axis takes
local function draw_titles(svg, options, y_axis)
  local left, centred = 0, 'text-anchor="middle"'
  for _, tick in ipairs(y_axis.ticks) do left = math.max(left, 14 + width_of(tick.label, 30)) end
  if options.title then
    svg[#svg + 1] = text_element(PLOT_WIDTH / 2, -16, options.title, 72, centred .. ' font-size="16"')
  end
  if options.x_label then
    svg[#svg + 1] = text_element(PLOT_WIDTH / 2, PLOT_HEIGHT + 42, options.x_label, 80, centred)
  end
  if not options.y_label then return left end
  svg[#svg + 1] = text_element(-PLOT_HEIGHT / 2, -left - 8, options.y_label, 52, centred .. ' transform="rotate(-90)"')
  return left + 24
end

--- Writes an SVG of curves. Points that are not finite, or not positive on a logarithmic axis, leave gaps.
---@param path string ends in .svg
---@param options dl.plot.LinesOptions
return function(path, options)
  values.check_path(OP, path, ".svg")
  options = check.fields(OP, "the options", options, { series = "table", marks = "table", title = "string",
    x_label = "string", y_label = "string", log_x = "boolean", log_y = "boolean" })
  local lines, marks, marked = {}, check.list(OP, "marks", options.marks or {}), {}
  for index, series in ipairs(check.list(OP, "series", options.series)) do
    lines[index] = line_of(series, index, options)
  end
  for index, mark in ipairs(marks) do
    check.fields(OP, "a mark", mark, { x = "number", label = "string" })
    marked[index] = check.that(mark.x and has_place(mark.x, options.log_x), OP, "a mark's x",
      options.log_x and "a finite number above 0" or "a finite number", mark.x)
  end
  local low, high, whole = range_of(lines, "x", marked)
  local x_axis = axis_of(low, high, whole, options.log_x)
  low, high = range_of(lines, "y", {})
  local y_axis = axis_of(low, high, false, options.log_y)

  local svg = {}
  draw_axes(svg, x_axis, y_axis)
  draw_marks(svg, marks, x_axis)
  for index, line in ipairs(lines) do draw_line(svg, line, index, x_axis, y_axis) end
  local legend_width, legend_height = draw_legend(svg, lines)
  local left, top = math.ceil(draw_titles(svg, options, y_axis)) + 8, options.title and 44 or 16
  local width = left + PLOT_WIDTH + math.ceil(legend_width) + 24
  local height = top + math.max(PLOT_HEIGHT + (options.x_label and 56 or 32), legend_height + 8)
  files.write_text(path, ([[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %d %d">
<rect width="100%%" height="100%%" fill="white"/>
<g transform="translate(%d.5 %d.5)" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#222">
%s
</g>
</svg>
]]):format(width, height, width, height, left, top, table.concat(svg, "\n")))
  viewer.offer(path, "image/svg+xml")
end
