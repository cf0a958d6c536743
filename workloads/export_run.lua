-- `dlrun export RUN FILE`: the model that a script trained, between the scaling of its inputs and of its answers, as
-- one file for a C program or for ONNX. See docs/export.md.
local dl = require("dl")
local errors = require("dl.errors")

local USAGE = [[
Usage: dlrun export RUN FILE [--model FILE.lua]

Writes the model that a script left in the folder RUN, or the model.safetensors at RUN, with its scaling. FILE ends in
.dlr, for C programs and dl.export.load, or in .onnx.

Options:
   --model FILE.lua      If the run trained your own model, its file again.]]

--- The model of a script that classifies. Code is never taken from a model file, so the user names their own again.
---@param description table
---@param choice string?
---@return dl.nn.Module
local function classifier_model(description, choice)
  if description.workload == "federated" then
    local trainer = { model_name = choice or description.model, num_layers = description.num_layers }
    return (require("workloads.federated.models").make(trainer, description.num_classes, description.input_shape))
  end
  return dl.train.model_maker(choice or description.model, dl.models.names)(description.num_classes)
end

--- What dl.export takes: samples as the dataset has them, so pixels from 0 to 255, give the model's scores.
---@param weights table<string, dl.Tensor>
---@param description table
---@param choice string?
---@return function model
---@return dl.Tensor example
---@return table options
local function classifier(weights, description, choice)
  local model, scaling = classifier_model(description, choice), description.scaling or {}
  model:load_state_dict(weights)
  local mean = scaling.mean and dl.tensor(scaling.mean):view({ -1, 1, 1 })
  local std = scaling.std and dl.tensor(scaling.std):view({ -1, 1, 1 })
  local function classify(x)
    if scaling.divisor then x = x / scaling.divisor end
    return model(mean and std and (x - mean) / std or x)
  end
  return classify, dl.rand({ 1, unpack(description.input_shape) }) * (scaling.divisor or 1),
    { input_names = { scaling.divisor and "pixels" or "input" }, output_names = { "scores" }, metadata = {} }
end

---@param flags { predict: string, model: string? }
---@return function model
---@return dl.Tensor example
---@return table options
local function exportable(flags)
  local weights, stored, path = dl.train.load_model(flags.predict)
  local description = stored
  if not description then -- weights from the cloud retrieval's original program, if --model says so
    for _, name in ipairs(require("workloads.cot.options").MODELS) do
      if name == flags.model then description = { workload = "cot", model = name } end
    end
  end
  description = description or {}
  local model, example, options
  if description.workload == "cot" or description.workload == "stocks" then
    local predict = require(("workloads.%s.predict"):format(description.workload))
    model, example, options = predict.restore(flags.model, weights, stored, path):exportable()
  elseif type(description.model) ~= "string" or not (description.num_classes and description.input_shape) then
    errors.raise("export: %s is from none of dlrun's scripts; build its model in Lua, and call dl.export", path)
  elseif not flags.model and (description.model_hash or description.model:find("[./]")) then
    dl.flags.fail("%s holds the weights of your own model; add --model with the path of %s", path, description.model)
  else
    model, example, options = classifier(weights, description, flags.model)
  end
  options.metadata.model = description.model
  return model, example, options
end

---@param arguments string[]
---@return integer status
return function(arguments)
  rawset(_G, "arg", { [0] = "dlrun export" })
  local paths, words = {}, {}
  for _, word in ipairs(arguments) do
    if word == "--help" or word == "-h" then
      print(USAGE)
      return 0
    end
    table.insert((word:find("^%-") or words[#words] == "--model") and words or paths, word)
  end
  local flags = dl.flags.parse({ { "model" } }, words)
  if #paths ~= 2 then dl.flags.fail("expected a run's folder and the file to write, as in runs/cot cot.dlr") end
  local model, example, options = exportable({ predict = paths[1], model = flags.model })
  dl.export(model, example, paths[2], options)
  dl.printf("Wrote %s: %s [n, %s] to %s", paths[2], options.input_names[1], table.concat(example:shape(), ", ", 2),
    options.output_names[1])
  return 0
end
