-- Listings as a table, JSON or CSV, and logs.
local json = require("dl.train.json")
local system = require("lab.system")
local terminal = require("lab.cli.terminal")

local output = {}

local WIDEST_CELL, FOLLOW_INTERVAL = 60, 0.3

--- Someone's text without what a terminal would obey.
---@param text string
---@return string
function output.plain(text) return (terminal.lines(text):gsub("\r", "?")) end

---@param seconds number
---@return string
function output.time(seconds) return os.date("%Y-%m-%d %H:%M:%S", seconds) --[[@as string]] end

---@param seconds number
---@return string
function output.duration(seconds)
  return ("%d:%02d:%02d"):format(seconds / 3600, seconds / 60 % 60, seconds % 60)
end

--- A value as a person reads it.
---@param value any
---@return string
function output.cell(value)
  if type(value) == "number" then
    return (value % 1 == 0 and math.abs(value) <= 2 ^ 53 and "%.0f" or "%.5g"):format(value)
  end
  return (output.plain(type(value) == "table" and json.encode(value) or value == nil and ""
    or tostring(value)):gsub("%c", " "))
end

---@param text string
---@return integer characters
local function width_of(text) return text:find("[\128-\191]") and select(2, text:gsub("[^\128-\191]", "")) or #text end

---@class lab.Column
---@field [1] string its heading in CSV, and in capitals in a table
---@field [2] (fun(value: any): string)? shows the value in a table
---@field get (fun(row: table): any)? by default the field of that name
---@field is_wide boolean? never shortened

---@param column lab.Column
---@param row table
---@return any
local function value_of(column, row)
  if column.get then return column.get(row) end
  return row[column[1]]
end

---@param columns lab.Column[]
---@param rows table[]
function output.table(columns, rows)
  local lines, widths = { {} }, {}
  for place, column in ipairs(columns) do
    lines[1][place] = output.cell(column[1]:upper())
    widths[place] = width_of(lines[1][place])
    for index, row in ipairs(rows) do
      local value = value_of(column, row)
      local text = output.cell(value ~= nil and column[2] and column[2](value) or value)
      if not column.is_wide and width_of(text) > WIDEST_CELL then
        text = text:sub(1, WIDEST_CELL - 2):gsub("[^\128-\191][\128-\191]*$", "") .. "..."
      end
      lines[index + 1] = lines[index + 1] or {}
      lines[index + 1][place], widths[place] = text, math.max(widths[place], width_of(text))
    end
  end
  local texts = {}
  for index, cells in ipairs(lines) do
    while cells[#cells] == "" do cells[#cells] = nil end
    for place = 1, #cells - 1 do cells[place] = cells[place] .. (" "):rep(widths[place] - width_of(cells[place])) end
    texts[index] = table.concat(cells, "  ")
  end
  io.write(table.concat(texts, "\n"), "\n")
end

---@param value any
function output.json(value) io.write(json.encode(value, { indent = true }), "\n") end

--- Prints rows as the flags --json and --csv ask. JSON has all their fields.
---@param options { json: boolean?, csv: boolean? }
---@param columns lab.Column[]
---@param rows table[]
function output.list(options, columns, rows)
  if options.json then return output.json(rows) end
  if not options.csv then return output.table(columns, rows) end
  local names, records = {}, {}
  for place, column in ipairs(columns) do names[place] = column[1] end
  for index, row in ipairs(rows) do
    records[index] = {}
    for _, column in ipairs(columns) do
      local value = value_of(column, row)
      if type(value) == "table" then value = json.encode(value) end
      records[index][column[1]] = value
    end
  end
  local text = require("dl.train.csv").encode(names, records)
  io.write(system.prints_to_terminal() and output.plain(text) or text)
end

--- Prints a line for each pair of a label and a value that is there.
---@param pairs_list any[][]
function output.fields(pairs_list)
  for _, pair in ipairs(pairs_list) do
    if pair[2] and pair[2] ~= "" then io.write(("%-17s%s\n"):format(pair[1], output.cell(pair[2]))) end
  end
end

output.LOG_FLAGS = { { "-f --follow", "Go on until it ends." }, { "--tail N", "Start with the last N lines." } }

---@class lab.LogReader
---@field path string of a route that gives a log
---@field tail integer?
---@field prefix string? for each line
---@field offset integer?
---@field rest string? a line or a control sequence that waits for its end

--- Prints what is new in a log: to a terminal as text with colours, and elsewhere as it is.
---@param client lab.Client
---@param reader lab.LogReader
---@return boolean finished
function output.log(client, reader)
  local is_terminal = system.prints_to_terminal()
  local stretch
  repeat
    stretch = client:call("GET", reader.path, { offset = reader.offset, tail = reader.tail })
    local text = (reader.rest or "") .. stretch.text
    if reader.prefix then
      text = text .. (stretch.finished and "\n" or "")
      local ending = #text - (text:reverse():find("\n", 1, true) or #text + 1) + 1
      text, reader.rest = text:sub(1, ending):gsub("[^\n]+", reader.prefix .. "%0"), text:sub(ending + 1)
      if stretch.finished then text = text:gsub("\n\n$", "\n"):gsub("^\n$", "") end
    elseif is_terminal and not stretch.finished then
      text, reader.rest = terminal.split(text)
    end
    io.write(is_terminal and terminal.coloured(text) or text)
    local is_stuck = stretch.next_offset == reader.offset
    reader.offset = stretch.next_offset
  until is_stuck or reader.offset >= stretch.size
  io.stdout:flush()
  return stretch.finished
end

--- Calls `look` until it gives true, or once without `repeats`.
---@param repeats boolean?
---@param look fun(): any
function output.follow(repeats, look)
  while not look() and repeats do system.sleep(FOLLOW_INTERVAL) end
end

return output
