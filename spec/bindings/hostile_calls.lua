-- Calls the whole API with arbitrary arguments: dlrun spec/bindings/hostile_calls.lua SEED CALLS [trace].
-- Errors are expected; the process must survive and leak nothing. Prints how many calls succeeded.
-- If the default device is a GPU, some tensors are on other devices.
local Tensor = require("dl.tensor")
local dl = require("dl")
local errors = require("dl.errors")

local seed, calls, trace = tonumber(arg[1]), tonumber(arg[2]), arg[3]
math.randomseed(seed)
local random = math.random
local function one_of(list) return list[random(#list)] end

local SETTINGS = { set_num_threads = true, printf = true, set_grad_enabled = true }
local names, functions = {}, {}
for _, group in ipairs({ dl, Tensor }) do
  for _, name in ipairs(errors.names_in(group)) do
    if type(group[name]) == "function" and not SETTINGS[name] and not functions[name] then
      names[#names + 1], functions[name] = name, group[name]
    end
  end
end

local DTYPES = {
  "float32",
  "float32",
  "float32",
  "float32",
  "float64",
  "float16",
  "bfloat16",
  "int64",
  "int64",
  "int32",
  "int8",
  "uint8",
  "uint64",
  "bool",
}
local EXTREMES = { 0.5, -0.5, 7, 100, 2 ^ 31, -2 ^ 31, 2 ^ 32, 2 ^ 53, 2 ^ 62, -2 ^ 62, 1e300, 0 / 0, 1 / 0, -1 / 0 }
local WORDS = { "mean", "sum", "none", "same", "bilinear", "linear", "nearest", "reflect", "circular", "float64", "" }
local KEYS = {
  "dim",
  "keepdim",
  "stride",
  "padding",
  "dilation",
  "groups",
  "p",
  "size",
  "scale_factor",
  "mode",
  "ceil_mode",
  "training",
  "reduction",
  "dtype",
  "output_padding",
  "ignore_index",
  "align_corners",
  "weight",
}

local function number() return random(6) == 1 and one_of(EXTREMES) or random(-1, 3) end

local devices = { dl.get_default_device() }
if devices[1] ~= "cpu" then devices = { "cpu", "cuda", "cuda", "cuda", "cuda:" .. dl.cuda.device_count() - 1 } end

local function fresh()
  local shape, usual = {}, random(3)
  for d = 1, random(0, 4) do
    shape[d] = random(3) == 1 and random(0, 5) or usual
  end
  local x = (dl.randn(shape) * one_of({ 1, 1, 1, 3, 1e30 })):to(one_of(DTYPES))
  if #devices > 1 then x = x:to(one_of(devices)) end
  if x:dim() > 1 and random(4) == 1 then x = x:transpose(0, -1) end
  return x:is_floating_point() and random(3) == 1 and x:requires_grad_() or x
end

local pool = {}

local function tensor() return #pool > 0 and random(3) == 1 and one_of(pool) or fresh() end

local function list_of(make)
  local list = {}
  for index = 1, random(0, 4) do
    list[index] = make()
  end
  return list
end

local function value()
  local kind = random(12)
  if kind <= 4 then return tensor() end
  if kind <= 8 then return number() end
  if kind == 9 then return list_of(number) end
  if kind == 10 then return list_of(tensor) end
  return kind == 11 and one_of(WORDS) or random(2) == 1
end

local function use(action, arguments)
  local result = action(unpack(arguments))
  if not dl.is_tensor(result) or result:numel() > 10000 then return nil end
  if result.requires_grad then result:sum():backward() end
  return result
end

local planned, succeeded = dl.step(use), 0
for _ = 1, calls do
  local name, arguments = one_of(names), { random(8) == 1 and value() or tensor() }
  for index = 2, random(4) do
    arguments[index] = value()
  end
  if random(3) == 1 then arguments[#arguments + 1] = { [one_of(KEYS)] = value() } end
  if trace then
    io.write(name)
    for _, argument in ipairs(arguments) do
      local shown = dl.is_tensor(argument) and argument:dtype() .. "[" .. table.concat(argument:shape(), ",") .. "]"
      if type(argument) == "table" then
        shown = "{"
        for key, entry in pairs(argument) do
          shown = shown .. key .. "=" .. (dl.is_tensor(entry) and "tensor" or tostring(entry)) .. " "
        end
      end
      io.write(" ", shown or tostring(argument))
    end
    io.write("\n")
  end
  local ok, result = pcall(random(3) == 1 and planned or use, functions[name], arguments)
  ok = pcall(dl.synchronize) and ok -- where a GPU reports bad data
  if ok then succeeded = succeeded + 1 end
  if ok and result and pcall(tostring, result) then pool[math.min(#pool + 1, random(20))] = result end
end
pool = nil
jit.flush() -- a trace may hold one of the first closures of a function, and so its tensors
local native = require("dl.native")
native.collect()
assert(native.C.dlr_sweep(native.ctx, false) == 0, "tensors or graph nodes have leaked")
print(succeeded)
