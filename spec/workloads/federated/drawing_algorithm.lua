-- Draws on both sides, with dl's generator, with dropout and with Lua's own.
local dl = require("dl")

return {
  groups = function() return { { first = 1 + dl.randint(0, 4, { 1 }):item(), last = 7, count = 3 } } end,
  assign = function(_, assignment) assignment.epochs = math.random(2) end,
  loss = function(_, output, labels) return dl.cross_entropy(dl.dropout(output, 0.3, true) * math.random(), labels) end,
}
