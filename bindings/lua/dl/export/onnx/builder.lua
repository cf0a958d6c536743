--- An ONNX graph in the making. Its tensors are known by name; g.Relu(x) adds a node and returns its result's.
--- The fields' numbers are those of onnx.proto.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local linear = require("dl.export.linear")
local native = require("dl.native")
local protobuf = require("dl.io.protobuf")

local text, integer, each = protobuf.text, protobuf.integer, protobuf.each

---@class dl.export.Builder
---@field nodes string[] encoded
---@field initializers (string|dl.Tensor)[]
---@field taken table<string, boolean> names
---@field constants table<string, string>
---@field op string the op being written, for names and messages
---@field dtype string that a plain number takes as a node's input
---@field batch_source { name: string, dim: integer }?
---@field [string] any
local Builder = {}

local TYPES = { float32 = 1, uint8 = 2, int8 = 3, uint16 = 4, int16 = 5, int32 = 6, int64 = 7, bool = 9, float16 = 10,
  float64 = 11, uint32 = 12, uint64 = 13 }
local FLOAT_ATTRIBUTES = { alpha = true, epsilon = true }

---@param value dl.export.Value
---@return string
function Builder.type_of(value)
  local name = ffi.string(native.C.dlr_dtype_name(value.dtype))
  if not TYPES[name] then errors.raise("export: too few of ONNX's ops take %s; convert with :float()", name) end
  return name
end

---@return dl.export.Builder
function Builder.new()
  local builder = { nodes = {}, initializers = {}, taken = {}, constants = {}, op = "graph", dtype = "float32" }
  return setmetatable(builder, {
    __index = function(self, key)
      if not key:find("^%u") then return Builder[key] end
      return function(...) return self:node(key, 1, ...) end
    end,
  })
end

---@param what string? the form of the op that has no counterpart
---@return any
function Builder:refuse(what)
  return errors.raise("export: %s%s cannot be written as ONNX; compose it of other ops, or export to a .dlr file",
    self.op, what and " " .. what or "")
end

--- `number`, which must not depend on the batch size.
---@param number dl.export.Number
---@return number
function Builder:fixed(number)
  return linear.varies(number) and self:refuse("with this size or argument depending on the batch") or number
end

---@param wish string
---@return string
function Builder:unique(wish)
  local name, count = wish, 1
  while self.taken[name] do name, count = wish .. "_" .. count, count + 1 end
  self.taken[name] = true
  return name
end

---@param name string
---@param value any
---@return string
function Builder:attribute(name, value)
  if type(value) == "string" then return text(1, name) .. text(4, value) .. integer(20, 3) end
  if FLOAT_ATTRIBUTES[name] then return text(1, name) .. protobuf.float(2, self:fixed(value)) .. integer(20, 1) end
  local function put(field, number) return integer(field, self:fixed(number)) end
  if type(value) == "table" and not linear.varies(value) then
    return text(1, name) .. each(put, 8, value) .. integer(20, 7)
  end
  return text(1, name) .. put(3, value) .. integer(20, 2)
end

--- Adds a node. `outputs` is their number, or the name of one. An input is a name, a dl.export.Number, a list of whole
--- ones, or false for none; a last table with named keys has the attributes.
---@param kind string
---@param outputs integer|string
---@param ... any
---@return string ...
function Builder:node(kind, outputs, ...)
  local inputs, attributes = { ... }, {}
  local last = inputs[#inputs]
  if type(last) == "table" and not linear.varies(last) and type(next(last)) == "string" then
    for index, name in ipairs(errors.names_in(last)) do attributes[index] = self:attribute(name, last[name]) end
    inputs[#inputs] = nil
  end
  while inputs[#inputs] == false do inputs[#inputs] = nil end
  for index, input in ipairs(inputs) do
    if type(input) == "number" or linear.varies(input) then
      inputs[index] = self:scalar(input, self.dtype)
    else
      inputs[index] = type(input) == "table" and self:list(input) or input or ""
    end
  end
  local label, names = ("%s/%s_%d"):format(self.op, kind, #self.nodes), { outputs } ---@type string, any[]
  for index = 1, type(outputs) == "number" and outputs or 0 do names[index] = self:unique(label) end
  table.insert(self.nodes,
    each(text, 1, inputs) .. each(text, 2, names) .. text(3, label) .. text(4, kind) .. each(text, 5, attributes))
  return unpack(names)
end

--- Adds an initializer.
---@param x dl.Tensor
---@param wish string?
---@return string
function Builder:tensor(x, wish)
  local name, count = self:unique(wish or ("constant/" .. #self.initializers / 2)), x:numel() * x:element_size()
  local fields = each(integer, 1, x:shape()) .. integer(2, TYPES[x:dtype()]) .. text(8, name) .. protobuf.head(9, count)
  table.insert(self.initializers, protobuf.head(5, #fields + count) .. fields)
  table.insert(self.initializers, x)
  return name
end

---@param values number|number[]
---@param dtype string
---@return string
function Builder:constant(values, dtype)
  local key = { dtype, type(values) }
  for _, value in ipairs(type(values) == "table" and values or { values }) do key[#key + 1] = ("%a"):format(value) end
  local joined = table.concat(key, " ")
  self.constants[joined] = self.constants[joined] or self:tensor(dl.tensor(values, { dtype = dtype, device = "cpu" }))
  return self.constants[joined]
end

---@param x string
---@param from string
---@param to string
---@return string
function Builder:cast(x, from, to) return from == to and x or self.Cast(x, { to = TYPES[to] }) end

--- The batch size, as an int64 scalar.
---@return string
function Builder:batch()
  local source = assert(self.batch_source)
  self.constants.batch = self.constants.batch
    or self.Gather(self.Shape(source.name), self:constant(source.dim, "int64"))
  return self.constants.batch
end

---@param numbers dl.export.Number[]
---@return number[] bases
---@return number[] slopes
---@return boolean varies
function Builder:split(numbers)
  local bases, slopes, varies = {}, {}, false
  for index, number in ipairs(numbers) do
    bases[index], slopes[index] = linear.parts(number)
    if slopes[index] ~= slopes[index] then self:refuse("on a size that is not linear in the batch's") end
    varies = varies or slopes[index] ~= 0
  end
  return bases, slopes, varies
end

---@param number dl.export.Number
---@param dtype string
---@return string
function Builder:scalar(number, dtype)
  local bases, slopes, varies = self:split({ number })
  if not varies then return self:constant(number, dtype) end
  local scaled = self.Mul(self:cast(self:batch(), "int64", "float64"), self:constant(slopes[1], "float64"))
  return self:cast(self.Add(scaled, self:constant(bases[1], "float64")), "float64", dtype)
end

--- An int64 vector.
---@param numbers dl.export.Number[]
---@return string
function Builder:list(numbers)
  local bases, slopes, varies = self:split(numbers)
  if not varies then return self:constant(bases, "int64") end
  return self.Add(self.Mul(self:batch(), self:constant(slopes, "int64")), self:constant(bases, "int64"))
end

--- The int64 vector 0, step, 2 * step and so on.
---@param count dl.export.Number
---@param step integer?
---@return string
function Builder:range(count, step)
  step = step or 1
  return self.Range(self:scalar(0, "int64"), self:scalar(count * step, "int64"), self:scalar(step, "int64"))
end

--- One size that varies becomes -1, so that the shape is a constant.
---@param x string
---@param shape dl.export.Number[]
---@return string
function Builder:reshape(x, shape)
  local sizes, open, is_empty = { unpack(shape) }, nil, false
  for dim, size in ipairs(shape) do
    if linear.varies(size) and (not open or size.slope ~= size.slope) then open = dim end
    is_empty = is_empty or size == 0
  end
  if open and not is_empty then sizes[open] = -1 end
  return self.Reshape(x, sizes, { allowzero = is_empty and 1 or 0 })
end

--- An input or an output of the graph, encoded.
---@param name string
---@param value dl.export.Value
---@return string
function Builder.describe(name, value)
  local dims = {}
  for dim, size in ipairs(value.shape) do
    dims[dim] = not linear.varies(size) and integer(1, size)
      or text(2, size == linear.BATCH and "batch" or ("%s_size_%d"):format(name, dim - 1))
  end
  return text(1, name) .. text(2, text(1, integer(1, TYPES[Builder.type_of(value)]) .. text(2, each(text, 1, dims))))
end

return Builder
