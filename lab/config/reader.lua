-- Checks a configuration against a description of its keys. A description is a function from a dl.config.Node to a
-- plain value; a fault is a refusal that gives the file, the line and the key.
local errors = require("dl.errors")
local refuse = require("lab.refuse")
local tree = require("dl.config.tree")

local reader = {}

---@alias lab.Reader fun(node: dl.config.Node, notes: string[]): any

local OVERRIDE = "--config"

--- "file:line: key"
---@param node dl.config.Place
---@return string
function reader.place(node)
  local key = node.path and tree.shown(node.path)
  if node.file == OVERRIDE then return OVERRIDE .. " " .. (key or "") end
  return ("%s:%d%s"):format(node.file, node.line, key and ": " .. key or "")
end

--- A remark about a key, after its place if the configuration has that key.
---@param root dl.config.Node
---@param path string with dots
---@param text string
---@return string
function reader.about(root, path, text)
  local node = root ---@type dl.config.Node?
  for key in path:gmatch("[^.]+") do node = node and node.by_key and node.by_key[key] end
  return node and reader.place(node) .. ": " .. text or text
end

---@param node dl.config.Place
---@param format string
---@param ... any
---@return any
function reader.fail(node, format, ...) return refuse(400, "%s: %s", reader.place(node), format:format(...)) end

--- Tells the user something that is no fault.
---@param notes string[]
---@param node dl.config.Place
---@param text string
function reader.note(notes, node, text) notes[#notes + 1] = reader.place(node) .. ": " .. text end

---@param node dl.config.Node
---@param wanted string
---@return any
function reader.expected(node, wanted)
  local got = node.kind ~= "scalar" and "a " .. node.kind or node.value == nil and "nothing"
    or type(node.value) == "string" and "'" .. tree.shown(node.value) .. "'" or tostring(node.value)
  return reader.fail(node, "expected %s, got %s", wanted, got)
end

---@param node dl.config.Node
---@return boolean
function reader.is_null(node) return node.kind == "scalar" and node.value == nil end

---@param node dl.config.Node
---@param path string
local function adopt(node, path)
  node.path = path
  for _, child in ipairs(node) do adopt(child, child.key and tree.path(path, child.key) or path) end
end

--- Puts KEY=VALUE into the tree. The value is YAML, or else plain text.
---@param root dl.config.Node
---@param override string
local function graft(root, override)
  local path, text = override:match("^([^=]+)=(.*)$")
  if not path or ("." .. path .. "."):find("..", 1, true) or select(2, path:gsub("%.", "")) >= tree.LIMITS.nesting then
    refuse(400, "--config: expected KEY=VALUE, as in searcher.max_trials=8, got '%s'", tree.shown(override))
  end
  local parent, place = root, { file = OVERRIDE, line = 1 }
  for key, dot in path:gmatch("([^.]+)(%.?)") do
    local old = parent.by_key[key]
    local node
    if dot == "" then
      node = require("dl.config").parse(text, OVERRIDE, { format = "yaml" }) or tree.node("scalar", place, text)
    else
      -- A copy, since YAML's aliases may share a map between keys.
      node = tree.node("map", old and old.kind == "map" and old or place)
      for _, child in ipairs(old and old.kind == "map" and old or {}) do tree.put(node, child.key, child) end
    end
    adopt(node, tree.path(parent.path, key))
    local position = #parent + 1
    for index, child in ipairs(parent) do position = child == old and index or position end
    node.key, parent.by_key[key], parent[position], parent = key, node, node, node
  end
end

--- Reads YAML or, by its name's extension, TOML.
---@param text string
---@param name string for messages
---@param overrides string[]? each KEY=VALUE
---@return dl.config.Node map
function reader.parse(text, name, overrides)
  local root, problem = require("dl.config").parse(text, name)
  if not root then return refuse(400, "%s", problem) end
  if reader.is_null(root) then root = tree.node("map", root) end
  if root.kind ~= "map" then reader.expected(root, "keys with their values") end
  for _, override in ipairs(overrides or {}) do graft(root, override) end
  return root
end

--- The text of a configuration, with a comment for each override.
---@param text string
---@param overrides string[]?
---@return string
function reader.with_overrides(text, overrides)
  for _, override in ipairs(overrides or {}) do
    text = text:gsub("[^\n]$", "%0\n") .. "# --config " .. override:gsub("%c", " ") .. "\n"
  end
  return text
end

--- Any data that JSON can hold.
---@type lab.Reader
function reader.any(node)
  if type(node.value) == "number" then reader.number()(node, {}) end
  if type(node.value) == "string" then reader.text(math.huge)(node, {}) end
  if node.kind == "scalar" then return node.value end
  local result = {}
  for _, child in ipairs(node) do result[child.key or #result + 1] = reader.any(child, {}) end
  return result
end

--- A number counts as its text.
---@param most number bytes
---@return lab.Reader
function reader.text(most)
  return function(node)
    local value = type(node.value) == "number" and tostring(node.value) or node.value
    if type(value) ~= "string" then return reader.expected(node, "text") end
    if #value > most then reader.fail(node, "may have at most %d bytes, and has %d", most, #value) end
    if value:find("%z") then reader.fail(node, "cannot hold a NUL character") end
    return value
  end
end

--- Text of a certain form.
---@param pattern string
---@param wanted string
---@return lab.Reader
function reader.matching(pattern, wanted)
  return function(node, notes)
    local value = reader.text(2 ^ 16)(node, notes)
    return value:find(pattern) and value or reader.expected(node, wanted)
  end
end

---@param least integer
---@param most integer
---@return lab.Reader
function reader.whole(least, most)
  return function(node)
    local value = node.value
    if type(value) == "number" and value % 1 == 0 and value >= least and value <= most then return value end
    return reader.expected(node, ("a whole number from %.0f to %.0f"):format(least, most))
  end
end

---@param above number?
---@return lab.Reader
function reader.number(above)
  return function(node)
    local value = node.value
    if type(value) == "number" and value > (above or -math.huge) and value < math.huge then return value end
    return reader.expected(node, above and "a number above " .. above or "a finite number")
  end
end

---@type lab.Reader
function reader.boolean(node)
  if type(node.value) ~= "boolean" then reader.expected(node, "true or false") end
  return node.value
end

---@param choices string[]
---@return lab.Reader
function reader.choice(choices)
  return function(node)
    for _, choice in ipairs(choices) do
      if node.value == choice then return choice end
    end
    return reader.expected(node, "one of " .. table.concat(choices, ", "))
  end
end

---@param item lab.Reader
---@param most integer
---@return lab.Reader
function reader.list(item, most)
  return function(node, notes)
    if node.kind ~= "list" then reader.expected(node, "a list") end
    if #node > most then reader.fail(node, "may have at most %d items, and has %d", most, #node) end
    local result = {}
    for index, child in ipairs(node) do
      child.path = child.path or node.path
      if reader.is_null(child) then reader.expected(child, "a value") end
      result[index] = item(child, notes)
    end
    return result
  end
end

--- A key of Determined's that changes nothing here.
---@param reason string
---@return lab.Reader
function reader.ignored(reason)
  return function(node, notes) reader.note(notes, node, "has no effect: " .. reason) end
end

--- A key of Determined's whose absence would change the result.
---@param feature string
---@param remedy string?
---@return lab.Reader
function reader.unsupported(feature, remedy)
  return function(node) reader.fail(node, "%s is not supported%s", feature, remedy and "; " .. remedy or "") end
end

--- A map with known keys. One whose value is null counts as left out.
---@param fields table<string, lab.Reader>
---@param defaults table<string, any>?
---@param required string[]?
---@return lab.Reader
function reader.map(fields, defaults, required)
  return function(node, notes)
    if node.kind ~= "map" then reader.expected(node, "keys with their values") end
    local result = {}
    for key, value in pairs(defaults or {}) do result[key] = value end
    for _, child in ipairs(node) do
      local field = fields[child.key]
      if not field then reader.fail(child, "unknown key%s", errors.suggest(child.key, errors.names_in(fields))) end
      if not reader.is_null(child) then result[child.key] = field(child, notes) end
    end
    for _, key in ipairs(required or {}) do
      if result[key] == nil then reader.fail(node, "needs the key %s", key) end
    end
    return result
  end
end

return reader
