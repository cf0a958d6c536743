-- Trains at several batch sizes, with and without warm-up, and plots the accuracy.
local dl = require("dl")
local options = require("workloads.cifar.options")

local COLUMNS = { "trial", "batch_size", "global_batch_size", "warm_up", "test_accuracy", "test_loss", "diverged" }

---@param run dl.Run
---@param rows table[] for each size, without warm-up and then with it
local function report(run, rows)
  local series = { { name = "no warm-up", x = {}, y = {} }, { name = "warm-up", x = {}, y = {} } }
  for _, row in ipairs(rows) do
    local line = series[row.warm_up and 2 or 1]
    table.insert(line.x, row.global_batch_size)
    table.insert(line.y, row.diverged and math.huge or 100 * row.test_accuracy)
    dl.printf("Global batch %d, %s: %s", row.global_batch_size, line.name,
      row.diverged and "diverged" or ("%.2f%%"):format(100 * row.test_accuracy))
  end
  run:write_text("sweep.csv", dl.train.csv.encode(COLUMNS, rows))
  run:write("sweep.svg", function(path)
    dl.plot.lines(path, { title = "Accuracy against batch size", x_label = "global batch size",
      y_label = "test accuracy, %", log_x = true, series = series })
  end)
end

---@param run dl.Run
---@param flags table
---@param train fun(settings: table, run: dl.Run): table
return function(run, flags, train)
  local sizes, rows, parts = options.list(flags, "sweep", 1), {}, {}
  table.sort(sizes)
  for trial = 1, 2 * #sizes do
    local size = sizes[math.ceil(trial / 2)]
    rows[trial] = { trial = trial, batch_size = size, global_batch_size = size * dl.world.size,
      warm_up = trial % 2 == 0 }
    parts[trial] = run:part("trial", trial)
  end
  run:each_part(parts, function(part, trial)
    local row = rows[trial]
    local settings = setmetatable({ batch_size = row.batch_size, lr_warmup = row.warm_up }, { __index = flags })
    dl.printf("Trial %d of %d: global batch %d, %s", trial, #rows, row.global_batch_size,
      row.warm_up and "warm-up" or "no warm-up")
    local ok, result = pcall(train, settings, part)
    -- Divergence is a finding of the sweep. All ranks meet it at the same point.
    if not ok and not tostring(result):find("a lower learning rate may help", 1, true) then error(result, 0) end
    row.diverged = not ok
    if ok then row.test_accuracy, row.test_loss = result.test_accuracy, result.test_loss end
  end)
  report(run, rows)
  run:finish({ trials = rows })
end
