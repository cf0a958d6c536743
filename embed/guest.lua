-- The Lua side of libdlrun_lua. embed/lua.c runs this chunk, and calls the functions that it returns.
local modules, context, version, log_output = ...

---@param folder string
---@return string
local function search_path(folder) return folder .. "/?.lua;" .. folder .. "/?/init.lua;" end

local load, loadfile = load, loadfile -- likely names for a script's own globals
local system_path = package.path
package.path = search_path(modules) .. system_path
package.loaded.dl_host_context = context

local ffi = require("ffi")
local native = require("dl.native")
local C, ctx = native.C, native.ctx
if C.dlr_version() ~= ffi.cast("const char *", version) then
  error("lua_open: this program has its own copy of libdlrun; link the shared one beside libdlrun_lua", 0)
end

local failure = require("cli.failure")
require("cli.jit_limits")
rawset(_G, "dl", (require("dl")))

if log_output then
  local stdout = io.stdout
  rawset(_G, "print", function(...)
    local words = {}
    for index = 1, select("#", ...) do words[index] = tostring((select(index, ...))) end
    stdout:write(table.concat(words, "\t"), "\n")
  end)
end

local EXITED = "the script called os.exit(%d)"

---@type integer? set apart from the error that ends the script, which a pcall on the way may change
local exit_status

rawset(os, "exit", function(status)
  exit_status = status == false and 1 or tonumber(status) or 0
  error(EXITED:format(exit_status), 0)
end)

--- Raises what went wrong in `action`, and leaves no scope open.
---@param action fun()
---@param may_exit boolean?
local function guard(action, may_exit)
  local problem
  exit_status = nil
  failure.guard(modules, action, function(message) problem = message end)
  if not native.close_all() then native.raise_pending() end
  if exit_status == 0 and may_exit then return end
  if exit_status then error(EXITED:format(exit_status), 0) end
  if problem then error(problem, 0) end
end

local guest = {}

---@type table what a script last returned
local returned = {}

---@param words string[]
---@param chunk function?
---@param problem string?
local function run_chunk(words, chunk, problem)
  if not chunk then error(problem, 0) end
  guard(function()
    local result = chunk(unpack(words, 1, #words <= 7000 and #words or 0)) -- more would not fit on Lua's stack
    if type(result) == "table" then returned = result end
  end, true)
end

---@param code string
function guest.run(code) run_chunk({}, load(code, "=(host)", "t")) end

---@param path string
---@param arguments lightuserdata
---@param count integer
function guest.run_file(path, arguments, count)
  local list, words = ffi.cast("const char **", arguments), { [0] = path }
  for index = 1, count do words[index] = ffi.string(list[index - 1]) end
  rawset(_G, "arg", words)
  package.path = search_path(modules) .. search_path(path:match("^(.*)/") or ".") .. system_path
  run_chunk(words, loadfile(path, "t"))
end

---@param name string
---@return any callee
---@return any self if it is a method
local function look_up(name)
  local first, rest = name:match("^([^.:]*)(.*)$")
  local owner, value = nil, rawget(returned, first)
  if type(value) == "nil" then value = _G[first] end
  for separator, field in rest:gmatch("([.:])([^.:]*)") do
    if type(value) ~= "table" and not native.is_tensor(value) then
      value = nil
      break
    end
    owner, value = separator == ":" and value or nil, value[field]
  end
  if type(value) ~= "function" and type(value) ~= "table" then
    error(("lua_call: '%s' is %s, not a function; a script must return it in a table, or make it global"):format(name,
      native.describe(value)), 0)
  end
  return value, owner
end

---@param value any a dlr_lua_value
---@return any
local function from_host(value)
  if value.kind == C.DLR_LUA_TENSOR then return native.result(value.tensor) end
  if value.kind == C.DLR_LUA_NUMBER then return value.number end
  if value.kind == C.DLR_LUA_STRING then return ffi.string(value.string) end
  if value.kind == C.DLR_LUA_BOOLEAN then return value.boolean end
  return nil
end

---@param value any
---@param result any a dlr_lua_value that is nil so far
---@return boolean known
local function to_host(value, result)
  if native.is_tensor(value) then
    result.kind, result.tensor = C.DLR_LUA_TENSOR, C.dlr_keep(ctx, native.pointer(value, "lua_call"))
  elseif type(value) == "number" then
    result.kind, result.number = C.DLR_LUA_NUMBER, value
  elseif type(value) == "string" then
    result.kind, result.string = C.DLR_LUA_STRING, value
  elseif type(value) == "boolean" then
    result.kind, result.boolean = C.DLR_LUA_BOOLEAN, value
  end
  return result.kind ~= C.DLR_LUA_NIL or type(value) == "nil"
end

local Values = ffi.typeof("dlr_lua_value *")

---@param name string
---@param arguments lightuserdata
---@param count integer
---@param results lightuserdata
---@param result_count integer
function guest.call(name, arguments, count, results, result_count)
  guard(function()
    local callee, owner = look_up(name)
    local values, first = { owner }, owner and 2 or 1
    for index = 0, count - 1 do values[first + index] = from_host(ffi.cast(Values, arguments)[index]) end
    values = { callee(unpack(values, 1, first + count - 1)) }
    guest.strings = {} -- kept from the collector while the host reads them
    for index = 1, result_count do
      local value = values[index]
      if type(value) == "string" then guest.strings[index] = value end
      if not to_host(value, ffi.cast(Values, results)[index - 1]) then
        error(("lua_call: result %d of '%s' is %s; C takes tensors, numbers, strings and booleans"):format(index, name,
          native.describe(value)), 0)
      end
    end
  end)
end

guest.close = native.release_all

return guest
