--- Every public C name, read from the headers that lie beside the library.
local comments = require("dl.help.comments")
local lua_names = require("dl.help.lua_names")

local FOLDER = require("dl_build").library:gsub("lib/[^/]*$", "include/dlrun/")

--- A part of a header: a comment, and the declarations that follow it without a gap.
---@class dl.help.Block
---@field title string? it starts a section
---@field text string
---@field entries dl.help.Entry[]

---@class dl.help.Header
---@field name string
---@field blocks dl.help.Block[] the first says what the header is for

---@type dl.help.Header[], dl.help.Entry[], table<string, dl.help.Entry>
local headers, entries, by_name = {}, {}, {}

--- The lines from `first` up to the one that matches `ending`.
---@param lines string[]
---@param first integer
---@param ending string
---@return string
---@return integer last
local function through(lines, first, ending)
  local last = first
  while lines[last + 1] and not lines[last]:find(ending) do last = last + 1 end
  return table.concat(lines, "\n", first, last), last
end

---@param comment string
---@return dl.help.Block
local function block_of(comment)
  local text = comment:sub(4, -4):gsub("\n %*\n %* ", "\0"):gsub("\n %* *", " "):gsub(" ?Part of dlrun%.h%.", "")
  local title, rest = text:gsub("%z", "\n\n"):match("^%-%-%-%- (.-) %-%-%-%- ?(.*)")
  return { title = title, text = rest or text:gsub("%z", "\n\n"), entries = {} }
end

--- The last line of the declaration that starts at `first`, if one does.
---@param lines string[]
---@param first integer
---@return string? declaration
---@return integer last
local function declaration_at(lines, first)
  local line = lines[first]
  if line:find("^#define DLR_[%w_]+[ (].") and not line:find("^#define DLR_API") then
    return through(lines, first, "[^\\]$")
  elseif line:find("^DLR_API") or line:find("^typedef") or line:find("^enum") then
    return through(lines, first, line:find("{$") and "^}" or ";")
  end
  return nil, first
end

--- The Lua function that does what the C op `name` does, if it has that name.
---@param name string
---@return dl.help.Entry?
local function twin_of(name)
  for _, prefix in ipairs({ "dl.nn.init.", "dl.", "Tensor." }) do
    local twin = lua_names.by_name[prefix .. name:sub(5)]
    if twin and twin.usage[1] then return twin end
  end
end

---@param declaration string
---@param header dl.help.Header
---@return dl.help.Entry
local function add(declaration, header)
  local code = declaration:gsub("/%*.-%*/", "")
  local name = code:match("^#define ([%w_]+)") or code:match("^DLR_API.-([%w_]+)%(")
    or code:match("^enum.-(DLR_[%w_]+)") or code:match("^typedef[^{]-%(%*([%w_]+)%)") or code:match("([%w_]+);%s*$")
  local shown = declaration:gsub("^DLR_API ", ""):gsub(code:find("^DLR_API") and "\n        " or "\n", "\n")
  local entry = { name = name, kind = "c", page = "c", text = "", usage = { shown }, notes = {}, members = {},
    also = {}, path = header.name }
  entry.twin = code:find("^DLR_API dlr_tensor %*") and twin_of(name) or nil
  entries[#entries + 1], by_name[name] = entry, entry
  for constant in (code:find("enum") and code or ""):gmatch("DLR_[%w_]+") do by_name[constant] = entry end
  return entry
end

--- Gives each declaration its comment, then the paragraph just before its run of declarations, then its section's.
---@param name string
local function read_header(name)
  local lines, header = comments.lines(FOLDER .. name), { name = name, blocks = {} }
  local at, block, paragraph, section, is_first_of_section = 1, nil, "", "", nil
  headers[#headers + 1] = lines[2] and header or nil
  while lines[at] do
    local declaration, last = declaration_at(lines, at)
    if lines[at]:find("^/%*") then
      local comment
      comment, last = through(lines, at, "%*/")
      block = block_of(comment)
      table.insert(header.blocks, block)
    elseif declaration then
      if not block then
        block = { text = "", entries = {} }
        table.insert(header.blocks, block)
      end
      local entry = add(declaration, header)
      table.insert(block.entries, entry)
      entry.text, entry.context = block.text ~= "" and block.text or paragraph, section
      if entry.text == "" and is_first_of_section then entry.text, entry.context = section, nil end
      if block.text ~= "" and paragraph ~= "" then entry.context = (paragraph .. " " .. section):gsub(" $", "") end
    elseif block and not lines[at]:find("^#ifdef") and lines[at] ~= "#else" then
      section = block.title and block.text or section
      is_first_of_section = block.title and not block.entries[1]
      paragraph = not block.title and not block.entries[1] and #header.blocks > 1 and block.text or ""
      block = nil
    end
    at = last + 1
  end
  for _, line in ipairs(name == "dlrun.h" and lines or {}) do
    local part = line:match('^#include "dlrun/(.*)"')
    if part then read_header(part) end
  end
end

read_header("dlrun.h")

return { headers = headers, entries = entries, by_name = by_name }
