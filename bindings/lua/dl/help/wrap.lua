local WIDTH = 100

--- `text` in lines that start with `indent`, and all but the first with `more` after that.
---@param text string
---@param indent string
---@param more string?
---@param piece string? a pattern for what must stay on one line
---@return string
return function(text, indent, more, piece)
  local lines = {}
  for word in text:gmatch(piece or "%S+") do
    word = word:match("^ *(.*)")
    if lines[1] and #lines[#lines] + 1 + #word <= WIDTH then
      lines[#lines] = lines[#lines] .. " " .. word
    else
      lines[#lines + 1] = indent .. (lines[1] and more or "") .. word
    end
  end
  return table.concat(lines, "\n")
end
