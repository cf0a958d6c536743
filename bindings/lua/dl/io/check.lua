--- Argument checks for dl.io and dl.plot. Each takes the op and the argument's name, and returns the value.
local errors = require("dl.errors")
local native = require("dl.native")

local check = {}

---@param value any
---@return string
local function describe(value)
  if native.is_tensor(value) then return ("a tensor of shape [%s]"):format(table.concat(value:shape(), ", ")) end
  return native.describe(value)
end

---@generic T
---@param valid any
---@param op string
---@param name string
---@param expected string
---@param value T
---@return T
function check.that(valid, op, name, expected, value)
  if not valid then errors.raise("%s: %s must be %s, got %s", op, name, expected, describe(value)) end
  return value
end

--- A string that C can take whole.
---@param op string
---@param name string
---@param value any
---@return string
function check.text(op, name, value)
  check.that(type(value) == "string", op, name, "a string", value)
  return check.that(not value:find("\0", 1, true), op, name, "free of zero bytes", value)
end

---@param op string
---@param name string
---@param value any
---@param least integer
---@return integer
function check.whole(op, name, value, least)
  local valid = type(value) == "number" and value >= least and value <= 2 ^ 53 and value % 1 == 0
  return check.that(valid, op, name, ("a whole number from %d"):format(least), value)
end

--- A table whose keys are 1 to n and nothing else.
---@param op string
---@param name string
---@param value any
---@return any[]
function check.list(op, name, value)
  check.that(type(value) == "table", op, name, "a list", value)
  local count = 0
  for _ in pairs(value) do count = count + 1 end
  for index = 1, count do
    if value[index] == nil then errors.raise("%s: %s must be a list, but it has holes or named fields", op, name) end
  end
  return value
end

--- One of `choices`.
---@param op string
---@param name string
---@param value any
---@param choices string[]
---@return string
function check.choice(op, name, value, choices)
  for _, choice in ipairs(choices) do
    if value == choice then return value end
  end
  errors.raise("%s: %s must be one of %s, got %s%s", op, name, table.concat(choices, ", "), describe(value),
    errors.suggest(tostring(value), choices))
  return value
end

--- A table, or nil for an empty one, whose fields are among those of `types` and have the Lua type given there.
---@param op string
---@param name string
---@param value any
---@param types table<string, string> a name of type(), or "any"
---@return table
function check.fields(op, name, value, types)
  if value == nil then return {} end
  check.that(type(value) == "table", op, name, "a table", value)
  local given, known = {}, errors.names_in(types)
  for key in pairs(value) do given[#given + 1] = tostring(key) end
  table.sort(given)
  for _, key in ipairs(given) do
    check.choice(op, "a field of " .. name, key, known)
    check.that(types[key] == "any" or type(value[key]) == types[key], op, key, "a " .. types[key], value[key])
  end
  return value
end

return check
