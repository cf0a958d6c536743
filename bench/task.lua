-- The work that is timed: a model of dl.models on random batches, with the shapes of models.json. task.py is its twin.
local dl = require("dl")
local json = require("dkjson")

local BATCHES, CLASSES = 8, 10
local HERE = debug.getinfo(1, "S").source:match("^@(.-)task%.lua$")
local FORMS = json.decode(dl.io.read_text(HERE .. "models.json"))

---@class bench.Task
---@field model dl.nn.Module
---@field batch integer
---@field next_batch fun(): dl.Tensor, dl.Tensor
---@field criterion fun(output: dl.Tensor, target: dl.Tensor): dl.Tensor
local Task = {}
Task.__index = Task

--- A function that runs a planned training step on the next batch, and returns the loss.
---@param group? dl.Group the ranks that average their gradients
---@return fun(): dl.Tensor
function Task:training(group)
  local optimizer = dl.optim.Adam(self.model, { lr = 1e-3, weight_decay = 1e-5, group = group })
  local step = dl.step(function(input, target)
    optimizer:zero_grad()
    local loss = self.criterion(self.model(input), target)
    loss:backward()
    optimizer:step()
    return loss
  end)
  return function() return step(self.next_batch()) end
end

--- A function that runs planned inference on the next batch, and returns the output.
---@return fun(): dl.Tensor
function Task:inference()
  self.model:eval()
  local step = dl.step(function(input) return dl.no_grad(self.model, input) end)
  return function() return step((self.next_batch())) end
end

--- The model of examples/char_transformer, with a row of logits for each character.
---@param form table
---@return dl.nn.Module
local function char_transformer(form)
  local size = { symbols = form.symbols, context = form.sample[1], width = 128, heads = 4, layers = 4, dropout = 0 }
  return dl.nn.Sequential { dofile(HERE .. "../examples/char_transformer/model.lua")(size), dl.nn.Flatten(0, 1) }
end

---@param name string
---@param batch? integer by default the model's own
---@return bench.Task
return function(name, batch)
  dl.manual_seed(1 + dl.world.rank)
  local form = FORMS[name] or FORMS.others
  local model = form.symbols and char_transformer(form) or dl.models[name]()
  local inputs, targets, turn = {}, {}, 0
  batch = batch or form.batch
  for index = 1, BATCHES do
    local shape = { batch, unpack(form.sample) }
    if form.symbols then
      inputs[index], targets[index] = dl.randint(0, form.symbols, shape), dl.randint(0, form.symbols, shape):flatten()
    else
      inputs[index] = dl.randn(shape)
      targets[index] = form.target and dl.randn({ batch, unpack(form.target) }) or dl.randint(0, CLASSES, { batch })
    end
  end
  return setmetatable({
    model = model,
    batch = batch,
    criterion = dl[form.loss or "mse_loss"],
    next_batch = function()
      turn = turn % BATCHES + 1
      return inputs[turn], targets[turn]
    end,
  }, Task)
end
