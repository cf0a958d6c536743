-- Runs entries one after another, as if they were parts of one script. It knows nothing of terminals or ranks.
local chunks = require("cli.repl.chunks")
local completion = require("cli.repl.completion")
local display = require("cli.repl.display")
local failure = require("cli.failure")
local habits = require("cli.python_habits")

---@class cli.repl.Variable a local of an earlier entry
---@field get fun(): any
---@field set fun(value: any)

---@class cli.repl.Result
---@field text string? the entry's values, if it has any
---@field error string?

---@class cli.repl.Session
---@field modules string the folder of dlrun's own Lua
---@field variables table<string, cli.repl.Variable>
---@field standard table<string, boolean> the names of Lua's own globals
local Session = {}
Session.__index = Session

---@param value any
---@return cli.repl.Variable
local function new_variable(value)
  return { get = function() return value end, set = function(new) value = new end }
end

---@param ... any
local function help(...) return require("dl.help")(...) end

--- There is one for a Lua state, since entries share its globals.
---@param modules string
---@return cli.repl.Session
function Session.new(modules)
  local variables, standard = {}, {}
  for name in pairs(_G) do standard[name] = name ~= "arg" and name ~= "dl" end
  rawset(_G, chunks.HELPERS, {
    -- With their entry's environment, the two would keep alive the variable that this one replaces.
    declare = function(name, get, set) variables[name] = { get = setfenv(get, _G), set = setfenv(set, _G) } end,
    pass = function(...) return ... end,
  })
  if rawget(_G, "help") == nil then rawset(_G, "help", help) end
  return setmetatable({ modules = modules, variables = variables, standard = standard }, Session)
end

--- Whether `source` is the start of an entry that goes on in another line.
---@param source string
---@return boolean
function Session.is_unfinished(source) return chunks.is_unfinished(source) end

--- The globals, behind those locals of the moment that a chunk mentions. It keeps no others alive. A slip such as
--- `type = "cnn"` makes a local, since neither dl nor the REPL would survive the loss of that global.
---@param names table<string, boolean>
---@return table
function Session:environment(names)
  local visible = {}
  for name in pairs(names) do visible[name] = self.variables[name] end
  return setmetatable({}, {
    __index = function(_, name)
      if visible[name] then return visible[name].get() end
      local meta = rawget(_G, name) == nil and debug.getmetatable(_G)
      -- A tail call, so that an error of the globals' own __index names the entry's line.
      if meta and type(meta.__index) == "function" then return meta.__index(_G, name) end
      return _G[name]
    end,
    __newindex = function(_, name, value)
      if visible[name] then
        visible[name].set(value)
      elseif self.standard[name] then
        visible[name] = new_variable(value)
        self.variables[name] = visible[name]
      else
        _G[name] = value
      end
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
  if not chunk.run then error(habits.explain_syntax(chunk.problem or "", source), 0) end
  return setfenv(chunk.run, is_script and not next(self.variables) and _G or self:environment(chunk.names))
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
---@param name string? what errors call it
---@return cli.repl.Result
function Session:execute(source, width, name)
  local function answer(...)
    if rawequal((...), help) then return "help() lists the packages, and help(dl.conv2d) explains a name." end
    if type((...)) ~= "nil" then self.variables._ = new_variable((...)) end
    return select("#", ...) > 0 and display.values(width, ...) or nil
  end
  return self:attempt(function() return answer(self:load(source, "=" .. (name or "stdin"))()) end)
end

--- What could stand where `text` ends.
---@param text string
---@return cli.repl.Completions
function Session:complete(text)
  local ok, found = pcall(completion.find, text, self.variables, self.modules)
  return ok and found or { word = "", choices = {} }
end

--- The value of the name that `text` ends with, such as `model.layers[1]` or `x:sum`. None of the user's code runs.
---@param text string
---@return any
function Session:look_up(text) return completion.look_up(text, self.variables, self.modules) end

return Session
