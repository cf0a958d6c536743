-- Applies a trained model to new scenes.
local dl = require("dl")
local errors = require("dl.errors")
local MODELS = require("workloads.cot.options").MODELS
local Retriever = require("workloads.cot.retriever")
local report = require("workloads.cot.report")
local scenes = require("workloads.cot.scenes")

-- The original's weights come without their scaling, and it tests them all with these constants of its fold 4.
local ORIGINAL_SCALING = { mean = { 0.1562, 0.1022 }, std = { 0.2152, 0.1091 } }

---@param pair any
---@param above number
---@return boolean
local function is_pair(pair, above)
  return type(pair) == "table" and type(pair[1]) == "number" and type(pair[2]) == "number"
    and math.min(pair[1], pair[2]) > above
end

--- The model that `description` names. Code is never taken from a model file, so the user names their own again.
---@param description table
---@param path string
---@param choice string? from the command line
---@return dl.nn.Module
local function described_model(description, path, choice)
  if description.workload ~= "cot" then errors.raise("%s is not a model of cloud optical thickness", path) end
  if type(description.model) ~= "string" or not is_pair(description.mean, -math.huge) or not is_pair(description.std, 0)
  then
    errors.raise("%s is damaged: it lacks its model's name or scaling", path)
  end
  if not choice then
    if description.model_hash then
      dl.flags.fail("%s holds the weights of your own model; add --model with the path of %s", path, description.model)
    end
    for _, name in ipairs(MODELS) do
      if name == description.model then return dl.models[name]() end
    end
    errors.raise("%s holds a model '%s', which this dlrun does not have", path, description.model)
  end
  local make, source = dl.train.model_maker(choice --[[@as string]], MODELS)
  if not source.hash and source.name ~= description.model then
    dl.flags.fail("%s holds the weights of %s, not of %s", path, description.model, source.name)
  end
  if source.hash ~= description.model_hash then
    dl.printf("Note: %s is not the text that these weights were trained with", choice)
  end
  return make()
end

---@param flags table<string, any>
---@return cot.Retriever
local function load_retriever(flags)
  local weights, description, path = dl.train.load_model(flags.predict)
  if description then
    local model = described_model(description, path, flags.model)
    model:load_state_dict(weights)
    return Retriever.new(model, { mean = description.mean, std = description.std })
  end
  if not flags.model then dl.flags.fail("%s does not say which model it holds; add --model_arch", path) end
  local model = dl.train.model_maker(flags.model, MODELS)()
  local keys = model:load_state_dict(weights, { strict = false })
  if #keys.missing_keys > 0 then
    errors.raise("%s is not a %s: it lacks '%s' and %d more", path, flags.model, keys.missing_keys[1],
      #keys.missing_keys - 1)
  end
  dl.printf("Note: %s holds no scaling, so the original's is used; %d unused tensors are skipped", path,
    #keys.unexpected_keys)
  return Retriever.new(model, ORIGINAL_SCALING)
end

---@param flags table<string, any>
---@param list cot.Scene[]
return function(flags, list)
  local retriever = load_retriever(flags)
  -- Predictions must not displace the run that made the model.
  if dl.io.kind(flags.out) == "directory" then
    for _, name in ipairs({ "model.safetensors", "checkpoint.safetensors", "fold_0" }) do
      if dl.io.kind(flags.out .. "/" .. name) then
        flags.out = flags.out .. "/predictions"
        break
      end
    end
  end
  local run = dl.train.open_run({ settings = flags, data_hash = scenes.hash(list), outputs = report.OUTPUTS })
  local results = report.test(run, retriever, list) --[[@as table]]
  results.scenes, results.margin = #list, retriever.margin
  run:finish(results)
  run:close()
  dl.printf("Retrieved %d scene%s into %s", #list, #list == 1 and "" or "s", run.path)
end
