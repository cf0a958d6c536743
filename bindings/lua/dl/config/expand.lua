-- Turns a parsed file into a plain tree: copies what aliases, merge keys and includes stand for, within the limits.
local files = require("dl.io.files")
local tree = require("dl.config.tree")

local C, LIMITS = require("dl.native").io(), tree.LIMITS
local OBSTACLES = { [C.DLR_PATH_NONE] = "does not exist", [C.DLR_PATH_DIRECTORY] = "is a folder, not a file",
  [C.DLR_PATH_SPECIAL] = "is a device or a pipe, not a file" }

---@class dl.config.Expansion
---@field options dl.config.Options
---@field open { path: string, identity: string }[] the files being read, outermost first
---@field used { read: integer, bytes: integer, values: integer, files: integer }
local Expansion = {}
Expansion.__index = Expansion

---@param options dl.config.Options
---@return dl.config.Expansion
function Expansion.new(options)
  local used = { read = 0, bytes = 0, values = 0, files = 0 }
  return setmetatable({ options = options, open = {}, used = used }, Expansion)
end

--- Without "." and "..". A cycle through symbolic links ends at the limit of depth.
---@param path string
---@return string
local function simplified(path)
  local parts = { path:match("^/") }
  for part in path:gmatch("[^/]+") do
    if part == ".." and #parts > 0 and parts[#parts] ~= ".." then
      parts[#parts] = nil
    elseif part ~= "." then
      parts[#parts + 1] = part
    end
  end
  return table.concat(parts, "/")
end

--- Reads at most one byte more than the limit.
---@param path string
---@return string? text
---@return string? problem
function Expansion.read(path)
  local obstacle = OBSTACLES[tonumber(C.dlr_path_kind_of(path))]
  if obstacle then return nil, ("%s %s"):format(path, obstacle) end
  local file, problem = io.open(path, "rb")
  if not file then return nil, problem end
  local text, cause = file:read(LIMITS.bytes + 1)
  file:close()
  if cause then return nil, ("%s: %s"):format(path, cause) end
  return text or ""
end

--- Adds to a syntax error the cause that an editor does not show.
---@param text string
---@param path string
---@param format "yaml"|"toml"
---@return dl.config.Node
local function parsed(text, path, format)
  local ok, result = pcall(require("dl.config." .. format), text, path)
  if ok then return result end
  local blank = type(result) == "table" and text:find("\194\160", 1, true)
  if blank then
    result.problem = ("%s; line %d holds a no-break space, which does not count as a space"):format(result.problem,
      select(2, text:sub(1, blank):gsub("\n", "")) + 1)
  end
  error(result, 0)
end

---@param text string
---@param path string
---@param format "yaml"|"toml"
---@param place dl.config.Place? of the key that includes it
---@param depth integer
---@return dl.config.Node
function Expansion:file(text, path, format, place, depth)
  local open, used, identity = self.open, self.used, simplified(path) .. "\0" .. text
  local blamed, names = place or { file = path, line = 1 }, {}
  used.read, used.files = used.read + #text, used.files + 1
  if used.read > LIMITS.bytes then tree.fail(blamed, "a configuration may have at most %d bytes", LIMITS.bytes) end
  if used.files > LIMITS.files then tree.fail(blamed, "a configuration may have at most %d files", LIMITS.files) end
  for index, file in ipairs(open) do names[index] = file.path end
  for index, file in ipairs(open) do
    if file.identity == identity then
      tree.fail(blamed, "the includes form a cycle: %s -> %s", table.concat(names, " -> ", index), path)
    end
  end
  if #open > LIMITS.includes then tree.fail(blamed, "includes may nest at most %d deep", LIMITS.includes) end
  open[#open + 1] = { path = path, identity = identity }
  local root = parsed(text, path, format)
  root = self:copy(root, place or root, depth, format)
  open[#open] = nil
  return root
end

---@param name any
---@param place dl.config.Place
---@param depth integer
---@param format "yaml"|"toml" the including file's
---@return dl.config.Node
function Expansion:include(name, place, depth, format)
  if not self.options.includes then tree.fail(place, "this file may not include others") end
  if type(name) ~= "string" or name == "" or name:find("%c") then
    tree.fail(place, "an include needs the name of a file")
  end
  local path, fallback = name, self.options.include_folder
  if not name:find("^/") then
    path = (place.file:match("^.*/") or "") .. name
    if fallback and not files.kind(path) and files.kind(fallback .. "/" .. name) then
      path = fallback .. "/" .. name
    end
  end
  local text, problem = Expansion.read(path)
  if not text then return tree.fail(place, "the include fails: %s", problem) end
  return self:file(text, path, tree.format_of(path) or format, place, depth)
end

--- Maps merge key by key, lists are joined, and otherwise the later value wins. Uses up both.
---@param earlier dl.config.Node?
---@param later dl.config.Node
---@return dl.config.Node
local function merged(earlier, later)
  if not earlier or earlier.kind ~= later.kind or later.kind == "scalar" then return later end
  local result = tree.node(later.kind, later)
  for _, side in ipairs({ earlier, later }) do
    for _, child in ipairs(side) do
      if later.kind == "list" then
        result[#result + 1] = child
      elseif not result.by_key[child.key] then
        local other = side == earlier and later.by_key[child.key]
        tree.put(result, child.key, other and merged(child, other) or child)
      end
    end
  end
  return result
end

--- YAML's `<<`: the map's own keys win, and then the earlier source's.
---@param map dl.config.Node
---@param sources dl.config.Node
local function inherit(map, sources)
  for _, source in ipairs(sources.kind == "list" and sources or { sources }) do
    if source.kind ~= "map" then tree.fail(sources, "<< takes a map, or a list of maps") end
    for _, child in ipairs(source) do
      if not map.by_key[child.key] then tree.put(map, child.key, child) end
    end
  end
end

--- TOML's `include`: the files in order, and then the map's own keys.
---@param map dl.config.Node
---@param names dl.config.Node
---@param depth integer
---@return dl.config.Node
function Expansion:include_under(map, names, depth)
  local base
  for _, name in ipairs(names.kind == "list" and names or { names }) do
    local included = self:include(name.value, { file = name.file, line = name.line, path = map.path }, depth, "toml")
    if included.kind ~= "map" then tree.fail(name, "the included file must hold keys") end
    base = merged(base, included)
  end
  return merged(base, map)
end

---@param node dl.config.Node
---@param place dl.config.Place the copy's
---@param depth integer
---@param format "yaml"|"toml"
---@return dl.config.Node
function Expansion:copy(node, place, depth, format)
  local used = self.used
  used.values, used.bytes = used.values + 1, used.bytes + #(node.key or "")
  if node.kind == "alias" then node = node.value end
  if type(node.value) == "string" then used.bytes = used.bytes + #node.value end
  tree.check_depth(place, depth)
  if used.values > LIMITS.values or used.bytes > LIMITS.bytes then
    tree.fail(place, "with its aliases and includes a configuration may have at most %d values and %d bytes of text",
      LIMITS.values, LIMITS.bytes)
  end
  if node.kind == "include" then
    local included = self:include(node.value, { file = node.file, line = node.line, path = place.path }, depth, format)
    included.file, included.line = place.file, place.line
    return included
  end
  local copy, sources, names = tree.node(node.kind, place, node.value), nil, nil
  for index, child in ipairs(node) do
    local path = child.key and not child.merges and tree.path(place.path, child.key) or place.path
    local inner = self:copy(child, { file = child.file, line = child.line, path = path }, depth + 1, format)
    if node.kind == "list" then
      copy[index] = inner
    elseif child.merges then
      sources = inner
    elseif child.key == "include" and format == "toml" and self.options.includes then
      names = inner
    else
      tree.put(copy, child.key, inner)
    end
  end
  if sources then inherit(copy, sources) end
  return names and self:include_under(copy, names, depth) or copy
end

return Expansion
