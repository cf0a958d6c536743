-- Runs entries one after another, as if they were parts of one script. It knows nothing of terminals or ranks.
local chunks = require("cli.repl.chunks")
local completion = require("cli.repl.completion")
local display = require("cli.repl.display")
local failure = require("cli.failure")

---@class cli.repl.Variable a local of an earlier entry
---@field get fun(): any
---@field set fun(value: any)

---@class cli.repl.Result
---@field text string? the entry's values, if it has any
---@field error string?

---@class cli.repl.Session
---@field modules string the folder of dlrun's own Lua
---@field variables table<string, cli.repl.Variable>
local Session = {}
Session.__index = Session

--- There is one for a Lua state, since entries share its globals.
---@param modules string
---@return cli.repl.Session
function Session.new(modules)
  local variables = {}
  rawset(_G, chunks.HELPERS, {
    declare = function(name, get, set) variables[name] = { get = get, set = set } end,
    pass = function(...) return ... end,
  })
  if rawget(_G, "help") == nil then rawset(_G, "help", function(...) return require("dl.help")(...) end) end
  return setmetatable({ modules = modules, variables = variables }, Session)
end

--- Whether `source` is the start of an entry that goes on in another line.
---@param source string
---@return boolean
function Session.is_unfinished(source) return chunks.compile(source, "=stdin").unfinished == true end

--- The globals, behind those locals of the moment that a chunk mentions. It keeps no others alive.
---@param names table<string, boolean>
---@return table
function Session:environment(names)
  local visible = {}
  for name in pairs(names) do visible[name] = self.variables[name] end
  if not next(visible) then return _G end
  return setmetatable({}, {
    __index = function(_, name)
      if visible[name] then return visible[name].get() end
      return _G[name]
    end,
    __newindex = function(_, name, value)
      if visible[name] then visible[name].set(value) else rawset(_G, name, value) end
    end,
  })
end

--- The function for `source`, whose top-level locals will last. It raises if the source is not valid.
---@param source string
---@param name string as for load()
---@param is_script boolean? whether an expression at its end is an error, and not its result
---@return function
function Session:load(source, name, is_script)
  local chunk = chunks.compile(source, name, is_script)
  return setfenv(chunk.run or error(chunk.problem, 0), self:environment(chunk.names))
end

--- LuaJIT marks a module that is loading, with a userdata or a tiny number, and refuses it for good if that fails.
local function forget_failed_modules()
  for name, module in pairs(package.loaded) do
    if type(module) == "userdata" and not getmetatable(module) or type(module) == "number" and math.abs(module) < 1e-308
    then
      package.loaded[name] = nil
    end
  end
end

--- Calls `action`, which gives the text of an answer or nothing.
---@param action fun(): string?
---@return cli.repl.Result
function Session:attempt(action)
  local result = {}
  local ok, text = failure.guard(self.modules, action, function(message) result.error = message end)
  if ok then result.text = text else forget_failed_modules() end
  return result
end

--- Runs an entry. Its first value, unless that is nil, becomes `_`.
---@param source string
---@param width integer? of the lines of its text
---@return cli.repl.Result
function Session:execute(source, width)
  local function answer(...)
    local last = ...
    if type(last) ~= "nil" then
      self.variables._ = { get = function() return last end, set = function(value) last = value end }
    end
    return select("#", ...) > 0 and display.values(width, ...) or nil
  end
  return self:attempt(function() return answer(self:load(source, "=stdin")()) end)
end

--- What could stand where `text` ends.
---@param text string
---@return cli.repl.Completions
function Session:complete(text)
  local ok, found = pcall(completion.find, text, self.variables, self.modules)
  return ok and found or { word = "", choices = {} }
end

return Session
