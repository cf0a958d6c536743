-- Holds a model's forecasts against what happened and against "no change", and forecasts from the latest bars.
local dl = require("dl")
local times = require("workloads.stocks.times")

local report = { OUTPUTS = { "errors.csv", "errors.svg", "forecast.svg", "forecasts.csv" } }

local MOST_PLOTTED, MOST_PRINTED = 500, 5

---@param x dl.Tensor
---@return number
local function mean_square(x)
  return (x * x):mean():item()
end

--- The last windows of the series that has the most.
---@param run dl.Run
---@param name string
---@param ends number[]? the times of all windows' targets, if they are known
---@param indices integer[] of its windows
---@param curves { name: string, y: dl.Tensor }[] over all windows
local function plot_forecast(run, name, ends, indices, curves)
  local count = math.min(#indices, MOST_PLOTTED)
  local shown, series = dl.tensor(indices, { dtype = "int64", device = "cpu" }):narrow(0, -count, count), {}
  for index, curve in ipairs(curves) do series[index] = { name = curve.name, y = curve.y:index_select(0, shown) } end
  local label = ends and ("window, with targets from %s to %s"):format(
    times.moment(ends[indices[#indices - count + 1] + 1]), times.moment(ends[indices[#indices] + 1])) or "window"
  run:write("forecast.svg", function(path)
    dl.plot.lines(path, { title = "Forecasts for " .. name, x_label = label, y_label = "price", series = series })
  end)
end

---@param run dl.Run
---@param curves { name: string, y: dl.Tensor }[] errors in price units
local function plot_errors(run, curves)
  local series = {}
  for index, curve in ipairs(curves) do
    local sorted, y = curve.y:abs():sort():tolist(), {}
    for percent = 1, 100 do y[percent] = sorted[math.ceil(#sorted * percent / 100)] end
    series[index] = { name = curve.name, y = y }
  end
  run:write("errors.svg", function(path)
    dl.plot.lines(path, { title = "Errors of all forecasts", x_label = "percentile",
      y_label = "absolute error in price units", log_y = series[1].y[100] > 0, series = series })
  end)
end

--- Writes errors.csv.
---@param run dl.Run
---@param names string[]
---@param list stocks.Windows
---@param misses dl.Tensor
---@param baseline_misses dl.Tensor
---@return string name, integer[] indices the series that has the most windows
local function tabulate(run, names, list, misses, baseline_misses)
  local members, rows, largest = {}, {}, 1
  for number = 1, #names do members[number] = {} end
  for index, number in ipairs(list.series) do table.insert(members[number], index - 1) end
  for number, indices in ipairs(members) do
    rows[number] = { series = names[number], windows = #indices }
    if #indices > 0 then
      local own = dl.tensor(indices, { dtype = "int64", device = "cpu" })
      rows[number].rmse = math.sqrt(mean_square(misses:index_select(0, own)))
      rows[number].baseline_rmse = math.sqrt(mean_square(baseline_misses:index_select(0, own)))
    end
    if #indices > #members[largest] then largest = number end
  end
  run:write_text("errors.csv", dl.train.csv.encode({ "series", "windows", "rmse", "baseline_rmse" }, rows))
  return names[largest], members[largest]
end

---@param forecaster stocks.Forecaster
---@param data stocks.Data
function report.warn_of_far_prices(forecaster, data)
  local low, range = forecaster.scaling.target_low, forecaster.scaling.target_range
  local least, most = data.rows:select(1, 0):min():item(), data.rows:select(1, 0):max():item()
  if not data.form.relative and (least < low - range / 4 or most > low + range * 5 / 4) then
    dl.train.warn("these closes run from %g to %g, and the model learnt from %g to %g, so its forecasts cannot be "
      .. "trusted; one trained with --relative suits any price", least, most, low, low + range)
  end
end

--- Prints, tabulates and plots the errors on `list`.
---@param run dl.Run
---@param forecaster stocks.Forecaster
---@param data stocks.Data
---@param list stocks.Windows
---@return table results for summary.json
function report.test(run, forecaster, data, list)
  local truth = dl.tensor(list.targets, { dtype = "float64", device = "cpu" })
  local forecast, unchanged = forecaster:prices(data, list), forecaster.last_closes(data, list)
  local misses, baseline_misses = forecast - truth, unchanged - truth
  local scaled_truth = forecaster:scaled(data, list, truth)
  local results = {
    test_loss = mean_square(forecaster:scaled(data, list, forecast) - scaled_truth),
    baseline_loss = mean_square(forecaster:scaled(data, list, unchanged) - scaled_truth),
    test_rmse = math.sqrt(mean_square(misses)),
    baseline_rmse = math.sqrt(mean_square(baseline_misses)),
  }
  results.winner = results.test_rmse < results.baseline_rmse and "model" or "no change"
  dl.printf("On %d windows, the model's RMSE is %.4g in price units (scaled MSE %.2e)", #list.starts, results.test_rmse,
    results.test_loss)
  dl.printf('That of "no change" is %.4g (scaled MSE %.2e), so %s wins in price units', results.baseline_rmse,
    results.baseline_loss, results.winner == "model" and "the model" or '"no change"')
  local name, indices = tabulate(run, data.names, list, misses, baseline_misses)
  plot_forecast(run, name, data.interval and list.ends, indices,
    { { name = "model", y = forecast }, { name = "no change", y = unchanged }, { name = "actual", y = truth } })
  plot_errors(run, { { name = "model", y = misses }, { name = "no change", y = baseline_misses } })
  return results
end

--- Writes forecasts.csv: what each series' last whole window foretells.
---@param run dl.Run
---@param forecaster stocks.Forecaster
---@param data stocks.Data
function report.forecast(run, forecaster, data)
  local list, rows = data.latest, {}
  if #list.starts == 0 then return end
  local closes = forecaster.last_closes(data, list):tolist()
  for index, price in ipairs(forecaster:prices(data, list):tolist()) do
    local row = { series = data.names[list.series[index]], last_close = closes[index], bars_ahead = data.form.horizon,
      last_time = os.date("!%Y-%m-%d %H:%M:%S", math.floor(list.ends[index])), forecast = price }
    rows[index] = row
    if index <= MOST_PRINTED then
      dl.printf("%s closed at %.6g on %s; the forecast for %d bars later is %.6g", row.series, row.last_close,
        times.moment(list.ends[index]), row.bars_ahead, price)
    end
  end
  if #rows > MOST_PRINTED then dl.printf("forecasts.csv has these and %d more", #rows - MOST_PRINTED) end
  if #rows < #data.names then
    dl.printf("Note: %d of %d series have no %d bars without a gap, and so no forecast", #data.names - #rows,
      #data.names, data.form.window)
  end
  run:write_text("forecasts.csv",
    dl.train.csv.encode({ "series", "last_time", "last_close", "bars_ahead", "forecast" }, rows))
end

return report
