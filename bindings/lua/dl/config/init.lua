--- dl.config: YAML and TOML as a tree that knows each key's file and line. Reading runs nothing.
local Expansion = require("dl.config.expand")
local check = require("dl.io.check")
local tree = require("dl.config.tree")

local config = {}

---@class dl.config.Options
---@field format "yaml"|"toml"|nil by default the extension's, and else YAML
---@field includes boolean? follow YAML's `!include` and TOML's `include`; leave it off for a stranger's file
---@field include_folder string? where to look for a file that is not beside the one that includes it

local OPTIONS = { format = "string", includes = "boolean", include_folder = "string" }

--- Reads YAML or TOML from a string, and gives its tree, or nil and what is wrong with it.
---@param text string
---@param name string what messages call it, and the path that includes start from
---@param options dl.config.Options?
---@return dl.config.Node? root
---@return string? problem as "file:line: key: cause"
function config.parse(text, name, options)
  check.that(type(text) == "string", "config.parse", "the text", "a string", text)
  check.text("config.parse", "the name", name)
  options = check.fields("config.parse", "the options", options, OPTIONS)
  local format = options.format or tree.format_of(name) or "yaml"
  check.choice("config.parse", "format", format, { "yaml", "toml" })
  local ok, result = pcall(Expansion.file, Expansion.new(options), text, name, format, nil, 0)
  if ok then return result end
  if type(result) ~= "table" then error(result, 0) end
  return nil, (result --[[@as { problem: string }]]).problem
end

--- As config.parse(), for a file.
---@param path string
---@param options dl.config.Options?
---@return dl.config.Node? root
---@return string? problem
function config.read(path, options)
  local text, problem = Expansion.read(check.text("config.read", "the path", path))
  if not text then return nil, problem end
  return config.parse(text, path, options)
end

--- A node as Lua tables and values.
---@param node dl.config.Node
---@param null any stands for null; by default such keys and items are left out
---@return any
function config.plain(node, null)
  check.that(type(node) == "table" and node.kind, "config.plain", "the node", "from config.read", node)
  if node.kind == "scalar" then
    if node.value == nil then return null end
    return node.value
  end
  local result = {}
  for _, child in ipairs(node) do result[child.key or #result + 1] = config.plain(child, null) end
  return result
end

return config
