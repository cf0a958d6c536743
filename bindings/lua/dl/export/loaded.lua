--- An exported model in Lua, which the C library runs.
local dl = require("dl.namespace")
local ffi = require("ffi")
local native = require("dl.native")
local nested = require("dl.export.nested")

local C = native.C

---@class dl.export.Entry
---@field name string
---@field dtype string
---@field shape integer[] with -1 where a size depends on the batch

--- Call it with its inputs, for its outputs.
---@class dl.export.Model
---@field inputs dl.export.Entry[]
---@field outputs dl.export.Entry[]
---@field weights dl.export.Entry[]
---@field ops string[] in the order that they run
---@field metadata table<string, string>
---@overload fun(...: dl.Tensor): ...: dl.Tensor
local Model = {}

local loaded = {}

local handles = setmetatable({}, { __mode = "k" })

---@param handle any
---@param item_at any
---@param convert fun(item: any): any
---@return any[]
local function list_of(handle, item_at, convert)
  local list, item = {}, item_at(handle, 0)
  while item ~= nil do
    list[#list + 1] = convert(item)
    item = item_at(handle, #list)
  end
  return list
end

---@param entry any
---@return dl.export.Entry
local function to_entry(entry)
  local shape = {}
  for dim = 1, entry.ndim do shape[dim] = tonumber(entry.shape[dim - 1]) end
  return { name = ffi.string(entry.name), dtype = ffi.string(C.dlr_dtype_name(entry.dtype)), shape = shape }
end

--- Calls dlr_model_load() or dlr_model_from_data(). Lua's collector frees the model, unless loaded.free() does first.
---@param load any
---@param ... any
---@return dl.export.Model
function loaded.open(load, ...)
  local handle
  native.run(function(...) handle = load(...) end, ...)
  handle = ffi.gc(handle, C.dlr_model_free)
  local model = { ops = list_of(handle, C.dlr_model_op, ffi.string), metadata = {} }
  for _, kind in ipairs({ "input", "output", "weight" }) do
    model[kind .. "s"] = list_of(handle, C["dlr_model_" .. kind], to_entry)
  end
  for _, key in ipairs(list_of(handle, C.dlr_model_metadata_key, ffi.string)) do
    model.metadata[key] = ffi.string(C.dlr_model_metadata(handle, key))
  end
  handles[model] = handle
  return setmetatable(model, Model --[[@as table]])
end

---@param model dl.export.Model
function loaded.free(model)
  C.dlr_model_free(ffi.gc(handles[model], nil))
  handles[model] = nil
end

--- Calls dlr_model_call() or its like.
---@param call any
---@param model dl.export.Model
---@param inputs dl.Tensor[]
---@return dl.Tensor[]
function loaded.run(call, model, inputs)
  return dl.scope(function() -- which holds the outputs until each has its object
    local count, outputs = #model.outputs, {}
    local results = ffi.new("dlr_tensor *[?]", count)
    local pointers, input_count = native.pointers(inputs)
    native.run(call, handles[model], pointers, input_count, results, count)
    for index = 1, count do outputs[index] = native.result(results[index - 1]) end
    return outputs
  end)
end

---@param ... any
---@return dl.Tensor ...
function Model:__call(...) return unpack(loaded.run(C.dlr_model_call, self, (nested.tensors({ ... })))) end

---@param entry dl.export.Entry
---@return string
function loaded.describe(entry)
  local sizes = {}
  for dim, size in ipairs(entry.shape) do sizes[dim] = size < 0 and "n" or ("%.0f"):format(size) end
  return ("%s [%s]"):format(entry.dtype, table.concat(sizes, ", "))
end

---@return string
function Model:__tostring()
  local sides = {}
  for side, entries in ipairs({ self.inputs, self.outputs }) do
    local texts = {}
    for index, entry in ipairs(entries) do texts[index] = entry.name .. ": " .. loaded.describe(entry) end
    sides[side] = table.concat(texts, ", ")
  end
  return ("ExportedModel(%s -> %s)"):format(sides[1], sides[2])
end

return loaded
