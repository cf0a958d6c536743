-- A comparison as text, CSV or LaTeX.
local csv = require("dl.train.csv")
local json = require("dl.train.json")
local printable = require("dl.printable")

---@type table<string, fun(comparison: compare.Table, digits: integer): string>
local formats = {}

--- The mean to `digits` significant digits, and the deviation, if there is one, to the same place.
---@param statistic compare.Statistic
---@param digits integer
---@return string[]
local function figures(statistic, digits)
  local size = math.max(math.abs(statistic.mean --[[@as number]]), statistic.std or 0)
  local power = size > 0 and math.floor(math.log10(size)) or 0
  local form = (power < -4 or power > 8) and ("%%.%de"):format(digits - 1)
    or ("%%.%df"):format(math.max(digits - 1 - power, 0))
  return { form:format(statistic.mean), statistic.std and form:format(statistic.std) }
end

--- The header, and a row for each group: its settings, its number of runs, and its results.
---@param comparison compare.Table
---@param digits integer
---@param words fun(text: string): string
---@param numbers fun(figures: string[]): string
---@return string[][]
local function cells_of(comparison, digits, words, numbers)
  local header = {}
  for _, names in ipairs({ comparison.settings, { "n" }, comparison.results }) do
    for _, name in ipairs(names) do header[#header + 1] = words(name) end
  end
  local rows = { header }
  for _, group in ipairs(comparison.groups) do
    local row = {}
    for index, name in ipairs(comparison.settings) do
      local value = group.settings[name]
      row[index] = value == nil and "-" or words(type(value) == "number" and json.number(value) or tostring(value))
    end
    row[#row + 1] = tostring(#group.runs)
    for _, name in ipairs(comparison.results) do
      local statistic = group.results[name]
      local fewer = statistic.n < #group.runs and (" (n = %d)"):format(statistic.n) or ""
      row[#row + 1] = statistic.n == 0 and "-" or numbers(figures(statistic, digits)) .. fewer
    end
    rows[#rows + 1] = row
  end
  return rows
end

---@param text string
---@return integer
local function width_of(text) return (select(2, text:gsub("[^\128-\191]", ""))) end

function formats.text(comparison, digits)
  local rows = cells_of(comparison, digits, printable, function(list) return table.concat(list, " ± ") end)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do widths[column] = math.max(widths[column] or 0, math.min(width_of(cell), 100)) end
  end
  for index, row in ipairs(rows) do
    for column = 1, #row - 1 do row[column] = row[column] .. (" "):rep(widths[column] - width_of(row[column])) end
    lines[index] = table.concat(row, "  ") .. "\n"
  end
  return table.concat(lines)
end

-- After the \\ that ends a row, LaTeX would take [ or * as part of it. Braces also keep -- from becoming a dash.
local LATEX = { ["\\"] = "\\textbackslash{}", ["~"] = "\\textasciitilde{}", ["^"] = "\\textasciicircum{}",
  ["<"] = "\\textless{}", [">"] = "\\textgreater{}", ["|"] = "\\textbar{}", ["["] = "{[}", ["*"] = "{*}" }
for character in ("#$%&_{}"):gmatch(".") do LATEX[character] = "\\" .. character end

function formats.latex(comparison, digits)
  local rows = cells_of(comparison, digits, function(text)
    return (printable(text):gsub("%p", LATEX):gsub("%-%-+", function(dashes) return ("-{}"):rep(#dashes) end))
  end, function(list)
    return "$" .. table.concat(list, " \\pm "):gsub("e%+?(%-?)0?(%d+)", " \\times 10^{%1%2}") .. "$"
  end)
  local lines = { "\\begin{tabular}{" .. ("l"):rep(#comparison.settings) .. ("r"):rep(1 + #comparison.results) .. "}" }
  for index, row in ipairs(rows) do
    if index <= 2 then lines[#lines + 1] = "\\hline" end
    lines[#lines + 1] = table.concat(row, " & ") .. " \\\\"
  end
  return table.concat(lines, "\n") .. "\n\\hline\n\\end{tabular}\n"
end

function formats.csv(comparison)
  local columns, rows, taken = {}, {}, {}
  for index in ipairs(comparison.groups) do rows[index] = {} end
  ---@param name string
  ---@param value_of fun(group: compare.Group): any
  local function add(name, value_of)
    while taken[name] do name = name .. "_" end
    columns[#columns + 1], taken[name] = name, true
    for index, group in ipairs(comparison.groups) do rows[index][name] = value_of(group) end
  end
  for _, name in ipairs(comparison.settings) do add(name, function(group) return group.settings[name] end) end
  add("n", function(group) return #group.runs end)
  for _, name in ipairs(comparison.results) do
    for _, part in ipairs({ "mean", "std", "n" }) do
      add(name .. "_" .. part, function(group) return group.results[name][part] end)
    end
  end
  return csv.encode(columns, rows)
end

return formats
