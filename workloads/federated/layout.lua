-- A model's whole state as one float32 vector, which is what algorithms compute with and what sites send. Each tensor
-- lies in row-major order. The parts are: trainable matrices and kernels; other trainable tensors; frozen parameters
-- and buffers; integer counters.
local dl = require("dl")
local errors = require("dl.errors")

---@class federated.Entry
---@field name string
---@field shape integer[]
---@field offset integer
---@field size integer

---@class federated.Layout
---@field entries federated.Entry[]
---@field parameters dl.Tensor[] the model's trainable tensors, which are the first entries
---@field matrices integer the length of the first part
---@field trainable integer of the first two
---@field counters integer of the last
---@field size integer
---@field private model dl.nn.Module
local Layout = {}
Layout.__index = Layout

---@param model dl.nn.Module
---@return table<string, dl.Tensor> by_name
---@return string[] names in the model's order
local function tensors_of(model)
  local by_name, names = {}, {}
  for _, list in ipairs({ model.named_parameters, model.named_buffers }) do
    for name, tensor in list(model) do by_name[name], names[#names + 1] = tensor, name end
  end
  return by_name, names
end

---@param tensor dl.Tensor
---@return integer
local function part_of(tensor)
  if tensor.requires_grad then return tensor:dim() > 1 and 1 or 2 end
  return tensor:dtype():find("float") and 3 or 4
end

---@param model dl.nn.Module
---@return federated.Layout
function Layout.new(model)
  local self, ends = { model = model, entries = {}, parameters = {}, size = 0 }, {}
  local tensors, names = tensors_of(model)
  for part = 1, 4 do
    for _, name in ipairs(names) do
      local tensor = tensors[name]
      if part_of(tensor) == part and tensor:numel() > 0 then
        table.insert(self.entries, { name = name, shape = tensor:shape(), offset = self.size, size = tensor:numel() })
        if part <= 2 then table.insert(self.parameters, tensor) end
        self.size = self.size + tensor:numel()
      end
    end
    ends[part] = self.size
  end
  self.matrices, self.trainable, self.counters = ends[1], ends[2], ends[4] - ends[3]
  if self.trainable == 0 then errors.raise("the model has no parameters to train") end
  return setmetatable(self, Layout)
end

---@param vector dl.Tensor
---@param entry federated.Entry
---@return dl.Tensor
local function view(vector, entry)
  return vector:narrow(0, entry.offset, entry.size):view(entry.shape)
end

--- The view of a vector's trainable part.
---@param vector dl.Tensor
---@return dl.Tensor
function Layout:trainable_part(vector)
  return vector:narrow(0, 0, self.trainable)
end

--- The view of the rest, such as batch norm's statistics. It may be empty.
---@param vector dl.Tensor
---@return dl.Tensor
function Layout:buffer_part(vector)
  return vector:narrow(0, self.trainable, self.size - self.trainable)
end

--- Views of a vector, or of its trainable part, in the shapes of `parameters`.
---@param vector dl.Tensor
---@return dl.Tensor[]
function Layout:split(vector)
  local views = {}
  for index = 1, #self.parameters do views[index] = view(vector, self.entries[index]) end
  return views
end

--- Gives the model the vector's values.
Layout.write = dl.step(function(self, vector)
  local tensors = tensors_of(self.model)
  for _, entry in ipairs(self.entries) do tensors[entry.name]:detach():copy_(view(vector, entry)) end
end)

--- The model's values, as a new vector.
Layout.read = dl.step(function(self)
  local tensors, vector = tensors_of(self.model), dl.empty({ self.size })
  for _, entry in ipairs(self.entries) do view(vector, entry):copy_(tensors[entry.name]:detach()) end
  return vector
end)

--- Makes averaged counters whole again, in place. A mean that should be whole may have been rounded just below.
---@param vector dl.Tensor
---@return dl.Tensor vector
function Layout:truncate_counters(vector)
  if self.counters > 0 then vector:narrow(0, self.size - self.counters, self.counters):add_(1e-3):floor_() end
  return vector
end

return Layout
