-- What all optimisers share: parameter groups, their options, and each parameter's state.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local module_state = require("dl.nn.state")
local native = require("dl.native")
local parts = require("dl.nn.parts")
local replicas = require("dl.parallel.replicas")
local saving = require("dl.optim.saving")
local sharding = require("dl.parallel.sharding")

local MOST_BUCKET_MB = 2 ^ 20

local has_warned = false

--- How one kind of optimiser works.
---@class dl.optim.Rule
---@field name string
---@field options { [1]: string, [2]: any, [3]: fun(value: any): string? }[] name, default and check, in PyTorch's order
---@field conflict? fun(group: table): string? what is wrong with the options together
---@field slots string[] the names of all the state that a parameter can have
---@field required integer how many of them, from the first, every updated parameter has
---@field prepare fun(group: table): any, string[] the options for `update`, and the slots that they use
---@field update fun(pointer: ffi.cdata*, grad: ffi.cdata*, state: table, step: integer, options: any, param: dl.Tensor)

--- What dl.optim.SGD and the others return.
---@class dl.optim.Optimizer
---@field rule dl.optim.Rule
---@field defaults table<string, any>
---@field param_groups table[] each has `params` and every option; they may be changed between steps
---@field state table<dl.Tensor, table<string, any>> for each parameter that has been updated, `step` and its tensors
---@field group dl.Group|false|nil the ranks that its gradients are averaged over; false if that is meant to be none
---@field checked boolean? whether it was looked at for a missing group
---@field bucket_cap_mb number?
---@field modules dl.nn.Module[] where its parameters came from, as far as it knows
local Optimizer = {}
Optimizer.__index = Optimizer

---@param self any
---@param method string
local function check_self(self, method)
  if getmetatable(self) ~= Optimizer then errors.raise("%s: call it with a colon: optimizer:%s()", method, method) end
end

--- The options and each parameter's state, with the parameters numbered from 0 through all groups.
---@return table saved as docs/optimisers.md shows
function Optimizer:state_dict()
  check_self(self, "state_dict")
  return saving.save(self)
end

--- Takes the state and the options, the rate among them, from what state_dict() gave.
---@param saved table
function Optimizer:load_state_dict(saved)
  check_self(self, "load_state_dict")
  saving.load(self, saved)
end

--- Raises unless every option of `group` is valid.
---@param group table
function Optimizer:check_options(group)
  local rule = self.rule
  for _, option in ipairs(rule.options) do
    local value = group[option[1]]
    local expected = option[3](value)
    if expected then
      local listed = parts.is_plain_table(value) and type(value[1]) == "number" and type(value[2]) == "number"
      errors.raise("%s: %s must be %s, got %s", rule.name, option[1], expected,
        listed and ("{ %s, %s }"):format(value[1], value[2]) or parts.describe(value))
    end
  end
  local conflict = rule.conflict and rule.conflict(group)
  if conflict then errors.raise("%s: %s", rule.name, conflict) end
end

--- Copies the options in `given` over `base`.
---@param rule dl.optim.Rule
---@param base table<string, any>
---@param given table<string, any>
---@param others string[] keys that are allowed and are no options
---@return table<string, any>
local function merge(rule, base, given, others)
  local merged, known, unknown = {}, { unpack(others) }, {}
  for _, option in ipairs(rule.options) do
    local name = option[1]
    local value = given[name]
    if value == nil then value = base[name] end
    merged[name], known[#known + 1] = parts.is_plain_table(value) and saving.copy(value) or value, name
  end
  for key in pairs(given) do
    local found = false
    for _, name in ipairs(known) do
      found = found or name == key
    end
    if not found then unknown[#unknown + 1] = tostring(key) end
  end
  table.sort(unknown)
  if unknown[1] then errors.raise_unknown(rule.name .. ": unknown option", unknown[1], known) end
  return merged
end

---@param self dl.optim.Optimizer
---@param given table
local function add_group(self, given)
  local name = self.rule.name
  if not parts.is_plain_table(given) or given.params == nil then
    errors.raise("%s: expected a parameter group, { params = ... }, got %s without params", name, parts.describe(given))
  end
  local group = merge(self.rule, self.defaults, given, { "params", "name", "initial_lr" })
  self:check_options(group)
  local tensors, modules = parts.tensors(name, given.params)
  group.params, group.name, group.initial_lr = tensors, given.name, given.initial_lr
  local owners = {}
  for index, other in ipairs(self.param_groups) do
    for _, parameter in ipairs(other.params) do
      owners[parameter] = index
    end
  end
  for _, parameter in ipairs(group.params) do
    local shape = module_state.shape_text(parameter)
    if owners[parameter] then
      errors.raise("%s: a parameter of shape %s is in both group %d and group %d", name, shape, owners[parameter],
        #self.param_groups + 1)
    elseif not native.C.dlr_is_leaf(native.pointer(parameter)) then
      errors.raise("%s: a tensor of shape %s is the result of an op, so it collects no gradient; detach it first", name,
        shape)
    end
    dl.keep(parameter)
  end
  self.param_groups[#self.param_groups + 1] = group
  table.move(modules, 1, #modules, #self.modules + 1, self.modules)
end

--- Tells the engine which parameters are trained together, and by which ranks.
---@param self dl.optim.Optimizer
local function enter_parameters(self)
  if not self.group then return replicas.count_together(replicas.of_optimizer(self)) end
  replicas.replicate(self.rule.name, self.group, replicas.of_optimizer(self), self.bucket_cap_mb)
end

--- Adds `{ params = module or tensors, name = label, lr = ..., ... }`; options that it lacks are the optimiser's.
---@param given table
function Optimizer:add_param_group(given)
  check_self(self, "add_param_group")
  add_group(self, given)
  enter_parameters(self)
end

--- Averages gradients over `group` from now on, starting from its rank 0's parameters, buffers and optimiser state; or
--- with nil or false, over no ranks.
---@param group dl.Group|false|nil
function Optimizer:set_group(group)
  check_self(self, "set_group")
  local name, replica = self.rule.name, replicas.of_optimizer(self)
  replicas.replicate(name, group or nil, replica, self.bucket_cap_mb)
  self.group, self.checked = group, true
  if not group then return end
  local state = { tensors = {}, names = {}, parameter_count = 0 }
  for index = 1, replica.parameter_count do
    local own = self.state[replica.tensors[index]]
    for _, slot in ipairs(own and self.rule.slots or {}) do
      if own[slot] then
        table.insert(state.tensors, own[slot])
        table.insert(state.names, ("%s of %s after %d steps"):format(slot, replica.names[index], own.step))
      end
    end
  end
  replicas.broadcast(name, group, state, 0)
end

--- zero_grad(set_to_none: bool = true) Drops its parameters' gradients, or fills them with zeros.
---@param ... any
function Optimizer:zero_grad(...)
  check_self(self, "zero_grad")
  for _, group in ipairs(self.param_groups) do
    module_state.zero_grad(group.params, ...)
  end
  if self.group then replicas.expect_backward(self.group, true) end
end

--- Warns once if ranks with different batches update parameters whose gradients nothing averages.
---@param self dl.optim.Optimizer
local function check_for_group(self)
  self.checked = true
  if has_warned or self.group == false then return end
  for _, group in ipairs(self.param_groups) do
    for _, parameter in ipairs(group.params) do
      if parameter.requires_grad and not native.C.dlr_is_replicated(native.pointer(parameter)) then
        has_warned = true
        return require("dl.train.ranks").warn("the data are sharded, but %s has no group, so each rank trains a "
          .. "different model. Give it { group = dl.world }, or { group = false } if that is meant", self.rule.name)
      end
    end
  end
end

--- Updates every parameter that has a gradient and is not frozen.
---@param closure? fun(): any computes the gradients first
---@return any loss what `closure` returned
function Optimizer:step(closure)
  check_self(self, "step")
  local rule, groups = self.rule, self.param_groups
  if closure ~= nil and type(closure) ~= "function" then
    errors.raise("%s: step takes a function or nothing, got %s", rule.name, parts.describe(closure))
  end
  local loss = closure and closure()
  if self.group then
    replicas.expect_backward(self.group, false)
  elseif sharding.in_use and not self.checked then
    check_for_group(self)
  end
  for _, group in ipairs(groups) do
    self:check_options(group)
  end
  for _, group in ipairs(groups) do
    local options, slots = rule.prepare(group)
    for _, parameter in ipairs(group.params) do
      local gradient = parameter.requires_grad and module_state.gradient_pointer(parameter)
      if gradient then
        local state = saving.state_for(self, parameter, slots)
        rule.update(native.pointer(parameter), gradient, state, state.step + 1, options, parameter)
        state.step = state.step + 1
      end
    end
  end
  return loss
end

---@return string
function Optimizer:__tostring()
  local lines = { self.rule.name .. " (" }
  for index, group in ipairs(self.param_groups) do
    lines[#lines + 1] = ("Parameter group %d: %d tensors"):format(index, #group.params)
    for _, option in ipairs(self.rule.options) do
      local value = group[option[1]]
      local text = type(value) == "table" and "{ " .. table.concat(value, ", ") .. " }" or tostring(value)
      lines[#lines + 1] = ("    %s: %s"):format(option[1], text)
    end
  end
  return table.concat(lines, "\n") .. "\n)"
end

--- The options after the parameters, given by position, in a trailing table or both.
---@param rule dl.optim.Rule
---@param ... any
---@return table<string, any>
local function gather_options(rule, ...)
  local count, given = select("#", ...), {}
  local last = count > 0 and select(count, ...)
  if parts.is_plain_table(last) and last[1] == nil then
    count = count - 1
    for key, value in pairs(last) do
      given[key] = value
    end
  end
  for index = 1, count do
    local option, value = rule.options[index], select(index, ...)
    if not option then errors.raise("%s: expected at most %d options, got %d", rule.name, #rule.options, count) end
    if value ~= nil then
      if given[option[1]] ~= nil then errors.raise("%s: %s is given twice", rule.name, option[1]) end
      given[option[1]] = value
    end
  end
  return given
end

--- The constructor for a kind of optimiser.
---@param rule dl.optim.Rule
---@return fun(parameters: any, ...: any): dl.optim.Optimizer
return function(rule)
  local standard = {}
  for _, option in ipairs(rule.options) do
    standard[option[1]] = option[2]
  end
  return function(parameters, ...)
    local given = gather_options(rule, ...)
    -- `fused` and `foreach` choose among PyTorch's implementations; there is one here.
    local defaults = merge(rule, standard, given, { "group", "bucket_cap_mb", "fused", "foreach" })
    local cap = given.bucket_cap_mb
    if cap ~= nil and not (type(cap) == "number" and cap > 0 and cap <= MOST_BUCKET_MB) then
      errors.raise("%s: bucket_cap_mb must be above 0 and at most %d, got %s", rule.name, MOST_BUCKET_MB,
        parts.describe(cap))
    end
    if given.group then replicas.check_group(rule.name, given.group) end
    local self = setmetatable({ rule = rule, defaults = defaults, param_groups = {}, state = {}, modules = {},
      group = given.group, bucket_cap_mb = cap }, Optimizer)
    self:check_options(defaults)
    local groups = { { params = parameters or false } }
    if parts.is_plain_table(parameters) then
      if parameters.params ~= nil then groups = { parameters } end
      if parts.is_plain_table(parameters[1]) and parameters[1].params ~= nil then groups = parameters end
    elseif not parameters then
      errors.raise("%s: expected a module, tensors or parameter groups, got %s", rule.name, tostring(parameters))
    end
    local count = 0
    for index = 1, table.maxn(groups) do
      add_group(self, groups[index])
      count = count + #self.param_groups[index].params
    end
    if count == 0 then errors.raise("%s: got no parameters to train", rule.name) end
    enter_parameters(self)
    return self
  end
end
