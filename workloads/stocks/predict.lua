-- Applies a trained model to new bars.
local dl = require("dl")
local errors = require("dl.errors")
local Forecaster = require("workloads.stocks.forecaster")
local options = require("workloads.stocks.options")
local report = require("workloads.stocks.report")
local sources = require("workloads.stocks.sources")
local times = require("workloads.stocks.times")

local ORIGINAL_FORM = { features = { "close", "volume" }, window = 60, horizon = 6, relative = false }

---@param description table
---@return boolean
local function is_whole(description)
  local ok, whole = pcall(function()
    local form, scaling = description.form, description.scaling
    local shape = ("%d,%d"):format(form.window, #form.features)
    for _, field in ipairs({ "low", "range" }) do
      if table.concat(dl.tensor(scaling[field], { device = "cpu" }):shape(), ",") ~= shape then return false end
    end
    return form.features[1] == "close" and form.horizon >= 1 and scaling.target_low < math.huge
      and scaling.target_range > 0 and type(description.model) == "string"
  end)
  return ok and whole
end

local predict = {}

--- Code is never taken from a model file, so the user names their own model again.
---@param choice string? the flag that names the model
---@param weights table<string, dl.Tensor> with the next two, what dl.train.load_model gives
---@param description table?
---@param path string
---@return stocks.Forecaster
---@return table description
function predict.restore(choice, weights, description, path)
  description = description or {}
  if description.workload ~= "stocks" then errors.raise("%s is not a model of share prices", path) end
  if not is_whole(description) then errors.raise("%s is damaged: it lacks its model's name or scaling", path) end
  if description.model_hash and not choice then
    dl.flags.fail("%s holds the weights of your own model; add --model with the path of %s", path, description.model)
  end
  local make, source = dl.train.model_maker(choice or options.MODELS[1], options.MODELS)
  if source.hash ~= description.model_hash then
    dl.printf("Note: %s is not the text that these weights were trained with", choice)
  end
  local model = make({ features = #description.form.features })
  model:load_state_dict(weights)
  return Forecaster.new(model, description.form, description.scaling), description
end

---@param flags table<string, any>
---@return stocks.Forecaster, stocks.Data
local function load_ours(flags)
  local forecaster, description = predict.restore(flags.model, dl.train.load_model(flags.predict))
  local data = sources.read(flags, description.form)
  if data.interval and description.interval and data.interval ~= description.interval then
    dl.train.warn("these bars are %s apart, and the model learnt from bars %s apart", times.duration(data.interval),
      times.duration(description.interval))
  end
  return forecaster, data
end

---@param flags table<string, any>
---@return stocks.Forecaster, stocks.Data
local function load_original(flags)
  local model, data = dl.models.stock_lstm():load_keras(flags.predict), sources.read(flags, ORIGINAL_FORM)
  if #data.windows.starts == 0 then errors.raise("%s has no window to fit a scaling on", data.source) end
  dl.train.warn("%s holds no scaling, so one is fitted on these bars; the forecasts show that the model runs, and are "
    .. "not the prices that it would give with its own", flags.predict)
  return Forecaster.new(model, ORIGINAL_FORM, Forecaster.fit_scaling(data, data.windows)), data
end

---@param flags table<string, any>
function predict.run(flags)
  local is_keras = dl.io.kind(flags.predict) == "file" and flags.predict:lower():find("%.h5$")
  local forecaster, data = (is_keras and load_original or load_ours)(flags)
  if #data.windows.starts + #data.latest.starts == 0 then
    errors.raise("%s has no %d bars in a row without a gap, which the model needs", data.source, data.form.window)
  end
  report.warn_of_far_prices(forecaster, data)
  flags.out = dl.train.predictions_folder(flags.out)
  local run = dl.train.open_run({ settings = flags, data_hash = data.hash, outputs = report.OUTPUTS })
  local results = #data.windows.starts > 0 and report.test(run, forecaster, data, data.windows) or {}
  report.forecast(run, forecaster, data)
  results.windows = { possible = data.possible, kept = #data.windows.starts }
  run:finish(results)
  dl.printf("Results are in %s", run.path)
end

return predict
