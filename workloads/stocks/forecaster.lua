-- A model with its scaling: turns windows into the model's inputs and targets, and its answers into prices.
local dl = require("dl")
local errors = require("dl.errors")

local WINDOWS_AT_ONCE = 1024

---@class stocks.Scaling a value v is scaled to (v - low) / range
---@field low number[][] for each bar of a window and each feature
---@field range number[][]
---@field target_low number
---@field target_range number

---@class stocks.Forecaster
---@field model dl.nn.Module
---@field form stocks.Form
---@field scaling stocks.Scaling
local Forecaster = {}
Forecaster.__index = Forecaster

---@param values number[]|number[][]
---@param dtype string?
---@return dl.Tensor
local function on_host(values, dtype)
  return dl.tensor(values, { dtype = dtype or "float64", device = "cpu" })
end

--- The close at the end of each window's input, which is the "no change" forecast.
---@param data stocks.Data
---@param list stocks.Windows
---@return dl.Tensor float64 [n]
function Forecaster.last_closes(data, list)
  return data.rows:select(1, 0):index_select(0, on_host(list.starts, "int64") + (data.form.window - 1))
end

--- Changes the prices in the windows `x` to their rise over each window's last close.
---@param x dl.Tensor [n, window, features]
---@param form stocks.Form
local function make_relative(x, form)
  local prices = form.features[#form.features] == "volume" and #form.features - 1 or #form.features
  x:narrow(2, 0, prices):div_(x:narrow(1, -1, 1):narrow(2, 0, 1):clone()):sub_(1)
end

--- Calls `action` on the windows' unscaled inputs [count, window, features], a block at a time.
---@param data stocks.Data
---@param list stocks.Windows
---@param action fun(x: dl.Tensor, first: integer, count: integer)
local function each_block(data, list, action)
  local form, starts = data.form, on_host(list.starts, "int64")
  local bars, features = dl.arange(form.window, { device = "cpu" }), #form.features
  for first = 0, #list.starts - 1, WINDOWS_AT_ONCE do
    dl.scope(function()
      local count = math.min(WINDOWS_AT_ONCE, #list.starts - first)
      local rows = (starts:narrow(0, first, count):unsqueeze(1) + bars):flatten()
      local x = data.rows:index_select(0, rows):view({ count, form.window, features })
      if form.relative then make_relative(x, form) end
      action(x, first, count)
    end)
  end
end

--- Prices as the model sees them before scaling.
---@param data stocks.Data
---@param list stocks.Windows
---@param prices dl.Tensor [n]
---@return dl.Tensor
local function modelled(data, list, prices)
  return data.form.relative and prices / Forecaster.last_closes(data, list) - 1 or prices
end

---@param data stocks.Data
---@param list stocks.Windows
local function check_positive(data, list)
  if not data.form.relative then return end
  local closes = Forecaster.last_closes(data, list)
  if closes:min():item() > 0 then return end
  errors.raise("%s has a close of %g, and --relative needs prices above zero",
    data.names[list.series[closes:argmin():item() + 1]], closes:min():item())
end

--- The range of each input, and of the targets, in the windows `list` alone.
---@param data stocks.Data
---@param list stocks.Windows
---@return stocks.Scaling
function Forecaster.fit_scaling(data, list)
  check_positive(data, list)
  local low = dl.full({ data.form.window, #data.form.features }, math.huge, { dtype = "float64", device = "cpu" })
  local high = dl.full_like(low, -math.huge)
  each_block(data, list, function(x)
    low:copy_(dl.minimum(low, x:amin({ dim = 0 })))
    high:copy_(dl.maximum(high, x:amax({ dim = 0 })))
  end)
  local targets, range = modelled(data, list, on_host(list.targets)), high - low
  local target_low, target_high = targets:min():item(), targets:max():item()
  if #list.starts == 1 then errors.raise("%s gives only one training window; give more bars", data.source) end
  for index, feature in ipairs(data.form.features) do
    if index == 1 and target_low == target_high then
      errors.raise("the close is constant in the training part of %s, so there is nothing to learn", data.source)
    elseif index > 1 and range:select(1, index - 1):max():item() == 0 then
      errors.raise("the %s is constant, %g, in the training part of %s, so it cannot be scaled; train without it, "
        .. "as with --features close", feature, low:select(1, index - 1):min():item(), data.source)
    end
  end
  -- One place may still be constant, as is the last close relative to itself.
  return { low = low:tolist(), range = range:masked_fill(range:eq(0), 1):tolist(), target_low = target_low,
    target_range = target_high - target_low }
end

---@param model dl.nn.Module
---@param form stocks.Form
---@param scaling stocks.Scaling
---@return stocks.Forecaster
function Forecaster.new(model, form, scaling)
  local training = model.training
  model:eval()
  local output = dl.no_grad(function() return model(dl.zeros({ 2, form.window, #form.features })) end)
  model:train(training)
  local shape = dl.is_tensor(output) and "[" .. table.concat(output:shape(), ", ") .. "]" or type(output)
  if shape ~= "[2, 1]" then
    errors.raise("the model must map [n, %d, %d] to [n, 1]; for n = 2 it gave %s", form.window, #form.features, shape)
  end
  return setmetatable({ model = model, form = form, scaling = scaling }, Forecaster)
end

---@param data stocks.Data
---@param list stocks.Windows
---@param prices dl.Tensor [n], one for each window
---@return dl.Tensor float64 [n]
function Forecaster:scaled(data, list, prices)
  return (modelled(data, list, prices) - self.scaling.target_low) / self.scaling.target_range
end

--- As each_block, with inputs that are scaled and float32.
---@private
---@param data stocks.Data
---@param list stocks.Windows
---@param action fun(x: dl.Tensor, first: integer, count: integer)
function Forecaster:each_scaled_block(data, list, action)
  check_positive(data, list)
  local low, range = on_host(self.scaling.low), on_host(self.scaling.range)
  each_block(data, list, function(x, first, count) action(((x - low) / range):float(), first, count) end)
end

--- Scaled inputs [n, window, features] and targets [n, 1].
---@param data stocks.Data
---@param list stocks.Windows
---@return dl.Batches
function Forecaster:dataset(data, list)
  local inputs = dl.zeros({ #list.starts, self.form.window, #self.form.features }, { device = "cpu" })
  self:each_scaled_block(data, list, function(x, first, count) inputs:narrow(0, first, count):copy_(x) end)
  return dl.io.dataset({ inputs, self:scaled(data, list, on_host(list.targets)):float():unsqueeze(1) })
end

--- The model's forecasts. Leaves it in evaluation mode.
---@param data stocks.Data
---@param list stocks.Windows
---@return dl.Tensor prices float64 [n], on the CPU
function Forecaster:prices(data, list)
  local answers, device = dl.zeros({ #list.starts }, { dtype = "float64", device = "cpu" }), dl.get_default_device()
  self.model:eval()
  dl.no_grad(function()
    self:each_scaled_block(data, list, function(x, first, count)
      answers:narrow(0, first, count):copy_(self.model(x:to(device)):select(1, 0):cpu())
    end)
  end)
  answers = answers * self.scaling.target_range + self.scaling.target_low
  return self.form.relative and (answers + 1) * Forecaster.last_closes(data, list) or answers
end

--- What dl.export takes: windows of bars [n, window, features], as a file has them, give the forecast closes [n].
---@return function model
---@return dl.Tensor example
---@return table options
function Forecaster:exportable()
  local form, scaling, float64 = self.form, self.scaling, { dtype = "float64" }
  local low, range = dl.tensor(scaling.low, float64), dl.tensor(scaling.range, float64)
  local function forecast(bars)
    local x = form.relative and bars:clone() or bars
    if form.relative then make_relative(x, form) end
    local answers = self.model(((x - low) / range):float()):select(1, 0):double()
    answers = answers * scaling.target_range + scaling.target_low
    return form.relative and (answers + 1) * bars:select(1, -1):select(1, 0) or answers
  end
  return forecast, (low + range / 2 + (form.relative and 1 or 0)):unsqueeze(0), { input_names = { "bars" },
    output_names = { "close" },
    metadata = { features = table.concat(form.features, ","), horizon = tostring(form.horizon) } }
end

--- What model.safetensors must say for `--predict` to rebuild this forecaster.
---@param source dl.ModelSource
---@param data stocks.Data that it was trained on
---@return table
function Forecaster:description(source, data)
  return { workload = "stocks", model = source.name, model_hash = source.hash, form = self.form, scaling = self.scaling,
    interval = data.interval }
end

return Forecaster
