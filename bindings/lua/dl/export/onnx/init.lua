--- Writes a graph as ONNX. A writer takes the builder, the op's first result and then its arguments; a tensor is a
--- dl.export.Operand, or false. It returns its results' names.
---
--- ONNX has no writes in place. So one gives a new name to the tensor that owns the memory, and that tensor's views
--- are taken again when they are next read.
local Builder = require("dl.export.onnx.builder")
local bytes = require("dl.export.bytes")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local linear = require("dl.export.linear")
local protobuf = require("dl.io.protobuf")

local text, integer, each = protobuf.text, protobuf.integer, protobuf.each

local IR_VERSION, OPSET = 8, 18

local writers = {}
for _, family in ipairs({ "pointwise", "arranging", "reductions", "network", "recurrent", "attention" }) do
  for name, writer in pairs(require("dl.export.onnx." .. family)) do writers[name] = writer end
end

--- Called with a type, or without for its own, it gives the name of its values.
---@class dl.export.Operand
---@field dtype string
---@field shape dl.export.Number[]
---@field number dl.export.Number? if it is one
---@overload fun(dtype: string?): string
local Operand = {}

---@param dtype string?
---@return string
function Operand:__call(dtype) return rawget(self, "read")(dtype or self.dtype) end

---@class dl.export.Translation
---@field g dl.export.Builder
---@field names table<dl.export.Value, string>
---@field seen table<dl.export.Value, integer> how many writes to its memory a view's name knows of
---@field writes table<dl.export.Memory, integer>
local Translation = {}
Translation.__index = Translation

---@param value dl.export.Value
---@return boolean
local function is_view(value) return value.kind == "result" and value.memory.root ~= value end

---@param value dl.export.Value
---@return string
function Translation:name_of(value)
  if value.kind == "weight" then
    self.names[value] = self.names[value] or self.g:tensor(value.tensor, value.name)
  elseif is_view(value) and self.seen[value] ~= (self.writes[value.memory] or 0) then
    self.names[value], self.seen[value] = self:write(value.node, value), self.writes[value.memory] or 0
  end
  return self.names[value]
end

--- With `positions`, it stands for those in place of the value.
---@param value dl.export.Value
---@param positions string?
---@return dl.export.Operand
function Translation:operand(value, positions)
  local g, op = self.g, value.node and value.node.op.name
  local dtype = positions and "int64" or Builder.type_of(value)
  local number = (op == "number" or op == "boolean") and value.node.arguments[1][1] or nil
  local function read(wanted)
    return number and g:scalar(number, wanted) or g:cast(positions or self:name_of(value), dtype, wanted)
  end
  return setmetatable({ dtype = dtype, shape = value.shape, number = number, read = read }, Operand --[[@as table]])
end

--- Runs the node's writer. With `positions`, those take the place of its first tensor.
---@param node dl.export.Node
---@param result dl.export.Value
---@param positions string?
---@return string ...
function Translation:write(node, result, positions)
  local g, arguments = self.g, {}
  for index, letter in node.op.stored:gmatch("()(.)") do
    local list = node.arguments[index] ---@type any
    if letter:find("[tT4]") then
      list = {}
      for at, value in ipairs(node.arguments[index]) do
        list[at] = value and self:operand(value, index == node.op.stored:find("[tT]") and positions or nil)
      end
    end
    arguments[index] = list
    if letter:find("[tied]") then arguments[index] = list[1] end
    if letter == "b" then arguments[index] = list[1] ~= 0 end
  end
  local outer_op, outer_dtype = g.op, g.dtype
  local y = { dtype = positions and "int64" or Builder.type_of(result), shape = result.shape, count = #node.results }
  g.op, g.dtype = node.op.name, y.dtype
  local names = { (writers[node.op.name:gsub("_$", "")] or g:refuse())(g, y, unpack(arguments)) }
  g.op, g.dtype = outer_op, outer_dtype
  return unpack(names)
end

--- The row-major place in its root of each element of `value`.
---@param value dl.export.Value
---@return string
function Translation:positions(value)
  local g, node = self.g, value.node --[[@as dl.export.Node]]
  if is_view(value) then
    return (self:write(node, value, self:positions(node.arguments[node.op.stored:find("[tT]")][1])))
  end
  local count = g.Size(self:name_of(value))
  return g:reshape(g.Range(g:scalar(0, "int64"), count, g:scalar(1, "int64")), value.shape)
end

---@param node dl.export.Node
function Translation:add(node)
  local g, first = self.g, node.results[1]
  if node.op.writes then
    local target = node.arguments[1][1]
    local root, written = target.memory.root, self:write(node, target)
    if target ~= root then
      local places, values = g.Reshape(self:positions(target), { -1 }), g.Reshape(written, { -1 })
      written = g:reshape(g.ScatterElements(g.Reshape(self:name_of(root), { -1 }), places, values), root.shape)
    end
    self.names[root], self.writes[root.memory] = written, (self.writes[root.memory] or 0) + 1
  elseif not is_view(first) and node.op.name ~= "number" and node.op.name ~= "boolean" then
    local names = { self:write(node, first) }
    for index, result in ipairs(node.results) do self.names[result] = names[index] end
  end
end

---@param graph dl.export.Graph
---@return (string|dl.Tensor)[] pieces of a GraphProto
local function translate(graph)
  local g, inputs, outputs = Builder.new(), {}, {}
  local translation = setmetatable({ g = g, names = {}, seen = {}, writes = {} }, Translation)
  for _, name in ipairs(graph.output_names) do g:unique(name) end
  for index, input in ipairs(graph.inputs) do
    translation.names[input], inputs[index] = g:unique(input.name), Builder.describe(input.name, input)
    for dim, size in ipairs(input.shape) do
      if size == linear.BATCH then g.batch_source = g.batch_source or { name = input.name, dim = dim - 1 } end
    end
  end
  for _, node in ipairs(graph.nodes) do translation:add(node) end
  for index, output in ipairs(graph.outputs) do
    g:node("Identity", graph.output_names[index], translation:operand(output)())
    outputs[index] = Builder.describe(graph.output_names[index], output)
  end
  local pieces = g.initializers
  table.insert(pieces, 1, each(text, 1, g.nodes) .. text(2, "dlrun"))
  table.insert(pieces, each(text, 11, inputs) .. each(text, 12, outputs))
  return pieces
end

--- See bytes.join().
---@param graph dl.export.Graph
---@param metadata table<string, string>
---@return any data
---@return integer count
return function(graph, metadata)
  local pieces, properties = dl.no_grad(translate, graph), {}
  for index, key in ipairs(errors.names_in(metadata)) do properties[index] = text(1, key) .. text(2, metadata[key]) end
  local head = integer(1, IR_VERSION) .. text(2, "dlrun") .. text(3, dl.version)
  table.insert(pieces, 1, head .. protobuf.head(7, bytes.count(pieces)))
  table.insert(pieces, text(8, text(1, "") .. integer(2, OPSET)) .. each(text, 14, properties))
  if bytes.count(pieces) >= 2 ^ 31 then
    errors.raise("export: the model has %.0f bytes, and an ONNX file holds under 2 GiB; export to a .dlr file",
      bytes.count(pieces))
  end
  return bytes.join(pieces)
end
