--- dl.optim: Optimisers, and schedules for their rates. An optimiser takes a module, tensors or parameter groups, and
--- gives a dl.optim.Optimizer. With `group = dl.world`, gradients are averaged over the ranks. See docs/optimisers.md.
local catalogue = require("dl.catalogue")
local constructor = require("dl.optim.optimizer")

---@type table<string, any>
local optim = { lr_scheduler = catalogue("dl.optim.lr_scheduler", require("dl.optim.schedules")) }

for name, rule in pairs(require("dl.optim.rules")) do
  optim[name] = constructor(rule)
end

return catalogue("dl.optim", optim)
