--- Turns the values of an open PyTorch checkpoint (io/pytorch/values.h) into Lua's. The reader has bounded their depth
--- and their repetitions.
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local unreadable = require("dl.io.unreadable")

local C = native.io()
local pytorch = {}

--- A function that reads a tensor. Those that shared a storage in PyTorch share it again.
---@param file ffi.cdata*
---@return fun(tensor: any): dl.Tensor
local function tensor_reader(file)
  local storages = {}
  return function(tensor)
    local key = ("%.0f %d"):format(native.address(tensor.storage), tonumber(tensor.dtype))
    storages[key] = storages[key] or native.call(C.dlr_pytorch_storage, file, tensor)
    return native.call(C.dlr_pytorch_view, native.pointer(storages[key]), tensor)
  end
end

--- The same, by the name of an entry.
---@param file ffi.cdata*
---@return fun(name: string): dl.Tensor
function pytorch.entry_reader(file)
  local read = tensor_reader(file)
  return function(name)
    local value = C.dlr_pytorch_value(native.ctx, file, name)
    native.check()
    return read(value.tensor)
  end
end

--- The value at `path`, which goes on from byte `start`. Keys may hold slashes themselves.
---@param value any
---@param path string
---@param start integer
---@return any
local function descend(value, path, start)
  local is_dict = value.kind == C.DLR_PICKLED_DICT
  if not is_dict and value.kind ~= C.DLR_PICKLED_LIST then return nil end
  for index = is_dict and 1 or 0, value.count - 1, is_dict and 2 or 1 do
    local name = is_dict and ffi.string(value.items[index - 1].text) or tostring(index)
    local after = start + #name
    if path:sub(start, after - 1) == name then
      if after > #path then return value.items[index] end
      local found = path:sub(after, after) == "/" and descend(value.items[index], path, after + 1)
      if found then return found end
    end
  end
end

--- The whole checkpoint, or its part at `key`, if there is one.
---@param file ffi.cdata*
---@param key string?
---@return any
function pytorch.find(file, key)
  local root = C.dlr_pytorch_value(native.ctx, file, nil)
  return key and descend(root, key, 1) or not key and root or nil
end

---@param value any
---@return string?
local function problem_of(value)
  return value.kind == C.DLR_PICKLED_TENSOR and value.tensor.problem ~= nil and ffi.string(value.tensor.problem) or nil
end

--- What was one object in Python is one in Lua.
---@param path string
---@param file ffi.cdata*
---@param root any
---@return any
function pytorch.convert(path, file, root)
  local read, made = tensor_reader(file), {}
  local convert ---@type fun(value: any): any

  local function key_of(value)
    local key = value.kind ~= C.DLR_PICKLED_LIST and convert(value)
    local usable = value.kind ~= C.DLR_PICKLED_LIST and key ~= nil and key == key
    if usable then return key end
    return ffi.string(value.text)
  end

  local function container(value)
    local result, problems, is_dict = {}, {}, value.kind == C.DLR_PICKLED_DICT
    for index = is_dict and 1 or 0, value.count - 1, is_dict and 2 or 1 do
      local key, item = index + 1, value.items[index] ---@type any, any
      if is_dict then key = key_of(value.items[index - 1]) end
      problems[key] = problem_of(item)
      if not problems[key] then result[key] = convert(item) end
    end
    return unreadable(result, problems, path)
  end

  function convert(value)
    local kind = value.kind
    if kind == C.DLR_PICKLED_NONE then return nil end
    if kind == C.DLR_PICKLED_BOOL then return value.integer ~= 0 end
    if kind == C.DLR_PICKLED_INTEGER then return tonumber(value.integer) end
    if kind == C.DLR_PICKLED_FLOAT then return value.number end
    if kind == C.DLR_PICKLED_STRING or kind == C.DLR_PICKLED_NAME then return ffi.string(value.text, value.count) end
    local place = native.address(value)
    made[place] = made[place] or kind == C.DLR_PICKLED_TENSOR and read(value.tensor) or container(value)
    return made[place]
  end

  if problem_of(root) then errors.raise("load: that value in %s is no tensor: %s", path, problem_of(root)) end
  return convert(root)
end

return pytorch
