--- The operations of a lab, which the command line and the server share. See docs/lab-api.md.
local errors = require("dl.errors")
local refuse = require("lab.refuse")

local api = {}

--- The modules that hold routes.
api.MODULES = { "lab.api.experiments", "lab.api.trials", "lab.api.tasks", "lab.api.cluster", "lab.users.routes",
  "lab.api.runs" }

---@class lab.User
---@field name string
---@field admin boolean?
---@field address string? the client's, if the request came through a server
---@field token_id integer? of the login, likewise

---@class lab.Route
---@field [1] "GET"|"POST"|"PATCH"|"DELETE"
---@field [2] string the path: `:name` is an id, `$name` any one segment, and `*name` the rest
---@field takes table<string, string>? types by name: string, integer, boolean, strings, integers or table; `!` after
---one makes it required
---@field gives_file boolean? the result is a lab.Download, for the caller to send
---@field is_public boolean? a server asks for no login
---@field is_unlocked boolean? it makes its own transactions; any other route runs inside one
---@field run fun(lab: lab.Lab, user: lab.User, parameters: table): table

local routes ---@type lab.Route[]?

---@return lab.Route[]
function api.routes()
  if routes then return routes end
  routes = {}
  for _, module in ipairs(api.MODULES) do
    for _, route in ipairs(require(module)) do routes[#routes + 1] = route end
  end
  return routes
end

--- The values that a path gives to a route's placeholders, or nil if it is another route's.
---@param template string
---@param path string
---@return table?
local function match(template, path)
  local values, position = {}, 1
  for sign, name in template:gmatch("/([:$*]?)([^/]+)") do
    local segment, after = path:match(sign == "*" and "^/(.+)()" or "^/([^/]+)()", position)
    if not segment or sign == "" and segment ~= name or sign == ":" and (#segment > 15 or segment:find("%D")) then
      return nil
    end
    if sign ~= "" then values[name] = sign == ":" and tonumber(segment) or segment end
    position = after
  end
  return position > #path and values or nil
end

--- Each returns its value, also from the text of a query, or nil.
---@type table<string, fun(value: any): any>
local TYPES = {
  string = function(value) return type(value) == "string" and not value:find("%z") and value or nil end,
  table = function(value) return type(value) == "table" and value or nil end,
  boolean = function(value) return ({ [true] = true, [false] = false, ["true"] = true, ["false"] = false })[value] end,
  integer = function(value)
    value = type(value) == "string" and value:find("^%d+$") and tonumber(value) or value
    return type(value) == "number" and value % 1 == 0 and value >= 0 and value < 2 ^ 53 and value or nil
  end,
}
for _, item in ipairs({ "string", "integer" }) do
  TYPES[item .. "s"] = function(value)
    local list = {}
    for text in (type(value) == "string" and value or ""):gmatch("[^,]+") do list[#list + 1] = text end
    if type(value) ~= "string" and (type(value) ~= "table" or value[1] == nil and next(value)) then return nil end
    for index, entry in ipairs(type(value) == "table" and value or list) do
      list[index] = TYPES[item](entry)
      if not list[index] then return nil end
    end
    return list
  end
end
local WANTED = { string = "text without NUL", table = "an object or a list", boolean = "true or false",
  integer = "a whole number from 0", strings = "a list of texts", integers = "a list of whole numbers" }

---@param route lab.Route
---@param given table
---@param values table receives them
local function read_parameters(route, given, values)
  local takes = route.takes or {}
  if type(given) ~= "table" or given[1] ~= nil then refuse(400, "the parameters must be an object") end
  for _, name in ipairs(errors.names_in(given)) do
    if not takes[name] then
      refuse(400, "unknown parameter '%s'%s", name:sub(1, 60), errors.suggest(name, errors.names_in(takes)))
    end
  end
  for _, name in ipairs(errors.names_in(takes)) do
    local kind, is_required = takes[name]:match("^(%a+)(!?)$")
    if given[name] ~= nil or is_required == "!" then
      values[name] = TYPES[kind](given[name])
      if values[name] == nil then refuse(400, "the parameter %s must be %s", name, WANTED[kind]) end
    end
  end
end

--- The route of a request, and the values in its path.
---@param method string
---@param path string without a query, and with its escapes undone
---@return lab.Route? route
---@return table|integer values or else the status: 404, or 405 for a known path
function api.find(method, path)
  local status = 404
  for _, route in ipairs(api.routes()) do
    local values = not path:find("%z") and match(route[2], path)
    if values and route[1] == method then return route, values end
    status = values and 405 or status
  end
  return nil, status
end

---@param lab lab.Lab
---@param user lab.User
---@param method string
---@param path string
---@param parameters table
---@return table
local function perform(lab, user, method, path, parameters)
  local route, values = api.find(method, path)
  if not route then
    return refuse(values --[[@as integer]], "there is no %s %s", method:sub(1, 20), path:sub(1, 200))
  end
  read_parameters(route, parameters, values --[[@as table]])
  local enclose = method == "GET" and lab.database.snapshot or lab.database.transaction
  local result = route.is_unlocked and route.run(lab, user, values --[[@as table]])
    or enclose(lab.database, route.run, lab, user, values)
  lab:wake(method ~= "GET")
  return result
end

--- Performs an operation as `user`, and starts a manager if that is needed. It never raises.
---@param lab lab.Lab
---@param user lab.User
---@param method string
---@param path string
---@param parameters table?
---@return table? result plain data
---@return integer? status as in HTTP, if there is no result
---@return string? message
function api.call(lab, user, method, path, parameters)
  local ok, result = pcall(perform, lab, user, method, path, parameters or {})
  if ok then return result end
  return nil, type(result) == "table" and result.status or 500, tostring(result)
end

return api
