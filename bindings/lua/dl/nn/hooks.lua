-- Hooks on modules. One that has any is called through this file.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local pack = require("dl.pack")
local parts = require("dl.nn.parts")

local hooks = {}

--- What a hook's return value makes of `values`: nil leaves them, a list stands for several, and all else for one.
---@param values table
---@param answer any
---@return table
local function replaced(values, answer)
  if type(answer) == "nil" then return values end
  if not parts.is_plain_table(answer) or next(answer) ~= nil and table.maxn(answer) == 0 then return pack(answer) end
  return pack(unpack(answer, 1, answer.n or table.maxn(answer)))
end

-- Passes tensors on, and their gradients back through `relay`.
local Relay = dl.autograd.Function("a module's backward hook")

function Relay.forward(context, relay, ...)
  context.relay, context.count = relay, select("#", ...)
  return ...
end

function Relay.backward(context, ...)
  local gradients = context.relay(pack(...))
  if gradients.n ~= context.count then
    errors.raise("a module's backward hook: expected a list of %d gradients, got %d", context.count, gradients.n)
  end
  return nil, unpack(gradients, 1, gradients.n)
end

--- `values`, with the gradients of those that require one going through `relay`; and whether there are any.
---@param values table
---@param relay fun(gradients: table): table
---@return table
---@return boolean
local function relayed(values, relay)
  local tracked = { n = values.n }
  for index = 1, values.n do
    if dl.is_tensor(values[index]) and values[index].requires_grad then tracked[index] = values[index] end
  end
  if table.maxn(tracked) == 0 then return values, false end
  local through = pack(Relay.apply(relay, unpack(tracked, 1, values.n)))
  for index = 1, values.n do
    if not tracked[index] then through[index] = values[index] end
  end
  return through, true
end

--- Like replaced(), for gradients, of which the last may be nil.
---@param gradients table
---@param answer any
---@return table
local function replaced_gradients(gradients, answer)
  local new = replaced(gradients, answer)
  new.n = math.max(new.n, gradients.n)
  return new
end

--- The relays of one call's inputs and outputs. They hold no tensor, but for the outputs' gradients on their way.
---@param module dl.nn.Module
---@param lists table<string, table[]>
---@param state { input_count: integer, inputs_relayed: boolean?, grad_output: table? }
---@return function for_inputs
---@return function for_outputs
local function relays(module, lists, state)
  local function for_inputs(gradients)
    local grad_output = state.grad_output
    state.grad_output = nil
    for _, hook in ipairs(grad_output and lists.backward or {}) do
      gradients = replaced_gradients(gradients, hook.action(module, gradients, grad_output))
    end
    return gradients
  end
  local function for_outputs(gradients)
    for _, hook in ipairs(lists.backward_pre) do
      gradients = replaced_gradients(gradients, hook.action(module, gradients))
    end
    state.grad_output = gradients
    if not state.inputs_relayed then for_inputs({ n = state.input_count }) end
    return gradients
  end
  return for_inputs, for_outputs
end

---@param module dl.nn.Module
---@param ... any
---@return any ...
local function call(module, ...)
  local lists, inputs = getmetatable(module).hooks, pack(...)
  for _, hook in ipairs(lists.forward_pre) do
    inputs = replaced(inputs, hook.action(module, inputs))
  end
  local for_outputs
  if (lists.backward[1] or lists.backward_pre[1]) and dl.is_grad_enabled() then
    local state = { input_count = inputs.n }
    local for_inputs
    for_inputs, for_outputs = relays(module, lists, state)
    if lists.backward[1] then inputs, state.inputs_relayed = relayed(inputs, for_inputs) end
  end
  local outputs = pack((parts.caller or module.forward)(module, unpack(inputs, 1, inputs.n)))
  for _, hook in ipairs(lists.forward) do
    if outputs.n > 1 then
      outputs = replaced(outputs, hook.action(module, inputs, outputs))
    else
      local answer = hook.action(module, inputs, outputs[1])
      if type(answer) ~= "nil" then outputs = pack(answer) end
    end
  end
  if for_outputs then outputs = relayed(outputs, for_outputs) end
  return unpack(outputs, 1, outputs.n)
end

--- Replaces the module's lists, so that a call which is under way keeps its own.
---@param module dl.nn.Module
---@param kind string
---@param hook table
---@param present boolean
local function set(module, kind, hook, present)
  local record, count = getmetatable(module), 0
  ---@type table<string, any>
  local lists = { call = call }
  for _, name in ipairs({ "forward_pre", "forward", "backward_pre", "backward" }) do
    local list = {}
    for _, other in ipairs(record.hooks and record.hooks[name] --[[@as table]] or {}) do
      if other ~= hook then list[#list + 1] = other end
    end
    if name == kind and present then list[#list + 1] = hook end
    lists[name], count = list, count + #list
  end
  record.hooks = count > 0 and lists or nil
end

---@param module dl.nn.Module
---@param kind "forward_pre"|"forward"|"backward_pre"|"backward"
---@param action function
---@return { remove: fun() } handle
function hooks.add(module, kind, action)
  local hook = { action = action }
  set(module, kind, hook, true)
  return { remove = function() set(module, kind, hook, false) end }
end

return hooks
