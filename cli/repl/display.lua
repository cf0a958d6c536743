-- Values as text for people. It shows no addresses, so that equal values on several ranks read alike.
local tokens = require("cli.repl.tokens")

local display = {}

local MAX_LISTED, MAX_NAMED, MAX_DEPTH, MAX_STRING, MAX_ITEMS = 20, 100, 3, 200, 2000
local DL_FOLDER = debug.getinfo(1, "S").source:gsub("cli/repl/display%.lua$", "dl/")

--- It does not load dl.
---@param value any
---@return boolean
function display.is_tensor(value)
  local native = package.loaded["dl.native"]
  return type(native) == "table" and native.is_tensor(value)
end

---@param text string
---@return string
local function quoted(text)
  local shown = ("%q"):format(text:sub(1, MAX_STRING)):gsub("\\\n", "\\n")
  return #text > MAX_STRING and ("%s... (%d bytes)"):format(shown, #text) or shown
end

---@param action function
---@param is_inner boolean
---@return string
local function function_text(action, is_inner)
  local info, names = debug.getinfo(action, "Su"), {}
  if is_inner or info.what == "C" then return "function" end
  if info.source == "=dl" or info.source:find(DL_FOLDER, 1, true) == 1 then return "function of dl; see help(_)" end
  for index = 1, info.nparams do names[index] = debug.getlocal(action, index) or "?" end
  if info.isvararg then names[#names + 1] = "..." end
  return ("function(%s) at %s:%d"):format(table.concat(names, ", "), info.short_src, info.linedefined)
end

--- A value that has a text of its own. Inside a table it gets one line.
---@param value any
---@param is_inner boolean
---@return string
local function own_text(value, is_inner)
  local text = tostring(value)
  if type(text) ~= "string" then error("a __tostring function must return a string", 0) end
  if not is_inner or not text:find("\n") then return text end
  if not display.is_tensor(value) then return text:match("^[^\n]*") .. "..." .. text:match("[)}%]]?$") end
  local dtype = value:dtype() == "float32" and "" or (', dtype = "%s"'):format(value:dtype())
  return ("tensor(shape = %s%s)"):format(tostring(value:shape()), dtype)
end

local KEY_ORDER = { number = 1, string = 2 }

---@param a any
---@param b any
---@return boolean
local function key_precedes(a, b)
  if type(a) ~= type(b) or not KEY_ORDER[type(a)] then return (KEY_ORDER[type(a)] or 3) < (KEY_ORDER[type(b)] or 3) end
  return a < b
end

--- On one line if they fit; else a list's are filled into lines, and other items get a line each.
---@param items string[]
---@param room integer
---@param fills boolean
---@return string
local function arrange(items, room, fills)
  if #items == 0 then return "{}" end
  local flat = "{ " .. table.concat(items, ", ") .. " }"
  if #flat <= room and not flat:find("\n") then return flat end
  local lines = {}
  for _, item in ipairs(items) do
    local joined = fills and lines[1] and lines[#lines] .. " " .. item .. ","
    if joined and #joined + 2 <= room and not joined:find("\n") then
      lines[#lines] = joined
    else
      lines[#lines + 1] = item .. ","
    end
  end
  return "{\n  " .. table.concat(lines, "\n"):gsub("\n", "\n  ") .. "\n}"
end

---@param value any
---@param depth integer
---@param view { width: integer, items_left: integer }
---@return string
local function show(value, depth, view)
  if type(value) == "string" then return depth > 0 and quoted(value) or value end
  if type(value) == "function" then return function_text(value, depth > 0) end
  local meta = debug.getmetatable(value)
  if type(value) ~= "table" or meta and rawget(meta, "__tostring") then return own_text(value, depth > 0) end
  local is_inner_class = depth > 0 and meta and rawget(meta, "__call")
  if depth == MAX_DEPTH or is_inner_class or view.items_left <= 0 then return next(value) == nil and "{}" or "{...}" end
  local items, keys, length = {}, {}, 0
  while type(rawget(value, length + 1)) ~= "nil" do length = length + 1 end
  for key in next, value do
    if type(key) ~= "number" or key % 1 ~= 0 or key < 1 or key > length then keys[#keys + 1] = key end
  end
  table.sort(keys, key_precedes)
  view.items_left = view.items_left - math.min(length, MAX_LISTED) - math.min(#keys, MAX_NAMED)
  for index = 1, math.min(length, MAX_LISTED) do items[index] = show(rawget(value, index), depth + 1, view) end
  if length > MAX_LISTED then items[#items + 1] = ("... %d more"):format(length - MAX_LISTED) end
  for index = 1, math.min(#keys, MAX_NAMED) do
    local key = keys[index]
    local is_name = type(key) == "string" and key:find("^[%a_][%w_]*$") and not tokens.KEYWORDS[key]
    local label = is_name and key or "[" .. show(key, MAX_DEPTH, view) .. "]"
    items[#items + 1] = label .. " = " .. show(rawget(value, key), depth + 1, view)
  end
  if #keys > MAX_NAMED then items[#items + 1] = ("... %d more"):format(#keys - MAX_NAMED) end
  return arrange(items, view.width - 2 * depth, #keys == 0)
end

--- Values side by side, or below each other if one takes several lines. Tables are spelled out, within limits.
---@param width integer? of a line; 100 by default
---@param ... any
---@return string
function display.values(width, ...)
  local values, texts, separator = { ... }, {}, "\t"
  for index = 1, select("#", ...) do
    texts[index] = show(values[index], 0, { width = width or 100, items_left = MAX_ITEMS })
    if texts[index]:find("\n") then separator = "\n" end
  end
  return table.concat(texts, separator)
end

return display
