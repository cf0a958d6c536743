--- The default device, and how devices compute: precision and determinism. dl.cuda has what concerns GPUs alone.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, ctx = native.C, native.ctx

---@param name string
---@param action any
local function check_callable(name, action)
  if type(action) ~= "function" and type(action) ~= "table" then
    errors.raise("%s: expected a function to call, got %s", name, native.describe(action))
  end
end

-- The default device

--- Sets where factories, layers, loads and batches put their tensors: "cpu", "cuda", "cuda:N" or "auto". Under dlrun it
--- starts as "auto", which is a GPU if there is one.
dl.set_default_device = op("set_default_device(device: string)", function(device)
  -- "auto" is settled when a device is first needed.
  native.run(C.dlr_set_default_device, device == "auto" and device or native.device(device, "set_default_device"))
end)

--- Where new tensors are made.
---@return string device "cpu" or "cuda:N"
function dl.get_default_device()
  local device = C.dlr_default_device(ctx)
  if device == nil then native.raise_pending() end
  return ffi.string(device)
end

--- Opens a device and returns its full name: "cuda:0" for "cuda", or for "cuda" and 0.
---@type fun(type: string, index?: integer): string
dl.device = op("device(type: string, index: int?)", function(kind, index)
  return native.device(index and ("%s:%.0f"):format(kind, index) or kind, "device")
end)

local named_device = op("with_device(device: device)", function(device) return device end)

--- Calls `action` with the further arguments while `device` is the default, and returns its results.
---@param device string
---@param action function
---@param ... any
---@return any ...
function dl.with_device(device, action, ...)
  device = named_device(device)
  check_callable("with_device", action)
  return native.on(device, action, ...)
end

-- Determinism

--- Makes a GPU's results repeat bit for bit, as the CPU's always do. `warn_only` is ignored.
dl.use_deterministic_algorithms = op("use_deterministic_algorithms(mode: bool, warn_only: bool?)", function(mode)
  C.dlr_set_deterministic(ctx, mode)
  native.check()
end)

--- Whether a GPU's results are made to repeat.
---@return boolean
function dl.are_deterministic_algorithms_enabled() return C.dlr_deterministic(ctx) end

-- Precision

--- Allows or forbids Winograd's algorithm for the CPU's convolutions, which is faster and rounds more; see
--- docs/winograd.md.
dl.set_winograd_enabled = op("set_winograd_enabled(enabled: bool)", function(enabled)
  C.dlr_set_winograd(ctx, enabled)
  native.check()
end)

--- Whether the CPU may use Winograd's algorithm. It may at first, unless $DLR_WINOGRAD is 0.
---@return boolean
function dl.is_winograd_enabled() return C.dlr_winograd(ctx) end

--- "high" and "medium" let a GPU round the factors of products to TF32, and "highest" does not. Unlike in PyTorch, this
--- also governs convolutions.
dl.set_float32_matmul_precision = op("set_float32_matmul_precision(precision: string)", function(precision)
  if precision ~= "highest" and precision ~= "high" and precision ~= "medium" then
    errors.raise("set_float32_matmul_precision: expected 'highest', 'high' or 'medium', got '%s'", precision)
  end
  C.dlr_set_tf32(ctx, precision ~= "highest")
  native.check()
end)

--- "high" if a GPU may use TF32.
---@return "highest"|"high"
function dl.get_float32_matmul_precision() return C.dlr_tf32(ctx) and "high" or "highest" end

--- Sets how products and convolutions compute from now on: in "float32", in "tf32" on a GPU, or in "bfloat16" as under
--- dl.autocast.
dl.set_precision = op("set_precision(precision: string)", function(precision)
  if precision ~= "float32" and precision ~= "tf32" and precision ~= "bfloat16" then
    errors.raise("set_precision: expected 'float32', 'tf32' or 'bfloat16', got '%s'", precision)
  end
  C.dlr_set_tf32(ctx, precision == "tf32")
  C.dlr_set_autocast(ctx, precision == "bfloat16")
  native.check()
end)

--- How products and convolutions compute now.
---@return "float32"|"tf32"|"bfloat16"
function dl.get_precision() return C.dlr_autocast(ctx) and "bfloat16" or C.dlr_tf32(ctx) and "tf32" or "float32" end

--- Whether mixed precision is on, by dl.autocast or dl.set_precision.
---@return boolean
function dl.is_autocast_enabled() return C.dlr_autocast(ctx) end

local autocast_enabled = op(
  'autocast(device_type: string?, dtype: string = "bfloat16", enabled: bool = true)',
  function(_, dtype, enabled)
    if dtype ~= "bfloat16" then errors.raise("autocast: the only dtype is 'bfloat16', got '%s'", dtype) end
    return enabled
  end
)

---@param enabled boolean
local function set_autocast(enabled) C.dlr_set_autocast(ctx, enabled) end

--- autocast([device_type,] [{ dtype, enabled },] action, ...) Calls `action` with the further arguments in mixed
--- precision, on every device, and returns its results. The only type is bfloat16, which needs no loss scaling.
---@param ... any
---@return any ...
function dl.autocast(...)
  local first, second = ...
  local settings = type(first) == "string" and 1 or 0
  local options = settings == 1 and second or first
  if type(options) == "table" and not getmetatable(options) then settings = settings + 1 end
  local enabled = settings == 0 or autocast_enabled(unpack({ first, second }, 1, settings))
  check_callable("autocast", (select(settings + 1, ...)))
  return errors.restoring(set_autocast, C.dlr_set_autocast(ctx, enabled), select(settings + 1, ...))
end
