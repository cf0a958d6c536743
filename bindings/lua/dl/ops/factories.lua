--- New tensors from Lua values and from constants.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, call, on = native.C, native.call, native.on

local OPTIONS, made = define.FACTORY_OPTIONS, define.made
local MAX_ELEMENTS = 2e8

--- The sizes that the first entries of nested lists suggest.
---@param data any
---@return integer[] shape
---@return integer count
local function shape_of(data)
  local shape, count = {}, 1
  while type(data) == "table" do
    if #shape == C.DLR_MAX_DIMS then errors.raise("tensor: lists nest at most %d deep", C.DLR_MAX_DIMS) end
    if #data == 0 and next(data) ~= nil then errors.raise("tensor: expected lists, got a table with named keys") end
    errors.check_list(data, "tensor: data")
    shape[#shape + 1], count, data = #data, count * #data, data[1]
    if count > MAX_ELEMENTS then errors.raise("tensor: lists may hold at most %.0f entries", MAX_ELEMENTS) end
  end
  return shape, count
end

--- Copies nested lists into `values`, and returns whether they held only booleans.
---@param data any
---@param shape integer[]
---@param values any
---@return boolean
local function flatten(data, shape, values)
  local filled, all_boolean, path = 0, true, {}
  ---@param entry any
  ---@param dim integer
  local function visit(entry, dim)
    local size, kind = shape[dim], type(entry)
    if size and kind == "table" and #entry == size then
      for index = 1, size do
        path[dim] = index
        visit(entry[index], dim + 1)
      end
    elseif not size and (kind == "number" or kind == "boolean") then
      values[filled], filled, all_boolean = entry, filled + 1, all_boolean and kind == "boolean"
    elseif not size and native.is_tensor(entry) and entry:numel() == 1 then
      visit(entry:item(), dim)
    else
      errors.raise(
        "tensor: expected %s at data%s, got %s%s",
        size and ("a list of %d"):format(size) or "a number",
        dim > 1 and "[" .. table.concat(path, "][", 1, dim - 1) .. "]" or "",
        kind == "table" and ("a list of %d"):format(#entry) or native.describe(entry),
        native.is_tensor(entry) and "; dl.stack joins tensors" or ""
      )
    end
  end
  visit(data, 1)
  return all_boolean and filled > 0
end

--- Copies a number, nested lists or another tensor. Numbers give float32 even if they are whole, since Lua has no
--- integers: labels need `{ dtype = "int64" }`.
dl.tensor = op(("tensor(data: any, %s)"):format(OPTIONS), function(data, dtype, requires_grad, device)
  local source
  if native.is_tensor(data) then
    source = data:detach():to({ device = device, copy = true })
    dtype = dtype or C.dlr_dtype_of(native.pointer(source))
  else
    local shape, count = shape_of(data)
    local values = ffi.new("double[?]", count)
    local all_boolean = flatten(data, shape, values)
    local sizes, ndim = native.sizes(shape)
    source = on(device, call, C.dlr_from_data, C.DLR_FLOAT64, sizes, ndim, values)
    dtype = dtype or all_boolean and C.DLR_BOOL or C.DLR_FLOAT32
  end
  return made(call(C.dlr_cast, native.pointer(source), dtype), requires_grad)
end)

---@param value any
---@return number
local function fill_value(value)
  if type(value) == "boolean" then return value and 1 or 0 end
  if type(value) ~= "number" then
    errors.raise("full: expected a number to fill with, got %s", native.describe(value))
  end
  return value
end

---@param size integer[]
---@param value any
---@param dtype integer?
---@param requires_grad boolean
---@param device string?
---@return dl.Tensor
local function full(size, value, dtype, requires_grad, device)
  local sizes, ndim = native.sizes(size)
  dtype = dtype or type(value) == "boolean" and C.DLR_BOOL or C.DLR_FLOAT32
  return made(on(device, call, C.dlr_full, dtype, sizes, ndim, fill_value(value)), requires_grad)
end

---@param x any
---@param value any
---@param dtype integer?
---@param requires_grad boolean
---@param device string?
---@return dl.Tensor
local function full_like(x, value, dtype, requires_grad, device)
  return made(define.full_like(x, fill_value(value), dtype, device), requires_grad)
end

---@param x any
---@param size integer[]
---@param value any
---@param dtype integer?
---@param requires_grad boolean
---@param device string?
---@return dl.Tensor
local function new_full(x, size, value, dtype, requires_grad, device)
  return full(size, value, dtype or C.dlr_dtype_of(x), requires_grad, device or ffi.string(C.dlr_device_of(x)))
end

--- A tensor with one value everywhere; float32, or bool for true and false.
dl.full = op(("full(size: ints, fill_value: any, %s)"):format(OPTIONS), full)
--- As dl.full, with the shape, and by default the type and device, of `input`.
dl.full_like = op(("full_like(input: tensor, fill_value: any, %s)"):format(OPTIONS), full_like)
--- As dl.full, with this tensor's type and device by default.
Tensor.new_full = op(("new_full(input: tensor, size: ints, fill_value: any, %s)"):format(OPTIONS), new_full)

-- An empty tensor is zeroed too, so that runs repeat.
--- dl.zeros, dl.ones: A tensor filled with 0 or 1; float32 by default.
--- dl.empty: A tensor to be filled. Unlike PyTorch's it starts as zeros, so that runs repeat.
--- dl.zeros_like, dl.ones_like, dl.empty_like: Takes the shape, and by default the type and device, from `input`.
--- Tensor.new_zeros, Tensor.new_ones, Tensor.new_empty: Takes the type and device from this tensor, by default.
for name, value in pairs({ zeros = 0, ones = 1, empty = 0 }) do
  dl[name] = op(
    ("%s(size: sizes, %s)"):format(name, OPTIONS),
    function(size, dtype, requires_grad, device) return full(size, value, dtype, requires_grad, device) end
  )
  dl[name .. "_like"] = op(
    ("%s_like(input: tensor, %s)"):format(name, OPTIONS),
    function(x, dtype, requires_grad, device) return full_like(x, value, dtype, requires_grad, device) end
  )
  Tensor["new_" .. name] = op(
    ("new_%s(input: tensor, size: sizes, %s)"):format(name, OPTIONS),
    function(x, size, dtype, requires_grad, device) return new_full(x, size, value, dtype, requires_grad, device) end
  )
end
