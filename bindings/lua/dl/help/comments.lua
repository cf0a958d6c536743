--- Reads the `---` comments of Lua files: the one above a definition, the types, and those that name their subjects.
---
--- A definition in a loop has no line of its own to put a comment above. Its text is a paragraph that starts with its
--- full name and a colon. Several names, with commas between them, may share a paragraph.
local comments = {}

--- A parameter, a result or a field.
---@class dl.help.Note
---@field name string
---@field type string
---@field text string

---@class dl.help.Comment
---@field text string
---@field params dl.help.Note[]
---@field returns dl.help.Note[]
---@field fields dl.help.Note[]
---@field types string all that its annotations hold, to find the types that it mentions
---@field is_private boolean?

---@type table<string, string[]>
local files = {}

--- The lines of a file; none if it cannot be read.
---@param path string
---@return string[]
function comments.lines(path)
  if not files[path] then
    local file, lines = io.open(path), {}
    local text = file and file:read("*a") or ""
    if file then file:close() end
    for line in text:gmatch("([^\n]*)\n?") do lines[#lines + 1] = line:match("^(.-)\r?$") end
    files[path] = lines
  end
  return files[path]
end

--- For files that may have been edited since they were read.
function comments.forget() files = {} end

--- Splits an annotation's rest into a type, which may hold spaces, and what follows it.
---@param text string
---@return string type
---@return string rest
local function split_type(text)
  local depth = 0
  for at = 1, #text do
    local letter = text:sub(at, at)
    depth = depth + (letter:find("[({<[]") and 1 or letter:find("[]>})]") and -1 or 0)
    if letter == " " and depth == 0 and not text:sub(at - 1, at - 1):find("[:,]") then
      return text:sub(1, at - 1), text:sub(at + 1)
    end
  end
  return text, ""
end

---@param comment dl.help.Comment
---@param tag string
---@param rest string
local function annotate(comment, tag, rest)
  if tag == "private" or tag == "package" then
    comment.is_private = true
  elseif tag == "type" then
    comment.types = comment.types .. " " .. rest
  elseif tag == "return" then
    local kind, text = split_type(rest)
    table.insert(comment.returns, { name = text:match("^%S*"), type = kind, text = text:match("^%S* ?(.*)") })
    comment.types = comment.types .. " " .. kind
  elseif (tag == "param" or tag == "field") and not rest:find("^private ") and not rest:find("^package ") then
    local name, mark, tail = rest:match("^([^%s?]*)(%??) ?(.*)")
    local kind, text = split_type(tail)
    table.insert(tag == "param" and comment.params or comment.fields, { name = name, type = kind .. mark, text = text })
    if tag == "param" then comment.types = comment.types .. " " .. kind end
  end
end

--- The names that a paragraph starts with, if it does, and its text.
---@param paragraph string
---@return string[]?
---@return string
local function subjects(paragraph)
  local list, text = paragraph:match("^([%w_., ]+): (.*)")
  local names = {}
  for name in ((list or "") .. ", "):gmatch("(.-), ") do
    if not name:find("^dl%.[%w_.]+$") and not name:find("^%u%w*%.[%w_]+$") then return nil, paragraph end
    names[#names + 1] = name
  end
  return names, text
end

--- The block of comments that starts at line `first`: its paragraphs, its annotations and its last line.
---@param lines string[]
---@param first integer
---@return string[] paragraphs
---@return dl.help.Comment
---@return integer last
local function read_block(lines, first)
  local paragraphs, comment = {}, { text = "", params = {}, returns = {}, fields = {}, types = "" }
  local last = first - 1
  while (lines[last + 1] or ""):find("^%s*%-%-%-") do
    last = last + 1
    local text, earlier = lines[last]:match("^%s*%-%-%- ?(.*)"), paragraphs[#paragraphs]
    local tag, rest = text:match("^@(%a+) ?(.*)")
    if tag then
      annotate(comment, tag, rest)
    elseif not earlier or earlier:find("%.$") and (subjects(text) or subjects(text .. " dl.more: ")) then
      paragraphs[#paragraphs + 1] = text
    elseif text ~= "" then
      paragraphs[#paragraphs] = earlier .. " " .. text
    end
  end
  if paragraphs[1] and not subjects(paragraphs[1]) then comment.text = paragraphs[1] end
  return paragraphs, comment, last
end

--- The comment that ends just above `line`. It is empty if there is none.
---@param path string
---@param line integer
---@return dl.help.Comment
function comments.above(path, line)
  local lines = comments.lines(path)
  while (lines[line - 1] or ""):find("^%s*%-%-%-") do line = line - 1 end
  return (select(2, read_block(lines, line)))
end

--- What a file says of itself in its first line, up to the end of the sentence.
---@param path string
---@return string
function comments.title(path)
  local line = (comments.lines(path)[1] or ""):match("^%-%-%-? (.*)") or ""
  return line:match("^(.-)[.:] ") or line:match("^(.-)%.?$")
end

---@class dl.help.Type
---@field name string
---@field parent string?
---@field alias string? what it stands for
---@field comment dl.help.Comment
---@field variable string? the local that holds its methods
---@field path string
---@field line integer

--- Adds a file's paragraphs with subjects to `texts`, and its classes and aliases to `types`.
---@param path string
---@param texts table<string, { text: string, path: string }>
---@param types table<string, dl.help.Type>
function comments.collect(path, texts, types)
  local lines, first = comments.lines(path), 1
  while lines[first] do
    local paragraphs, comment, last = {}, nil, first
    if lines[first]:find("^%s*%-%-%-") then paragraphs, comment, last = read_block(lines, first) end
    for _, paragraph in ipairs(paragraphs) do
      local names, text = subjects(paragraph)
      for _, name in ipairs(names or {}) do texts[name] = { text = text, path = path } end
    end
    for line = first, last do
      local tag, name, rest = lines[line]:match("^%-%-%-@(%a+) ([%w_.]+)(.*)")
      if comment and (tag == "class" or tag == "alias") then
        local parent = rest:match("^: ([%w_.]+)")
        local remark = tag == "class" and rest:gsub("^: [%w_.]+", ""):match("^ (.*)")
        if remark and comment.text == "" then comment.text = remark:gsub("^%l", string.upper) .. "." end
        types[name] = { name = name, parent = parent, alias = tag == "alias" and rest:sub(2) or nil, comment = comment,
          variable = (lines[last + 1] or ""):match("^local (%u%w*) ="), path = path, line = line }
      end
    end
    first = last + 1
  end
end

return comments
