--- Colour scales, as stops { position, red, green, blue } that are joined by straight lines.
local palettes = { names = { "viridis", "jet", "gray", "diverging" } }

local stops = {
  -- Samples of van der Walt and Smith's map (CC0).
  viridis = {
    { 0, 68, 1, 84 }, { 0.1, 72, 36, 117 }, { 0.2, 65, 68, 135 }, { 0.3, 53, 95, 141 }, { 0.4, 42, 120, 142 },
    { 0.5, 33, 145, 140 }, { 0.6, 34, 168, 132 }, { 0.7, 68, 191, 112 }, { 0.8, 122, 209, 81 }, { 0.9, 189, 223, 38 },
    { 1, 253, 231, 37 },
  },
  jet = {
    { 0, 0, 0, 128 }, { 0.125, 0, 0, 255 }, { 0.375, 0, 255, 255 }, { 0.625, 255, 255, 0 }, { 0.875, 255, 0, 0 },
    { 1, 128, 0, 0 },
  },
  gray = { { 0, 0, 0, 0 }, { 1, 255, 255, 255 } },
  diverging = {
    { 0, 16, 56, 128 }, { 0.25, 88, 152, 208 }, { 0.5, 250, 250, 250 }, { 0.75, 228, 120, 92 }, { 1, 128, 12, 32 },
  },
}

---@param name string
---@param position number from 0 to 1
---@return integer red, integer green, integer blue
function palettes.colour(name, position)
  local list, index = stops[name], 2
  while list[index][1] < position do index = index + 1 end
  local below, above = list[index - 1], list[index]
  local share = (position - below[1]) / (above[1] - below[1])
  local function mixed(channel) return math.floor(below[channel] + share * (above[channel] - below[channel]) + 0.5) end
  return mixed(2), mixed(3), mixed(4)
end

return palettes
