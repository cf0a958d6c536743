-- Other people's text on its way to a terminal, which would obey the control codes in it.
local json = require("dl.train.json")

local terminal = {}

local SEQUENCE = "()(\27%[[0-?]*[ -/]*[@-~])()" -- ECMA-48's, for colours, moving the cursor, erasing and the like
local COLOUR = "^\27%[[%d;:]*m$"
local LONGEST_SEQUENCE = 100

--- "?" for an 8-bit control, whether in UTF-8 or as a stray byte.
---@param bytes string
---@return string?
local function if_unsafe(bytes) return (bytes:find("^\194[\128-\159]") or not json.is_utf8(bytes)) and "?" or nil end

--- With "?" for each control character but the tab, the newline and the carriage return.
---@param text string
---@return string
function terminal.lines(text)
  return (text:gsub("[%z\1-\8\11\12\14-\31\127]", "?"):gsub("[\128-\255][\128-\191]*", if_unsafe))
end

--- As terminal.lines, but colours stay, until the text's end, and the other control sequences go.
---@param text string
---@return string
function terminal.coloured(text)
  local parts, at, has_colour = {}, 1, false
  for start, sequence, after in text:gmatch(SEQUENCE) do
    parts[#parts + 1], at = terminal.lines(text:sub(at, start - 1)), after
    if sequence:find(COLOUR) then parts[#parts + 1], has_colour = sequence, true end
  end
  return table.concat(parts) .. terminal.lines(text:sub(at)) .. (has_colour and "\27[0m" or "")
end

--- The text before a control sequence that it ends in the middle of, and that part.
---@param text string
---@return string
---@return string unfinished
function terminal.split(text)
  local last = text:sub(-LONGEST_SEQUENCE)
  local unfinished = last:match("\27%[[ -?]*$") or last:match("\27$") or ""
  return text:sub(1, #text - #unfinished), unfinished
end

return terminal
