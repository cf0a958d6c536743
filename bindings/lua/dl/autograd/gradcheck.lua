--- Gradients against central differences, one element of the Jacobian at a time.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local op = require("dl.signature")

-- The elements of the inputs times those of the results.
local MAX_ENTRIES = 1e7

local checks = {}

--- The floating-point tensors that `func` returns, alone or in a list.
---@param func function
---@param inputs any[]
---@return dl.Tensor[]
local function results_of(func, inputs)
  local all, results = { func(unpack(inputs, 1, table.maxn(inputs))) }, {}
  if type(all[1]) == "table" then all = all[1] end
  for index = 1, table.maxn(all) do
    if dl.is_tensor(all[index]) and all[index]:is_floating_point() then results[#results + 1] = all[index] end
  end
  return results
end

--- All elements of the tensors as one float64 vector.
---@param tensors dl.Tensor[]
---@return dl.Tensor
local function joined(tensors)
  local parts = {}
  for index, x in ipairs(tensors) do
    parts[index] = x:to("float64"):reshape({ -1 }):cpu()
  end
  return (dl.cat(parts))
end

--- The arguments with a copy, as a new leaf, of each tensor that requires a gradient; and the places of those.
---@param name string
---@param inputs any
---@return any[] arguments
---@return integer[] places
local function own_inputs(name, inputs)
  inputs = type(inputs) == "table" and inputs or { inputs }
  local arguments, places = {}, {}
  for index = 1, table.maxn(inputs) do
    local x = inputs[index]
    if dl.is_tensor(x) and x.requires_grad then
      if x:dtype() ~= "float64" then
        errors.raise("%s: inputs[%d] is %s, too coarse for finite differences; make it float64", name, index, x:dtype())
      end
      x, places[#places + 1] = x:detach():contiguous():clone():requires_grad_(), index
    end
    arguments[index] = x
  end
  if #places == 0 then errors.raise("%s: expected an input that requires a gradient", name) end
  return arguments, places
end

--- [the results' elements, those of x] by backward passes.
---@param all dl.Tensor
---@param x dl.Tensor
---@return dl.Tensor
local function by_gradients(all, x)
  local jacobian = dl.zeros({ all:numel(), x:numel() }, { dtype = "float64", device = "cpu" })
  for row = 0, all.requires_grad and all:numel() - 1 or -1 do
    dl.scope(function()
      local gradient = dl.autograd.grad(all:select(0, row), x, { retain_graph = true, materialize_grads = true })
      jacobian:select(0, row):copy_(gradient:reshape({ -1 }))
    end)
  end
  return jacobian
end

--- The same by differences.
---@param evaluate fun(): dl.Tensor
---@param rows integer
---@param x dl.Tensor
---@param eps number
---@return dl.Tensor
local function by_differences(evaluate, rows, x, eps)
  local jacobian = dl.zeros({ rows, x:numel() }, { dtype = "float64", device = "cpu" })
  for column = 0, x:numel() - 1 do
    dl.scope(function()
      local element = x:detach():view({ -1 }):select(0, column)
      local value = element:item()
      element:fill_(value + eps)
      local above = evaluate():detach()
      element:fill_(value - eps)
      jacobian:select(1, column):copy_((above - evaluate():detach()) / (2 * eps))
      element:fill_(value)
    end)
  end
  return jacobian
end

--- What is wrong with the first entry that differs, if any does.
---@param name string
---@param func function
---@param arguments any[]
---@param places integer[]
---@param limits { eps: number, atol: number, rtol: number }
---@return string?
local function first_mismatch(name, func, arguments, places, limits)
  local function evaluate()
    local results = results_of(func, arguments)
    if #results == 0 then errors.raise("%s: the function returned no floating-point tensor", name) end
    return joined(results)
  end
  local all, exact = evaluate(), {}
  for _, place in ipairs(places) do
    if all:numel() * arguments[place]:numel() > MAX_ENTRIES then
      errors.raise("%s: the Jacobian of inputs[%d] is past the limit of %.0f entries; check smaller tensors", name,
        place, MAX_ENTRIES)
    end
    exact[place] = by_gradients(all, arguments[place])
  end
  for _, place in ipairs(places) do
    local estimate = by_differences(evaluate, all:numel(), arguments[place], limits.eps)
    local wrong = (exact[place] - estimate):abs():le(estimate:abs() * limits.rtol + limits.atol):logical_not():nonzero()
    if wrong:size(0) > 0 then
      local row, column = unpack(wrong:select(0, 0):tolist())
      return ("the derivative of element %d of the results by element %d of inputs[%d] is %.8g, but finite differences "
        .. "give %.8g"):format(row, column, place, exact[place]:select(0, row):select(0, column):item(),
        estimate:select(0, row):select(0, column):item())
    end
  end
  return nil
end

--- A function of the arguments and, after them, of a gradient for each result; it gives the arguments' gradients.
---@param func function
---@param arguments any[] gains those gradients, as does `places`
---@param places integer[]
---@return function
local function gradients_of(func, arguments, places)
  local count, varied = table.maxn(arguments), { unpack(places) }
  for index, result in ipairs(results_of(func, arguments)) do
    -- Uneven weights that leave the generator alone.
    local weights = (dl.arange(result:numel(), { dtype = "float64", device = result:device() }) * 2.4 + index):sin()
    arguments[count + index], places[#places + 1] = weights:reshape(result:shape()):requires_grad_(), count + index
  end
  return function(...)
    local given, inputs, total = { ... }, {}, 0
    for index, place in ipairs(varied) do
      inputs[index] = given[place]
    end
    for index, result in ipairs(results_of(func, { unpack(given, 1, count) })) do
      total = (result * given[count + index]):sum() + total
    end
    return (dl.autograd.grad(total, inputs, { create_graph = true, materialize_grads = true }))
  end
end

for name, is_second in pairs({ gradcheck = false, gradgradcheck = true }) do
  checks[name] = op(
    name .. "(func: any, inputs: any, eps: number = 1e-6, atol: number = 1e-5, rtol: number = 1e-3, "
      .. "raise_exception: bool = true)",
    function(func, inputs, eps, atol, rtol, raise_exception)
      if type(func) ~= "function" and type(func) ~= "table" then
        errors.raise("%s: expected a function to check, and then its inputs", name)
      end
      local problem = dl.enable_grad(dl.scope, function()
        local arguments, places = own_inputs(name, inputs)
        local checked = is_second and gradients_of(func, arguments, places) or func
        return first_mismatch(name, checked, arguments, places, { eps = eps, atol = atol, rtol = rtol })
      end)
      if problem and raise_exception then errors.raise("%s: %s", name, problem) end
      return problem == nil
    end
  )
end

return checks
