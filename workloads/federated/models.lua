-- The models under Plato's names, NIID-Bench's small CNN, and the user's own.
local dl = require("dl")
local errors = require("dl.errors")

local nn = dl.nn

local models = { NAMES = { "lenet5", "wideresnet", "resnet_18", "resnet_34", "vgg_11", "vgg_13", "vgg_16", "vgg_19",
  "niid_cnn" } }

---@param classes integer
---@param shape integer[]
---@return dl.nn.Module
local function niid_cnn(classes, shape)
  local function reduced(side) return math.floor((math.floor((side - 4) / 2) - 4) / 2) end
  return nn.Sequential {
    nn.Conv2d(shape[1], 6, 5), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
    nn.Linear(16 * reduced(shape[2]) * reduced(shape[3]), 120), nn.ReLU(),
    nn.Linear(120, 84), nn.ReLU(),
    nn.Linear(84, classes),
  }
end

---@param trainer table<string, any> the experiment's
---@param classes integer
---@param shape integer[] of one input
---@return dl.nn.Module
---@return dl.ModelSource
function models.make(trainer, classes, shape)
  local name = trainer.model_name
  if name:find("%.lua$") then
    local make, source = dl.train.model_maker(name, {})
    return make(classes, shape), source
  elseif #shape ~= 3 then
    errors.raise("%s takes images [channels, height, width], but a sample is [%s]; give your own with --model",
      name, table.concat(shape, ", "))
  elseif name == "niid_cnn" then
    return niid_cnn(classes, shape), { name = name }
  end
  local option = ({ lenet5 = shape[2], wideresnet = trainer.num_layers })[name]
  return dl.models[name:gsub("_", "")](unpack({ classes, shape[1], option })), { name = name }
end

return models
