-- Applies a trained model to new scenes.
local dl = require("dl")
local errors = require("dl.errors")
local MODELS = require("workloads.cot.options").MODELS
local Retriever = require("workloads.cot.retriever")
local report = require("workloads.cot.report")
local scenes = require("workloads.cot.scenes")

-- The original's weights come without their scaling, and it tests them all with these constants of its fold 4.
local ORIGINAL_SCALING = { mean = { 0.1562, 0.1022 }, std = { 0.2152, 0.1091 } }
local CAM_SCALING = { mean = { 0.1170, 0.0963 }, std = { 0.1903, 0.1261 } }

-- In deviations from the training mean. The paper's scenes stay within about 1 on average and 8 in any pixel.
local FAR_MEAN, FAR_PIXEL = 4, 20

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

local predict = {}

---@param choice string? the flag that names the model
---@param weights table<string, dl.Tensor> with the next two, what dl.train.load_model gives
---@param description table?
---@param path string
---@return cot.Retriever
function predict.restore(choice, weights, description, path)
  if description then
    local model = described_model(description, path, choice)
    model:load_state_dict(weights)
    return Retriever.new(model, { mean = description.mean, std = description.std })
  end
  if not choice then dl.flags.fail("%s does not say which model it holds; add --model_arch", path) end
  local model = dl.train.model_maker(choice, MODELS)()
  local keys = model:load_state_dict(weights, { strict = false })
  if #keys.missing_keys > 0 then
    errors.raise("%s is not a %s: it lacks '%s' and %d more", path, choice, keys.missing_keys[1],
      #keys.missing_keys - 1)
  end
  dl.printf("Note: %s holds no scaling, so the original's is used; %d unused tensors are skipped", path,
    #keys.unexpected_keys)
  if model.class_name ~= "cam" then return Retriever.new(model, ORIGINAL_SCALING) end
  dl.train.warn("the published CAM was trained on windows of 64 × 64 pixels of 100 m, and here it sees 10 × 10 pixels "
    .. "of 200 m; to apply it to whole scenes of 100 m, load it into dl.models.cam()")
  return Retriever.new(model, CAM_SCALING)
end

--- Warns of scenes that are unlike anything that the model was trained on.
---@param list cot.Scene[]
---@param scaling cot.Scaling
local function warn_of_far_inputs(list, scaling)
  local count, example = 0, nil
  for _, scene in ipairs(list) do
    for channel, map in ipairs({ scene.visible, scene.infrared }) do
      local mean, std = scaling.mean[channel], scaling.std[channel]
      local average, low, high = map:mean():item(), map:amin():item(), map:amax():item()
      if math.abs(average - mean) > FAR_MEAN * std or math.max(high - mean, mean - low) > FAR_PIXEL * std then
        count = count + 1
        example = example or ("In %s, '%s' runs from %.3g to %.3g with mean %.3g; training had %.3g ± %.3g")
          :format(scene.source, scenes.FIELDS[channel].dataset, low, high, average, mean, std)
        break
      end
    end
  end
  if count == 0 then return end
  dl.train.warn("the reflectances of %d of %d scenes lie far outside those that the model was trained on, so their "
    .. "retrievals cannot be trusted. %s. Check the units and fill values", count, #list, example)
end

---@param flags table<string, any>
---@param list cot.Scene[]
function predict.run(flags, list)
  if dl.world.size > 1 then dl.printf("Note: rank 0 retrieves all scenes; --predict gains nothing from more ranks") end
  local retriever = predict.restore(flags.model, dl.train.load_model(flags.predict))
  warn_of_far_inputs(list, retriever.scaling)
  flags.out = dl.train.predictions_folder(flags.out)
  local run = dl.train.open_run({ settings = flags, data_hash = scenes.hash(list), outputs = report.OUTPUTS })
  local results = report.test(run, retriever, list) --[[@as table]]
  results.scenes, results.margin = #list, retriever.margin
  run:finish(results)
  run:close()
  dl.printf("Retrieved %d scene%s into %s", #list, #list == 1 and "" or "s", run.path)
end

return predict
