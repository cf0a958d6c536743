-- Completes names, and paths in strings. It only looks into tables: none of the user's code runs.
--
-- A metatable whose __index is a function of dlrun's own may list in `__members` the names that it serves.
local is_tensor = require("cli.repl.display").is_tensor
local tokens = require("cli.repl.tokens")

local completion = {}

---@class cli.repl.Completions
---@field word string the end of the text, with which every choice starts
---@field choices string[] sorted

local MAX_ANCESTORS = 50

--- The tables in which a member of `value` is looked up, in order, and the metatable at which that trail ends.
---@param value any
---@return table[]
---@return table?
local function sources_of(value)
  if is_tensor(value) then return { require("dl.tensor") }, require("dl.ops.operators") end
  local dl = package.loaded["dl.namespace"]
  if type(dl) == "table" and rawequal(value, rawget(dl, "world")) then require("dl.groups") end
  local sources, meta = {}, nil
  for _ = 1, MAX_ANCESTORS do
    if type(value) == "table" then sources[#sources + 1] = value end
    meta = debug.getmetatable(value)
    value = meta and rawget(meta, "__index")
    if type(value) ~= "table" then break end
  end
  return sources, meta
end

--- The names that `meta` serves by a function.
---@param meta table?
---@param modules string
---@return string[]
local function served_by(meta, modules)
  local index = meta and rawget(meta, "__index")
  local source = type(index) == "function" and debug.getinfo(index, "S").source or ""
  return source:find("@" .. modules .. "/", 1, true) == 1 and rawget(assert(meta), "__members") or {}
end

---@param value any
---@param key any
---@param modules string
---@return any
local function member(value, key, modules)
  local sources, meta = sources_of(value)
  for _, source in ipairs(sources) do
    if type(rawget(source, key)) ~= "nil" then return rawget(source, key) end
  end
  for _, name in ipairs(served_by(meta, modules)) do
    if name == key then return value[key] end
  end
end

--- The keys of a path such as `model.layers[1]` that ends with the token `last`, or nil if that ends something else.
---@param list cli.repl.Token[]
---@param last integer
---@return any[]?
local function path_to(list, last)
  local keys = {}
  local function kind(back) return list[last - back] and list[last - back].kind end
  while true do
    if kind(0) == "name" then
      table.insert(keys, 1, list[last].text)
      if kind(1) ~= "." then return kind(1) ~= ":" and keys or nil end
      last = last - 2
    elseif kind(0) == "]" and kind(2) == "[" and (kind(1) == "number" or kind(1) == "string") then
      table.insert(keys, 1, tonumber(list[last - 1].text) or list[last - 1].text:sub(2, -2))
      last = last - 3
    else
      return nil
    end
  end
end

--- The value of the path that ends with the token `last`.
---@param list cli.repl.Token[]
---@param last integer
---@param variables table<string, cli.repl.Variable>
---@param modules string
---@return any
local function value_at(list, last, variables, modules)
  local keys = path_to(list, last)
  if not keys then
    -- The best guess at what a call returns.
    local is_call = list[last] and list[last].kind == ")" and list[last + 1] and list[last + 1].kind == ":"
    return is_call and package.loaded["dl.tensor"] or nil
  end
  local value
  if variables[keys[1]] then value = variables[keys[1]].get() else value = member(_G, keys[1], modules) end
  for index = 2, #keys do value = member(value, keys[index], modules) end
  return value
end

---@param list cli.repl.Token[]
---@param last integer a "." or a ":"
---@param variables table<string, cli.repl.Variable>
---@param modules string
---@return string[]
local function members_at(list, last, variables, modules)
  local value, wants_methods, names = value_at(list, last - 1, variables, modules), list[last].kind == ":", {}
  local sources, meta = sources_of(value)
  for _, source in ipairs(sources) do
    for name, found in next, source do
      if not wants_methods or type(found) == "function" then names[#names + 1] = name end
    end
  end
  for _, name in ipairs(served_by(meta, modules)) do
    if not wants_methods or not is_tensor(value) and type(value[name]) == "function" then names[#names + 1] = name end
  end
  return names
end

---@param variables table<string, cli.repl.Variable>
---@param modules string
---@return string[]
local function visible_names(variables, modules)
  local names = { unpack(served_by(debug.getmetatable(_G), modules)) }
  for _, source in ipairs({ variables, _G, tokens.KEYWORDS }) do
    for name in next, source do names[#names + 1] = name end
  end
  return names
end

--- Those of `names` that start with `word`. Names that start with `hidden` show only if the word does.
---@param names any[]
---@param word string
---@param form string a pattern for the names that could be typed here
---@param hidden string
---@return cli.repl.Completions
local function choose(names, word, form, hidden)
  local choices, seen = {}, {}
  for _, name in ipairs(names) do
    local fits = type(name) == "string" and name:sub(1, #word) == word and name:find(form)
    if fits and not seen[name] and (word ~= "" or name:sub(1, 1) ~= hidden) then
      choices[#choices + 1], seen[name] = name, true
    end
  end
  table.sort(choices)
  return { word = word, choices = choices }
end

---@param path string
---@return cli.repl.Completions
local function find_files(path)
  local files, folder, word = require("dl").io, path:match("^(.-)([^/]*)$")
  local found = choose(files.list_directory(folder == "" and "." or folder), word, "^[^%c\\'\"]+$", ".")
  if #found.choices == 1 and files.kind(folder .. found.choices[1]) == "directory" then
    found.choices[1] = found.choices[1] .. "/"
  end
  return found
end

--- It may raise, as for a folder that does not exist.
---@param text string up to the cursor
---@param variables table<string, cli.repl.Variable>
---@param modules string the folder of dlrun's own Lua
---@return cli.repl.Completions
function completion.find(text, variables, modules)
  local list = tokens.read(text)
  if list[1] and list[#list].kind == "unclosed" then return find_files(list[#list].text:sub(2)) end
  local word = text:reverse():match("^[%w_]*"):reverse()
  local last = word == "" and #list or #list - 1
  local follows_value = last > 1 and (list[last].kind == "." or list[last].kind == ":")
  local names = follows_value and members_at(list, last, variables, modules) or visible_names(variables, modules)
  return choose(names, word, "^[%a_][%w_]*$", "_")
end

--- The value of the path or the method that `text` ends with.
---@param text string
---@param variables table<string, cli.repl.Variable>
---@param modules string
---@return any
function completion.look_up(text, variables, modules)
  local list = tokens.read(text)
  if #list < 3 or list[#list - 1].kind ~= ":" then return value_at(list, #list, variables, modules) end
  return member(value_at(list, #list - 2, variables, modules), list[#list].text, modules)
end

return completion
