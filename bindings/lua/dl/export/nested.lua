--- The tensors among a call's arguments or results, which may be in plain tables: lists first, then keys in order.
local errors = require("dl.errors")
local native = require("dl.native")

local nested = {}

local MAX_DEPTH = 16

--- Keeps the nils among its arguments, under the key 0.
---@param ... any
---@return any[]
function nested.pack(...) return { [0] = select("#", ...), ... } end

---@param list any[]
---@return any ...
function nested.unpack(list) return unpack(list, 1, list[0] or table.maxn(list)) end

--- A copy of `value` in which `change` has been applied to all but the tables.
---@param value any
---@param change fun(leaf: any, name: string?): any
---@param name string? the innermost key
---@param depth integer
---@return any
local function map(value, change, name, depth)
  if type(value) ~= "table" or getmetatable(value) then return change(value, name) end
  if depth > MAX_DEPTH then errors.raise("export: tables of inputs or outputs nest at most %d deep", MAX_DEPTH) end
  local copy, places = { [0] = value[0] }, {}
  for key in pairs(value) do
    if type(key) == "number" and key ~= 0 then places[#places + 1] = key end
  end
  table.sort(places)
  for _, place in ipairs(places) do copy[place] = map(value[place], change, nil, depth + 1) end
  for _, key in ipairs(errors.names_in(value)) do copy[key] = map(value[key], change, key, depth + 1) end
  return copy
end

---@param list any[]
---@return dl.Tensor[] tensors
---@return string[] names the keys of those that have one, by place
---@return any[] others
function nested.tensors(list)
  local tensors, names, others = {}, {}, {}
  map(list, function(leaf, name)
    if native.is_tensor(leaf) then
      names[#tensors + 1] = name
      tensors[#tensors + 1] = leaf
    else
      others[#others + 1] = leaf
    end
  end, nil, 1)
  return tensors, names, others
end

--- A copy of `list` with `tensors` in place of its own.
---@param list any[]
---@param tensors dl.Tensor[]
---@return any[]
function nested.replace(list, tensors)
  local count = 0
  return map(list, function(leaf)
    if not native.is_tensor(leaf) then return leaf end
    count = count + 1
    return tensors[count]
  end, nil, 1)
end

return nested
