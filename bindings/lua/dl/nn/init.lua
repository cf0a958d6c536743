--- dl.nn: Modules, layers, losses and initialisers. See docs/modules.md.
local catalogue = require("dl.catalogue")

---@type table<string, any>
local nn = {
  Module = require("dl.nn.module"),
  Parameter = require("dl.nn.parameter"),
  deepcopy = require("dl.nn.deepcopy"),
  functional = require("dl.namespace"),
  init = catalogue("dl.nn.init", require("dl.nn.initializers")),
  is_module = require("dl.nn.parts").is_module,
  module = require("dl.nn.class"),
  utils = catalogue("dl.nn.utils", require("dl.nn.utils")),
}

for _, family in ipairs({ "containers", "weighted", "norms", "recurrent", "attention", "transformer", "stateless",
  "losses" }) do
  for name, class in pairs(require("dl.nn." .. family)) do
    nn[name] = class
  end
end

return catalogue("dl.nn", nn)
