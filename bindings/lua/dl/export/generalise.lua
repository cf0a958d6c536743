--- Compares a model's traces. The first gives the graph; the second, with one more sample, shows how its numbers depend
--- on the batch size; and the later ones must bear that out. Each function returns the reason to refuse, or nil.
local linear = require("dl.export.linear")

local generalise = {}

---@class dl.export.Comparison
---@field graph dl.export.Graph
---@field first integer|false the batch size of the graph's own trace, or false if shapes are fixed
---@field batch integer|false that of this trace
---@field fitting boolean? whether this is the second

local FIXED = "; or export with { batch_dim = false }, for the example's shapes alone"

--- `known` as this trace bears it out, or nil if it does not.
---@param c dl.export.Comparison
---@param known dl.export.Number
---@param seen number
---@param is_real boolean? whether rounding counts for nothing
---@return dl.export.Number?
local function follow_number(c, known, seen, is_real)
  local expected = linear.at(known, c.batch --[[@as integer]])
  if expected == seen or seen ~= seen and expected ~= expected then return known end
  if c.fitting then
    local slope = (seen - known) / (c.batch - c.first)
    return math.abs(slope) < math.huge and linear.new(known - slope * c.first, slope) or nil
  end
  local base, slope = linear.parts(known)
  local rounding = 1e-14 * (math.abs(base) + math.abs(slope)) * (c.batch or 0)
  return is_real and slope ~= 0 and math.abs(seen - expected) <= rounding and known or nil
end

---@param c dl.export.Comparison
---@param known dl.export.Value
---@param seen dl.export.Value
---@return boolean
local function follow_shape(c, known, seen)
  if #known.shape ~= #seen.shape then return false end
  for dim, size in ipairs(seen.shape) do
    known.shape[dim] = follow_number(c, known.shape[dim], size) or linear.IRREGULAR
  end
  return true
end

---@param c dl.export.Comparison
---@param difference string
---@return string
local function branches(c, difference)
  if not c.batch then return ("the model does not do the same in each call: %s"):format(difference) end
  return ("what the model does depends on the batch size: with %d samples, unlike with %d, %s. Take out the branch or "
    .. "the loop over samples%s"):format(c.batch, c.first, difference, FIXED)
end

---@param c dl.export.Comparison
---@param user string
---@param known dl.export.Value|false
---@param seen dl.export.Value|false
---@return string?
local function follow_value(c, user, known, seen)
  if not (known or seen) then return nil end
  if not (known and seen and known.kind == seen.kind and known.index == seen.index) then
    return branches(c, user .. " takes another tensor")
  end
  if known.identity == seen.identity and table.concat(seen.tensor and seen.shape or {}, " ")
    == table.concat(known.tensor and known.shape or {}, " ") then
    return nil
  elseif type(known.identity) == "string" then
    return ("%s takes a tensor of Lua values that change with the call or the batch size; make it with ops such as "
      .. "dl.arange and dl.full, or pass it as an input"):format(user)
  end
  return ("%s takes a tensor that no traced op made and that is another in each call, such as a gradient or what an "
    .. "earlier call left; an exported model has no state, so make that an input and an output"):format(user)
end

---@param c dl.export.Comparison
---@param user string
---@param known dl.export.Number
---@param seen number
---@return string
local function irregular(c, user, known, seen)
  if not c.batch then return branches(c, ("%s takes %.14g, and then %.14g"):format(user, known, seen)) end
  return ("%s takes %.14g with %d samples and %.14g with %d, and a number may depend on the batch size n only as "
    .. "a + b * n; use -1 in a shape, or divide by n%s"):format(user, linear.at(known, c.first --[[@as integer]]),
    c.first, seen, c.batch, FIXED)
end

---@param c dl.export.Comparison
---@param seen dl.export.Node
---@param place integer
---@return string?
function generalise.node(c, seen, place)
  local known, name = c.graph.nodes[place], seen.op.name
  if not known or known.op ~= seen.op then
    return branches(c, ("it calls %s %s"):format(name, known and "in place of " .. known.op.name or "too"))
  end
  local user = name == "number" and "an op" or name
  for index, letter in seen.op.stored:gmatch("()(.)") do
    local expected, list = known.arguments[index] or {}, seen.arguments[index] or {}
    if #expected ~= #list then return branches(c, ("%s takes a list of %d, not %d"):format(name, #list, #expected)) end
    for at, entry in ipairs(list) do
      if letter:find("[tT4]") then
        local problem = follow_value(c, name, expected[at], entry)
        if problem then return problem end
      else
        local number = follow_number(c, expected[at], entry, letter == "d" or letter == "D")
        if not number or letter:find("[eb]") and linear.varies(number) then
          return irregular(c, user, expected[at], entry)
        end
        expected[at] = number
      end
    end
  end
  for index = 1, math.max(#known.results, #seen.results) do
    if not (known.results[index] and seen.results[index] and follow_shape(c, known.results[index], seen.results[index]))
    then
      return branches(c, name .. " gives other dimensions")
    end
  end
  return nil
end

--- After the last node.
---@param c dl.export.Comparison
---@param seen dl.export.Graph
---@return string?
function generalise.graph(c, seen)
  local known = c.graph
  if #seen.nodes < #known.nodes then return branches(c, "it leaves out " .. known.nodes[#seen.nodes + 1].op.name) end
  if #seen.outputs ~= #known.outputs then return branches(c, ("it returns %d tensors"):format(#seen.outputs)) end
  for index, input in ipairs(seen.inputs) do follow_shape(c, known.inputs[index], input) end
  for index, output in ipairs(seen.outputs) do
    local problem = follow_value(c, "the return statement", known.outputs[index], output)
    if problem then return problem end
  end
  return nil
end

return generalise
