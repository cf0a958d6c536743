-- TOML 1.0: keys, tables and arrays.
local json = require("dl.train.json")
local scalars = require("dl.config.toml_scalars")
local tree = require("dl.config.tree")

--- How a table or an array came to be, which decides what may add to it. One written as a value has none, and is shut.
---@alias dl.config.Origin "implied"|"header"|"dotted"|"tables"

---@class dl.config.Scanner: dl.config.Place
---@field text string
---@field position integer
---@field origins table<dl.config.Node, dl.config.Origin>
local Scanner = {}
Scanner.__index = Scanner

--- Moves past `pattern` if it matches here.
---@param pattern string
---@return string? match
function Scanner:take(pattern)
  local match = self.text:match("^" .. pattern, self.position)
  if not match then return nil end
  self.position, self.line = self.position + #match, self.line + select(2, match:gsub("\n", ""))
  return match
end

---@param format string
---@param ... any
---@return any
function Scanner:fail(format, ...) return tree.fail(self, format, ...) end

---@param pattern string
---@param description string
function Scanner:expect(pattern, description)
  if self:take("[ \t]*" .. pattern) then return end
  local found = self.text:match("^[ \t]*([^\n]*)", self.position)
  self:fail("expected %s, got %s", description, found == "" and "the line's end" or "'" .. tree.shown(found) .. "'")
end

function Scanner:skip_lines()
  repeat self:take("[ \t\n]*") until not self:take("#[^\n]*")
end

--- Reads a dotted key, and follows all but its last part from `map`, making the tables that are missing.
---@param map dl.config.Node
---@param depth integer the map's
---@param origin "implied"|"dotted" in a header, or before "="
---@return dl.config.Node map
---@return string key
---@return integer depth of the key's value
function Scanner:key(map, depth, origin)
  self.path = map.path
  while true do
    self:take("[ \t]*")
    local key = self:take("[A-Za-z0-9_-]+") or scalars.string(self, false) or self:fail("expected a key")
    self.path, depth = tree.path(map.path, key), depth + 1
    tree.check_depth(self, depth)
    if not self:take("[ \t]*%.") then return map, key, depth end
    local inner = map.by_key[key]
    local earlier = self.origins[inner]
    if inner and (not earlier or origin == "dotted" and earlier ~= "dotted" and earlier ~= "implied") then
      self:fail("cannot be added to here, as line %d has defined it", inner.line)
    end
    map = earlier == "tables" and inner[#inner] or inner or tree.put(map, key, tree.node("map", self))
    if not inner or origin == "dotted" then self.origins[map] = origin end
  end
end

---@param map dl.config.Node
---@param depth integer the map's
function Scanner:pair(map, depth)
  local parent, key, inner_depth = self:key(map, depth, "dotted")
  self:expect("=[ \t]*", "= after the key")
  tree.put(parent, key, self:value(inner_depth))
end

---@param depth integer
---@return dl.config.Node
function Scanner:value(depth)
  tree.check_depth(self, depth)
  local node = tree.node(self:take("%[") and "list" or self:take("{") and "map" or "scalar", self)
  if node.kind == "scalar" then
    node.value = scalars.value(self)
  elseif node.kind == "list" then
    repeat
      self:skip_lines()
      if self.text:find("^%]", self.position) then break end
      node[#node + 1] = self:value(depth + 1)
      self:skip_lines()
    until not self:take(",")
    self:expect("%]", ("a comma, or the ] of the array from line %d"):format(node.line))
  elseif not self:take("[ \t]*}") then
    repeat self:pair(node, depth) until not self:take("[ \t]*,")
    self:expect("}", "a comma or }")
  end
  self.path = node.path
  return node
end

--- Reads what follows a header's first bracket.
---@param root dl.config.Node
---@return dl.config.Node table
---@return integer depth
function Scanner:header(root)
  local is_array = self:take("%[") ~= nil
  local parent, key, depth = self:key(root, 0, "implied")
  self:expect(is_array and "%]%]" or "%]", is_array and "]]" or "]")
  local node = parent.by_key[key]
  if self.origins[node] ~= (is_array and "tables" or "implied") then
    node = tree.put(parent, key, tree.node(is_array and "list" or "map", self))
  end
  if is_array then
    self.origins[node], node[#node + 1] = "tables", tree.node("map", self)
    node = node[#node]
  end
  self.origins[node] = "header"
  return node, depth
end

---@param text string
---@param file string
---@return dl.config.Node
return function(text, file)
  text = text:gsub("^\239\187\191", ""):gsub("\r\n", "\n")
  local place = { file = file, line = 0 }
  for line in (text .. "\n"):gmatch("([^\n]*)\n") do
    place.line = place.line + 1
    if not json.is_utf8(line) then tree.fail(place, "this is not UTF-8; save the file in that encoding") end
    local control = line:match("[%z\1-\8\11-\31\127]")
    if control then tree.fail(place, "TOML does not allow the control character U+%04X", control:byte()) end
  end
  local scanner = setmetatable({ text = text, position = 1, file = file, line = 1, origins = {} }, Scanner)
  local root = tree.node("map", scanner)
  local section, depth = root, 0
  scanner:skip_lines()
  while scanner.position <= #text do
    if scanner:take("%[") then
      section, depth = scanner:header(root)
    else
      scanner:pair(section, depth)
    end
    if not scanner:take("[ \t]*#[^\n]*") and not scanner:take("[ \t]*$") then scanner:expect("\n", "the line's end") end
    scanner:skip_lines()
  end
  return root
end
