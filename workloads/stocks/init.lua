-- Forecasts of share prices: bars, their windows, scaling, and the reports beside "no change". See docs/stocks.md.
local options = require("workloads.stocks.options")
local report = require("workloads.stocks.report")
local sources = require("workloads.stocks.sources")

return {
  MODELS = options.MODELS,
  OUTPUTS = report.OUTPUTS,
  settle_flags = options.settle,
  read = sources.read,
  split = require("workloads.stocks.split"),
  Forecaster = require("workloads.stocks.forecaster"),
  warn_of_far_prices = report.warn_of_far_prices,
  test = report.test,
  forecast = report.forecast,
  predict = require("workloads.stocks.predict").run,
}
