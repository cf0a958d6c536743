--- Users' text as characters that a picture can show.
local text = {}

local REPLACEMENT = "\239\191\189"

--- The well-formed UTF-8 sequences of more than one byte, without U+FFFE and U+FFFF, which XML forbids.
local sequences = {
  "^[\194-\223][\128-\191]",
  "^\224[\160-\191][\128-\191]",
  "^[\225-\236\238][\128-\191][\128-\191]",
  "^\237[\128-\159][\128-\191]",
  "^\239[\128-\190][\128-\191]",
  "^\239\191[\128-\189]",
  "^\240[\144-\191][\128-\191][\128-\191]",
  "^[\241-\243][\128-\191][\128-\191][\128-\191]",
  "^\244[\128-\143][\128-\191][\128-\191]",
}

--- At most `most` characters, the last three being dots if some were cut. Control characters become spaces, and bytes
--- that are not UTF-8 become U+FFFD.
---@param source string
---@param most integer
---@return string[]
function text.characters(source, most)
  local characters, position = {}, 1
  while position <= #source and #characters < most do
    local byte, character = source:byte(position), nil
    if byte < 128 then character = (byte < 32 or byte == 127) and " " or string.char(byte) end
    for _, sequence in ipairs(sequences) do character = character or source:match(sequence, position) end
    characters[#characters + 1] = character or REPLACEMENT
    position = position + (character and #character or 1)
  end
  if position <= #source then
    for index = math.max(1, #characters - 2), #characters do characters[index] = "." end
  end
  return characters
end

return text
