-- YAML: builds a tree from libyaml's events, and gives plain scalars their types.
local ffi = require("ffi")
local native = require("dl.native")
local tree = require("dl.config.tree")

local C = native.io()

local WORDS = { ["~"] = {}, [""] = {} }
for _, entry in ipairs({ { "null" }, { "true yes on", true }, { "false no off", false } }) do
  for word in entry[1]:gmatch("%a+") do
    for _, form in ipairs({ word, word:upper(), (word:gsub("^.", string.upper)) }) do WORDS[form] = { entry[2] } end
  end
end
local WHOLE = { { "^0x([%x_]+)$", 16 }, { "^0b([01_]+)$", 2 }, { "^0o?([0-7_]+)$", 8 }, { "^(%d[%d_]*)$", 10 } }
local NOT_FINITE = { [".inf"] = math.huge, [".nan"] = 0 / 0 }
local TYPE_OF_TAG = { ["!!int"] = "number", ["!!float"] = "number", ["!!bool"] = "boolean", ["!!null"] = "nil" }
local KINDS = { [C.DLR_YAML_MAP] = "map", [C.DLR_YAML_LIST] = "list", [C.DLR_YAML_SCALAR] = "scalar",
  [C.DLR_YAML_ALIAS] = "alias", [C.DLR_YAML_END] = "end" }
local TAG_OF_KIND = { map = "!!map", list = "!!seq", scalar = "!!str" }

--- As in YAML 1.1, but an exponent needs neither a point nor a sign, and dates and 3:00:00 stay text.
---@param place dl.config.Place
---@param text string
---@return any
local function typed(place, text)
  if WORDS[text] then return WORDS[text][1] end
  local sign, rest = text:match("^([-+]?)(.*)$")
  for _, form in ipairs(WHOLE) do
    local digits = rest:match(form[1])
    if digits then return tree.integer(place, sign, digits, form[2]) end
  end
  local number = NOT_FINITE[rest:lower()] or rest:find("^%.?%d[-+%d_.eE]*$") and tonumber((rest:gsub("_", "")))
  if not number then return text end
  return sign == "-" and -number or number
end

---@class dl.config.YamlEvent: dl.config.Place
---@field kind string
---@field anchor string?
---@field tag string?
---@field text string?
---@field plain boolean

---@class dl.config.YamlReader
---@field parser any
---@field event any
---@field file string
---@field last_key string?
---@field anchors table<string, dl.config.Node>
local Reader = {}
Reader.__index = Reader

---@param pointer any
---@param bytes any
---@return string?
local function text_at(pointer, bytes)
  if pointer == nil then return nil end
  return bytes and ffi.string(pointer, bytes) or ffi.string(pointer)
end

---@param path string?
---@return dl.config.YamlEvent
function Reader:next(path)
  local event = self.event
  C.dlr_yaml_next(self.parser, event)
  local kind, text, tag = KINDS[tonumber(event.kind)], text_at(event.text, event.bytes), text_at(event.tag)
  if not kind then
    local is_stray = (text or ""):find("cannot start any token")
    if (text or ""):find("UTF%-8") then
      tree.fail({ file = self.file, line = event.line }, "this is not UTF-8; save the file in that encoding")
    end
    tree.fail({ file = self.file, line = event.line }, "not valid YAML%s: %s%s",
      self.last_key and " after the key " .. tree.shown(self.last_key) or "", text,
      is_stray and "; indent with spaces, and quote text that starts with a sign" or "")
  end
  return { kind = kind, file = self.file, line = event.line, path = path, anchor = text_at(event.anchor),
    tag = tag and (tag:gsub("^tag:yaml%.org,2002:", "!!")), text = text, plain = event.plain }
end

---@param event dl.config.YamlEvent
---@param place dl.config.Place
---@return dl.config.Node
local function start_node(event, place)
  local kind, tag, text = event.kind, event.tag, event.text
  if tag == TAG_OF_KIND[kind] or tag == "!" or not tag and not event.plain then return tree.node(kind, place, text) end
  if text and tag == "!include" then return tree.node("include", place, text) end
  if not text or tag and not TYPE_OF_TAG[tag] then
    return tree.fail(place, "the tag %s is not supported here; a configuration holds only data", tree.shown(tag or ""))
  end
  local value = typed(place, text)
  if tag and type(value) ~= TYPE_OF_TAG[tag] then tree.fail(place, "'%s' is no %s", tree.shown(text), tag) end
  return tree.node(kind, place, value)
end

---@param event dl.config.YamlEvent the value's first
---@param place dl.config.Place
---@param depth integer
---@return dl.config.Node
function Reader:value(event, place, depth)
  tree.check_depth(place, depth)
  if event.kind == "alias" then
    return tree.node("alias", place, self.anchors[event.anchor]
      or tree.fail(place, "*%s names no anchor that is complete before it", tree.shown(event.anchor)))
  end
  local node = start_node(event, place)
  while node.kind == "map" or node.kind == "list" do
    local first = self:next(node.path)
    if first.kind == "end" then break end
    if node.kind == "list" then
      node[#node + 1] = self:value(first, first, depth + 1)
    else
      local key = not first.tag and first.text or tree.fail(first, "a key must be plain or quoted text")
      first.path = tree.path(node.path, key)
      self.last_key = first.path
      tree.put(node, key, self:value(self:next(), first, depth + 1)).merges = first.plain and key == "<<" or nil
    end
  end
  if event.anchor then self.anchors[event.anchor] = node end
  return node
end

---@param text string
---@param file string
---@return dl.config.Node
return function(text, file)
  local parser = C.dlr_yaml_open(text, #text)
  if parser == nil then return tree.fail({ file = file, line = 1 }, "out of memory") end
  local reader = setmetatable({ parser = ffi.gc(parser, C.dlr_yaml_close), event = ffi.new("dlr_yaml_event"),
    file = file, anchors = {} }, Reader)
  local first = reader:next()
  if first.kind == "end" then return tree.node("scalar", { file = file, line = 1 }) end
  local root = reader:value(first, first, 0)
  local following = reader:next()
  if following.kind ~= "end" then tree.fail(following, "a second document starts here; a file may hold only one") end
  return root
end
