-- What to write in Lua, for those slips of a Python programmer about which LuaJIT says little.
local habits = {}

local MAX_LINE = 500 -- some patterns take quadratic time

local LIST = "a list takes braces, as in { 1, 2 }"
local IMPORT = 'Lua has no import: write local dl = require("dl")'
local BLOCK = "a block is `if ... then ... end` or `for i = 0, n - 1 do ... end`, with no colon"
local INDEX = "for x[:, 1:3] write x:slice(1, 1, 3), and for x[:, 0] write x:select(1, 0)"

--- Patterns for the line of a syntax error, without its strings and comment. The first that matches counts.
local SYNTAX = {
  { "^%s*import%s+%a", IMPORT },
  { "^%s*from%s+[%w_.]+%s+import%s", IMPORT },
  { "^%s*def%s+[%w_]+%s*%(", "write function NAME(...) ... end" },
  { "%f[%w_]lambda%s[%w_, ]*:", "write function(x) return ... end" },
  { "^%s*class%s+%a", 'write local Net = dl.nn.module("Net"), and then function Net:init() ... end' },
  { "^%s*with%s.*no_grad", "write dl.no_grad(function() ... end)" },
  { "^%s*elif%s", "write elseif ... then" },
  { "^%s*for%s.*:%s*$", BLOCK },
  { "^%s*if%s.*:%s*$", BLOCK },
  { "^%s*#%s", "a comment starts with --" },
  { "^%s*%?%a", "help(NAME) explains a name" },
  { "[%w_]%?%s*$", "help(NAME) explains a name" },
  { "!=", "write ~= for !=, and a:ne(b) for tensors" },
  { "[%w_%])]%s*[-+*/]=", "Lua has no +=: write x = x + 1" },
  { "%*%*", "write ^ for **" },
  { "[%w_%])]%s*@%s*[%a_(]", "write a:matmul(b) for a @ b" },
  { "[%w_%])]%[%s*[-%d]*:", INDEX },
  { "[%w_%])]%[[^%[%]()]*,%s*[-%d]*:", INDEX },
  { "%([^(){}]-[%w_]%s*=[^=]", "keywords go in a table, as in x:sum({ dim = 1 })", unless = "function" },
  { "%(%s*%[[^%[=]", LIST },
  { "=%s*%[[^%[=]", LIST },
  { "%(%s*%[%[[-%d]", LIST },
}

--- For names that were called or indexed, and are nil.
local GLOBALS = {
  torch = 'PyTorch\'s names are in dl: local dl = require("dl")',
  F = 'the functions of torch.nn.functional are in dl: local dl = require("dl")',
  nn = "write dl.nn, or first local nn = dl.nn",
  len = "write #list, or x:size(0) for a tensor",
  range = "write for i = 0, n - 1 do ... end",
  enumerate = "write for index, value in ipairs(list) do ... end",
  super = "a module's init needs no call of super",
}

---@param line string
---@return string?
local function remedy_for(line)
  if #line > MAX_LINE then return nil end
  line = line:gsub('"[^"]*"', "_"):gsub("'[^']*'", "_"):gsub("%-%-.*", "")
  for _, rule in ipairs(SYNTAX) do
    if line:find(rule[1]) and not (rule.unless and line:find(rule.unless)) then return rule[2] end
  end
end

--- Adds the remedy to a syntax error, if its line looks like Python.
---@param problem string from load()
---@param source string
---@return string
function habits.explain_syntax(problem, source)
  local left = tonumber(problem:match(":(%d+): ")) or 0
  for line in source:gmatch("([^\n]*)\n?") do
    left = left - 1
    if left < 0 then break end
    local remedy = left <= 2 and remedy_for(line)
    -- Lua reads a block's colon and the next line as a call of a method, and fails only after that.
    if remedy and (left == 0 or remedy == BLOCK) then return problem .. "; " .. remedy end
  end
  return problem
end

--- Adds the remedy to an error about one of Python's names.
---@param message string
---@return string
function habits.explain_error(message)
  local remedy = GLOBALS[message:sub(-100):match("attempt to %a+ global '(%w+)' %(a nil value%)$") or ""]
  return remedy and message .. "; " .. remedy or message
end

return habits
