-- Runs a Lua file of the user's.
local dl = require("dl")
local errors = require("dl.errors")

---@param role string such as "data"
---@param path string
---@return any result
---@return string hash of its text
return function(role, path)
  local text = dl.io.read_text(path)
  local chunk, problem = load(text, "@" .. path, "t")
  if not chunk then errors.raise("the %s file %s is not valid Lua: %s", role, path, problem) end
  ---@cast chunk -nil
  return chunk(), dl.io.hash(text)
end
