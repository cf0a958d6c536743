-- Settles what the flags of lstm_stocks.lua mean together.
local dl = require("dl")
local errors = require("dl.errors")
local for_prediction = require("workloads.for_prediction")

local options = { MODELS = { "stock_lstm" }, FEATURES = { "close", "open", "high", "low", "volume" } }

local TRAINING_ONLY = { "batch_size", "checkpoint_interval", "epochs", "features", "horizon", "lr", "relative",
  "resume", "seed", "stop_after", "stop_after_batches", "tensorboard", "warmup_epochs", "window" }

---@class stocks.Form what a window is
---@field features string[] "close" comes first
---@field window integer bars of input
---@field horizon integer bars from the last of them to the target
---@field relative boolean whether prices count from the last close

--- The close, and those of the other features that `text` names.
---@param text string
---@return string[]
local function features_in(text)
  local wanted, features = {}, {}
  for word in text:lower():gmatch("[^,%s]+") do wanted[word] = true end
  for _, name in ipairs(options.FEATURES) do
    if wanted[name] or name == "close" then features[#features + 1] = name end
    wanted[name] = nil
  end
  local unknown = errors.names_in(wanted)[1]
  if unknown then
    dl.flags.fail("--features takes some of %s, got '%s'%s", table.concat(options.FEATURES, ","), unknown,
      errors.suggest(unknown, options.FEATURES))
  end
  return features
end

--- Drops the flags that have no effect.
---@param flags table<string, any>
---@param given table<string, boolean>
---@return stocks.Form form for training; a model file has its own
function options.settle(flags, given)
  local form = { features = features_in(flags.features), window = flags.window, horizon = flags.horizon,
    relative = flags.relative or false }
  flags.features = table.concat(form.features, ",")
  if flags.predict then for_prediction(flags, given, TRAINING_ONLY) end
  return form
end

return options
