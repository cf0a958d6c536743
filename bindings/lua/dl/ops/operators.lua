--- A tensor's operators and fields.
local Tensor = require("dl.tensor")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")

local C, ctx, pointer = native.C, native.ctx, native.pointer

local meta = {}

for event, name in pairs({
  __add = "add",
  __sub = "sub",
  __mul = "mul",
  __div = "div",
  __mod = "remainder",
  __pow = "pow",
}) do
  local action = C["dlr_" .. name]
  meta[event] = function(a, b)
    local number = type(b) == "number" and native.number(b) or type(a) == "number" and native.number(a)
    if type(a) == "nil" or type(b) == "nil" then
      errors.raise("%s: expected a tensor or a number on the %s, got nil", name, type(a) == "nil" and "left" or "right")
    end
    if not number then return native.call(action, pointer(a, name), pointer(b, name)) end
    if type(a) == "number" then return native.call(action, number, pointer(b, name)) end
    return native.call(action, pointer(a, name), number)
  end
end

function meta.__unm(x) return native.call(C.dlr_neg, pointer(x, "neg")) end

function meta.__eq(a, b)
  if not native.is_tensor(a) or not native.is_tensor(b) then return false end
  return rawequal(a, b) or (a._tensor == b._tensor and native.is_alive(a) and native.is_alive(b))
end

function meta.__lt()
  errors.raise(
    "Lua's comparisons cannot return a tensor: write x:lt(y), x:le(y), x:gt(y) or x:ge(y), or compare x:item()"
  )
end

meta.__le = meta.__lt

function meta.__len() errors.raise("a tensor has no length: write x:size(0) or x:numel()") end

function meta.__pairs() errors.raise("a tensor is no Lua list: loop over x:tolist(), or x:unbind(0) for its rows") end

meta.__ipairs = meta.__pairs

function meta.__call() errors.raise("a tensor cannot be called") end

function meta.__tostring(x)
  if not native.is_alive(x) then return "tensor(released at the end of its dl.step or dl.scope; see dl.keep)" end
  return require("dl.printing")(x)
end

function meta.__concat(a, b) return tostring(a) .. tostring(b) end

---@type table<string, fun(x: dl.Tensor): any>
local fields = {}

-- A gradient keeps its values past the end of a step, so its object does too.
function fields.grad(x)
  local grad = C.dlr_grad(ctx, pointer(x, "grad"))
  if grad == nil and C.dlr_error_status(ctx) == C.DLR_OK then return nil end
  return native.keep(native.result(grad))
end

-- LuaJIT cannot compile a tail call of a C function that returns bool.
function fields.requires_grad(x) return (C.dlr_requires_grad(pointer(x, "requires_grad"))) end
function fields.is_leaf(x) return (C.dlr_is_leaf(pointer(x, "is_leaf"))) end
function fields.retains_grad(x) return (C.dlr_retains_grad(pointer(x, "retains_grad"))) end
function fields.is_cuda(x) return x:device() ~= "cpu" end

function fields.grad_fn(x)
  local name = C.dlr_grad_op_name(pointer(x, "grad_fn"))
  return name ~= nil and ffi.string(name) or nil
end

fields.ndim, fields.data = Tensor.dim, Tensor.detach

function fields.T(x) return x:t() end

function meta.__index(x, key)
  local method = Tensor[key]
  if method then return method end
  if fields[key] then return fields[key](x) end
  if type(key) ~= "string" then
    errors.raise(
      "tensors have no x[i]: write x:select(0, i), counting from 0, or x:tolist(); for a mask, x:masked_select(mask)"
    )
  end
  if key == "values" or key == "indices" then
    errors.raise("a tensor has no '%s': ops give two results, as in local values, indices = x:max(1)", key)
  end
  local names = errors.names_in(Tensor)
  for name in pairs(fields) do
    names[#names + 1] = name
  end
  errors.raise("a tensor has no method or field '%s'%s", key, errors.suggest(key, names))
end

function meta.__newindex(x, key, value)
  if key == "grad" then
    native.run(C.dlr_set_grad, pointer(x, "grad"), type(value) ~= "nil" and pointer(value, "grad") or nil)
  elseif key == "requires_grad" then
    x:requires_grad_(value or false)
  elseif type(key) == "string" then
    errors.raise(
      "of a tensor's fields only grad and requires_grad can be set, not '%s'; x:copy_(y) assigns values",
      key
    )
  else
    errors.raise("tensors have no x[i] = v: write x:select(0, i):copy_(v); for a mask, x:masked_fill_(mask, v)")
  end
end

meta.__members = errors.names_in(fields) -- for the REPL's completion

ffi.metatype(native.Object, meta)

return meta
