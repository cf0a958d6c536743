-- model.safetensors: weights under their state_dict keys, so that PyTorch loads them too, and in the metadata whatever
-- else prediction needs.
local dl = require("dl")
local errors = require("dl.errors")
local json = require("dl.train.json")

local model_file = { NAME = "model.safetensors" }

local FORMAT, VERSION = "dlrun model", 1

---@param path string
---@param weights table<string, dl.Tensor>
---@param description table plain data, such as the model's name and the input's scaling
function model_file.save(path, weights, description)
  local text = json.encode({ format = FORMAT, format_version = VERSION, description = description })
  dl.io.save(path, weights, { metadata = { dlrun = text } })
end

---@param path string a model file, or the folder of a run
---@return table<string, dl.Tensor> weights
---@return table? description nil for weights that another program saved
---@return string path of the file
function model_file.load(path)
  if dl.io.kind(path) == "directory" then
    local file = path:gsub("/+$", "") .. "/" .. model_file.NAME
    if not dl.io.kind(file) then
      errors.raise("%s holds no %s; a run writes it when its training ends", path, model_file.NAME)
    end
    path = file
  end
  if path:lower():find("%.pth?$") and dl.io.kind(path) then
    errors.raise("%s: PyTorch's own checkpoints cannot be read; save the state_dict with "
      .. "safetensors.torch.save_file and give that file", path)
  end
  local format = dl.io.format(path)
  if format ~= "safetensors" then errors.raise("%s is not a model: expected safetensors, got %s", path, format) end
  local text = dl.io.metadata(path).dlrun
  local description = text and json.decode_format(text, path, FORMAT, VERSION).description
  return dl.io.load(path), description, path
end

return model_file
