-- Collects a file's keys and those of --set under their latest spellings, each with its place.
local KEYS = require("workloads.federated.experiment").KEYS
local dl = require("dl")
local errors = require("dl.errors")
local plato = require("workloads.federated.config.plato")
local tree = require("dl.config.tree")

---@class federated.Setting
---@field name string the latest spelling
---@field written string the file's
---@field value any nil for null
---@field place string "file:line" or "--set"

--- In the order given, and by name.
---@class federated.Settings
---@field [integer] federated.Setting
---@field by_name table<string, federated.Setting>
local Settings = {}
Settings.__index = Settings

local OWN_OPTION = "^algorithm%.options%.[^.]+$"

-- Every key that may be written, and the maps that hold them.
local KNOWN, SECTIONS = {}, { ["algorithm.options"] = true }
for _, names in ipairs({ KEYS, plato.RENAMED, plato.MOOT, plato.PLAIN, plato.PROCESSORS }) do
  for name in pairs(names) do
    KNOWN[name] = true
    for stop in name:gmatch("()%.") do SECTIONS[name:sub(1, stop - 1)] = true end
  end
end

---@return federated.Settings
function Settings.new() return setmetatable({ by_name = {} }, Settings) end

--- Stops the reading, with a message that goes on from the key.
---@param setting { place: string, written: string }
---@param format string
---@param ... any
function Settings.refuse(setting, format, ...)
  error({ problem = ("%s: %s %s"):format(setting.place, tree.shown(setting.written), format:format(...)) })
end

--- The section that a file of this map's keys can be included as, if it is no whole configuration.
---@param root dl.config.Node
---@return string?
function Settings.section_of(root)
  local best, most = nil, 0
  for _, section in ipairs({ "", "clients.", "server.", "data.", "trainer.", "algorithm.", "parameters.", "results.",
    "general." }) do
    local count = 0
    for _, child in ipairs(root) do
      if KNOWN[section .. child.key] or SECTIONS[section .. child.key] then count = count + 1 end
    end
    if section == "" and count > 0 then return nil end
    if count > most then best, most = section:sub(1, -2), count end
  end
  return best
end

--- The key that a stray one may stand for: a near one in its own map, or else its namesake in another.
---@param name string
---@return string?
local function likely_meant(name)
  local parent, word = name:match("^(.-)([^.]*)$")
  local siblings, namesakes = {}, {}
  for _, names in ipairs({ KNOWN, SECTIONS }) do
    for _, known in ipairs(errors.names_in(names)) do
      local its_parent, its_word = known:match("^(.-)([^.]*)$")
      if its_parent == parent then siblings[#siblings + 1] = its_word end
      if its_word == word then namesakes[#namesakes + 1] = known end
    end
  end
  local nearest = errors.nearest(word, siblings)
  return nearest and parent .. nearest or namesakes[1] and table.concat(namesakes, " or ")
end

---@param node dl.config.Node
---@return boolean
local function is_null(node)
  local marker = node.kind == "map" and #node == 1 and node.by_key.null -- how Plato's TOML says it
  return marker and marker.value == true or node.kind == "scalar" and node.value == nil
end

---@private
---@param setting federated.Setting
function Settings:put(setting)
  local earlier = self.by_name[setting.name]
  if not earlier then
    self[#self + 1], self.by_name[setting.name] = setting, setting
  elseif setting.place == "--set" then
    earlier.written, earlier.value, earlier.place = setting.written, setting.value, setting.place
  elseif earlier.value ~= setting.value then
    Settings.refuse(setting, "contradicts %s at %s; keep one of them", earlier.written, earlier.place)
  end
end

--- Adds a value, or all the keys of a map.
---@param node dl.config.Node
---@param written string? its dotted key; nil for a whole file
---@param place string? in place of the file and line
function Settings:add(node, written, place)
  local setting = { name = plato.RENAMED[written] or written, written = written,
    place = place or ("%s:%d"):format(node.file, node.line) }
  if not written or SECTIONS[written] then
    if is_null(node) and not place then return end
    if node.kind ~= "map" then Settings.refuse(setting, "must hold keys, not a single value or a list") end
    for _, child in ipairs(node) do self:add(child, tree.path(written, child.key), place) end
  elseif KNOWN[written] or written:find(OWN_OPTION) then
    if not is_null(node) then setting.value = dl.config.plain(node) end
    if node.kind == "map" and setting.value and KNOWN[written] then
      Settings.refuse(setting, "takes a value, not keys")
    end
    self:put(setting)
  elseif plato.LACKING[written] then
    if is_null(node) or node.value == false then return end
    Settings.refuse(setting, "asks for a feature that dlrun lacks: %s", plato.LACKING[written])
  else
    local meant = likely_meant(written)
    Settings.refuse(setting, "is not a key that dlrun knows%s", meant and ("; did you mean %s?"):format(meant)
      or ", and may change the result; remove it, or move it to algorithm.options for an algorithm of your own")
  end
end

---@param text string as in "trainer.epochs=1"
function Settings:add_override(text)
  local written, value = text:match("^%s*([^=%s]+)%s*=%s*(%S.*)$")
  if not written then
    error({ problem = ("--set needs KEY=VALUE, as in trainer.epochs=1, got '%s'"):format(text) })
  end
  local node, problem = dl.config.parse(value, "value")
  if not node then
    Settings.refuse({ place = "--set", written = written }, "needs a value as in YAML: %s",
      ((problem or ""):gsub("^value:%d+: ", "")))
  end
  self:add(node --[[@as dl.config.Node]], written, "--set")
end

return Settings
