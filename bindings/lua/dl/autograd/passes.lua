--- Runs backward passes, and answers them when they reach a gradient or a hook that is written in Lua.
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")

local C, ctx = native.C, native.ctx
local OK = C.DLR_OK

local passes = {}

--- Takes the results' gradients, the saved tensors and which inputs need a gradient; gives those gradients.
---@alias dl.Callback fun(gradients: dl.Tensor[], saved: dl.Tensor[], needed: boolean[]): dl.Tensor[]

---@type table<integer, dl.Callback> those that the graph still needs
local callbacks = {}
local has_had_callbacks = false

--- Lets go of the functions that the graph no longer needs.
---@return boolean any
function passes.forget_retired()
  local data = C.dlr_next_retired(ctx)
  if data == nil then return false end
  repeat
    callbacks[native.address(data)] = nil
    data = C.dlr_next_retired(ctx)
  until data == nil
  return true
end
native.after_collection = passes.forget_retired

--- Gives `callback` to the engine through `enter`, which takes the `data` that stands for it and may raise an error.
---@param callback dl.Callback
---@param enter fun(data: ffi.cdata*): any
---@return any what `enter` returns
function passes.adopt(callback, enter)
  passes.forget_retired()
  local number = C.dlr_new_callback_number()
  callbacks[number], has_had_callbacks = callback, true
  local ok, result = pcall(enter, ffi.cast("void *", number))
  if ok then return result end
  callbacks[number] = nil
  error(result, 0)
end

--- Calls `action` from inside a C function, across which no coroutine can yield and leave the pass waiting for ever.
---@param action function
local function call_without_yielding(action) string.gsub(".", ".", action) end

---@param call any a dlr_gradient_call
local function answer(call)
  local callback = callbacks[native.address(call.data)]
  if not callback then errors.raise("backward: a gradient or hook in this graph belongs to another interpreter") end
  local level, needed, answers = C.dlr_backward_level(ctx), {}, {}
  for index = 1, call.input_count do
    needed[index] = call.needed[index - 1]
  end
  local gradients = native.results(call.result_gradients, call.result_count)
  local saved = native.results(call.saved, call.saved_count)
  C.dlr_set_grad_enabled(ctx, call.tracked)
  call_without_yielding(function() answers = callback(gradients, saved, needed) end)
  C.dlr_backward_unwind(ctx, level)
  for index = 1, call.input_count do
    call.input_gradients[index - 1] = answers[index] and native.pointer(answers[index], "backward") or nil
  end
  C.dlr_backward_answer(ctx)
end

--- Goes on with a pass that has stopped, or starts it again if it could not begin.
---@param derivative any
---@param count ffi.cdata*?
---@param level integer of the passes around it
local function go_on(derivative, count, level)
  local collected = false
  repeat
    if C.dlr_error_status(ctx) == OK then
      answer(C.dlr_backward_request(ctx))
      collected = false
    elseif collected or not native.made_room() then
      native.raise_pending()
    else
      collected = true
    end
    if C.dlr_backward_level(ctx) > level then
      C.dlr_backward_resume(ctx)
    else
      C.dlr_backward_begin(ctx, derivative, count)
    end
  until C.dlr_error_status(ctx) == OK and C.dlr_backward_level(ctx) == level
end
jit.off(go_on)
jit.off(answer, true)

---@param derivative any
---@param count ffi.cdata*?
---@param level integer
local function run(derivative, count, level)
  if native.traced(C.dlr_backward_begin)(ctx, derivative, count) ~= OK or C.dlr_backward_level(ctx) > level then
    go_on(derivative, count, level)
  end
end

local Count = ffi.typeof("double[1]")

--- Runs a pass to its end, or raises its error and leaves nothing of it.
---@param derivative any a dlr_derivative, whose arrays and tensors the caller keeps alive
---@param count number? of samples
function passes.run(derivative, count)
  C.dlr_backward_cancel(ctx)
  local level, tracking = C.dlr_backward_level(ctx), C.dlr_grad_enabled(ctx)
  local ok, problem = pcall(run, derivative, count and Count(count), level)
  if not ok then C.dlr_backward_unwind(ctx, level) end
  if has_had_callbacks then
    C.dlr_set_grad_enabled(ctx, tracking)
    passes.forget_retired()
  end
  if not ok then error(problem, 0) end
end

return passes
