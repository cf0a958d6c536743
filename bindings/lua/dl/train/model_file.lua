-- model.safetensors: weights under their state_dict keys, so that PyTorch loads them too, and in the metadata whatever
-- else prediction needs.
local dl = require("dl")
local errors = require("dl.errors")
local checkpoint = require("dl.train.checkpoint")
local json = require("dl.train.json")
local module_state = require("dl.nn.state")

local model_file = { NAME = "model.safetensors" }

local FORMAT, VERSION = "dlrun model", 1

--- Writes a safetensors file of weights under their state_dict keys, with a description as JSON in its metadata.
---@param path string
---@param weights dl.nn.Module|table<string, dl.Tensor>
---@param description table plain data, such as the model's name and the input's scaling
function model_file.save(path, weights, description)
  if dl.nn.is_module(weights) then weights = weights:state_dict() end
  if type(weights) ~= "table" or getmetatable(weights) then
    errors.raise("save_model: expected a module or a plain table of tensors; dl.train.checkpoint.save stores the rest")
  end
  local text = json.encode({ format = FORMAT, format_version = VERSION, description = description })
  dl.io.save(path, weights, { metadata = { dlrun = text } })
end

--- How to get a model from a run that has not written one, or "" if `folder` holds no checkpoint.
---@param folder string
---@return string
local function way_forward(folder)
  local places, epoch, found, finished = { folder }, nil, false, nil
  for _, name in ipairs(dl.io.list_directory(folder)) do
    local place = folder .. "/" .. name
    if not name:find("^earlier_%d+$") and dl.io.kind(place) == "directory" then places[#places + 1] = place end
  end
  for _, place in ipairs(places) do
    local path = place .. "/" .. checkpoint.NAME
    if dl.io.kind(path) then
      local ok, state = pcall(checkpoint.load, path, { device = "cpu" })
      if ok and type(state.loop) == "table" then epoch = math.max(epoch or 0, state.loop.epoch) end
      found, finished = true, finished or dl.io.kind(place .. "/" .. model_file.NAME) and place
    end
  end
  if not found then return "" end
  local text = ". To finish the run, repeat its command with --resume"
  -- The parts of a run share their epochs, so a part's own count may be too low for the others.
  if epoch and epoch > 0 and dl.io.kind(folder .. "/run.json") then
    text = ("%s; to stop at the epoch that it has reached, with --resume --epochs %d"):format(text, epoch)
  end
  return finished and ("%s. There is a finished model in %s"):format(text, finished) or text
end

--- Reads what dl.train.save_model wrote, or another program's weights.
---@param path string a model file, or the folder of a run
---@return table<string, dl.Tensor> weights
---@return table? description nil for weights that another program saved
---@return string path of the file
function model_file.load(path)
  if dl.io.kind(path) == "directory" then
    local file = path:gsub("/+$", "") .. "/" .. model_file.NAME
    if not dl.io.kind(file) then
      errors.raise("%s holds no %s; a run writes it when its training ends%s", path, model_file.NAME,
        way_forward((path:gsub("(.)/+$", "%1"))))
    end
    path = file
  end
  if path:match("[^/]*$"):find("^checkpoint%.") and dl.io.kind(path) and dl.io.metadata(path).checksum then
    errors.raise("%s is a checkpoint, not a model%s", path, way_forward(path:match("^(.+)/") or "."))
  end
  local format = dl.io.format(path)
  if format == "pytorch" then
    local saved = dl.io.load(path)
    if type(saved) ~= "table" then errors.raise("%s is not a model: it holds no state_dict", path) end
    return rawget(saved, module_state.weights_key(saved)) or saved, nil, path
  end
  if format ~= "safetensors" then
    errors.raise("%s is not a model: expected safetensors or a PyTorch checkpoint, got %s", path, format)
  end
  local text = dl.io.metadata(path).dlrun
  local description = text and json.decode_format(text, path, FORMAT, VERSION).description
  return dl.io.load(path), description, path
end

return model_file
