-- worker.lua MODEL BATCH: dlrun's side of bench/compare.py, which describes the exchange.
local dl = require("dl")

local name, batch = arg[1], assert(tonumber(arg[2]))
local BATCHES = 8

dl.manual_seed(1)
local model = dl.models[name]()
local optimizer = dl.optim.Adam(model, { lr = 1e-3, weight_decay = 1e-5 })
local side = name == "okamura" and 6 or 10
local inputs, targets = {}, {}
for index = 1, BATCHES do
  inputs[index], targets[index] = dl.randn({ batch, 2, 10, 10 }), dl.randn({ batch, 1, side, side })
end

local train = dl.step(function(input, target)
  optimizer:zero_grad()
  local loss = dl.mse_loss(model(input), target)
  loss:backward()
  optimizer:step()
  return loss
end)

print(("%d dlrun %s (%s)"):format(model:num_parameters(), dl.version, dl.isa()))

local step = 0
for request in io.lines() do
  local seconds = {}
  for index = 1, tonumber(request) do
    step = step % BATCHES + 1
    local start = dl.time()
    local loss = train(inputs[step], targets[step]):item()
    seconds[index] = dl.time() - start
    assert(loss < math.huge, "the loss is not finite")
  end
  print(table.concat(seconds, " "))
end
