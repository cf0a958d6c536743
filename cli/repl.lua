-- The REPL: reads statements or expressions, over several lines if need be, and prints their values.
local failure = require("cli.failure")

local MAX_ITEMS = 20
local MAX_DEPTH = 3

--- Plain tables are spelled out, since shapes and tolist() results are tables.
---@param value any
---@param depth integer
---@return string
local function show(value, depth)
  if type(value) == "string" and depth > 0 then return ("%q"):format(value) end
  if type(value) ~= "table" or getmetatable(value) then return tostring(value) end
  if depth == MAX_DEPTH then return "{...}" end
  local items, keys = {}, {}
  for index, item in ipairs(value) do items[index] = index <= MAX_ITEMS + 1 and show(item, depth + 1) or "" end
  for key in pairs(value) do
    if not items[key] then keys[#keys + 1] = key end
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  for _, key in ipairs(keys) do
    if #items > MAX_ITEMS then break end
    local name = type(key) == "string" and key or "[" .. tostring(key) .. "]"
    items[#items + 1] = name .. " = " .. show(value[key], depth + 1)
  end
  if #items == 0 then return "{}" end
  return "{ " .. table.concat(items, ", ", 1, math.min(#items, MAX_ITEMS)) .. (#items > MAX_ITEMS and ", ... }" or " }")
end

---@param ... any
local function print_values(...)
  local texts = {}
  for index = 1, select("#", ...) do texts[index] = show((select(index, ...)), 0) end
  if #texts > 0 then print(table.concat(texts, "\t")) end
end

---@param problem string?
---@return boolean
local function is_unfinished(problem)
  return problem ~= nil and problem:find("'<eof>'$") ~= nil
end

--- Compiles an expression as an argument. A call is then no tail call, which would leave an error with no line to
--- point at. The closing bracket has to be on the expression's last line, and so before any comment there.
---@param source string
---@return function?
local function compile_argument(source)
  for length = #source, 1, -1 do
    if length == #source or source:sub(length + 1, length + 2) == "--" then
      local chunk = load("return select(1, " .. source:sub(1, length) .. ")", "=stdin", "t")
      if chunk then return chunk end
    end
  end
end

--- Whether `line` is `exit` or `quit`, with or without brackets, and the user has not given that name a meaning.
---@param line string
---@return boolean
local function asks_to_leave(line)
  local word = line:match("^%s*(%l+)%s*$") or line:match("^%s*(%l+)%s*%(%s*%)%s*$")
  return (word == "exit" or word == "quit") and rawget(_G, word) == nil
end

--- Compiles `source` as an expression, or else as statements.
---@param source string
---@return function? chunk
---@return string? problem
---@return boolean? unfinished whether more lines could complete it
local function compile(source)
  local expression, expression_problem = load("return " .. source, "=stdin", "t")
  if expression then return compile_argument(source) or expression end
  -- Each entry is a chunk of its own, so a local would be gone by the next prompt: make it a global.
  local statements, problem = load(source:match("^local%s+([%w_,%s]+=.*)$") or source, "=stdin", "t")
  if not statements and source:find("^local%s") then statements, problem = load(source, "=stdin", "t") end
  return statements, problem, is_unfinished(problem) or is_unfinished(expression_problem)
end

--- Reads one entry. Returns nothing at the end of the input.
---@param interactive boolean
---@return function? chunk
---@return string? problem
local function read_entry(interactive)
  local source, chunk, problem, unfinished
  repeat
    if interactive then io.stdout:write(source and ">> " or "> ") io.stdout:flush() end
    local line = io.stdin:read("*l")
    if not line or not source and asks_to_leave(line) then return nil, problem end
    source = source and source .. "\n" .. line or line
    chunk, problem, unfinished = compile(source)
  until chunk or not unfinished
  return chunk, problem
end

---@param host cli.Host
---@return integer status 1 if an entry failed and no person was there to see it
return function(host)
  if host.interactive then print(("dlrun %s. `dl` is defined; `exit` leaves."):format(require("dl_build").version)) end
  local failed = false
  while true do
    local chunk, problem = read_entry(host.interactive)
    if not chunk and not problem then break end
    local ok = failure.guard(host.modules, function()
      if not chunk then error(problem, 0) end
      if host.interactive then host.catch_interrupt(true) end
      print_values(chunk())
    end)
    if host.interactive then host.catch_interrupt(false) end
    failed = failed or not ok
  end
  if host.interactive then print() end
  return failed and not host.interactive and 1 or 0
end
