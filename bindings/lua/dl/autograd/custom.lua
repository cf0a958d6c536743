--- dl.autograd.Function: Makes an op whose gradient is written in Lua: define its `forward` and `backward`, and call
--- its `apply`. See docs/autograd.md.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local pack = require("dl.pack")
local passes = require("dl.autograd.passes")

local C = native.C
local is_tensor = native.is_tensor

---@class dl.autograd.Function
---@field name string
---@field forward fun(ctx: any, ...: any): ...
---@field backward fun(ctx: any, ...: any): ...
---@field apply fun(...: any): ...
---@field once_differentiable boolean? whether a second derivative is refused; by default, if it could be wrong
---@overload fun(...): ...

--- What `forward` and `backward` get first. Other fields are the user's.
local Context = {}
Context.__index = Context

---@param self any
---@param name string
---@param ... any
---@return table
local function tensors_given(self, name, ...)
  if getmetatable(self) ~= Context then errors.raise("%s: call it in forward, with a colon: ctx:%s(x)", name, name) end
  local list = pack(...)
  for index = 1, list.n do
    if type(list[index]) ~= "nil" then native.pointer(list[index], name) end
  end
  return list
end

local SAVED = {
  __index = function(_, index)
    if index == 0 then errors.raise("saved_tensors is a Lua list: its first tensor is ctx.saved_tensors[1]") end
  end,
}

--- Saves tensors for `backward`, which finds them in the list ctx.saved_tensors.
---@param ... dl.Tensor?
function Context:save_for_backward(...) self._saved = tensors_given(self, "save_for_backward", ...) end

--- Marks results that have no gradient.
---@param ... dl.Tensor
function Context:mark_non_differentiable(...) self._constant = tensors_given(self, "mark_non_differentiable", ...) end

---@param list table?
---@param x dl.Tensor
---@return boolean
local function holds(list, x)
  if not list then return false end
  for index = 1, list.n do
    if is_tensor(list[index]) and list[index] == x then return true end
  end
  return false
end

--- The C tensors of a packed list, with NULL for whatever else it has and for those in `except`.
---@param list table
---@param name string
---@param except table?
---@return any
local function array_of(list, name, except)
  local array = ffi.new("dlr_tensor *[?]", list.n)
  for index = 1, list.n do
    local x = list[index]
    if is_tensor(x) and not holds(except, x) then array[index - 1] = native.pointer(x, name) end
  end
  return array
end

--- Moves the context's tensors to `saved`, so that they last as long as the graph, whatever the scope. A parameter that
--- is no argument stays, as the graph could not give it back as itself.
---@param context table
---@param saved table
---@param arguments table
---@return table<any, integer> places in `saved`, by field
local function move_fields(context, saved, arguments)
  local places = {}
  for _, field in ipairs(errors.names_in(context)) do
    local x = context[field]
    if is_tensor(x) and (holds(arguments, x) or not (x.is_leaf and x.requires_grad)) then
      saved.n = saved.n + 1
      saved[saved.n], places[field], context[field] = x, saved.n, nil
    end
  end
  return places
end

--- Whether a gradient made of ops on what was saved has the right gradient: no other value can follow the inputs.
---@param context table what move_fields() left of it
---@param saved table
---@param arguments table
---@param results table
---@return boolean
local function saves_only_ends(context, saved, arguments, results)
  for index = 1, saved.n do
    local x = saved[index]
    if x and x:is_floating_point() and not holds(arguments, x) and not holds(results, x) then return false end
  end
  local only_ends = true
  native.each_tensor(context, function(x)
    if x:is_floating_point() and not x.requires_grad and not holds(arguments, x) then only_ends = false end
  end)
  return only_ends
end

---@param name string
---@param answers table
---@param needed boolean[]
local function check_answers(name, answers, needed)
  for index = 1, math.max(answers.n, #needed) do
    local kind = type(answers[index])
    if index > answers.n and needed[index] or index > #needed and kind ~= "nil" then
      errors.raise("%s.backward: expected a gradient or nil for each of forward's %d arguments, got %d values", name,
        #needed, answers.n)
    elseif kind ~= "nil" and not is_tensor(answers[index]) then
      errors.raise("%s.backward: expected a tensor or nil for argument %d, got %s", name, index,
        native.describe(answers[index]))
    end
  end
end

--- It refers to no tensor of the graph, which would then never be freed.
---@param class dl.autograd.Function
---@param context table
---@param places table<any, integer>
---@param saved_count integer those from save_for_backward()
---@param result_count integer
---@return dl.Callback
local function callback_for(class, context, places, saved_count, result_count)
  return function(gradients, saved, needed)
    local list = setmetatable({ unpack(saved, 1, saved_count) }, SAVED)
    local view = { saved_tensors = list, needs_input_grad = needed }
    for field, place in pairs(places) do
      view[field] = saved[place]
    end
    setmetatable(view, { __index = context, __newindex = context })
    local answers = pack(class.backward(view, unpack(gradients, 1, result_count)))
    check_answers(class.name, answers, needed)
    return answers
  end
end

--- Enters the op in the graph, and replaces its results by the tracked ones.
---@param class dl.autograd.Function
---@param context table
---@param arguments table
---@param results table
local function track(class, context, arguments, results)
  local name, saved, constant = class.name, context._saved or pack(), context._constant
  local saved_count = saved.n
  context._saved, context._constant = nil, nil
  local places, once = move_fields(context, saved, arguments), class.once_differentiable
  dl.keep(context)
  if once == nil then once = not saves_only_ends(context, saved, arguments, results) end
  local lists = { array_of(arguments, name), array_of(results, name, constant), array_of(saved, name) }
  local tracked = ffi.new("dlr_tensor *[?]", results.n)
  ---@type any
  local op = ffi.new("dlr_custom_op", ffi.sizeof("dlr_custom_op"), name, lists[1], lists[2], lists[3], arguments.n,
    results.n, saved.n, C.dlr_ask_binding, nil, nil, not once)
  passes.adopt(callback_for(class, context, places, saved_count, results.n), function(data)
    op.data = data
    C.dlr_track_op(native.ctx, op, tracked)
    if native.made_room() then C.dlr_track_op(native.ctx, op, tracked) end
    native.check()
  end)
  local made = native.results(tracked, results.n)
  for index = 1, results.n do
    local x = results[index]
    results[index] = made[index] or is_tensor(x) and x:detach() or x
  end
end
jit.off(track) -- compiled code may let go of the lists early

---@param class dl.autograd.Function
local function check_definition(class)
  for _, method in ipairs({ "forward", "backward" }) do
    local action = class[method]
    if type(action) ~= "function" then
      errors.raise("%s has no %s; define it as function %s.%s(ctx, ...)", class.name, method, class.name, method)
    elseif debug.getlocal(action, 1) == "self" and debug.getlocal(action, 2) == "ctx" then
      errors.raise("%s: define %s with a dot, as in function %s.%s(ctx, ...)", class.name, method, class.name, method)
    end
  end
end

--- Which arguments need a gradient, and how often each of those has been written to.
---@param name string
---@param arguments table
---@return boolean[] needed
---@return table<integer, number> writes
local function inspect(name, arguments)
  local needed, writes, tracking = {}, {}, dl.is_grad_enabled()
  for index = 1, arguments.n do
    local x = arguments[index]
    needed[index] = tracking and is_tensor(x) and x.requires_grad
    if needed[index] then writes[index] = C.dlr_write_count(native.pointer(x, name)) end
    if tracking and type(x) == "table" and is_tensor(rawget(x, 1)) and x[1].requires_grad then
      errors.raise("%s: argument %d is a list, whose tensors would get no gradient; pass them one by one", name, index)
    end
  end
  return needed, writes
end

---@param class dl.autograd.Function
---@param ... any
---@return any ...
local function apply(class, ...)
  if rawequal((...), class) then return apply(...) end -- called with a colon
  check_definition(class)
  local arguments = pack(...)
  local needed, writes = inspect(class.name, arguments)
  local context = setmetatable({ needs_input_grad = needed }, Context)
  local results = pack(dl.no_grad(class.forward, context, ...))
  for index = 1, arguments.n do
    if writes[index] and writes[index] ~= C.dlr_write_count(native.pointer(arguments[index], class.name)) then
      errors.raise("%s.forward: wrote in place to argument %d, which requires a gradient; clone it first", class.name,
        index)
    end
  end
  if next(writes) and type(results[1]) == "table" and is_tensor(results[1][1]) then
    errors.raise("%s.forward: returned a list, whose tensors would get no gradient; unpack it", class.name)
  end
  if next(writes) then track(class, context, arguments, results) end
  return unpack(results, 1, results.n)
end

local CALLABLE = { __call = apply }

---@param name string
---@return dl.autograd.Function
return function(name)
  if type(name) ~= "string" then errors.raise("autograd.Function: expected a name, got %s", native.describe(name)) end
  local class = setmetatable({ name = name }, CALLABLE)
  class.apply = function(...) return apply(class, ...) end
  return class --[[@as dl.autograd.Function]]
end
