-- A model with its scaling, applied to whole scenes: windows slide over the scene and overlapping answers are averaged.
local dl = require("dl")
local errors = require("dl.errors")
local patches = require("workloads.cot.patches")

local WINDOWS_AT_ONCE = 128

---@class cot.Retriever
---@field model dl.nn.Module
---@field scaling cot.Scaling
---@field size integer of the central square of a patch that the model predicts
---@field margin integer pixels at each edge of a scene that get no prediction
---@field private forward fun(runs: dl.Tensor, corners: dl.Tensor, offsets: dl.Tensor): dl.Tensor
local Retriever = {}
Retriever.__index = Retriever

---@generic T
---@param model dl.nn.Module
---@param action fun(): T
---@return T
local function evaluating(model, action)
  local training = model.training
  model:eval()
  local result = dl.no_grad(function() return dl.scope(action) end)
  model:train(training)
  return result
end

--- A model's answer as ln(thickness + 0.01). CAM gives ln(thickness + 1), and a radius for which scenes have no truth.
---@param model dl.nn.Module
---@param input dl.Tensor
---@return any
local function retrieve(model, input)
  local output = model(input)
  if model.class_name ~= "cam" then return output end
  return patches.to_log(output:narrow(1, 0, 1):expm1())
end

---@param model dl.nn.Module
---@return integer
local function output_size(model)
  local input = dl.zeros({ 2, 2, patches.SIZE, patches.SIZE })
  local output = evaluating(model, function() return retrieve(model, input) end)
  local shape = dl.is_tensor(output) and output:shape() or {}
  local size = #shape == 4 and shape[1] == 2 and shape[2] == 1 and shape[3] == shape[4] and shape[3]
  if not size or size < 2 or size > patches.SIZE or size % 2 ~= 0 then
    errors.raise("the model must map [n, 2, 10, 10] to [n, 1, 10, 10], or to a centre such as [n, 1, 6, 6]; "
      .. "for n = 2 it gave %s", dl.is_tensor(output) and "[" .. table.concat(shape, ", ") .. "]" or type(output))
  end
  return size --[[@as integer]]
end

---@param model dl.nn.Module
---@param scaling cot.Scaling
---@return cot.Retriever
function Retriever.new(model, scaling)
  local size = output_size(model)
  local forward = dl.step(function(runs, corners, offsets)
    return retrieve(model, patches.cut(runs, corners, offsets):permute({ 0, 3, 1, 2 })):select(1, 0)
  end)
  return setmetatable({ model = model, scaling = scaling, size = size, margin = (patches.SIZE - size) / 2,
    forward = forward }, Retriever)
end

--- The model's answers for scaled patches.
---@param input dl.Tensor [n, 2, 10, 10]
---@return dl.Tensor logarithms [n, 1, size, size]
function Retriever:patches(input) return retrieve(self.model, input) end

--- The model's answers for windows that cover the scene, by row and then column.
---@param scene cot.Scene
---@param stride integer
---@return dl.Tensor logarithms [n, size, size], on the CPU
---@return dl.Tensor corners int64 [n]
function Retriever:windows(scene, stride)
  local height, width = unpack(scene.visible:shape())
  local corners = patches.grid(patches.starts(height, stride, true), patches.starts(width, stride, true), width)
  local count, device = corners:size(0), dl.get_default_device()
  return evaluating(self.model, function()
    local runs = patches.runs(patches.scaled(scene, self.scaling):reshape({ -1, 2 }):to(device), patches.SIZE)
    local positions, offsets = corners:to(device), patches.row_offsets(width, patches.SIZE):to(device)
    local answers = dl.zeros({ count, self.size, self.size })
    for first = 0, count - 1, WINDOWS_AT_ONCE do
      local length = math.min(WINDOWS_AT_ONCE, count - first)
      dl.scope(function()
        answers:narrow(0, first, length):copy_(self.forward(runs, positions:narrow(0, first, length), offsets))
      end)
    end
    return answers:cpu()
  end), corners
end

--- `map` without the edge that gets no prediction.
---@param map dl.Tensor [height, width]
---@return dl.Tensor
function Retriever:crop(map)
  return map:narrow(0, self.margin, map:size(0) - 2 * self.margin):narrow(1, self.margin, map:size(1) - 2 * self.margin)
end

--- Averages the answers of `windows(scene, self.size)`.
---@param scene cot.Scene
---@param answers dl.Tensor
---@param corners dl.Tensor
---@return dl.Tensor logarithm float64 ln(thickness + 0.01) of the cropped scene
function Retriever:rebuild(scene, answers, corners)
  return dl.scope(function()
    local shape, values = scene.visible:shape(), answers:to("float64"):reshape({ -1 })
    local centre = patches.centre(self.size)
    local positions = (corners:unsqueeze(1) + patches.grid(centre, centre, shape[2])):reshape({ -1 })
    local zeros = dl.zeros({ shape[1] * shape[2] }, { dtype = "float64", device = "cpu" })
    local sums, counts = zeros:scatter_add(0, positions, values), zeros:scatter_add(0, positions, dl.ones_like(values))
    return self:crop(sums:reshape(shape)) / self:crop(counts:reshape(shape))
  end)
end

--- What dl.export takes: reflectances [n, 2, 10, 10], as a scene has them, give the thickness [n, 1, size, size].
---@return function model
---@return dl.Tensor example
---@return table options
function Retriever:exportable()
  local mean, std = dl.tensor(self.scaling.mean):view({ 2, 1, 1 }), dl.tensor(self.scaling.std):view({ 2, 1, 1 })
  return function(reflectance) return patches.from_log(self:patches((reflectance - mean) / std)) end,
    dl.linspace(0, 0.6, 2 * patches.SIZE ^ 2):view({ 1, 2, patches.SIZE, patches.SIZE }),
    { input_names = { "reflectance" }, output_names = { "thickness" }, metadata = { channels = "visible,infrared" } }
end

--- What model.safetensors must say for `--predict` to rebuild this retriever.
---@param source dl.ModelSource
---@return table
function Retriever:description(source)
  return { workload = "cot", model = source.name, model_hash = source.hash, mean = self.scaling.mean,
    std = self.scaling.std, output_size = self.size, target = "ln(thickness + 0.01)" }
end

return Retriever
