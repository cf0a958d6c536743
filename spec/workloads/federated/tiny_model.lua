-- The model of record.py.
local dl = require("dl")

local nn = dl.nn
return function(classes, shape)
  local model = nn.Sequential { nn.Linear(shape[1], 4, { bias = false }), nn.BatchNorm1d(4), nn.Tanh(),
    nn.Linear(4, classes) }
  local number = 0
  for _, tensor in model:named_parameters() do
    tensor:detach():copy_((dl.arange(tensor:numel()):float() * 2 + number):cos():reshape(tensor:shape()))
    number = number + 1
  end
  return model
end
