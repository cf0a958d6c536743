-- Compiles what is typed. A top-level `local` stays a true local; a call after it lends a getter and a setter to the
-- session. Nothing that is added holds a line end, so errors keep their line numbers.
local tokens = require("cli.repl.tokens")

local chunks = {}

--- The global table whose functions the additions call: declare(name, get, set), and pass(...), which returns its
--- arguments.
chunks.HELPERS = "__repl"

local OPENING = ("local %s = %s; "):format(chunks.HELPERS, chunks.HELPERS)
local DECLARATION = " " .. chunks.HELPERS .. '.declare("@", function() return @ end, function(__new) @ = __new end);'

--- The calls that follow a statement.
---@param list cli.repl.Token[]
---@param first integer
---@return string
local function declarations(list, first)
  if list[first].kind ~= "local" then return "" end
  local calls, at = {}, list[first + 1].kind == "function" and first + 2 or first + 1
  repeat
    calls[#calls + 1] = DECLARATION:gsub("@", list[at].text)
    at = at + 2
  until not list[at - 1] or list[at - 1].kind ~= ","
  return table.concat(calls)
end

---@param source string
---@param list cli.repl.Token[]
---@param answer integer? the token from which on the source is an expression, whose values are returned
---@return string
local function rewrite(source, list, answer)
  local pieces, used = { OPENING }, 0
  for _, statement in ipairs(tokens.statements(list)) do
    if answer and statement.first >= answer then break end
    local last = list[statement.last].last
    pieces[#pieces + 1] = source:sub(used + 1, last) .. declarations(list, statement.first)
    used = last
  end
  -- As an argument a call is no tail call, which would leave an error with no line to point at.
  if answer then
    local final = list[list[#list].kind == ";" and #list - 1 or #list]
    pieces[#pieces + 1] = (" return %s.pass(%s)"):format(chunks.HELPERS, source:sub(used + 1, final.last))
  end
  return table.concat(pieces)
end

---@param problem string?
---@return boolean
local function wants_more(problem) return problem ~= nil and problem:find("near '<eof>'$") ~= nil end

--- Where the expression that ends an entry begins, if one does.
---@param source string
---@param list cli.repl.Token[]
---@param name string
---@return integer? token
---@return boolean unfinished whether more lines could make one
local function find_answer(source, list, name)
  local statements, unfinished = tokens.statements(list), false
  for _, statement in ipairs({ statements[1], statements[#statements] }) do
    local at = list[statement.first].first
    if statement.first == 1 or load(source:sub(1, at - 1) .. " do end", name, "t") then
      local chunk, problem = load("return " .. source:sub(at), name, "t")
      if chunk and list[statement.first].kind ~= ";" then return statement.first, false end
      unfinished = unfinished or wants_more(problem)
    end
  end
  return nil, unfinished
end

---@param source string
---@return string
local function without_heading(source) return (source:gsub("^\239\187\191", ""):gsub("^#![^\r\n]*", "")) end

---@class cli.repl.Chunk
---@field run function? nil if the source is not valid
---@field problem string?
---@field unfinished boolean? whether more lines could make it valid
---@field names table<string, boolean> all that it mentions

--- An entry returns the values of the expression that it ends with, if it does. A script is statements only.
---@param source string
---@param name string as for load()
---@param is_script boolean?
---@return cli.repl.Chunk
function chunks.compile(source, name, is_script)
  source = without_heading(source)
  local list, names = tokens.read(source), {}
  local plain, problem = load(source, name, "t")
  for _, token in ipairs(list) do
    if token.kind == "unclosed" then return { problem = problem, names = names } end
    if token.kind == "name" then names[token.text] = true end
  end
  local answer, unfinished
  if not is_script then answer, unfinished = find_answer(source, list, name) end
  if not answer and not plain then
    return { problem = problem, unfinished = unfinished or wants_more(problem), names = names }
  end
  -- A chunk at Lua's limit of locals has no room for the additions.
  local chunk, excess = load(rewrite(source, list, answer), name, "t")
  return { run = chunk or plain, problem = excess, names = names }
end

---@param source string
---@return boolean
function chunks.is_unfinished(source)
  -- A long entry is asked about at each line. Mostly LuaJIT's message settles it, and far sooner.
  local problem = select(2, load(source, "=stdin", "t")) or ""
  if problem:find("unexpected symbol near '<eof>'$") or problem:find("%) near '<eof>'$") then return true end
  return chunks.compile(source, "=stdin").unfinished == true
end

return chunks
