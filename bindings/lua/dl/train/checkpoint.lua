--- dl.train.checkpoint: Any nesting of tables, tensors, numbers, strings and booleans as one safetensors file. Tensors
--- are stored under their paths; the rest is JSON in the file's metadata.
local dl = require("dl")
local errors = require("dl.errors")
local json = require("dl.train.json")

local checkpoint = {
  NAME = "checkpoint.safetensors",
  PREVIOUS = "checkpoint.previous.safetensors",
  DAMAGED = "checkpoint.damaged.safetensors",
}

local FORMAT, VERSION = "dlrun checkpoint", 1
local LONGEST_PATH = 1000
local MARKERS = { ["$tensor"] = true, ["$number"] = true, ["$bytes"] = true }

--- Replaces what JSON cannot hold by a marker.
---@param value any
---@param path string
---@param tensors table<string, dl.Tensor> receives the tensors, on the CPU
---@return any
local function pack(value, path, tensors)
  if #path > LONGEST_PATH then
    errors.raise("checkpoint: the table at '%s...' contains itself, or nests too deeply", path:sub(1, 60))
  elseif dl.is_tensor(value) then
    if tensors[path] then errors.raise("checkpoint: two tensors have the path '%s'", path) end
    tensors[path] = value:detach():cpu()
    return { ["$tensor"] = path }
  elseif type(value) == "number" then
    return math.abs(value) < math.huge and value or { ["$number"] = tostring(value) }
  elseif type(value) == "string" and not json.is_utf8(value) then
    return { ["$bytes"] = (value:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end)) }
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
    elseif not in_list and (MARKERS[key] or not json.is_utf8(key)) then
      errors.raise("checkpoint: the table at '%s' cannot have the key '%s'", path, key)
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
  if value["$bytes"] then
    return (value["$bytes"]:gsub("..", function(digits) return string.char(tonumber(digits, 16)) end))
  end
  for key, item in pairs(value) do value[key] = restore(item, tensors) end
  return value
end

---@param text string
---@param tensors table<string, dl.Tensor>
---@return string
local function checksum(text, tensors)
  local hash = dl.io.hash(text)
  for _, name in ipairs(errors.names_in(tensors)) do hash = dl.io.hash(tensors[name], dl.io.hash(name, hash)) end
  return hash
end

--- Writes `state` atomically, with a checksum.
---@param path string ends in .safetensors
---@param state table a module, optimiser or schedule in it is stored as its state_dict
function checkpoint.save(path, state)
  dl.scope(function()
    local tensors = {}
    local text = json.encode({ format = FORMAT, format_version = VERSION, state = pack(state, "", tensors) })
    dl.io.save(path, tensors, { metadata = { dlrun = text, checksum = checksum(text, tensors) } })
  end)
end

--- The two halves of a file whose checksum holds.
---@param path string
---@return string text
---@return table<string, dl.Tensor> tensors on the CPU
function checkpoint.read(path)
  local metadata = dl.io.metadata(path)
  if not metadata.dlrun or not metadata.checksum then errors.raise("%s is not a %s", path, FORMAT) end
  local tensors = dl.io.load(path, { device = "cpu" })
  if checksum(metadata.dlrun, tensors) ~= metadata.checksum then
    errors.raise("%s is damaged: its contents do not match its checksum", path)
  end
  return metadata.dlrun, tensors
end

--- Joins what `read` gave. Refuses another version.
---@param text string
---@param tensors table<string, dl.Tensor>
---@param path string for messages
---@return table state
function checkpoint.decode(text, tensors, path)
  return restore(json.decode_format(text, path, FORMAT, VERSION).state, tensors)
end

--- Moves the tensors in plain data, in place.
---@param value any
---@param device string
---@return any
function checkpoint.moved(value, device)
  if dl.is_tensor(value) then return dl.keep(value:to(device)) end
  if type(value) ~= "table" then return value end
  for key, item in pairs(value) do value[key] = checkpoint.moved(item, device) end
  return value
end

--- Reads a checkpoint into a table. A damaged file, or one of another version, is an error.
---@param path string
---@param options { device: string? }? the default device if left out
---@return table state
function checkpoint.load(path, options)
  local text, tensors = checkpoint.read(path)
  return checkpoint.moved(checkpoint.decode(text, tensors, path), options and options.device or dl.get_default_device())
end

return checkpoint
