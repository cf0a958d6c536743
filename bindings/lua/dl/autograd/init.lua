--- dl.autograd: gradients of chosen tensors, ops with a gradient of their own, and ways to check them.
local catalogue = require("dl.catalogue")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")
local passes = require("dl.autograd.passes")

local C, ctx = native.C, native.ctx

local autograd = {}

--- Function(name) makes an op from the `forward` and `backward` that it is then given; `apply` calls it.
autograd.Function = require("dl.autograd.custom")

--- A C array for a tensor or a list of them. Given `count`, it has that length and any entry may be nil.
---@param value any
---@param label string
---@param count integer?
---@return any array
---@return integer count
local function array_of(value, label, count)
  local list = native.is_tensor(value) and { value } or value or {}
  if type(list) ~= "table" or not count and #list == 0 then
    errors.raise("%s: expected a tensor or a list of them, got %s", label,
      type(list) == "table" and "a table that lists none" or native.describe(value))
  elseif not count then
    errors.check_list(list, label)
  elseif table.maxn(list) > count then
    errors.raise("%s: expected at most %d gradients, got %d", label, count, table.maxn(list))
  end
  local length = count or #list
  local array = ffi.new("dlr_tensor *[?]", length)
  for index = 1, length do
    if not count or type(list[index]) ~= "nil" then array[index - 1] = native.pointer(list[index], label) end
  end
  return array, length
end

---@param job { roots: any, root_gradients: any, inputs: any, gradients: any } keeps the arrays alive
---@param root_count integer
---@param input_count integer
---@param retain_graph boolean?
---@param create_graph boolean
---@return dl.Tensor[] gradients of the inputs
local function differentiate(job, root_count, input_count, retain_graph, create_graph)
  if retain_graph == nil then retain_graph = create_graph end
  job.gradients = ffi.new("dlr_tensor *[?]", input_count)
  passes.run(ffi.new("dlr_derivative", ffi.sizeof("dlr_derivative"), job.roots, job.root_gradients, job.inputs,
    job.gradients, root_count, input_count, retain_graph, create_graph))
  return (native.results(job.gradients, input_count))
end
jit.off(differentiate) -- compiled code may let go of `job` early

--- The gradient of `outputs` by `inputs`: a tensor for a tensor, and a list for a list. No `.grad` changes. With
--- `create_graph` the gradients have gradients in turn.
autograd.grad = op(
  "grad(outputs: any, inputs: any, grad_outputs: any?, retain_graph: bool?, create_graph: bool = false, "
    .. "allow_unused: bool = false, materialize_grads: bool = false)",
  function(outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused, materialize_grads)
    local roots, root_count = array_of(outputs, "grad: outputs")
    local targets, count = array_of(inputs, "grad: inputs")
    local job = { roots = roots, root_gradients = array_of(grad_outputs, "grad: grad_outputs", root_count),
      inputs = targets }
    local gradients = differentiate(job, root_count, count, retain_graph, create_graph)
    local single = native.is_tensor(inputs)
    for index = 1, count do
      if not gradients[index] and materialize_grads then
        gradients[index] = dl.zeros_like(single and inputs or inputs[index])
      elseif not gradients[index] and not allow_unused then
        errors.raise("grad: the outputs do not depend on %s; with allow_unused = true its gradient is nil",
          single and "the input" or ("inputs[%d]"):format(index))
      end
    end
    if single then return gradients[1] end
    return gradients
  end
)

--- As x:backward(), for several tensors in one pass.
autograd.backward = op(
  "backward(tensors: any, grad_tensors: any?, retain_graph: bool?, create_graph: bool = false)",
  function(tensors, grad_tensors, retain_graph, create_graph)
    local roots, count = array_of(tensors, "backward: tensors")
    local job = { roots = roots, root_gradients = array_of(grad_tensors, "backward: grad_tensors", count) }
    differentiate(job, count, 0, retain_graph, create_graph)
  end
)

local function name_site()
  if not C.dlr_site_wanted(ctx) then return end
  local line = errors.users_line():sub(1, -3)
  C.dlr_name_site(ctx, line == "" and "" or line .. errors.descriptions())
end

--- While this is on, the first NaN is an error that names its op and line, and steps are not planned.
autograd.set_detect_anomaly = op("set_detect_anomaly(mode: bool)", function(mode)
  C.dlr_set_detect_anomaly(ctx, mode)
  native.watch(mode and name_site or nil)
end)

--- Whether anomalies are being detected.
---@return boolean
function autograd.is_anomaly_enabled() return (C.dlr_detects_anomaly(ctx)) end

--- Calls `action` with the further arguments while anomalies are detected, and returns its results.
---@param action function
---@param ... any
---@return any ...
function autograd.detect_anomaly(action, ...)
  if type(action) ~= "function" and type(action) ~= "table" then
    errors.raise("detect_anomaly: expected a function to call; set_detect_anomaly(true) turns it on for good")
  end
  local earlier = autograd.is_anomaly_enabled()
  autograd.set_detect_anomaly(true)
  return errors.restoring(autograd.set_detect_anomaly, earlier, action, ...)
end

local checks = require("dl.autograd.gradcheck")

--- dl.autograd.gradcheck: Compares the gradients of `func` at the float64 `inputs` with finite differences.
autograd.gradcheck = checks.gradcheck
--- dl.autograd.gradgradcheck: As dl.autograd.gradcheck, for the second derivatives.
autograd.gradgradcheck = checks.gradgradcheck

return catalogue("dl.autograd", autograd)
