-- Local SGD: every rank steps on its own gradients, and now and then the parameters are averaged.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")
local replicas = require("dl.parallel.replicas")

local parameters_of = replicas.parameters_of

---@class dl.parallel.LocalSGD
---@field optimizer dl.optim.Optimizer
---@field param_groups table[] the optimiser's
---@field group dl.Group
---@field steps integer taken so far
---@field private period integer
---@field private warmup_steps integer
---@field private block dl.Group?
---@field private block_period integer
---@field private own dl.Tensor[]? this rank's weights, while the parameters hold the mean
local LocalSGD = {
  -- Its state_dict holds weights, which must win over those of a model in the same checkpoint.
  loads_last = true,
}

-- param_groups is no field of its own, since a checkpointer takes an object that has one to be the same on all ranks.
local metatable = {
  __index = function(self, key)
    if key == "param_groups" then return self.optimizer.param_groups end
    return LocalSGD[key]
  end,
}

---@param self any
---@param method string
local function check_self(self, method)
  if getmetatable(self) ~= metatable then errors.raise("%s: call it with a colon: optimizer:%s()", method, method) end
end

--- Replaces the trained parameters by their mean over `group`, in one collective for each type and device.
---@param parameters dl.Tensor[]
---@param group dl.Group
local function average(parameters, group)
  if group.size == 1 then return end
  local lists, by_kind = {}, {}
  for _, parameter in ipairs(parameters) do
    if parameter.requires_grad then
      local kind = parameter:dtype() .. parameter:device()
      if not by_kind[kind] then
        by_kind[kind] = {}
        lists[#lists + 1] = by_kind[kind]
      end
      table.insert(by_kind[kind], parameter:detach())
    end
  end
  for _, list in ipairs(lists) do
    local rows, start = {}, 0
    for index, tensor in ipairs(list) do rows[index] = tensor:flatten() end
    local mean = group:all_reduce(dl.cat(rows), "mean")
    for _, tensor in ipairs(list) do
      tensor:copy_(mean:narrow(0, start, tensor:numel()):reshape(tensor:shape()))
      start = start + tensor:numel()
    end
  end
end

--- zero_grad(set_to_none: bool = true) Clears the wrapped optimiser's gradients.
---@param ... any
function LocalSGD:zero_grad(...)
  check_self(self, "zero_grad")
  self.optimizer:zero_grad(...)
end

--- Takes the optimiser's step, and then averages if that is due.
---@param closure? fun(): any
---@return any loss what `closure` returned
function LocalSGD:step(closure)
  check_self(self, "step")
  if self.own then errors.raise("LocalSGD: the model holds the mean from use_mean(); call use_own() to train") end
  local loss, index = self.optimizer:step(closure), self.steps
  self.steps = index + 1
  if index < self.warmup_steps or index % (self.period * self.block_period) == 0 then
    dl.scope(average, parameters_of(self.optimizer), self.group)
  elseif self.block and index % self.period == 0 then
    dl.scope(average, parameters_of(self.optimizer), self.block)
  end
  return loss
end

--- Averages over all ranks now, for good.
function LocalSGD:average()
  check_self(self, "average")
  if not self.own then dl.scope(average, parameters_of(self.optimizer), self.group) end
  self.own = nil
end

--- Gives the model the mean over all ranks until `use_own`, so that a test does not disturb training.
function LocalSGD:use_mean()
  check_self(self, "use_mean")
  if self.own then return end
  local own = {}
  for index, parameter in ipairs(parameters_of(self.optimizer)) do own[index] = dl.keep(parameter:detach():clone()) end
  self:average()
  self.own = own
end

--- Gives the model back this rank's weights, after use_mean().
function LocalSGD:use_own()
  check_self(self, "use_own")
  local parameters = parameters_of(self.optimizer)
  for index, weights in ipairs(self.own or {}) do parameters[index]:detach():copy_(weights) end
  self.own = nil
end

--- The count of steps, the optimiser's state and the weights, all of them this rank's own.
---@return { steps: integer, optimizer: table, weights: dl.Tensor[] }
function LocalSGD:state_dict()
  check_self(self, "state_dict")
  local weights = {}
  for index, parameter in ipairs(parameters_of(self.optimizer)) do
    weights[index] = self.own and self.own[index] or parameter:detach()
  end
  return { steps = self.steps, optimizer = self.optimizer:state_dict(), weights = weights }
end

--- Goes on from what state_dict() gave. Nothing changes unless all of `saved` fits.
---@param saved any
function LocalSGD:load_state_dict(saved)
  check_self(self, "load_state_dict")
  if type(saved) ~= "table" or type(saved.steps) ~= "number" or type(saved.weights) ~= "table" then
    errors.raise("LocalSGD: load_state_dict: expected what a LocalSGD's state_dict() returns, with steps and weights")
  end
  local parameters = parameters_of(self.optimizer)
  for index, parameter in ipairs(parameters) do
    local weights, shape = saved.weights[index], table.concat(parameter:shape(), ", ")
    if not dl.is_tensor(weights) or table.concat(weights:shape(), ", ") ~= shape then
      errors.raise("LocalSGD: load_state_dict: weights[%d] must be a tensor of shape [%s]", index, shape)
    end
  end
  self.optimizer:load_state_dict(saved.optimizer)
  for index, parameter in ipairs(parameters) do parameter:detach():copy_(saved.weights[index]:detach()) end
  self.steps, self.own = saved.steps, nil
end

local options_of = op("LocalSGD(period: int = 1, warmup_steps: int = 0, group: any?, block: any?, "
  .. "block_period: int = 1)", function(...) return { ... } end)

--- Wraps an optimiser so that each rank steps by itself, and the ranks of `group` average their weights after every
--- `period` steps. See docs/data-parallel.md for `warmup_steps` and `block`.
---@param optimizer dl.optim.Optimizer
---@param ... any
---@return dl.parallel.LocalSGD
return function(optimizer, ...)
  if type(optimizer) ~= "table" or not rawget(optimizer, "rule") then
    errors.raise("LocalSGD: expected one of dl.optim's optimisers, got %s", parts.describe(optimizer))
  end
  local period, warmup_steps, group, block, block_period = unpack(options_of(...), 1, 5)
  if period < 1 or block_period < 1 or warmup_steps < 0 then
    errors.raise("LocalSGD: period and block_period must be at least 1 and warmup_steps at least 0, got %d, %d and %d",
      period, block_period, warmup_steps)
  elseif block_period > 1 and not block then
    errors.raise("LocalSGD: block_period needs a block, such as dl.world:split(color)")
  end
  if block then replicas.check_group("LocalSGD", block) end
  for _, parameter in ipairs(parameters_of(optimizer)) do
    if native.C.dlr_is_replicated(native.pointer(parameter)) then
      errors.raise("LocalSGD: the gradients are already averaged over ranks; make the optimiser without a group")
    end
  end
  group = group or dl.world
  replicas.broadcast("LocalSGD", group, replicas.of_optimizer(optimizer), 0)
  optimizer:set_group(false)
  return setmetatable({ optimizer = optimizer, group = group, steps = 0, period = period, warmup_steps = warmup_steps,
    block = block, block_period = block_period }, metatable)
end
