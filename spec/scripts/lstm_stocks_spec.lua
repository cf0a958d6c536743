local dl = require("dl")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")
local assert_close = require("spec.support.tensors").assert_close

local SCRIPT, MONDAY_0931, DAY = "scripts/lstm_stocks.lua", 1704101460, 86400

local function own_model(inputs)
  return files.write(files.temporary_folder() .. "/linear.lua",
    ("local nn = require('dl').nn; return nn.Sequential { nn.Flatten(), nn.Linear(%d, 1) }"):format(inputs))
end

--- A CSV file of `count` bars. `bar(index)` gives the time, the close and the volume.
local function write_bars(count, bar, path)
  local lines = { "Date,Close,Volume" }
  for index = 0, count - 1 do
    local time, close, volume = bar(index)
    if time then lines[#lines + 1] = ("%s,%s,%s"):format(os.date("!%Y-%m-%d %H:%M", time), close, volume) end
  end
  return files.write(path or files.temporary_folder() .. "/shares.csv", table.concat(lines, "\n"))
end

--- A close that rises by 1 each day.
local function daily(index) return MONDAY_0931 + DAY * index, 100 + index, 10 + index % 7 end

--- Days of 30 minutes.
local function minutes(index)
  return MONDAY_0931 + DAY * math.floor(index / 30) + 60 * (index % 30), 100 + math.sin(index / 5), 10 + index % 7
end

local function read_json(path) return dl.train.json.decode(files.read(path), path) end

--- Runs the script, and returns its summary, its folder and all that it printed.
local function succeed(...)
  local out = files.temporary_folder()
  local result = process.dlrun({ SCRIPT, "--out", out, ... })
  assert(result.status == 0, result.stderr)
  return read_json(out .. "/summary.json"), out, result.stdout .. result.stderr
end

local function train(data, ...)
  return succeed("--data", data, "--epochs", 1, "--window", 4, "--horizon", 2, ...)
end

local function refuses(status, words, ...)
  local out = files.temporary_folder() .. "/out"
  local result = process.dlrun({ SCRIPT, "--out", out, ... })
  assert.equal(status, result.status, result.stderr)
  assert.matches(words, result.stderr, 1, true)
  assert.same({ 1, false }, { select(2, result.stderr:gsub("\n", "")), files.exists(out) }, result.stderr)
end

local function forecast_in(folder)
  return dl.io.load(folder .. "/forecasts.csv", "forecast"):tolist()
end

describe("lstm_stocks.lua", function()
  it("runs on generated bars, and leaves the standard files", function()
    local summary, out, printed = succeed("--epochs", 1, "--window", 8, "--batch-size", 256)
    assert.matches("No %-%-data given.*with 12265 parameters.*\"no change\" wins", printed)
    assert.same({ "checkpoint.safetensors", "errors.csv", "errors.svg", "forecast.svg", "forecasts.csv", "loss.svg",
      "metrics.jsonl", "model.safetensors", "run.json", "summary.json" }, files.list(out))
    assert.equal(3 * 3 * (390 - 13), summary.windows.train)
    assert.matches(">model<.*>no change<", files.read(out .. "/forecast.svg"))
  end)

  it("splits daily bars by time with gaps, and scales by the training part alone", function()
    local summary, out = train(write_bars(65, daily))
    assert.same({ possible = 60, kept = 60, train = 30, validation = 10, test = 10 }, summary.windows)
    local scaling = select(2, dl.train.load_model(out)).scaling
    assert.same({ 105, 29, { 100, 10 }, { 29, 6 } },
      { scaling.target_low, scaling.target_range, scaling.low[1], scaling.range[1] })
    assert_close({ 2, (2 / 29) ^ 2 }, { summary.baseline_rmse, summary.baseline_loss }, 1e-12)
    assert_close((summary.test_rmse / 29) ^ 2, summary.test_loss, 1e-12)
  end)

  it("trains on the fewest bars that it asks for", function()
    refuses(1, "Give at least 1 more bars", "--data", write_bars(198, daily))
    assert.equal(2, succeed("--data", write_bars(199, daily), "--epochs", 1).windows.train)
  end)

  it("dates the bars and the plot, and says why a model does badly", function()
    local function at_midnight(index) return MONDAY_0931 - MONDAY_0931 % DAY + DAY * index, select(2, daily(index)) end
    local _, out, printed = train(write_bars(65, at_midnight))
    assert.matches("1 day apart, from 2024-01-01 to 2024-03-05\n", printed, 1, true)
    assert.matches("targets from 2024-02-25 to 2024-03-05", files.read(out .. "/forecast.svg"), 1, true)
    assert.matches("was the best, at step 1;.*from 100 to 164, and the model learnt from 105 to 134", printed)
    assert.not_matches("adjusted", printed)
  end)

  it("warns of closes that jump as at a split", function()
    local _, _, printed = train(write_bars(65, function(index)
      local time, close, volume = daily(index)
      return time, (index == 20 or index >= 40) and close / 2 or close, volume
    end), "--relative")
    assert.matches("shares.csv goes from 119 to 60 on 2024-01-21 09:31:00, the first of 3 such jumps", printed, 1, true)
    assert.not_matches("cannot be trusted", printed)
  end)

  it("keeps windows of minutes within days, and counts those with gaps", function()
    local summary, _, printed = train(write_bars(150, function(index)
      local time, close, volume = minutes(index)
      return index ~= 10 and time, index == 45 and "null" or close, index == 135 and "" or volume
    end))
    -- A missing bar is an input of four windows and the target of one. One that lacks only its volume is a good target.
    assert.same({ possible = 125, kept = 111, train = 65, validation = 25, test = 21 }, summary.windows)
    assert.matches("14 are dropped for gaps.*dropped 1 of 149 rows", printed)
  end)

  it("splits the original's .npz file in order, with a gap", function()
    local closes = dl.arange(60):unsqueeze(1) + dl.arange(4) + 100
    local path = files.temporary_folder() .. "/training_data.npz"
    local x, y = dl.stack({ closes, closes * 2 }, { dim = 2 }):to("float64"), (dl.arange(60) + 105):to("float64")
    dl.io.save(path, { x_train = x, y_train = y })
    local summary = train(path:match("^(.*)/"))
    assert.same({ 30, 10, 10, 2 }, { summary.windows.train, summary.windows.validation, summary.windows.test,
      summary.baseline_rmse })
    x:select(0, 3):select(0, 1):fill_(0 / 0)
    dl.io.save(path, { x_train = x, y_train = y })
    assert.equal(59, train(path).windows.kept)
    refuses(1, "has windows of 4 bars, not of 60; train with --window 4", "--data", path)
  end)

  it("forecasts from new bars as it did after training, and leaves the run alone", function()
    local data = write_bars(150, minutes)
    local _, out = train(data)
    local last_four = write_bars(4, function(index) return minutes(index + 146) end)
    assert_close(forecast_in(out), forecast_in((select(2, succeed("--predict", out, "--data", last_four)))), 1e-6)
    local result = process.dlrun({ SCRIPT, "--predict", out, "--out", out, "--data", write_bars(65, daily) })
    assert.matches("are 1 day apart.* 1 minute apart.*cannot be trusted", result.stderr)
    assert.same({ true, 60 }, { files.exists(out .. "/model.safetensors"),
      read_json(out .. "/predictions/summary.json").windows.kept })
    refuses(1, "it has 3 bars, and 4 are needed", "--predict", out, "--data", write_bars(3, minutes))
  end)

  it("models prices relative to the last close, whatever their level", function()
    local model = own_model(8)
    local _, out = train(write_bars(150, minutes), "--relative", "--model", model)
    local dearer = write_bars(150, function(index)
      local time, close, volume = minutes(index)
      return time, 1000 * close, volume
    end)
    local _, predicted = succeed("--predict", out, "--data", dearer, "--model", model)
    assert_close(1000 * forecast_in(out)[1], forecast_in(predicted)[1], 1e-6)
    refuses(2, "add --model with the path of linear.lua", "--predict", out, "--data", dearer)
  end)

  it("resumes to the bits of an unbroken run", function()
    local data = write_bars(150, minutes)
    local unbroken = train(data, "--epochs", 2)
    local _, out = train(data)
    local result = process.dlrun({ SCRIPT, "--out", out, "--data", data, "--window", 4, "--horizon", 2, "--epochs", 2,
      "--resume" })
    assert.matches("resumes after epoch 1", result.stdout)
    assert.equal(unbroken.test_loss, read_json(out .. "/summary.json").test_loss)
  end)

  jobs.it("dlrun", "scales and warms up the rate with the ranks", function(launcher)
    local data, model, out = write_bars(150, minutes), own_model(8), files.temporary_folder()
    local function on_two_ranks(warmup)
      local result = launcher.run(2, { SCRIPT, "--data", data, "--model", model, "--out", out, "--window", "4",
        "--horizon", "2", "--epochs", "3", "--batch_size", "8", "--lr", "0.01", "--warmup_epochs", warmup })
      assert(result.status == 0, result.stderr)
      local rates = {}
      for line in io.lines(out .. "/metrics.jsonl") do rates[#rates + 1] = dl.train.json.decode(line, out).lr end
      return rates
    end
    assert_close({ 0.01, 0.015, 0.02 }, on_two_ranks("2"), 1e-12)
    assert_close({ 0.02, 0.02, 0.02 }, on_two_ranks("0"), 1e-12)
    assert_close(train(data, "--model", model, "--epochs", 3, "--batch_size", 16, "--lr", 0.02).test_rmse,
      read_json(out .. "/summary.json").test_rmse, 1e-4)
  end)

  it("gives each kind of bad data its own message, and writes nothing", function()
    local function with(field, value)
      return write_bars(300, function(index)
        local bar = { daily(index) }
        bar[field] = value
        return unpack(bar)
      end)
    end
    refuses(1, "the volume is constant, 0,", "--data", with(3, 0))
    refuses(1, "the close is constant", "--data", with(2, 5))
    refuses(1, "has no volume in any row; train without it, as with --features close", "--data", with(3, ""))
    refuses(1, "--relative needs prices above zero", "--data", with(2, -1), "--relative")
    refuses(1, "shares.csv has a bad 'Close': row 2, column 2 holds 'x'", "--data", with(2, "x"))
    refuses(1, "shares.csv is shorter than the window: it has 65 bars, and 66", "--data", write_bars(65, daily))
    refuses(1, "too short to split by time", "--data", write_bars(150, daily))
    refuses(1, "has no window without a gap", "--data", write_bars(150, minutes))
    local folder = files.temporary_folder()
    refuses(1, "holds no .csv file", "--data", folder)
    dl.io.make_directories(folder .. "/inner")
    write_bars(9, daily, folder .. "/inner/a.csv")
    refuses(1, "name the folder that does, such as " .. folder .. "/inner", "--data", folder)
    write_bars(99, daily, folder .. "/a.csv")
    write_bars(99, minutes, folder .. "/b.CSV")
    refuses(1, "a.csv has daily bars, and ", "--data", folder)
    refuses(1, "set --date_order to dmy or mdy", "--data", files.write(folder .. "/c.csv", "Date,Close\n1/2/2024,1\n"))
    refuses(1, "it has 1 bars", "--data", folder .. "/c.csv", "--date_order", "dmy", "--features", "close")
    refuses(2, "did you mean 'volume'", "--features", "close,volme")
    refuses(2, "--decimal needs one of '.', ',', got 'comma'", "--decimal", "comma")
    refuses(2, "goes before the script's name: dlrun -np N lstm_stocks.lua", "-np", 2)
  end)

  it("has the recorded window counts and persistence error on real bars", function()
    local folder = files.shared_data("stocks/minute")
    if not folder then return pending("needs the shared data") end
    local summary, out = succeed("--data", folder, "--epochs", 1, "--model", own_model(120), "--batch_size", 512)
    assert.same({ possible = 37375, kept = 24433, train = 14774, validation = 4672, test = 4987 }, summary.windows)
    assert.same({ "5.50e-08", "0.385" },
      { ("%.2e"):format(summary.baseline_loss), ("%.3f"):format(summary.baseline_rmse) })
    local scaling = select(2, dl.train.load_model(out)).scaling
    assert_close({ 9.995, 1651.98 }, { scaling.target_low, scaling.target_low + scaling.target_range }, 1e-12)
  end)

  it("runs the original's saved model, and says that it has no scaling", function()
    local path = files.shared_data("stocks/pretrained/trained_lstm_mod_1_32.h5")
    if not path then return pending("needs the shared data") end
    local summary, _, printed = succeed("--predict", path, "--data", write_bars(100, daily))
    assert.matches("holds no scaling", printed)
    assert.equal(35, summary.windows.kept)
  end)
end)
