-- `./run tools/reference.lua` writes docs/reference/ from the comments and signatures that help() shows.
-- `--check` writes nothing. Either way it lists what is stale or has no text, and fails if anything is left.
local c_names = require("dl.help.c_names")
local comments = require("dl.help.comments")
local errors = require("dl.errors")
local lua_names = require("dl.help.lua_names")
local wrap = require("dl.help.wrap")

local FOLDER = arg[0]:gsub("tools/reference%.lua$", "docs/reference/")
local NOTICE = "<!-- Made by tools/reference.lua: edit the comments at the definitions, and run it. -->"

local INDEX = [[
# Reference

Every public name. In the REPL, `help(dl.conv2d)` or `help("dlr_conv2d")` shows the same text.

Unless an entry says otherwise, a Lua name means what it does in `torch` or `torch.nn.functional`. A function whose
parameters have types from this table takes any of them by name, in a trailing table. `?` marks what may be left out.

| Type | Takes |
| --- | --- |
| `tensor` | A tensor |
| `value` | A tensor, a number or a boolean |
| `int`, `number`, `bool`, `string` | A whole number, any number, `true` or `false`, text |
| `ints` | A whole number, or a list of them |
| `sizes` | The same, or the numbers spread out: `x:reshape(2, 3)` |
| `dtype`, `device` | A name, such as `"float32"` or `"cuda:0"` |
| `any` | What the entry says |

| Page | Covers |
| --- | --- |]]

---@param entry dl.help.Entry
---@return string
local function title_of(entry)
  return entry.usage[1] and entry.kind == "method" and entry.usage[1]:match("^[^(]*") or entry.name
end

---@param entry dl.help.Entry
---@return string
local function link(entry)
  return ("[`%s`](%s.md#%s)"):format(title_of(entry), entry.page, (entry.name:lower():gsub("[^%w_]", "")))
end

--- A comment's text as Markdown: pages become links, and what Markdown would take for markup stays text.
---@param text string
---@return string
local function markdown(text)
  return ((text .. "``"):gsub("(.-)(`.-`)", function(plain, code)
    plain = plain:gsub("[*<]", "\\%0"):gsub("%f[%w_]_", "\\_"):gsub("%]%(", "]\\(")
    return plain:gsub("docs/([%w-]+%.md)", "[%0](../%1)") .. code
  end):gsub("``$", ""))
end

---@param entry dl.help.Entry
---@param depth integer of its heading
---@param out string[] paragraphs
local function write_entry(entry, depth, out)
  out[#out + 1] = ("%s %s"):format(("#"):rep(depth), title_of(entry))
  local forms = {}
  for index, usage in ipairs(entry.usage) do forms[index] = wrap(usage, "", "    ", "[^,]+,?") end
  out[#out + 1] = forms[1] and "```text\n" .. table.concat(forms, "\n") .. "\n```"
  local main, notes = entry.same_as, {}
  if main then
    local form = main.value == entry.value and "The same as %s." or "%s, written into the tensor."
    out[#out + 1] = form:format(link(main))
    return
  end
  out[#out + 1] = markdown(entry.text)
  for index, note in ipairs(entry.notes) do
    local name = note.name == "returns" and "Returns"
      or ("`%s` (`%s`)%s"):format(note.name, note.type, note.text == "" and "" or ":")
    notes[index] = ("- %s %s"):format(name, markdown(note.text)):gsub(" $", "")
  end
  out[#out + 1] = notes[1] and table.concat(notes, "\n")
  if entry.also[1] then out[#out + 1] = ("Also `%s`."):format(table.concat(entry.also, "`, `")) end
  for _, member in ipairs(entry.members) do
    if member.page == entry.page then write_entry(member, depth + 1, out) end
  end
end

--- The functions of dl itself, in sections by the files that define them.
---@param root dl.help.Entry
---@param out string[]
local function write_root(root, out)
  local sections = {}
  for _, entry in ipairs(root.members) do
    if entry.page == root.page then
      local title = comments.title((entry.same_as or entry).path or ""):gsub("^dl%.[%w_]+$", "")
      title = title == "" and "Tools" or title
      sections[title] = sections[title] or {}
      table.insert(sections[title], entry)
    end
  end
  out[#out + 1] = "# dl\n\n" .. markdown(root.text)
  for _, title in ipairs(errors.names_in(sections)) do
    out[#out + 1] = "## " .. title
    for _, entry in ipairs(sections[title]) do write_entry(entry, 3, out) end
  end
end

---@param out string[]
local function write_c(out)
  out[#out + 1] = "# The C interface"
  for _, header in ipairs(c_names.headers) do
    out[#out + 1] = "## dlrun/" .. header.name
    for _, block in ipairs(header.blocks) do
      local declarations, twins = {}, {}
      for index, entry in ipairs(block.entries) do
        declarations[index] = entry.usage[1]
        if entry.twin then twins[#twins + 1] = link(entry.twin) end
      end
      out[#out + 1] = block.title and "### " .. block.title
      out[#out + 1] = declarations[1] and "```c\n" .. table.concat(declarations, "\n") .. "\n```"
      out[#out + 1] = block.text ~= "" and markdown(block.text) or nil
      out[#out + 1] = twins[1] and "As " .. table.concat(twins, ", ") .. " in Lua."
    end
  end
end

---@return table<string, string> texts by file name
local function make_pages()
  local pages, rows = { c = { NOTICE } }, {}
  for _, entry in ipairs(lua_names.entries) do
    local is_first = not pages[entry.page]
    if is_first then
      pages[entry.page] = { NOTICE }
      rows[#rows + 1] = ("| [`%s`](%s.md) | %s |"):format(entry.name, entry.page,
        markdown(entry.text:match("^(.-)%. ") or entry.text:match("^(.-)%.?$")))
    end
    if entry.name == "dl" then
      write_root(entry, pages.dl)
    elseif is_first or not entry.owner then
      write_entry(entry, is_first and 1 or 2, pages[entry.page])
    end
  end
  write_c(pages.c)
  rows[#rows + 1] = "| [C](c.md) | `dlrun/dlrun.h` and its parts |"
  pages.README = { NOTICE, INDEX .. "\n" .. table.concat(rows, "\n") }
  local texts = {}
  for name, paragraphs in pairs(pages) do texts[name .. ".md"] = table.concat(paragraphs, "\n\n") .. "\n" end
  return texts
end

local problems = {}
for _, list in ipairs({ lua_names.entries, c_names.entries }) do
  for _, entry in ipairs(list) do
    local has_remark = entry.kind == "c" and entry.usage[1]:find("%*/$")
    if entry.text == "" and not (entry.same_as or entry.twin or has_remark) then
      problems[#problems + 1] = entry.name .. " has no text: write a comment at its definition"
    end
  end
end
for _, name in ipairs(errors.names_in(lua_names.texts)) do
  if not lua_names.by_name[name] then
    problems[#problems + 1] = ("%s describes %s, which is no public name"):format(lua_names.texts[name].path, name)
  end
end

local io = require("dl.io")
local pages, writes = make_pages(), arg[1] ~= "--check"
if writes then io.make_directories(FOLDER) end
for _, name in ipairs(io.list_directory(FOLDER)) do pages[name] = pages[name] or "" end
for _, name in ipairs(errors.names_in(pages)) do
  local path = FOLDER .. name
  if not io.kind(path) or io.read_text(path) ~= pages[name] then
    if not writes then
      problems[#problems + 1] = path .. " is stale: ./run tools/reference.lua writes it"
    elseif pages[name] == "" then
      io.remove(path)
    else
      io.write_text(path, pages[name])
    end
  end
end

for _, problem in ipairs(problems) do print(problem) end
os.exit(problems[1] and 1 or 0)
