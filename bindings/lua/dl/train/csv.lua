--- dl.train.csv: Tables of results as CSV that spreadsheets open safely.
local json = require("dl.train.json")

local csv = {}

---@param value string|number|boolean|nil
---@return string
local function cell(value)
  if value == nil then return "" end
  if type(value) == "number" then return json.number(value) end
  -- A spreadsheet would run text that starts like a formula.
  local text = tostring(value):gsub("^%s*[=+@-]", "'%0")
  if text:find('[",;\t\r\n]') then return '"' .. text:gsub('"', '""') .. '"' end
  return text
end

--- A header and a line per row. A row's missing fields are empty cells.
---@param columns string[]
---@param rows table<string, string|number>[]
---@return string
function csv.encode(columns, rows)
  local lines, cells = {}, {}
  for index, column in ipairs(columns) do cells[index] = cell(column) end
  lines[1] = table.concat(cells, ",")
  for _, row in ipairs(rows) do
    for index, column in ipairs(columns) do cells[index] = cell(row[column]) end
    lines[#lines + 1] = table.concat(cells, ",")
  end
  return table.concat(lines, "\n") .. "\n"
end

return csv
