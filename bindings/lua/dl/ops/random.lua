--- Random tensors and the generator's state.
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, call = native.C, native.call

-- The generator

---@return ffi.cdata* state the seed and the count of draws
local function generator_state()
  local state = ffi.new("uint64_t[2]")
  C.dlr_get_random_state(native.ctx, state, state + 1)
  return state
end

--- Restarts the one generator of all devices; its seed is 0 at first. The numbers are not those that PyTorch gives for
--- the same seed.
dl.manual_seed = op("manual_seed(seed: int)", function(seed)
  C.dlr_manual_seed(native.ctx, ffi.cast("int64_t", seed))
end)

--- What dl.manual_seed was last given, or 0.
---@return integer
function dl.initial_seed()
  return tonumber(ffi.cast("int64_t", generator_state()[0])) --[[@as integer]]
end

--- The generator's whole state: its seed and the count of draws.
---@return dl.Tensor state an int64 tensor on the CPU, for dl.set_rng_state
function dl.get_rng_state()
  return native.on("cpu", call, C.dlr_from_data, C.DLR_INT64, ffi.new("int64_t[1]", 2), 1, generator_state())
end

--- Takes the generator back to where dl.get_rng_state found it.
dl.set_rng_state = op("set_rng_state(new_state: tensor)", function(saved)
  if C.dlr_dtype_of(saved) ~= C.DLR_INT64 or C.dlr_numel(saved) ~= 2 then
    errors.raise("set_rng_state: expected what dl.get_rng_state() gives, an int64 tensor of 2 elements")
  end
  local state = ffi.new("uint64_t[2]")
  native.run(C.dlr_read, saved, C.DLR_INT64, state, ffi.sizeof(state))
  C.dlr_set_random_state(native.ctx, state[0], state[1])
end)

-- Fills

--- Tensor.uniform_: Fills with values drawn evenly from [from, to).
--- Tensor.normal_: Fills with Gaussian values.
--- Tensor.bernoulli_: Fills with 1 at the probability `p`, and else with 0.
for name, parameters in pairs({
  uniform_ = "from: number = 0, to: number = 1",
  normal_ = "mean: number = 0, std: number = 1",
  bernoulli_ = "p: number = 0.5",
}) do
  local fill = C["dlr_" .. name]
  define.in_place(("%s(input: tensor, %s)"):format(name, parameters), function(...) native.run(fill, ...) end)
end

-- New tensors

local OPTIONS = define.FACTORY_OPTIONS

--- Fills the new tensor `x` by a C function with two parameters.
---@param name string
---@param x dl.Tensor
---@param requires_grad boolean
---@param fill function
---@param first number
---@param second number
---@return dl.Tensor
local function filled(name, x, requires_grad, fill, first, second)
  if fill ~= C.dlr_random_ and not x:dtype():find("float") then
    errors.raise("%s: expected a floating-point type, but got %s; dl.randint gives whole numbers", name, x:dtype())
  end
  native.run(fill, native.pointer(x), first, second)
  return define.made(x, requires_grad)
end

---@param size integer[]
---@param dtype any
---@param device string?
---@return dl.Tensor
local function empty(size, dtype, device)
  return native.on(device, call, C.dlr_empty, dtype or C.DLR_FLOAT32, native.sizes(size))
end

--- dl.rand: Values drawn evenly from [0, 1).
--- dl.randn: Gaussian values of mean 0 and variance 1.
--- dl.rand_like, dl.randn_like: Draws in the shape, and by default the type and device, of `input`.
for name, fill in pairs({ rand = C.dlr_uniform_, randn = C.dlr_normal_ }) do
  dl[name] = op(("%s(size: sizes, %s)"):format(name, OPTIONS), function(size, dtype, requires_grad, device)
    return filled(name, empty(size, dtype, device), requires_grad, fill, 0, 1)
  end)
  dl[name .. "_like"] = op(
    ("%s_like(input: tensor, %s)"):format(name, OPTIONS),
    function(like, dtype, requires_grad, device)
      return filled(name .. "_like", define.full_like(like, 0, dtype, device), requires_grad, fill, 0, 1)
    end
  )
end

local randint = op(
  ("randint(low: int = 0, high: int, size: ints, %s)"):format(OPTIONS),
  function(low, high, size, dtype, requires_grad, device)
    return filled("randint", empty(size, dtype or C.DLR_INT64, device), requires_grad, C.dlr_random_, low, high)
  end
)

--- Whole numbers drawn evenly from [low, high), as int64 by default. dl.randint(high, size) starts at 0.
---@return dl.Tensor
function dl.randint(...)
  local first, second = ...
  if type(first) == "number" and type(second) == "table" and not rawget(second, "high") then return randint(0, ...) end
  return randint(...)
end

--- dl.randint_like: As dl.randint, in the shape and type of `input`. A lone bound is the upper one.
dl.randint_like = op(
  ("randint_like(input: tensor, low: int?, high: int?, %s)"):format(OPTIONS),
  function(like, low, high, dtype, requires_grad, device)
    if not high then low, high = 0, low or errors.raise("randint_like: expected an upper bound") end
    local x = define.full_like(like, 0, dtype, device)
    return filled("randint_like", x, requires_grad, C.dlr_random_, low or 0, high)
  end
)

--- The numbers from 0 to n - 1, shuffled.
dl.randperm = op("randperm(n: int, dtype: dtype?, device: device?)", function(count, dtype, device)
  local order = native.on(device, call, C.dlr_randperm, count)
  if not dtype then return order end
  local converted = call(C.dlr_cast, native.pointer(order), dtype)
  if not converted:long():equal(order) then
    errors.raise("randperm: %s cannot hold all numbers below %.0f", converted:dtype(), count)
  end
  return converted
end)

local normal_of_size = op(
  ("normal(mean: number, std: number, size: ints, %s)"):format(OPTIONS),
  function(mean, std, size, dtype, requires_grad, device)
    return filled("normal", empty(size, dtype, device), requires_grad, C.dlr_normal_, mean, std)
  end
)

local normal_of_tensors = op("normal(mean: value, std: value)", function(mean, std)
  return call(C.dlr_normal, mean, std)
end)

--- Gaussian values: of a given `size` for two numbers, or one for each element if either is a tensor.
---@param mean number|dl.Tensor
---@param std? number|dl.Tensor
---@return dl.Tensor
function dl.normal(mean, std, ...)
  if dl.is_tensor(mean) or dl.is_tensor(std) then return normal_of_tensors(mean, std or 1, ...) end
  return normal_of_size(mean, std, ...)
end

--- 1 with each element's probability, and else 0.
define.both("bernoulli(input: tensor)", function(probabilities) return call(C.dlr_bernoulli, probabilities) end)

--- Draws int64 categories, counted from 0, from a vector of weights or from each row of them. Weights need not sum to
--- 1.
define.both("multinomial(input: tensor, num_samples: int, replacement: bool = false)", function(...)
  return call(C.dlr_multinomial, ...)
end)
