--- dl.models: Ready-made models with fresh weights, by name. See docs/modules.md.
local catalogue = require("dl.catalogue")
local errors = require("dl.errors")

---@type table<string, any>
local models = {}

for _, name in ipairs({ "cam", "cloudunet", "dncnn", "dncnn_mod", "encoderdecoder", "gpt2", "lenet5",
  "mnist_convnet", "okamura", "stock_lstm", "wideresnet" }) do
  models[name] = require("dl.models." .. name)
end
for _, family in ipairs({ "resnet", "vgg" }) do
  for name, model in pairs(require("dl.models." .. family)) do
    models[name] = model
  end
end
--- dl.models.names: A sorted list of the models' names.
models.names = errors.names_in(models)
return catalogue("dl.models", models, models.names)
