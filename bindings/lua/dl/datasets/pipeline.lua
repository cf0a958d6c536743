-- Runs a list of transforms, with neighbouring crops, flips and scalings as one pass in C.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local seeding = require("dl.datasets.seeding")

local C = native.io()

---@class dl.transforms.Step one of `fields`, `resize` and `call`
---@field fields table? of a dlr_image_transform
---@field place integer? of those fields in the order of a pass
---@field resize (fun(height: integer, width: integer): integer, integer)?
---@field call (fun(image: dl.Tensor): dl.Tensor)?

---@alias dl.transforms.Stage fun(images: dl.Tensor, key: dl.datasets.Key, samples: integer[]): dl.Tensor

--- What the functions of dl.transforms return. Give it to a dataset as `transform`, or call it on images.
---@class dl.Transform
---@field steps dl.transforms.Step[]
---@field private stages dl.transforms.Stage[]
---@field private one_by_one boolean whether a step is a Lua function
---@overload fun(images: dl.Tensor): dl.Tensor
local Pipeline = {}
Pipeline.__index = Pipeline

---@param pass table the fields of a dlr_image_transform, which also keeps the arrays that it points to
---@return dl.transforms.Stage
local function pass_stage(pass)
  return function(images, key, samples)
    local transform = ffi.new("dlr_image_transform", pass)
    return native.call(C.dlr_transform_images, native.pointer(images), transform, key, (native.sizes(samples)))
  end
end

---@param step dl.transforms.Step
---@return dl.transforms.Stage
local function lone_stage(step)
  if step.resize then
    return function(images)
      check.that(images:dim() == 4, "Resize", "a batch", "[n, channels, height, width]", images)
      return native.call(C.dlr_resize_images, native.pointer(images), step.resize(images:size(2), images:size(3)))
    end
  end
  return function(images, key, samples)
    local result = seeding.call(key, samples[1], step.call, images:select(0, 0))
    if getmetatable(result) == Pipeline then
      errors.raise("transform: a function gave a transform, not a tensor; write ToTensor(), with its brackets")
    end
    return check.that(dl.is_tensor(result), "transform", "a function's result", "a tensor", result):cpu():unsqueeze(0)
  end
end

---@param steps dl.transforms.Step[]
---@return dl.Transform
function Pipeline.new(steps)
  local stages, one_by_one, place = {}, false, math.huge
  local pass ---@type table
  for _, step in ipairs(steps) do
    if not step.fields then
      stages[#stages + 1] = lone_stage(step)
    elseif step.place <= place then
      pass = {}
      stages[#stages + 1] = pass_stage(pass)
    end
    for name, value in pairs(step.fields or {}) do pass[name] = value end
    place, one_by_one = step.place or math.huge, one_by_one or step.call ~= nil
  end
  return setmetatable({ steps = steps, stages = stages, one_by_one = one_by_one }, Pipeline --[[@as table]])
end

--- `value` as a pipeline: it is one already, or something to call with each image.
---@param op string
---@param value any
---@return dl.Transform
function Pipeline.from(op, value)
  if getmetatable(value) == Pipeline then return value end
  local callable = type(value) == "function" or type(value) == "table" and (getmetatable(value) or {}).__call
  check.that(callable, op, "a transform", "one of dl.transforms or a function; join several with Compose", value)
  return Pipeline.new({ { call = value } })
end

--- Joins batches, whose samples must be alike.
---@param parts dl.Tensor[]
---@param name fun(position: integer): string of a part
---@return dl.Tensor
function Pipeline.join(parts, name)
  ---@param part dl.Tensor
  ---@return string
  local function kind(part) return ("%s [%s]"):format(part:dtype(), table.concat(part:shape(), ", ", 2)) end
  local first = kind(parts[1])
  for position = 2, #parts do
    if kind(parts[position]) ~= first then
      errors.raise("batches: %s gives %s, but %s gives %s; a transform such as Resize({ height, width }) must make "
        .. "them alike", name(1), first, name(position), kind(parts[position]))
    end
  end
  return dl.cat(parts)
end

--- Transforms a batch on the CPU. The draws of each image depend only on `key` and its entry in `samples`.
---@param images dl.Tensor
---@param key dl.datasets.Key
---@param samples integer[]
---@return dl.Tensor
function Pipeline:apply(images, key, samples)
  if self.one_by_one and #samples > 1 then
    local parts = {}
    for position, sample in ipairs(samples) do
      parts[position] = dl.scope(self.apply, self, images:narrow(0, position - 1, 1), key, { sample })
    end
    return Pipeline.join(parts, function(position) return ("sample %d"):format(samples[position]) end)
  end
  for index, stage in ipairs(self.stages) do images = stage(images, seeding.derive(key, index), samples) end
  return images
end

--- Transforms an image or a batch, with draws from the global generator.
---@param images dl.Tensor
---@return dl.Tensor
function Pipeline:__call(images)
  local valid = dl.is_tensor(images) and (images:dim() == 3 or images:dim() == 4) and images:size(0) > 0
  check.that(valid, "transform", "the argument", "[channels, height, width], or a batch of those", images)
  return dl.scope(function()
    local batch, samples = images:dim() == 3 and images:unsqueeze(0) or images, {}
    for position = 1, batch:size(0) do samples[position] = position - 1 end
    batch = self:apply(batch:cpu(), seeding.draw(), samples):to(images:device())
    return images:dim() == 3 and batch:select(0, 0) or batch
  end)
end

return Pipeline
