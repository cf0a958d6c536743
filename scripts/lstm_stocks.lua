-- Forecasts a share's price a few bars ahead from the last sixty, with an LSTM, and compares the result with the
-- forecast that nothing changes. See docs/stocks.md.
local dl = require("dl")
local stocks = require("workloads.stocks")

local flags, given = dl.flags.parse({
  description = "Trains an LSTM to forecast share prices, and tests it on the latest bars.",
  standard = { out = "runs/stocks", epochs = 20 },
  plain_errors = true,
  { "data", help = "A price CSV, a folder of them, or training_data.npz. Without it, bars are generated." },
  { "batch_size", "int", default = 32, min = 1, help = "Windows in a step, on each rank." },
  { "lr", "number", default = 1e-4, above = 0, help = "Adam's learning rate for one rank; N ranks use N times it." },
  { "warmup_epochs", "number", default = 5, min = 0, help = "Epochs over which the rate rises to that of all ranks." },
  { "window", "int", default = 60, min = 1, max = 10000, help = "Bars of input." },
  { "horizon", "int", default = 6, min = 1, max = 10000, help = "Bars from the last of them to the forecast close." },
  { "features", default = "close,volume", help = "The inputs: close, and any of open, high, low and volume." },
  { "relative", "bool", help = "Model prices relative to each window's last close." },
  { "date_order", choices = { "dmy", "mdy", "ymd" }, help = "For dates such as 01/02/2024 that stay in doubt." },
  { "decimal", choices = { ".", "," }, help = "The decimal mark, if a file's numbers allow both." },
  { "predict", value_name = "MODEL", help = "Do not train: forecast from --data with this model file or run folder." },
})
local form = stocks.settle_flags(flags, given)
dl.printf("Computing on %s", dl.train.describe_hardware())
if flags.predict then return stocks.predict(flags) end

-- Data: earlier bars train and later ones test, and only the former set the scale
local make_model, source = dl.train.model_maker(flags.model or "stock_lstm", stocks.MODELS)
flags.model, flags.model_hash = source.name, source.hash
local data = stocks.read(flags, form)
local parts, counts = stocks.split(data)
local scaling = stocks.Forecaster.fit_scaling(data, parts.train)

-- Model
dl.manual_seed(flags.seed)
local model = make_model({ features = #form.features })
local forecaster = stocks.Forecaster.new(model, form, scaling)
dl.printf("%s with %d parameters", source.name, model:num_parameters())
stocks.warn_of_far_prices(forecaster, data)

-- N ranks take a batch N times as large, so the rate is N times as high; it climbs there from that of one rank
local ranks = dl.world.size
local optimizer = dl.optim.Adam(model, { lr = flags.lr * ranks, eps = 1e-7 })
local warmup_steps = math.ceil(flags.warmup_epochs * math.ceil(counts.train / (flags.batch_size * ranks)))
local warmup = dl.optim.lr_scheduler.LinearLR(optimizer,
  { start_factor = warmup_steps > 0 and 1 / ranks or 1, total_iters = math.max(1, warmup_steps) })

local run = dl.train.open_run({ settings = flags, data_hash = data.hash, outputs = stocks.OUTPUTS,
  free = { "date_order", "decimal" } })
if not run:finished() then
  local fit = dl.train.fit({
    model = model,
    loss = function(input, target) return dl.mse_loss(model(input), target) end,
    optimizer = optimizer,
    scheduler = warmup,
    schedule_each_step = true,
    train = forecaster:dataset(data, parts.train),
    validation = forecaster:dataset(data, parts.validation),
    batch_size = flags.batch_size,
    epochs = flags.epochs,
    run = run,
  })
  run:save_model(model, forecaster:description(source, data))

  local results = stocks.test(run, forecaster, data, parts.test)
  results.validation_loss, results.best_epoch, results.windows = fit.validation_loss, fit.best_epoch, counts
  if results.winner ~= "model" and fit.best_epoch == flags.epochs then
    dl.printf("Note: the last epoch was the best, at step %d; more --epochs or a higher --lr may do better", fit.step)
  end
  stocks.forecast(run, forecaster, data)
  run:finish(results)
end
dl.printf("Results are in %s", run.path)
