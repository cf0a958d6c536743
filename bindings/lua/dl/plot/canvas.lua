--- An image of up to 256 colours, with rectangles and text. Whatever falls outside it is left out.
local ffi = require("ffi")
local font = require("dl.plot.font")
local native = require("dl.native")

---@class dl.plot.Canvas
---@field width integer
---@field height integer
---@field pixels ffi.cdata* row-major colour numbers
---@field private palette ffi.cdata*
---@field private colours integer
local Canvas = {}
Canvas.__index = Canvas

--- The image starts filled with the first colour that will be added.
---@param width integer
---@param height integer
---@return dl.plot.Canvas
function Canvas.new(width, height)
  local pixels, palette = ffi.new("uint8_t[?]", width * height), ffi.new("uint8_t[768]")
  return setmetatable({ width = width, height = height, pixels = pixels, palette = palette, colours = 0 }, Canvas)
end

---@param red integer
---@param green integer
---@param blue integer
---@return integer colour consecutive from 0
function Canvas:add_colour(red, green, blue)
  local colour = self.colours
  assert(colour < 256, "a canvas has 256 colours")
  self.palette[3 * colour], self.palette[3 * colour + 1], self.palette[3 * colour + 2] = red, green, blue
  self.colours = colour + 1
  return colour
end

---@param x integer
---@param y integer
---@param width integer
---@param height integer
---@param colour integer
function Canvas:fill(x, y, width, height, colour)
  local left, right = math.max(x, 0), math.min(x + width, self.width)
  if left >= right then return end
  for row = math.max(y, 0), math.min(y + height, self.height) - 1 do
    ffi.fill(self.pixels + row * self.width + left, right - left, colour)
  end
end

--- A line of one pixel just outside the rectangle.
---@param x integer
---@param y integer
---@param width integer
---@param height integer
---@param colour integer
function Canvas:frame(x, y, width, height, colour)
  self:fill(x - 1, y - 1, width + 2, 1, colour)
  self:fill(x - 1, y + height, width + 2, 1, colour)
  self:fill(x - 1, y, 1, height, colour)
  self:fill(x + width, y, 1, height, colour)
end

--- Copies `count` colour numbers into row `y`.
---@param x integer
---@param y integer
---@param colours ffi.cdata*
---@param count integer
function Canvas:paste_row(x, y, colours, count)
  assert(x >= 0 and x + count <= self.width and y >= 0 and y < self.height, "a row lies outside the canvas")
  ffi.copy(self.pixels + y * self.width + x, colours, count)
end

--- Writes from the top left corner (x, y) to the right, or with `upwards` from the bottom left corner.
---@param x integer
---@param y integer
---@param characters string[]
---@param size 1|2
---@param colour integer
---@param upwards? boolean
function Canvas:write(x, y, characters, size, colour, upwards)
  for index, character in ipairs(characters) do
    local dots, start = font.dots(character, size), (index - 1) * font.WIDTH * size
    for dot = 1, #dots, 2 do
      local column, row = x + start + dots[dot], y + dots[dot + 1]
      if upwards then column, row = x + dots[dot + 1], y - start - dots[dot] end
      if column >= 0 and column < self.width and row >= 0 and row < self.height then
        self.pixels[row * self.width + column] = colour
      end
    end
  end
end

---@param path string
function Canvas:save(path)
  native.run(native.io().dlr_write_png, path, self.pixels, self.width, self.height, self.palette)
end

return Canvas
