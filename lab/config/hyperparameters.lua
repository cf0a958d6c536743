-- The `hyperparameters` of a configuration, as a flat list sorted by name.
local reader = require("lab.config.reader")

---@class lab.Hyperparameter
---@field name string with dots between the keys of nested maps
---@field type "const"|"categorical"|"double"|"int"|"log"
---@field val any
---@field vals any[]?
---@field minval number?
---@field maxval number?
---@field base number?
---@field count integer?

local MOST, MOST_VALUES, LONGEST_VALUE = 500, 10000, 4096
local TYPE = reader.choice({ "const", "categorical", "double", "int", "log" })
local COUNT, WHOLE = reader.whole(1, MOST_VALUES), reader.whole(-2 ^ 52, 2 ^ 52)

---@type lab.Reader
local function value(node, notes)
  if type(node.value) == "string" then return reader.text(LONGEST_VALUE)(node, notes) end
  return reader.any(node, notes)
end

local RANGE = { "minval", "maxval" }
local FORMS = {
  const = reader.map({ type = TYPE, val = value }, nil, { "val" }),
  categorical = reader.map({ type = TYPE, vals = reader.list(value, MOST_VALUES) }, nil, { "vals" }),
  double = reader.map({ type = TYPE, minval = reader.number(), maxval = reader.number(), count = COUNT }, nil, RANGE),
  int = reader.map({ type = TYPE, minval = WHOLE, maxval = WHOLE, count = COUNT }, nil, RANGE),
  log = reader.map({ type = TYPE, minval = reader.number(), maxval = reader.number(), count = COUNT,
    base = reader.number(0) }, { base = 10 }, RANGE),
}

---@param node dl.config.Node
---@param notes string[]
---@return lab.Hyperparameter
local function typed(node, notes)
  local entry = FORMS[TYPE(node.by_key.type, notes)](node, notes)
  if entry.vals and #entry.vals == 0 then reader.fail(node.by_key.vals, "needs at least one value") end
  if not entry.minval then return entry end
  if entry.minval > entry.maxval then reader.fail(node.by_key.minval, "is above maxval") end
  if entry.maxval - entry.minval == math.huge then reader.fail(node, "the range is too wide") end
  for _, bound in ipairs(entry.base and RANGE or {}) do
    if entry.base ^ entry[bound] == math.huge then
      reader.fail(node.by_key[bound], "is an exponent, and %g to that power is too large", entry.base)
    end
  end
  if entry.base == 10 and entry.minval > 0 and entry.maxval < 1 then
    reader.note(notes, node, ("the bounds are exponents, so this runs from %.4g to %.4g"):format(10 ^ entry.minval,
      10 ^ entry.maxval))
  end
  return entry
end

---@param root dl.config.Node
---@param notes string[]
---@return lab.Hyperparameter[] list
---@return table<string, dl.config.Node> nodes by name
return function(root, notes)
  if root.kind ~= "map" then reader.expected(root, "names with their values or ranges") end
  local list, nodes = {}, {}
  local function add(map, prefix)
    for _, node in ipairs(map) do
      local name, kind = prefix .. node.key, node.by_key and node.by_key.type
      if #name > 200 or not name:find("^%a[%w_.-]*$") then
        reader.fail(node, "a name becomes a flag, so it starts with a letter and goes on with letters, digits, _ or -")
      elseif nodes[name] then
        reader.fail(node, "is given twice, first on line %d", nodes[name].line)
      elseif #list == MOST then
        reader.fail(node, "there may be at most %d hyperparameters", MOST)
      end
      if node.kind == "map" and not (kind and kind.kind == "scalar") then
        add(node, name .. ".")
      elseif not reader.is_null(node) then
        local entry = kind and typed(node, notes) or { type = "const", val = value(node, notes) }
        entry.name, list[#list + 1], nodes[name] = name, entry, node
      end
    end
  end
  add(root, "")
  table.sort(list, function(a, b) return a.name < b.name end)
  return list, nodes
end
