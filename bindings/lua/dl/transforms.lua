--- dl.transforms: torchvision's image transforms, run in C. See docs/datasets.md.
local Pipeline = require("dl.datasets.pipeline")
local catalogue = require("dl.catalogue")
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")

local transforms = {}

--- The order in which one pass applies them.
local CROP, HORIZONTAL_FLIP, VERTICAL_FLIP, TO_UNIT, NORMALIZE = 1, 2, 3, 4, 5

---@param place integer
---@param fields table
---@return dl.Transform
local function part_of_pass(place, fields) return Pipeline.new({ { place = place, fields = fields } }) end

---@param op string
---@param size integer|integer[]
---@param surplus any an argument after it, where there should be none
---@return integer height, integer width
local function sides(op, size, surplus)
  if surplus ~= nil then errors.raise("%s: takes only a size, which is a number or { height, width }", op) end
  if type(size) ~= "table" then size = { size, size } end
  check.that(#size == 2, op, "the size", "a number or { height, width }", size)
  return check.whole(op, "the size", size[1], 1), check.whole(op, "the size", size[2], 1)
end

--- Applies transforms, and functions of one image, in turn.
---@param list (dl.Transform|fun(image: dl.Tensor): dl.Tensor)[]
---@return dl.Transform
function transforms.Compose(list)
  check.that(getmetatable(list) ~= Pipeline, "Compose", "the argument", "a list of transforms", list)
  local steps = {}
  for _, item in ipairs(check.list("Compose", "the argument", list)) do
    for _, step in ipairs(Pipeline.from("Compose", item).steps) do steps[#steps + 1] = step end
  end
  return Pipeline.new(steps)
end

--- Calls a function of your own on each image.
---@param action fun(image: dl.Tensor): dl.Tensor
---@return dl.Transform
function transforms.Lambda(action) return Pipeline.from("Lambda", action) end

--- Cuts out a window at a random place, after adding `padding` of the value `fill` on all sides.
---@param size integer|integer[]
---@param options? integer|{ padding?: integer, fill?: number } or the padding alone
---@return dl.Transform
function transforms.RandomCrop(size, options)
  local height, width = sides("RandomCrop", size)
  if type(options) == "number" then options = { padding = options } end
  local given = check.fields("RandomCrop", "the options", options, { padding = "number", fill = "number" })
  return part_of_pass(CROP, { height = height, width = width, random_crop = true, fill = given.fill or 0,
    padding = check.whole("RandomCrop", "padding", given.padding or 0, 0) })
end

--- Cuts out the middle of an image, and pads with zeros one that is smaller.
---@param size integer|integer[]
---@param ... nil
---@return dl.Transform
function transforms.CenterCrop(size, ...)
  local height, width = sides("CenterCrop", size, ...)
  return part_of_pass(CROP, { height = height, width = width })
end

---@param op string
---@param p? number|{ p?: number }
---@return number
local function probability(op, p)
  if type(p) ~= "number" then p = check.fields(op, "the options", p, { p = "number" }).p or 0.5 end
  return check.that(p >= 0 and p <= 1, op, "p", "from 0 to 1", p)
end

--- Exchanges left and right, with the probability `p`, by default 0.5.
---@param p? number|{ p?: number }
---@return dl.Transform
function transforms.RandomHorizontalFlip(p)
  return part_of_pass(HORIZONTAL_FLIP, { horizontal_flip = probability("RandomHorizontalFlip", p) })
end

--- Turns upside down, with the probability `p`, by default 0.5.
---@param p? number|{ p?: number }
---@return dl.Transform
function transforms.RandomVerticalFlip(p)
  return part_of_pass(VERTICAL_FLIP, { vertical_flip = probability("RandomVerticalFlip", p) })
end

--- Makes uint8 into float32 from 0 to 1, and leaves float32 as it is.
---@return dl.Transform
function transforms.ToTensor() return part_of_pass(TO_UNIT, { to_unit = true }) end

---@param name string
---@param values any
---@return ffi.cdata* array, integer count
local function channel_values(name, values)
  if dl.is_tensor(values) then values = values:flatten():tolist() end
  values = check.list("Normalize", name, type(values) == "number" and { values } or values)
  check.that(#values > 0, "Normalize", name, "a number for all channels or for each", values)
  local array = ffi.new("float[?]", #values)
  for index, value in ipairs(values) do
    array[index - 1] = check.that(type(value) == "number", "Normalize", name, "numbers", value)
    check.that(math.abs(array[index - 1]) < math.huge, "Normalize", name, "finite", value)
    check.that(name == "mean" or array[index - 1] ~= 0, "Normalize", name, "other than 0", value)
  end
  return array, #values
end

--- Subtracts `mean` and divides by `std`: one number for all channels, or one for each.
---@param mean number|number[]|dl.Tensor
---@param std number|number[]|dl.Tensor
---@return dl.Transform
function transforms.Normalize(mean, std)
  local means, count = channel_values("mean", mean)
  local deviations, other_count = channel_values("std", std)
  check.that(other_count == count, "Normalize", "the length of std", ("that of mean, %d"):format(count), other_count)
  return part_of_pass(NORMALIZE, { statistics = count, mean = means, deviation = deviations })
end

--- Scales images to { height, width }. A lone number is the length of the shorter side.
---@param size integer|integer[]
---@param ... nil
---@return dl.Transform
function transforms.Resize(size, ...)
  local new_height, new_width = sides("Resize", size, ...)
  local function resize(height, width)
    if type(size) == "table" then return new_height, new_width end
    local shorter = math.max(math.min(height, width), 1)
    return math.floor(size * height / shorter), math.floor(size * width / shorter)
  end
  return Pipeline.new({ { resize = resize } })
end

return catalogue("dl.transforms", transforms)
