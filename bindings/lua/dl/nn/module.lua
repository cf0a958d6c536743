-- The methods of every module.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")
local state = require("dl.nn.state")

--- What layers and models have in common; dl.nn.module makes a class of them. Calling one runs its forward pass. See
--- docs/modules.md.
---@class dl.nn.Module
---@field class_name string
---@field training boolean
---@field [any] any
---@overload fun(...): any
local Module = { class_name = "Module", state_dict = state.save, state_keys = state.keys, load_state_dict = state.load }

--- Makes the module's parts.
---@param ... any
function Module:init(...)
  if self.__init or self.__init__ then
    errors.raise("%s: name the constructor init, as in function %s:init()", self.class_name, self.class_name)
  end
  if select("#", ...) > 0 then errors.raise("%s: got arguments, but has no init method", self.class_name) end
end

--- What a call of the module computes. Each class defines it.
---@param ... any
---@return any ...
function Module:forward(...) -- luacheck: ignore 212
  errors.raise("%s has no forward method", self.class_name)
end

--- The settings that printing shows between the brackets.
---@return string
function Module:extra_repr()
  return ""
end

---@param self any
---@param method string
local function check_self(self, method)
  if not parts.is_module(self) then errors.raise("%s: call it on a module with a colon: model:%s()", method, method) end
end

--- Lets a list of distinct values also serve as an iterator, for `for p in model:parameters() do`.
---@param list any[]
---@param module dl.nn.Module the list's source, from which an optimiser learns of names and buffers
---@return any[] list
local function iterable(list, module)
  local positions = {}
  return setmetatable(list, {
    iterable = true,
    module = module,
    __call = function(_, _, previous)
      local position = previous and positions[previous] + 1 or 1
      if list[position] then positions[list[position]] = position end
      return list[position]
    end,
  })
end

--- Defines `method`, which gives a list, and named_`method`, which iterates over names and values.
---@param method string
---@param kind string
---@param deep boolean
local function define_listing(method, kind, deep)
  local recurses = op(method .. "(recurse: bool = true)", function(recurse)
    return recurse
  end)
  ---@param self dl.nn.Module
  ---@param ... any
  ---@return any[] values
  ---@return string[] names
  local function find(self, ...)
    check_self(self, method)
    return parts.select(recurses(...) and deep and parts.under(self) or parts.of(self), kind)
  end
  Module[method] = function(self, ...)
    return iterable(find(self, ...), self)
  end
  Module["named_" .. method] = function(self, ...)
    local values, names = find(self, ...)
    local index = 0
    return function()
      index = index + 1
      return names[index], values[index]
    end
  end
end

--- Module.parameters, Module.buffers: A list of them in the order of assignment, with those of its parts unless
--- `recurse` is false. A shared one comes once. It also serves in `for p in model:parameters() do`.
--- Module.modules: A list of the module itself and of all below it.
--- Module.children: A list of the modules directly below it.
--- Module.named_parameters, Module.named_buffers, Module.named_modules, Module.named_children: Iterates over paths and
--- values, as in `for name, p in model:named_parameters() do`.
define_listing("parameters", "parameter", true)
define_listing("buffers", "buffer", true)
define_listing("modules", "module", true)
define_listing("children", "module", false)

--- The number of elements in all parameters; a shared one counts once.
---@return integer
function Module:num_parameters()
  local count = 0
  for _, parameter in ipairs(self:parameters()) do
    count = count + parameter:numel()
  end
  return count
end

--- The module at a path such as "encoder.0".
---@param path string
---@return dl.nn.Module
function Module:get_submodule(path)
  local names = {}
  for _, part in ipairs(parts.under(self, true)) do
    if part.kind == "module" then
      if part.name == path then return part.value end
      names[#names + 1] = part.name
    end
  end
  return errors.raise_unknown("get_submodule: " .. self.class_name .. " has no layer", path, names)
end

---@param self dl.nn.Module
---@param method string
---@param name any
local function check_new_name(self, method, name)
  check_self(self, method)
  if type(name) ~= "string" or name == "" or name:find(".", 1, true) then
    errors.raise("%s: expected a name without dots, got %s", method, parts.describe(name))
  end
end

local buffer_arguments = op("register_buffer(name: string, tensor: any?, persistent: bool = true)", function(...)
  return ...
end)

--- Adds state that is converted but not trained, and saved if it is `persistent`.
---@param ... any
function Module:register_buffer(...)
  local name, tensor, persistent = buffer_arguments(...)
  check_new_name(self, "register_buffer", name)
  local record = getmetatable(self) --[[@as dl.nn.Record]]
  if self[name] ~= nil and record.buffers[name] == nil then
    errors.raise("register_buffer: %s already has a field '%s'", self.class_name, name)
  end
  if tensor ~= nil and not dl.is_tensor(tensor) then
    errors.raise("register_buffer: expected a tensor or nil for '%s', got %s", name, parts.describe(tensor))
  end
  record.buffers[name] = persistent
  self[name] = tensor
end

--- Assigns a dl.nn.Parameter, or nil, to the field `name`.
---@param name string
---@param parameter dl.Tensor?
function Module:register_parameter(name, parameter)
  check_new_name(self, "register_parameter", name)
  if parameter ~= nil and not parts.is_parameter(parameter) then
    errors.raise("register_parameter: expected an nn.Parameter or nil, got %s", parts.describe(parameter))
  end
  self[name] = parameter
end

--- Adds a layer under a name.
---@param name string
---@param module dl.nn.Module
function Module:add_module(name, module)
  check_new_name(self, "add_module", name)
  if not parts.is_module(module) then errors.raise("add_module: expected a module, got %s", parts.describe(module)) end
  self[name] = module
end

--- Calls `action` once on every module, children first.
---@param action fun(module: dl.nn.Module)
---@return dl.nn.Module
function Module:apply(action)
  check_self(self, "apply")
  if type(action) ~= "function" then errors.raise("apply: expected a function, got %s", parts.describe(action)) end
  local seen = {}
  ---@param module dl.nn.Module
  local function visit(module)
    seen[module] = true
    for _, child in ipairs(module:children()) do
      if not seen[child] then visit(child) end
    end
    action(module)
  end
  visit(self)
  return self
end

---@param method string
---@param kind string
---@return fun(self: dl.nn.Module, hook: function): { remove: fun() }
local function hook_adder(method, kind)
  return function(self, hook)
    check_self(self, method)
    if type(hook) ~= "function" then errors.raise("%s: expected a function, got %s", method, parts.describe(hook)) end
    return require("dl.nn.hooks").add(self, kind, hook)
  end
end

--- Calls hook(module, inputs) before each call; it may return other inputs. Returns a handle with the method `remove`.
Module.register_forward_pre_hook = hook_adder("register_forward_pre_hook", "forward_pre")
--- Calls hook(module, inputs, output) after each call; it may return another output.
Module.register_forward_hook = hook_adder("register_forward_hook", "forward")
--- Calls hook(module, grad_output) before a backward pass enters the module; it may return other gradients.
Module.register_full_backward_pre_hook = hook_adder("register_full_backward_pre_hook", "backward_pre")
--- Calls hook(module, grad_input, grad_output) as a backward pass leaves the module; it may return another grad_input.
Module.register_full_backward_hook = hook_adder("register_full_backward_hook", "backward")
--- Another name for register_full_backward_hook.
Module.register_backward_hook = hook_adder("register_backward_hook", "backward")

local switching = setmetatable({}, { __mode = "k" })

--- Switches to training mode, or with false to evaluation, which matters to dropout and batch norm. Children are
--- switched through their own train(), which a class may override.
---@param mode? boolean
---@return dl.nn.Module
function Module:train(mode)
  check_self(self, "train")
  if mode == nil then mode = true end
  if type(mode) ~= "boolean" then errors.raise("train: expected true or false, got %s", parts.describe(mode)) end
  self.training, switching[self] = mode, true
  local ok, problem = pcall(function()
    for _, child in ipairs(self:children()) do
      if not switching[child] then child:train(mode) end
    end
  end)
  switching[self] = nil
  if not ok then error(problem, 0) end
  return self
end

--- Switches to evaluation mode. Gradients are still tracked; see dl.no_grad.
---@return dl.nn.Module
function Module:eval()
  check_self(self, "eval")
  return self:train(false)
end

--- Moves or converts parameters, gradients and buffers. They stay the same objects, so optimisers follow.
---@param ... any a type's name, a device, or a table with `dtype` and `device`
---@return dl.nn.Module
function Module:to(...)
  check_self(self, "to")
  state.convert(self, ...)
  return self
end

--- Module.float, Module.double, Module.half, Module.bfloat16: Converts the floating-point parts, in place, to float32,
--- float64, float16 or bfloat16.
--- Module.cpu: Moves all parts to the host, in place.
for _, method in ipairs({ "float", "double", "half", "bfloat16", "cpu" }) do
  Module[method] = function(self)
    check_self(self, method)
    return self:to(method)
  end
end

local named_gpu = op("cuda(device: any?)", function(device) return native.gpu(device, "cuda") end)

--- Moves all parts to a GPU, by default the current one, in place.
---@param device? integer|string
---@return dl.nn.Module
function Module:cuda(device)
  check_self(self, "cuda")
  return self:to((named_gpu(device)))
end

--- Has all parameters trained, or frozen.
---@param ... any false to freeze the parameters
---@return dl.nn.Module
function Module:requires_grad_(...)
  check_self(self, "requires_grad_")
  for _, parameter in ipairs(self:parameters()) do
    parameter:requires_grad_(...)
  end
  return self
end

--- zero_grad(set_to_none: bool = true) Drops its parameters' gradients, or fills them with zeros.
---@param ... any
function Module:zero_grad(...)
  check_self(self, "zero_grad")
  state.zero_grad(self:parameters(), ...)
end

---@param module dl.nn.Module
---@param open table<dl.nn.Module, boolean> the modules being printed, which a cycle would reach again
---@return string
local function text_of(module, open)
  if open[module] then return module.class_name .. "(...)" end
  open[module] = true
  local settings, lines = module:extra_repr(), {}
  for _, part in ipairs(parts.of(module)) do
    if part.kind == "module" then lines[#lines + 1] = ("(%s): %s"):format(part.name, text_of(part.value, open)) end
  end
  open[module] = nil
  if #lines == 0 then return ("%s(%s)"):format(module.class_name, settings) end
  if settings ~= "" then table.insert(lines, 1, settings) end
  return ("%s(\n  %s\n)"):format(module.class_name, (table.concat(lines, "\n"):gsub("\n", "\n  ")))
end

---@return string
function Module:__tostring()
  return text_of(self, {})
end

setmetatable(Module --[[@as table]], {
  __call = function() errors.raise('nn.Module is the base class; make a class of your own with nn.module("Name")') end,
})

return Module
