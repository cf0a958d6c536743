-- Any nesting of tables, tensors, numbers, strings and booleans as one safetensors file, written atomically. Tensors
-- are stored under their paths; the rest is JSON in the file's metadata.
local dl = require("dl")
local errors = require("dl.errors")
local json = require("dl.train.json")

local checkpoint = { NAME = "checkpoint.safetensors" }

local FORMAT, VERSION = "dlrun checkpoint", 1

--- Replaces what JSON cannot hold by a marker.
---@param value any
---@param path string
---@param tensors table<string, dl.Tensor> receives the tensors
---@return any
local function pack(value, path, tensors)
  if dl.is_tensor(value) then
    if tensors[path] then errors.raise("checkpoint: two tensors have the path '%s'", path) end
    tensors[path] = value
    return { ["$tensor"] = path }
  elseif type(value) == "number" then
    return math.abs(value) < math.huge and value or { ["$number"] = tostring(value) }
  elseif type(value) == "string" or type(value) == "boolean" then
    return value
  elseif type(value) ~= "table" then
    errors.raise("checkpoint: cannot store the %s at '%s'", type(value), path)
  elseif getmetatable(value) and type(value.state_dict) == "function" then
    return pack(value:state_dict(), path, tensors)
  elseif json.is_object(value) then
    errors.raise("checkpoint: cannot store the table at '%s', which has a metatable but no state_dict method", path)
  end
  local copy, length = {}, #value
  for key, item in pairs(value) do
    local in_list = type(key) == "number" and key % 1 == 0 and key >= 1 and key <= length
    if not in_list and (length > 0 or type(key) ~= "string") then
      errors.raise("checkpoint: the table at '%s' must be a list or have only string keys", path)
    end
    copy[key] = pack(item, path == "" and tostring(key) or path .. "/" .. key, tensors)
  end
  return copy
end

---@param value any
---@param tensors table<string, dl.Tensor>
---@return any
local function restore(value, tensors)
  if type(value) ~= "table" then return value end
  if value["$tensor"] then return tensors[value["$tensor"]] end
  if value["$number"] then return tonumber(value["$number"]) end
  for key, item in pairs(value) do value[key] = restore(item, tensors) end
  return value
end

---@param text string
---@param tensors table<string, dl.Tensor>
---@return string
local function checksum(text, tensors)
  local hash = dl.io.hash(text)
  for _, name in ipairs(errors.names_in(tensors)) do hash = dl.io.hash(tensors[name], hash) end
  return hash
end

---@param path string ends in .safetensors
---@param state table a module, optimiser or schedule in it is stored as its state_dict
function checkpoint.save(path, state)
  local tensors = {}
  local text = json.encode({ format = FORMAT, format_version = VERSION, state = pack(state, "", tensors) })
  dl.io.save(path, tensors, { metadata = { dlrun = text, checksum = checksum(text, tensors) } })
end

---@param path string
---@return table state
function checkpoint.load(path)
  local metadata = dl.io.metadata(path)
  if not metadata.dlrun then errors.raise("%s is not a %s", path, FORMAT) end
  local stored = json.decode_format(metadata.dlrun, path, FORMAT, VERSION)
  local tensors = dl.io.load(path)
  if checksum(metadata.dlrun, tensors) ~= metadata.checksum then
    errors.raise("%s is damaged: its contents do not match its checksum", path)
  end
  return restore(stored.state, tensors)
end

return checkpoint
