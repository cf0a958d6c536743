--- LSTM and GRU in ONNX, which orders the gates differently. A cell is a layer that runs for one step.
local writers = {}

local KINDS = {
  lstm = { op = "LSTM", gates = { 0, 3, 1, 2 }, states = 2 },
  gru = { op = "GRU", gates = { 1, 0, 2 }, states = 1, linear_before_reset = 1 },
}

--- Weight `role` of the directions that start at `first`, as [directions, gates * units, ...].
---@param g dl.export.Builder
---@param kind table
---@param weights (dl.export.Operand|false)[]
---@param first integer
---@param directions integer
---@param role integer
---@return string
local function stacked(g, kind, weights, first, directions, role)
  local units, names = weights[2].shape[2], {}
  for direction = 1, directions do
    local weight = weights[first + 4 * (direction - 1) + role]
    local name = weight and weight(g.dtype) or g.Expand(0, { #kind.gates * units })
    name = g.Gather(g.Reshape(name, { #kind.gates, -1 }), kind.gates)
    names[direction] = g.Reshape(name, { 1, #kind.gates * units, role <= 2 and -1 or nil })
  end
  return names[2] and g.Concat(names[1], names[2], { axis = 0 }) or names[1]
end

--- Runs the layers on `x` [steps, n, inputs], from first states [layers * directions, n, units] that may be false.
---@param g dl.export.Builder
---@param kind table
---@param x string
---@param lengths string|false
---@param states (string|false)[]
---@param weights (dl.export.Operand|false)[]
---@param directions integer
---@return string output
---@return string[] last states
local function run_layers(g, kind, x, lengths, states, weights, directions)
  local last = {}
  for row = 0, #weights / 4 - 1, directions do
    local function part(role) return stacked(g, kind, weights, 4 * row, directions, role) end
    local inputs = { x, part(1), part(2), g.Concat(part(3), part(4), { axis = 1 }), lengths } ---@type any[]
    for index = 1, kind.states do
      inputs[5 + index] = states[index] and g.Slice(states[index], { row }, { row + directions }, { 0 })
    end
    inputs[#inputs + 1] = { hidden_size = weights[2].shape[2], linear_before_reset = kind.linear_before_reset,
      direction = directions == 2 and "bidirectional" or "forward" }
    local results = { g:node(kind.op, 1 + kind.states, unpack(inputs)) }
    x = g.Reshape(g.Transpose(results[1], { perm = { 0, 2, 1, 3 } }), { 0, 0, -1 })
    for index = 1, kind.states do
      last[index] = last[index] and g.Concat(last[index], results[1 + index], { axis = 0 }) or results[1 + index]
    end
  end
  return x, last
end

for name, kind in pairs(KINDS) do
  writers[name] = function(g, _, x, lengths, ...)
    local states, weights, options = { ... }, select(kind.states + 1, ...) ---@type any[], any, any
    local single = #x.shape == 2
    local swapped = not single and options[2] ~= 0
    local function widened(a) return single and g.Unsqueeze(a, { 1 }) or a end
    local function narrowed(a) return single and g.Squeeze(a, { 1 }) or a end
    local function turned(a) return swapped and g.Transpose(a, { perm = { 1, 0, 2 } }) or a end
    for index = 1, kind.states do states[index] = states[index] and widened(states[index]()) end
    local y, last = run_layers(g, kind, turned(widened(x())), lengths and g.Reshape(lengths("int32"), { -1 }), states,
      weights, options[1] + 1)
    return narrowed(turned(y)), narrowed(last[1]), last[2] and narrowed(last[2])
  end

  writers[name .. "_cell"] = function(g, y, x, ...)
    local states, weights = { ... }, select(kind.states + 1, ...) ---@type any[], any, any
    local function as_step(a) return a and g.Unsqueeze(a(), #x.shape == 1 and { 0, 1 } or { 0 }) end
    for index = 1, kind.states do states[index] = as_step(states[index]) end
    local _, last = run_layers(g, kind, as_step(x), false, states, weights, 1)
    return g:reshape(last[1], y.shape), last[2] and g:reshape(last[2], y.shape)
  end
end

return writers
