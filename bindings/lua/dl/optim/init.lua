-- dl.optim: optimisers and schedules for their rates. See docs/optimisers.md.
local catalogue = require("dl.nn.catalogue")
local constructor = require("dl.optim.optimizer")

---@type table<string, any>
local optim = { lr_scheduler = catalogue("dl.optim.lr_scheduler", require("dl.optim.schedules")) }

for name, rule in pairs(require("dl.optim.rules")) do
  optim[name] = constructor(rule)
end

return catalogue("dl.optim", optim)
