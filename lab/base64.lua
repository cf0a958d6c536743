-- Base64, in which files travel through the JSON API.
local ffi = require("ffi")

local base64 = {}

local LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
local VALUES = ffi.new("uint8_t[256]")
for index = 1, 64 do VALUES[LETTERS:byte(index)] = index - 1 end

---@param bytes string
---@return string
function base64.encode(bytes)
  local groups, padding = math.ceil(#bytes / 3), -#bytes % 3
  local text, padded = ffi.new("uint8_t[?]", 4 * groups), bytes .. "\0\0"
  for group = 0, groups - 1 do
    local a, b, c = padded:byte(3 * group + 1, 3 * group + 3)
    local word = a * 65536 + b * 256 + c
    for place = 0, 3 do text[4 * group + place] = LETTERS:byte(bit.band(bit.rshift(word, 18 - 6 * place), 63) + 1) end
  end
  return ffi.string(text, 4 * groups - padding) .. ("="):rep(padding)
end

---@param text string
---@return string? bytes nil if it is not Base64
function base64.decode(text)
  local letters = select(2, text:find("^[A-Za-z0-9+/]*"))
  local padding = #text - letters
  if #text % 4 ~= 0 or padding > 2 or text:sub(letters + 1) ~= ("="):rep(padding) then return nil end
  local bytes = ffi.new("uint8_t[?]", #text / 4 * 3)
  for group = 0, #text / 4 - 1 do
    local a, b, c, d = text:byte(4 * group + 1, 4 * group + 4)
    local word = VALUES[a] * 262144 + VALUES[b] * 4096 + VALUES[c] * 64 + VALUES[d]
    bytes[3 * group], bytes[3 * group + 1], bytes[3 * group + 2] = bit.rshift(word, 16), bit.rshift(word, 8), word
  end
  return ffi.string(bytes, #text / 4 * 3 - padding)
end

return base64
