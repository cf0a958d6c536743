-- A module's tensors as a whole: saving, loading and converting them.
local destination = require("dl.ops.conversions")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")

local state = {}

--- The module, optimiser or schedule that each live state_dict came from, for checkpointers. Clones have none.
---@type table<table, table>
state.owners = setmetatable({}, { __mode = "kv" })

local LISTED = 8 -- keys that one line of an error shows
local MAX_WRAPPERS = 4

---@param x dl.Tensor
---@return string
function state.shape_text(x)
  return "[" .. table.concat(x:shape(), ", ") .. "]"
end

---@param caller string
---@param module any
---@return dl.nn.Part[]
local function saved_parts(caller, module)
  if not parts.is_module(module) then errors.raise("%s: call it on a module with a colon", caller) end
  local saved, taken = {}, {}
  for _, part in ipairs(parts.under(module, true)) do
    if part.kind ~= "module" and not part.transient then
      if taken[part.name] then errors.raise("%s: two tensors have the key '%s'", caller, part.name) end
      saved[#saved + 1], taken[part.name] = part, true
    end
  end
  return saved
end

local clones = op("state_dict(clone: bool = false)", function(clone)
  return clone
end)

--- Parameters and buffers by PyTorch's keys. They share the module's memory, unless `{ clone = true }`.
---@param module dl.nn.Module
---@param ... any
---@return table<string, dl.Tensor>
function state.save(module, ...)
  local saved, clone, tensors = saved_parts("state_dict", module), clones(...), {}
  for _, part in ipairs(saved) do
    local tensor = part.value:detach()
    tensors[part.name] = dl.keep(clone and tensor:clone() or tensor)
  end
  if not clone then state.owners[tensors] = module end
  return tensors
end

--- The keys of state_dict() in PyTorch's order, which a Lua table cannot hold.
---@param module dl.nn.Module
---@return string[]
function state.keys(module)
  local keys = {}
  for index, part in ipairs(saved_parts("state_keys", module)) do
    keys[index] = part.name
  end
  return keys
end

--- The keys of `tensors`, by what they would be without PyTorch's wrappers. torch.compile adds "_orig_mod." at any
--- depth, and the data-parallel wrappers "module." before all keys; that is dropped if more of the module's then match.
--- A wrapper's own keys, such as AveragedModel's "n_averaged", stay as they are.
---@param saved dl.nn.Part[]
---@param tensors table
---@return table<string, any>
local function unwrapped_keys(saved, tensors)
  local function matches(keys)
    local count = 0
    for _, part in ipairs(saved) do count = count + (keys[part.name] and 1 or 0) end
    return count
  end
  -- Gives nil unless every key has a new name of its own.
  local function renamed(keys, rename)
    local result = {}
    for name, key in pairs(keys) do
      local new = rename(name)
      if not new or result[new] then return nil end
      result[new] = key
    end
    return result
  end
  local best, own = {}, {}
  for _, part in ipairs(saved) do own[part.name] = true end
  for key in pairs(tensors) do best[tostring(key)] = key end
  local keys = renamed(best, function(name) return (name:gsub("%f[^.%z]_orig_mod%.", "")) end) or best ---@type table?
  for _ = 0, MAX_WRAPPERS do
    if not keys then break end
    if matches(keys) > matches(best) then best = keys end
    keys = renamed(keys, function(name) return name:match("^module%.(.*)") or not own[name] and name end)
  end
  return best
end

--- The usual key under which a training checkpoint holds the model's weights, if `checkpoint` has one.
---@param checkpoint table
---@return string?
function state.weights_key(checkpoint)
  for _, key in ipairs({ "state_dict", "model_state_dict", "model", "net" }) do
    if type(rawget(checkpoint, key)) == "table" then return key end
  end
  return nil
end

---@param problems string[]
---@param title string
---@param entries string[]
---@param separator string
local function report(problems, title, entries, separator)
  if #entries == 0 then return end
  local rest = #entries > LISTED and ("%sand %d more"):format(separator, #entries - LISTED) or ""
  problems[#problems + 1] = title .. table.concat(entries, separator, 1, math.min(#entries, LISTED)) .. rest
end

local is_strict = op("load_state_dict(strict: bool = true)", function(strict)
  return strict
end)

--- Copies `tensors` into the module, after checking all of them. With `{ strict = false }`, missing and unexpected keys
--- are only reported; a wrong shape is always an error.
---@param module dl.nn.Module
---@param tensors table<string, dl.Tensor>
---@param options? boolean|{ strict: boolean }
---@return { missing_keys: string[], unexpected_keys: string[] }
function state.load(module, tensors, options)
  local saved = saved_parts("load_state_dict", module)
  if type(tensors) ~= "table" or dl.is_tensor(tensors) or parts.is_module(tensors) then
    errors.raise("load_state_dict: expected a table of tensors by name, got %s%s", parts.describe(tensors),
      type(tensors) == "string" and "; read the file with dl.io.load(path)" or "")
  end
  local strict = is_strict(options)
  local given = unwrapped_keys(saved, tensors)
  local missing, unexpected, wrong, sources = {}, {}, {}, {}
  for index, part in ipairs(saved) do
    local key = given[part.name] or part.name
    local source = given[part.name] and tensors[key] or nil
    given[part.name] = nil
    if source == nil then
      -- PyTorch too accepts checkpoints from before this counter existed.
      if not part.name:find("num_batches_tracked$") then missing[#missing + 1] = part.name end
    elseif not dl.is_tensor(source) then
      wrong[#wrong + 1] = ("%s must be a tensor, got %s"):format(key, parts.describe(source))
    else
      local wanted, found = state.shape_text(part.value), state.shape_text(source)
      if wanted ~= found and not (wanted == "[]" and found == "[1]") then
        wrong[#wrong + 1] = ("%s must have shape %s, got %s"):format(key, wanted, found)
      end
      sources[index] = source
    end
  end
  for _, key in pairs(given) do
    unexpected[#unexpected + 1] = tostring(key)
  end
  table.sort(unexpected)

  local problems = {}
  report(problems, "", wrong, "\n  ")
  if strict then
    report(problems, "missing keys: ", missing, ", ")
    report(problems, "unexpected keys: ", unexpected, ", ")
    if #wrong == 0 and #problems > 0 then
      local inner = not next(sources) and state.weights_key(tensors)
      problems[#problems + 1] = inner and ("this seems to be a whole checkpoint: pass its field '%s'"):format(inner)
        or "pass { strict = false } to load the rest"
    end
  end
  if #problems > 0 then
    errors.raise("load_state_dict: the tensors do not fit this %s:\n  %s", module.class_name,
      table.concat(problems, "\n  "))
  end
  dl.no_grad(function()
    for index, part in ipairs(saved) do
      if sources[index] then part.value:copy_(sources[index]:reshape(part.value:shape())) end
    end
  end)
  return { missing_keys = missing, unexpected_keys = unexpected }
end

--- A convolution's weight in the memory order that its device reads fastest: cuDNN would copy any but channels last.
---@param weight dl.Tensor with four dimensions
---@return dl.Tensor
function state.in_device_order(weight)
  if not weight.is_cuda then return weight:contiguous() end
  return weight:permute({ 0, 2, 3, 1 }):contiguous():permute({ 0, 3, 1, 2 }):detach()
end

--- Moves all parts, and converts those of floating-point types. The objects stay, around new C tensors; they change
--- only once all copies exist.
---@param module dl.nn.Module
---@param ... any the arguments of a tensor's to()
function state.convert(module, ...)
  local dtype, device = destination(...)
  local type_name = dtype and ffi.string(native.C.dlr_dtype_name(dtype))
  if type_name and not type_name:find("float") then
    errors.raise("to: a module takes only a floating-point type, got %s", type_name)
  end
  local changes = {}
  for _, part in ipairs(parts.under(module)) do
    if part.kind ~= "module" then
      local old = part.value
      local target = { dtype = old:is_floating_point() and type_name or nil, device = device }
      local new = old:detach():to(target)
      local moved = new:device() ~= old:device()
      if moved and part.kind == "parameter" and new:dim() == 4 then new = state.in_device_order(new) end
      if moved or new:dtype() ~= old:dtype() then
        dl.keep(new):requires_grad_(old.requires_grad)
        new.grad = old.grad and old.grad:to(target)
        changes[#changes + 1] = { old, new }
      end
    end
  end
  for _, change in ipairs(changes) do
    native.exchange(change[1], change[2])
  end
end

--- The C tensor of the parameter's gradient, which the parameter owns. Reading `parameter.grad` would make an object
--- that holds each step's gradient until Lua's collector runs.
---@param parameter dl.Tensor
---@return ffi.cdata*?
function state.gradient_pointer(parameter)
  local gradient = native.C.dlr_grad(native.ctx, native.pointer(parameter))
  if native.C.dlr_error_status(native.ctx) ~= native.C.DLR_OK then native.raise_pending() end
  return gradient ~= nil and gradient or nil
end

local sets_to_none = op("zero_grad(set_to_none: bool = true)", function(set_to_none)
  return set_to_none
end)

---@param parameters dl.Tensor[]
---@param ... any set_to_none = true
function state.zero_grad(parameters, ...)
  local set_to_none = select("#", ...) == 0 or sets_to_none(...)
  for index = 1, #parameters do
    local parameter = parameters[index]
    if set_to_none then
      parameter.grad = nil
    else
      local gradient = state.gradient_pointer(parameter)
      if gradient then native.run(native.C.dlr_fill_, gradient, 0) end
    end
  end
end

return state
