-- Settles what the flags of train_cot.lua mean together, the original's among them.
local dl = require("dl")

local options = { MODELS = { "cloudunet", "dncnn", "dncnn_mod", "encoderdecoder", "okamura" } }

local TRAINING_ONLY = { "batch_size", "epochs", "export", "fold", "lr", "patience", "resume", "seed" }
local NOT_FOR_EXPORT = { "batch_size", "epochs", "lr", "maps", "model", "model_name", "out", "patience", "resume" }

---@param flags table<string, any>
local function check_hardware(flags)
  if flags.device and flags.device:lower() ~= "cpu" and flags.device:lower() ~= "auto" then
    dl.flags.fail("--device %s is not available: this dlrun computes on the CPU only; use --device cpu", flags.device)
  end
  if flags.world_size and flags.world_size ~= dl.world.size then
    dl.flags.fail("--world_size %d is not available: this dlrun trains in one process, on all of its cores; "
      .. "leave the flag out", flags.world_size)
  end
end

--- Exits with a usage error if flags contradict each other. Leaves the model's name or file in `flags.model`, unless a
--- model file is to say it, and drops the flags that can have only one effect.
---@param flags table<string, any>
---@param given table<string, boolean>
function options.settle(flags, given)
  check_hardware(flags)
  if given.model and given.model_name and flags.model:lower() ~= flags.model_name then
    dl.flags.fail("--model %s and --model_name %s name two models; give one", flags.model, flags.model_name)
  end
  if flags.predict then
    for _, name in ipairs(TRAINING_ONLY) do
      if given[name] then dl.printf("Note: --%s has no effect with --predict", name) end
      flags[name] = nil
    end
    if not given.out then flags.out = flags.out .. "_predictions" end
  elseif flags.export then
    for _, name in ipairs(NOT_FOR_EXPORT) do
      if given[name] then dl.printf("Note: --%s has no effect with --export", name) end
    end
  end
  if given.model_name or not flags.predict then flags.model = flags.model or flags.model_name end
  flags.model_name, flags.device, flags.world_size = nil, nil, nil
end

return options
