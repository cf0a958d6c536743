-- Just enough reading of Lua to find the statements at a chunk's top level. LuaJIT judges whether the source is valid.
local tokens = {}

tokens.KEYWORDS = {}
for word in ([[and break do else elseif end false for function goto if in local nil not or repeat return then true
               until while]]):gmatch("%a+") do
  tokens.KEYWORDS[word] = true
end

local NESTING = { ["("] = 1, ["["] = 1, ["{"] = 1, ["do"] = 1, ["function"] = 1, ["if"] = 1, ["repeat"] = 1,
  [")"] = -1, ["]"] = -1, ["}"] = -1, ["end"] = -1, ["until"] = -1 }

local ENDS_VALUE = { name = true, number = true, string = true, [")"] = true, ["]"] = true, ["}"] = true,
  ["..."] = true, ["end"] = true, ["nil"] = true, ["true"] = true, ["false"] = true }

---@class cli.repl.Token
---@field kind string "name", "number", "string", "unclosed" for a quote that its line does not close, or else its text
---@field text string
---@field first integer
---@field last integer

--- Where the long string or comment that may open at `at` ends.
---@param source string
---@param at integer
---@return integer?
local function long_bracket_end(source, at)
  local level = source:match("^%[(=*)%[", at)
  return level and (select(2, source:find("]" .. level .. "]", at + 2, true)) or #source)
end

---@param source string
---@param at integer of a quote
---@return string kind
---@return integer last
local function read_quoted(source, at)
  local quote = source:sub(at, at)
  while true do
    local stop, _, found = source:find("([\\\r\n" .. quote .. "])", at + 1)
    if found == quote then return "string", assert(stop) end
    if found ~= "\\" then return "unclosed", stop or #source end
    at = (source:match("^z%s*()", stop + 1) or source:match("^\r\n()", stop + 1) or stop + 2) - 1
    if at >= #source then return "string", #source end
  end
end

---@param source string
---@param at integer of something other than space
---@return string? kind nil for a comment
---@return integer last
local function read_token(source, at)
  if source:find("^%-%-", at) then
    return nil, long_bracket_end(source, at + 2) or source:find("[\r\n]", at) or #source
  end
  if source:find("^['\"]", at) then return read_quoted(source, at) end
  local last = long_bracket_end(source, at)
  if last then return "string", last end
  local number = source:match("^%.?%d[%w.]*", at)
  if number then return "number", at + #number - 1 end
  local word = source:match("^[%w_\128-\255]+", at)
  if word then return tokens.KEYWORDS[word] and word or "name", at + #word - 1 end
  local sign = source:match("^%.%.?%.?", at) or source:match("^::", at) or source:sub(at, at)
  return sign, at + #sign - 1
end

---@param source string
---@return cli.repl.Token[]
function tokens.read(source)
  local list, at = {}, source:find("%S")
  while at do
    local kind, last = read_token(source, at)
    if kind then list[#list + 1] = { kind = kind, text = source:sub(at, last), first = at, last = last } end
    at = source:find("%S", last + 1)
  end
  return list
end

--- Whether nothing that goes on with `before` can begin with `token`.
---@param before cli.repl.Token
---@param token cli.repl.Token
---@return boolean
local function starts_anew(before, token)
  local kind = token.kind
  if before.kind == ";" then return true end
  if not ENDS_VALUE[before.kind] or kind == "and" or kind == "or" then return false end
  return kind == "name" or kind == "number" or kind == "::" or kind == "#" or tokens.KEYWORDS[kind] == true
end

--- The statements of the top level, as ranges of tokens. The heading of a loop may count as several.
---@param list cli.repl.Token[]
---@return { first: integer, last: integer }[]
function tokens.statements(list)
  local statements, depth = {}, 0
  for index, token in ipairs(list) do
    if index == 1 or depth == 0 and (token.kind == "local" or starts_anew(list[index - 1], token)) then
      statements[#statements + 1] = { first = index }
    end
    statements[#statements].last = index
    depth = depth + (NESTING[token.kind] or 0)
  end
  return statements
end

return tokens
