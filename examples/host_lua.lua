-- The model of host_lua.c, which calls the functions that this returns.
local dl = require("dl")
local nn = dl.nn

local model = nn.Sequential { nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1) }
local optimizer = dl.optim.Adam(model, { lr = 0.03 })

local train = dl.step(function(x, target)
  optimizer:zero_grad()
  local loss = dl.mse_loss(model(x), target)
  loss:backward()
  optimizer:step()
  return loss
end)

return {
  fit = function(x, target, steps)
    local loss
    for _ = 1, steps do loss = train(x, target) end
    dl.printf("loss %.5f after %d steps", loss, steps)
  end,
  predict = dl.step(function(x)
    local y = dl.no_grad(model, x)
    return y
  end),
}
