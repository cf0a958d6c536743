--- dl.nn.init: PyTorch's initialisers. Each fills a tensor in place, outside the graph, and returns it.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")

local C = native.C

local init = {}

--- The factor that keeps the variance steady through a nonlinearity, such as "relu". `param` is the slope of
--- "leaky_relu".
---@type fun(nonlinearity: string, param?: number): number
init.calculate_gain = op("calculate_gain(nonlinearity: string, param: number = 0.01)", function(nonlinearity, slope)
  local gain = C.dlr_calculate_gain(native.ctx, nonlinearity, slope)
  native.run(C.dlr_error_status)
  return gain
end)

---@param signature string without the tensor, which comes first
---@param fill fun(x: ffi.cdata*, ...: any)
local function define(signature, fill)
  local name, rest = signature:match("^([%w_]+)%((.*)%)$")
  init[name] = op(("%s(tensor: any%s%s)"):format(name, rest == "" and "" or ", ", rest), function(tensor, ...)
    if not dl.is_tensor(tensor) then errors.raise("%s: expected a tensor, got %s", name, parts.describe(tensor)) end
    dl.no_grad(fill, native.pointer(tensor), ...)
    return tensor
  end)
end

--- A fill that passes its arguments straight to the engine.
---@param name string
---@return function
local function direct(name)
  return function(...) native.run(C["dlr_" .. name], ...) end
end

--- Draws evenly from [a, b).
define("uniform_(a: number = 0, b: number = 1)", direct("uniform_"))
--- Draws Gaussian values.
define("normal_(mean: number = 0, std: number = 1)", direct("normal_"))
--- Draws Gaussian values that lie within [a, b].
define("trunc_normal_(mean: number = 0, std: number = 1, a: number = -2, b: number = 2)", direct("trunc_normal_"))
--- Sets every element to `val`.
define("constant_(val: number)", direct("fill_"))
--- Sets every element to 0.
define("zeros_()", function(x) native.run(C.dlr_fill_, x, 0) end)
--- Sets every element to 1.
define("ones_()", function(x) native.run(C.dlr_fill_, x, 1) end)

--- dl.nn.init.xavier_uniform_, dl.nn.init.xavier_normal_: Draws with the deviation gain * sqrt(2 / (fan-in + fan-out)).
--- dl.nn.init.orthogonal_: Gives orthogonal rows or columns, whichever are fewer, of length `gain`.
for _, name in ipairs({ "xavier_uniform_", "xavier_normal_", "orthogonal_" }) do
  define(name .. "(gain: number = 1)", direct(name))
end

--- dl.nn.init.kaiming_uniform_, dl.nn.init.kaiming_normal_: Draws with the deviation gain / sqrt(fan), where `mode` is
--- "fan_in" or "fan_out" and the gain is that of `nonlinearity` with the slope `a`.
for _, name in ipairs({ "kaiming_uniform_", "kaiming_normal_" }) do
  define(name .. '(a: number = 0, mode: string = "fan_in", nonlinearity: string = "leaky_relu")',
    function(x, slope, mode, nonlinearity)
      if mode ~= "fan_in" and mode ~= "fan_out" then
        errors.raise('%s: mode must be "fan_in" or "fan_out", got "%s"', name, mode)
      end
      native.run(C["dlr_" .. name], x, init.calculate_gain(nonlinearity, slope), mode == "fan_out")
    end)
end

return init
