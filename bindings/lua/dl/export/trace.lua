--- Records one call of a model as a graph, by standing in for the engine's functions; see native.set_tracer().
--- What no file could repeat is refused at the user's line, and before it has changed anything.
local calls = require("dl.export.calls")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")

local C, ctx, address = native.C, native.ctx, native.address

--- A tensor of the graph.
---@class dl.export.Value
---@field kind "input"|"weight"|"result"
---@field index integer among its kind
---@field dtype integer
---@field shape dl.export.Number[]
---@field memory dl.export.Memory
---@field node dl.export.Node? that makes it
---@field tensor dl.Tensor? a weight
---@field identity any the same for the same weight in another trace
---@field name string?

--- What the views of one tensor share.
---@class dl.export.Memory
---@field root dl.export.Value the first of them
---@field from_input boolean? whether its values depend on an input's

---@class dl.export.Node
---@field op dl.export.Op
---@field arguments (any[]|false)[] lists of dl.export.Number, or of dl.export.Value and false
---@field results dl.export.Value[]

---@class dl.export.Graph
---@field inputs dl.export.Value[]
---@field weights dl.export.Value[]
---@field nodes dl.export.Node[]
---@field outputs dl.export.Value[]
---@field output_names string[]
---@field reads boolean? whether recording it runs kernels even inside a step

---@class dl.export.Trace
---@field graph dl.export.Graph
---@field refusal string? the first, which stands even if the model catches the error
---@field follow fun(node: dl.export.Node, place: integer): string?
---@field values table<number, dl.export.Value>
---@field memories table<number, dl.export.Memory>
---@field held any[] C tensors, kept so that their addresses are not used again
---@field counts table<string, integer>
local Trace = {}
Trace.__index = Trace

--- `follow` sees each node as it is made, and returns a reason to refuse it or nil.
---@param follow fun(node: dl.export.Node, place: integer): string?
---@return dl.export.Trace
function Trace.new(follow)
  return setmetatable({ graph = { inputs = {}, weights = {}, nodes = {}, outputs = {} }, follow = follow, values = {},
    memories = {}, held = {}, counts = { input = 0, weight = 0, result = 0 } }, Trace)
end

function Trace:release()
  for _, pointer in ipairs(self.held) do C.dlr_release(ctx, pointer) end
  self.held = {}
end

---@param format string
---@param ... any
function Trace:refuse(format, ...)
  local _, message = pcall(errors.raise, "export: " .. format, ...)
  self.refusal = self.refusal or message
  error(self.refusal, 0)
end

---@param kind string
---@param pointer any
---@return dl.export.Value
function Trace:add_value(kind, pointer)
  self.counts[kind] = self.counts[kind] + 1
  local value = { kind = kind, index = self.counts[kind], dtype = tonumber(C.dlr_dtype_of(pointer)), shape = {} }
  for dim = 1, C.dlr_ndim(pointer) do value.shape[dim] = tonumber(C.dlr_shape(pointer)[dim - 1]) end
  local storage = address(C.dlr_storage_of(pointer))
  self.memories[storage] = self.memories[storage] or { root = value }
  value.memory, self.values[address(pointer)] = self.memories[storage], value
  self.held[#self.held + 1] = C.dlr_keep(ctx, pointer)
  return value
end

---@param x dl.Tensor
function Trace:add_input(x)
  local value = self:add_value("input", native.pointer(x))
  value.memory.from_input = true
  table.insert(self.graph.inputs, value)
end

---@param op dl.export.Op
---@param arguments (any[]|false)[]
---@param results any[] C tensors
---@return dl.export.Node
function Trace:add_node(op, arguments, results)
  local node, from_input = { op = op, arguments = arguments, results = {} }, false
  for place in op.stored:gmatch("()[tT4]") do
    for _, value in ipairs(arguments[place] or {}) do from_input = from_input or value and value.memory.from_input end
  end
  for index, pointer in ipairs(results) do
    node.results[index] = self:add_value("result", pointer)
    node.results[index].node = node
  end
  for _, value in ipairs(op.writes and arguments[1] or node.results) do
    value.memory.from_input = value.memory.from_input or from_input
  end
  table.insert(self.graph.nodes, node)
  local problem = self.follow(node, #self.graph.nodes)
  if problem then self:refuse("%s", problem) end
  return node
end

---@param pointer any
---@return boolean?
function Trace:is_from_input(pointer)
  local memory = self.memories[address(C.dlr_storage_of(pointer))]
  return memory and memory.from_input
end

---@type any
local number = ffi.new("double[1]")

--- The value behind a C tensor. One that no traced op has made is a weight.
---@param pointer any
---@return dl.export.Value
function Trace:value_of(pointer)
  if C.dlr_number_of(pointer, number) then -- a node for each use, however Lua shares them
    local op = C.dlr_dtype_of(pointer) == C.DLR_BOOL and calls.ops.boolean or calls.ops.number
    return self:add_node(op, { { number[0] } }, { pointer }).results[1]
  end
  local value = self.values[address(pointer)]
  if value then return value end
  if self:is_from_input(pointer) then
    self:refuse("this tensor was made of the input by something that cannot be traced, such as an op of your own in C")
  end
  value = self:add_value("weight", pointer)
  value.tensor, value.identity = native.keep(native.result(pointer)), address(pointer)
  table.insert(self.graph.weights, value)
  return value
end

--- The argument whose values the op reads to find the shape of its result.
local SHAPED_BY = { masked_select = 2, nonzero = 1, repeat_interleave = 2, one_hot = 1 }

---@param op dl.export.Op
---@param arguments any[][]
function Trace:check_call(op, arguments)
  local target = op.writes and arguments[1][1]
    or op.name == "batch_norm" and arguments[6][1] == 1 and (arguments[2][1] or arguments[3][1])
  local root = target and target.memory.root
  if root and root.kind == "input" then
    self:refuse("%s writes to the input, which an exported model leaves alone; clone it first", op.name)
  elseif root and root.kind == "weight" then
    self:refuse("%s writes to a tensor that outlasts the call, and an exported model has no state; make the state an "
      .. "input and an output", op.name)
  end
  local source = SHAPED_BY[op.name] and arguments[SHAPED_BY[op.name]][1]
  if op.name == "one_hot" and arguments[2][1] >= 0 or source and source.node and source.node.op.name == "number" then
    source = nil
  end
  if source and source.memory.from_input then
    self:refuse("the shape that %s gives depends on the input's values; %s", op.name,
      op.name == "one_hot" and "give num_classes" or "dl.where and masked_fill keep the shape")
  end
  if source or op.name:find("^masked_scatter") then self.graph.reads = true end
  if C.dlr_autocast(ctx) then self:refuse("%s runs under autocast; convert the model with :to() instead", op.name) end
end

---@type any
local generator = ffi.new("uint64_t[2]")

---@return number
local function draws()
  C.dlr_get_random_state(ctx, generator, generator + 1)
  return tonumber(generator[1]) --[[@as number]]
end

local RANDOM = "%s draws random numbers, and an exported model does not; %s"
local UNLESS_TRAINING = "pass it self.training, which is false while exporting"

---@param op dl.export.Op
---@param given any[]
---@param action any
---@param ... any
---@return any
function Trace:record(op, given, action, ...)
  if op.name == "number" or op.name == "boolean" then return action(...) end
  local arguments = calls.decode(op, given, function(pointer) return self:value_of(pointer) end)
  self:check_call(op, arguments)
  local earlier, y = draws(), action(...)
  if y == nil or op.name == "cast" and y == given[1] then return y end
  local options = given[op.letters:find("[ar]")] -- a dropout of 1 draws nothing, but files lack it too
  if draws() ~= earlier or options and options.dropout == 1 then self:refuse(RANDOM, op.name, UNLESS_TRAINING) end
  local results, further = { not op.writes and y or nil }, op.letters:sub(-1) == "o" and given[#op.letters]
  for index = 0, further and 1 or -1 do
    if further[index] ~= nil then results[#results + 1] = further[index] end
  end
  self:add_node(op, arguments, results)
  return y
end

--- The functions that need no op of their own.
---@type table<number, fun(self: dl.export.Trace, action: any, context: any, ...): any>
local SPECIAL = {}

for _, name in ipairs({ "item", "read", "read_numbers" }) do
  SPECIAL[address(C["dlr_" .. name])] = function(self, action, context, x, ...)
    if self:is_from_input(x) then
      self:refuse("a value that depends on the input is read into Lua here, so the graph would hold only for the "
        .. "example; compute with tensors, and branch with dl.where")
    end
    self.graph.reads = true
    return action(context, x, ...)
  end
end

for _, name in ipairs({ "dropout", "dropout2d" }) do
  SPECIAL[address(C["dlr_" .. name])] = function(self, action, context, x, p, training)
    if training and p > 0 then self:refuse(RANDOM, name, UNLESS_TRAINING) end
    return action(context, x, p, training)
  end
end

for _, name in ipairs({ "empty", "uniform_", "normal_", "bernoulli_", "random_", "randperm", "normal", "bernoulli",
  "multinomial" }) do
  SPECIAL[address(C["dlr_" .. name])] = function(self)
    self:refuse(RANDOM, name == "empty" and "this call" or name, "draw them beforehand, or make them an input")
  end
end

SPECIAL[address(C.dlr_backward_begin)] = function(self)
  self:refuse("a backward pass cannot be exported; write the derivative with ordinary ops")
end

SPECIAL[address(C.dlr_set_requires_grad)] = function(_, action, ...) return action(...) end

-- A file is for one device.
SPECIAL[address(C.dlr_to_device)] = function(self, action, context, x, device)
  if ffi.string(C.dlr_device_of(x)) == device then return action(context, x, device) end
  self.graph.reads = true
  return self:record(calls.ops.clone, { x }, action, context, x, device)
end

-- Values from Lua become a weight, and the model gets a copy, to which it may write.
SPECIAL[address(C.dlr_from_data)] = function(self, action, context, dtype, shape, ndim, data)
  local x = action(context, dtype, shape, ndim, data)
  if x == nil then return x end
  self:value_of(x).identity = ffi.string(data, C.dlr_numel(x) * C.dlr_dtype_size(dtype))
  return self:record(calls.ops.clone, { x }, C.dlr_clone, context, x)
end

---@param value any
---@return boolean
local function holds_tensors(value)
  return type(value) == "cdata" and tostring(ffi.typeof(value)):find("dlr_tensor") ~= nil
end

---@param action any
function Trace:refuse_unknown(action)
  self:refuse("%s cannot be exported; compose it of other ops, or leave it outside the exported part",
    calls.name_of(action) or "this op")
end

--- Stands in for action(context, ...).
---@param action any
---@param context any
---@param ... any
---@return any
function Trace:call(action, context, ...)
  local special = type(action) == "cdata" and SPECIAL[address(action)]
  if special then return special(self, action, context, ...) end
  local op, given = calls.identify(action, ...)
  if op then return self:record(op, given, action, context, ...) end
  for index = 1, select("#", ...) do
    if holds_tensors((select(index, ...))) then self:refuse_unknown(action) end
  end
  local result = action(context, ...)
  if holds_tensors(result) and result ~= nil then self:refuse_unknown(action) end
  return result
end

return Trace
