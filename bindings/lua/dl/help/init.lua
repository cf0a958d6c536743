--- dl.help: Prints how to call a function, method or class and what it does, or what a package or an object offers. It
--- also takes a name, as in "conv2d", "Tensor.size" or "dlr_conv2d". In the REPL it is the global `help`.
local comments = require("dl.help.comments")
local definitions = require("dl.help.definitions")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local printable = require("dl.printable")
local wrap = require("dl.help.wrap")

local MAX_ANCESTORS, MAX_SUGGESTIONS, MAX_NAME_LENGTH = 50, 12, 80
local FAMILIAR = { ["dl.Tensor"] = true, ["dl.nn.Module"] = true, ["dl.Group"] = true,
  ["dl.optim.Optimizer"] = true }

local OVERVIEW = [[
help(x) explains a function, method, class, package or object, or a name:
  help(dl.conv2d)   help(dl.nn)   help(model)   help(x.reshape)   help("Adam")   help("dlr_conv2d")
Names and defaults are PyTorch's. Keyword arguments are a trailing table, as in x:sum({ dim = 1 }).
Dimensions, indices, labels and ranks count from 0.
help(dl) lists the functions, and help("Tensor") the methods. The packages are:]]

--- The types that a function takes and gives, or that a value has, but for those that everybody knows.
---@param entry dl.help.Entry
---@return dl.help.Entry[]
local function types_of(entry)
  local found, known = {}, require("dl.help.lua_names").by_name
  for name in (entry.kind == "value" and entry.text or table.concat(entry.usage, " ")):gmatch("dl%.[%w_.]*%w") do
    local other = known[name]
    while other and other.kind == "type" and other ~= entry and not found[other] do
      if entry.kind == "value" or not FAMILIAR[other.name] then found[#found + 1] = other end
      found[other], other = true, known[other.parent]
    end
  end
  return found
end

---@param entry dl.help.Entry
---@return string[] lines
local function explain_alone(entry)
  local lines = {}
  local function paragraph(text, more)
    if text and text ~= "" then lines[#lines + 1] = wrap(text, "  ", more) end
  end
  for _, usage in ipairs(entry.usage) do
    lines[#lines + 1] = entry.kind == "c" and usage or wrap(usage, "", "    ", "[^,]+,?")
  end
  lines[1] = lines[1] or entry.name
  local main = entry.same_as or entry
  if entry.value ~= main.value then paragraph("Writes the result into the tensor, and returns it.") end
  paragraph(main.text)
  paragraph(entry.context)
  if entry.twin then paragraph(("In Lua, %s: %s"):format(entry.twin.name, (entry.twin.same_as or entry.twin).text)) end
  for _, note in ipairs(main.notes) do
    paragraph(("- %s (%s)%s"):format(note.name, note.type, note.text == "" and "" or ": " .. note.text), "  ")
  end
  if main ~= entry then paragraph(("See %s."):format(main.name)) end
  if entry.also[1] then paragraph(("Also %s."):format(table.concat(entry.also, ", "))) end
  if entry.kind == "c" then paragraph(("From <dlrun/%s>."):format(entry.path)) end
  local names = {}
  for index, member in ipairs(main.members) do names[index] = member.name:match("[^.]*$") end
  local heading = main.kind == "package" and "Holds: " or "Methods: "
  if names[1] then paragraph(heading .. table.concat(names, ", "), "  ") end
  return lines
end

---@param entry dl.help.Entry
---@return string[] lines
local function explain(entry)
  local lines = explain_alone(entry)
  for _, other in ipairs(types_of(entry)) do lines[#lines + 1] = "\n" .. table.concat(explain_alone(other), "\n") end
  return lines
end

--- The entries that a name may mean: its own, or else those whose names end with it.
---@param name string
---@return dl.help.Entry[]
local function find_by_name(name)
  local known = require((name:find("^dlr_") or name:find("^DLR_")) and "dl.help.c_names" or "dl.help.lua_names").by_name
  name = name:gsub(":", "."):gsub("%(%)$", ""):gsub("^torch%.", "dl."):gsub("^dl%.nn%.functional%.", "dl.")
    :gsub("^F%.", "dl."):gsub("^x%.", "Tensor.")
  local found = { known[name] or known["dl." .. name] or known[name:match("[^.]*%.[^.]*$")] }
  if found[1] then return found end
  name = name:gsub("^dl%.", "")
  for _, full in ipairs(errors.names_in(known)) do
    local entry = known[full]
    if full:sub(-#name - 1) == "." .. name then found[#found + 1] = entry end
    for _, field in ipairs(entry.kind == "type" and entry.notes or {}) do
      if ("." .. full .. "." .. field.name):sub(-#name - 1) == "." .. name then found[#found + 1] = entry end
    end
  end
  return found
end

--- What to say of a name that is not there: PyTorch's counterpart, the nearest name, and those that hold it.
---@param name string
---@return string
local function suggest(name)
  local word, shorts, holders, full_of = name:match("[^.:]*$"), {}, {}, {}
  local counterpart = require("dl.counterparts")[word]
  if counterpart then return ("; %s."):format(counterpart) end
  local known = require(name:lower():find("^dlr_") and "dl.help.c_names" or "dl.help.lua_names").by_name
  for _, full in ipairs(errors.names_in(known)) do
    local short = full:match("[^.]*$")
    if not full_of[short] or known[full_of[short]].same_as then shorts[#shorts + 1], full_of[short] = short, full end
  end
  local nearest = #word > 1 and errors.nearest(word, shorts)
  holders[1] = full_of[nearest]
  for _, short in ipairs(#word > 1 and errors.names_in(full_of) or {}) do
    local holds = short ~= nearest and short:lower():find(word:lower(), 1, true)
    if holds and #holders < MAX_SUGGESTIONS then holders[#holders + 1] = full_of[short] end
  end
  return holders[1] and ("; did you mean %s?"):format(table.concat(holders, ", ")) or "; help() shows where to start."
end

--- The entry of a value, or of the nearest class that it belongs to.
---@param value any
---@return dl.help.Entry?
local function find_by_value(value)
  local names = require("dl.help.lua_names")
  if dl.is_tensor(value) then return names.by_name["dl.Tensor"] end
  for _ = 1, MAX_ANCESTORS do
    if type(value) ~= "table" and type(value) ~= "function" then return nil end
    if names.by_value[value] then return names.by_value[value] end
    value = type(value) == "table" and rawget(debug.getmetatable(value) or {}, "__index")
    for _, held in ipairs(type(value) == "function" and definitions.upvalues(value) or {}) do
      if type(held) == "table" and names.by_value[held] then return names.by_value[held] end
    end
  end
end

--- A function that is not in the reference, such as the user's own, by the comment above it.
---@param action function
---@return string[]
local function explain_other(action)
  comments.forget()
  local info = debug.getinfo(action, "S")
  if info.what == "C" then return { "A function in C, which has no help." } end
  local definition = definitions.of_function(action, "")
  local usage = ("%s(%s)"):format(definition.name or "function", table.concat(definition.forms[1], ", "))
  local lines = explain({ name = "", kind = "function", page = "", usage = { usage }, text = definition.comment.text,
    notes = {}, members = {}, also = {} })
  lines[#lines + 1] = ("  Defined at %s:%d."):format(info.short_src, info.linedefined)
  return lines
end

---@return string[]
local function overview()
  local lines = { OVERVIEW }
  for _, entry in ipairs(require("dl.help.lua_names").by_name.dl.members) do
    if entry.kind == "package" and not entry.same_as then
      local summary = entry.text:match("^(.-%.) %u") or entry.text
      lines[#lines + 1] = ("  %-16s"):format(entry.name) .. wrap(summary, (" "):rep(18)):sub(19)
    end
  end
  return lines
end

---@param subject any
---@return string[]
local function lines_for(subject)
  if type(subject) == "nil" then return overview() end
  if type(subject) ~= "string" then
    local entry = find_by_value(subject)
    if entry then return explain(entry) end
    if type(subject) == "function" then return explain_other(subject) end
    return { ("A %s, which has no help."):format(type(subject)) }
  end
  subject = printable(subject:sub(1, MAX_NAME_LENGTH))
  local found, names = find_by_name(subject), {}
  if not found[1] then return { wrap(("Nothing is called '%s'%s"):format(subject, suggest(subject)), "") } end
  if not found[2] then return explain(found[1]) end
  for index, entry in ipairs(found) do names[index] = entry.name end
  return { wrap(("'%s' is in several places: %s."):format(subject, table.concat(names, ", ")), "") }
end

---@param subject any? with none, it shows where to start
---@param show fun(text: string)? takes the text in place of print
return function(subject, show)
  if type(show) ~= "function" then show = print end
  show(table.concat(lines_for(subject), "\n"))
end
