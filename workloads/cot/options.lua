-- Settles what the flags of train_cot.lua mean together, the original's among them.
local dl = require("dl")
local for_prediction = require("workloads.for_prediction")

local options = { MODELS = { "cam", "cloudunet", "dncnn", "dncnn_mod", "encoderdecoder", "okamura" } }

local TRAINING_ONLY = { "batch_size", "checkpoint_interval", "epochs", "export", "fold", "lr", "patience", "resume",
  "seed", "stop_after", "stop_after_batches", "sync_batch_norm", "tensorboard" }
local NOT_FOR_EXPORT = { "batch_size", "checkpoint_interval", "epochs", "lr", "maps", "model", "model_name", "out",
  "patience", "precision", "resume", "stop_after", "stop_after_batches", "sync_batch_norm", "tensorboard" }

--- In the original this flag starts the processes. Here the launcher does, before the script runs.
---@param wanted integer?
local function check_world_size(wanted)
  local size = dl.world.size
  if not wanted or wanted == size then return end
  dl.flags.fail("--world_size is %d, but %s; start the script as `dlrun -np %d %s ...`, or leave --world_size out",
    wanted, size == 1 and "it runs as one process" or ("the launcher started %d ranks"):format(size), wanted,
    rawget(_G, "arg")[0])
end

--- Exits with a usage error if flags contradict each other. Leaves the model's name or file in `flags.model`, unless a
--- model file is to say it, and drops the flags that can have only one effect.
---@param flags table<string, any>
---@param given table<string, boolean>
function options.settle(flags, given)
  check_world_size(flags.world_size)
  if given.model and given.model_name and flags.model:lower() ~= flags.model_name then
    dl.flags.fail("--model %s and --model_name %s name two models; give one", flags.model, flags.model_name)
  end
  if flags.predict then
    for_prediction(flags, given, TRAINING_ONLY)
  elseif flags.export then
    for _, name in ipairs(NOT_FOR_EXPORT) do
      if given[name] then dl.printf("Note: --%s has no effect with --export", name) end
    end
  end
  if given.model_name or not flags.predict then flags.model = flags.model or flags.model_name end
  flags.model_name, flags.world_size = nil, nil
end

return options
