-- Hands a model's tensors to the engine as one rank's replica; see engine/dlrun/replicas.h.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local parts = require("dl.nn.parts")

local replicas = {}

---@class dl.parallel.Replica
---@field tensors dl.Tensor[] the parameters, then the buffers
---@field names string[]
---@field parameter_count integer

---@param caller string
---@param group any
function replicas.check_group(caller, group)
  if group ~= dl.world and not (type(group) == "table" and require("dl.groups").is_group(group)) then
    errors.raise("%s: expected a group of ranks, such as dl.world, got %s", caller, parts.describe(group))
  end
end

--- `parameters`, named as in `modules`, and the buffers of those modules.
---@param parameters dl.Tensor[]
---@param modules dl.nn.Module[]
---@return dl.parallel.Replica
function replicas.list(parameters, modules)
  local replica, places = { tensors = {}, names = {}, parameter_count = #parameters }, {}
  for index, parameter in ipairs(parameters) do
    replica.tensors[index], replica.names[index], places[parameter] = parameter, "at index " .. (index - 1), index
  end
  for _, module in ipairs(modules) do
    for _, part in ipairs(parts.under(module)) do
      local place = places[part.value] or (part.kind == "buffer" and #replica.tensors + 1)
      if place then
        replica.tensors[place], replica.names[place], places[part.value] = part.value, part.name, place
      end
    end
  end
  return replica
end

---@param optimizer dl.optim.Optimizer
---@return dl.Tensor[] parameters of all its groups
function replicas.parameters_of(optimizer)
  local list = {}
  for _, group in ipairs(optimizer.param_groups) do
    table.move(group.params, 1, #group.params, #list + 1, list)
  end
  return list
end

---@param optimizer dl.optim.Optimizer
---@return dl.parallel.Replica
function replicas.of_optimizer(optimizer) return replicas.list(replicas.parameters_of(optimizer), optimizer.modules) end

--- Calls a C function that takes a group and a dlr_replica.
---@param caller string
---@param action function
---@param group dl.Group
---@param replica dl.parallel.Replica
---@param bucket_bytes integer
---@param ... any
local function hand_over(caller, action, group, replica, bucket_bytes, ...)
  local ranks, count = require("dl.groups").pointer(group, caller), #replica.tensors
  local names, tensors = ffi.new("const char *[?]", count, replica.names), native.pointers(replica.tensors)
  local given = ffi.new("dlr_replica", ffi.sizeof("dlr_replica"), tensors, names, replica.parameter_count,
    count - replica.parameter_count, bucket_bytes)
  -- The struct's pointers do not keep the arrays alive, but being arguments of native.run() does.
  local function call(context, _, _, _, ...) return action(context, ranks, given, ...) end
  native.run(call, names, tensors, replica, ...)
end

--- Gives the parameters one tally of samples. Those that another optimiser has replicated stay so.
---@param replica dl.parallel.Replica
function replicas.count_together(replica)
  local own = {}
  for index = 1, replica.parameter_count do
    local parameter = replica.tensors[index]
    if not native.C.dlr_is_replicated(native.pointer(parameter)) then own[#own + 1] = parameter end
  end
  native.run(native.C.dlr_count_together, native.pointers(own))
end

--- Averages the parameters' gradients over `group` from now on, or without one, over no ranks.
---@param caller string
---@param group dl.Group?
---@param replica dl.parallel.Replica
---@param bucket_cap_mb number?
function replicas.replicate(caller, group, replica, bucket_cap_mb)
  if group ~= nil then replicas.check_group(caller, group) end
  if group and group.size > 1 then
    hand_over(caller, native.parallel().dlr_replicate, group, replica, math.ceil((bucket_cap_mb or 0) * 2 ^ 20))
  else
    native.run(native.C.dlr_count_together, (native.pointers(replica.tensors)), replica.parameter_count)
  end
end

---@param caller string
---@param group dl.Group
---@param replica dl.parallel.Replica
---@param root integer
function replicas.broadcast(caller, group, replica, root)
  replicas.check_group(caller, group)
  if group.size > 1 or root ~= 0 then
    hand_over(caller, native.parallel().dlr_broadcast_replica, group, replica, 0, root)
  end
end

---@param group dl.Group
---@param expected boolean
function replicas.expect_backward(group, expected)
  if group.size == 1 then return end
  native.parallel().dlr_expect_backward(native.ctx, require("dl.groups").pointer(group, "optimizer"), expected)
end

return replicas
