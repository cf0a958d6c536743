--- Text from a file, with its control characters spelled out, so that it cannot steer the terminal.
---@param text string
---@return string
return function(text)
  return (text:gsub("%c", function(byte) return byte == "\n" and "\\n" or ("\\x%02x"):format(byte:byte()) end))
end
