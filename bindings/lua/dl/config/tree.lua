-- The tree that both readers build, their limits, and how they fail.
local tree = {}

tree.LIMITS = {
  bytes = 2 ^ 20, -- of all files together, and again of all keys and strings once aliases are expanded
  values = 100000, -- once aliases and includes are expanded
  nesting = 64,
  includes = 8, -- deep
  files = 256,
}

---@class dl.config.Place
---@field file string
---@field line integer
---@field path string? the dotted key, for messages

--- A value and its place, which in a map is that of its key.
---@class dl.config.Node: dl.config.Place
---@field kind "map"|"list"|"scalar"|"alias"|"include" the last two only inside the readers
---@field value any a scalar's: a string, a number, a boolean, or nil for null
---@field key string? in its map
---@field by_key table<string, dl.config.Node> a map's entries
---@field [integer] dl.config.Node a list's items, or a map's entries in the file's order
---@field merges boolean? YAML's `<<`, only inside the readers

--- Raises a table, by which dl.config tells a fault of the file from one of ours.
---@param place dl.config.Place
---@param format string
---@param ... any
---@return any
function tree.fail(place, format, ...)
  local key = place.path and tree.shown(place.path) .. ": " or ""
  error({ problem = ("%s:%d: %s%s"):format(place.file, place.line, key, format:format(...)) })
end

--- A file's text as a message may quote it.
---@param text string
---@return string
function tree.shown(text)
  if #text > 100 then text = text:sub(1, 100):gsub("[\192-\255][\128-\191]*$", "") .. "..." end
  return (text:gsub("%c", "?"))
end

---@param path string
---@return "yaml"|"toml"|nil
function tree.format_of(path)
  return ({ toml = "toml", yaml = "yaml", yml = "yaml" })[path:lower():match("%.(%a+)$")]
end

---@param kind string
---@param place dl.config.Place
---@param value any
---@return dl.config.Node
function tree.node(kind, place, value)
  return { kind = kind, file = place.file, line = place.line, path = place.path, value = value,
    by_key = kind == "map" and {} or nil }
end

---@param parent string?
---@param key string
---@return string
function tree.path(parent, key)
  return parent and (#parent > 1000 and parent or parent .. "." .. key) or key -- long enough for any message
end

---@param map dl.config.Node
---@param key string
---@param node dl.config.Node
---@return dl.config.Node node
function tree.put(map, key, node)
  if map.by_key[key] then tree.fail(node, "is given twice, first on line %d", map.by_key[key].line) end
  node.key, map.by_key[key], map[#map + 1] = key, node, node
  return node
end

---@param place dl.config.Place
---@param depth integer of a value there; the whole file has 0
function tree.check_depth(place, depth)
  if depth > tree.LIMITS.nesting then tree.fail(place, "values may nest at most %d deep", tree.LIMITS.nesting) end
end

--- Refuses what a Lua number would round.
---@param place dl.config.Place
---@param sign string "-" or other
---@param digits string of that base
---@param base integer
---@return integer
function tree.integer(place, sign, digits, base)
  local value = 0
  for digit in digits:gmatch("%x") do value = value * base + tonumber(digit, 16) end
  if value >= 2 ^ 53 then tree.fail(place, "a whole number must be below 2^53; put text in quotes") end
  return sign == "-" and 0 - value or value
end

return tree
