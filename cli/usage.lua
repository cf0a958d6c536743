-- What a subcommand or one of its verbs takes, read from its --help, which lua-argparse lays out. Completion and the
-- man page are made from this, so they follow whatever parser a subcommand has.

---@class cli.Usage
---@field synopsis string
---@field description string
---@field flags cli.Flag[] but for --help
---@field verbs { names: string[], help: string }[]

local LEAST_MARGIN = 25 -- argparse starts descriptions in this column, or in a later one

--- The rows under a heading. Each has its label in one or more lines, of which all but the last end with a comma.
---@param text string
---@param heading string
---@return { label: string, help: string }[]
local function rows_under(text, heading)
  local rows = {}
  for indent, line in (text:match("\n" .. heading .. ":\n(.-\n)\n") or ""):gmatch("( *)([^\n]+)") do
    local row, label, help = rows[#rows], "", line
    if #indent < LEAST_MARGIN or line:find("^%-%a %S+,$") then
      label, help = (line .. "  "):match("^(.-)  +(.-) *$")
      if not (row and row.label:find(",$")) then
        row = { label = "", help = "" }
        rows[#rows + 1] = row
      end
    end
    row.label, row.help = row.label .. label, (row.help .. " " .. help):match("^ *(.-) *$")
  end
  return rows
end

---@param list string
---@return string[]
local function words_of(list)
  local words = {}
  for word in list:gmatch("[^, ]+") do words[#words + 1] = word end
  return words
end

---@param row { label: string, help: string }
---@return cli.Flag
local function flag_of(row)
  local names = {}
  for name in ("," .. row.label):gmatch(", ?(%-[%w_-]+)") do names[#names + 1] = name end
  local value = row.label:match(".*" .. names[#names]:gsub("%p", "%%%0") .. " (.+)")
  local choices = row.help:match("Takes one of (.-)%.") or (value or ""):match("^{(.*)}$")
  return { names = names, value = value, help = row.help, choices = choices and words_of(choices) }
end

---@param program string dlrun's path
---@param names string[] a subcommand, and perhaps its verb; never a user's text
---@return cli.Usage? usage nil if the command gives none
return function(program, names)
  local command = ("'%s' %s --help </dev/null 2>/dev/null"):format(program:gsub("'", "'\\''"), table.concat(names, " "))
  local pipe = assert(io.popen(command))
  local text = pipe:read("*a") .. "\n\n"
  pipe:close()
  local synopsis, description = text:match("^Usage: (.-)\n\n(.-)\n\n")
  if not synopsis then return nil end
  local usage = { synopsis = synopsis:gsub("%s+", " "):gsub(" %[%-h%]", ""), flags = {}, verbs = {} }
  usage.description = description:find("^%a+:\n") and "" or description:gsub("%s+", " ")
  for _, row in ipairs(rows_under(text, "Options")) do
    if not row.label:find("%-%-help$") then table.insert(usage.flags, flag_of(row)) end
  end
  for index, row in ipairs(rows_under(text, "Commands")) do
    usage.verbs[index] = { names = words_of(row.label), help = row.help }
  end
  return usage
end
