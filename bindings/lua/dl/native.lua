--- The bridge to the C library: its context, tensor objects and their lifetimes, and calls that raise on failure.
---
--- A tensor object is a small struct: a C tensor and the scope that it belongs to. Inside a scope the engine owns the C
--- tensor, and the object is valid while that scope is open. Outside scopes, or once kept, the object owns a reference
--- that is given up after it has been collected. Lua's collector cannot see tensor bytes, so it is run when they have
--- grown.
local Tensor = require("dl.tensor")
local build = require("dl_build")
local errors = require("dl.errors")
local ffi = require("ffi")

ffi.cdef(require("dl_declarations"))

---@type any
local C = ffi.load(build.library)
local lent = package.loaded.dl_host_context -- by a program that embeds Lua; see embed/guest.lua
local ctx = lent and ffi.cast("dlr_context *", lent) or C.dlr_context_new(nil)
if ctx == nil then error("dl: out of memory", 0) end
if C.dlr_error_status(ctx) ~= C.DLR_OK then error(ffi.string(C.dlr_error(ctx)), 0) end

local native = { C = C, ctx = ctx, is_guest = lent ~= nil }

---@type any
local Object = ffi.typeof("struct { dlr_tensor *_tensor; double _scope; int _depth, _place; }")
local TensorPointer, Pointers = ffi.typeof("dlr_tensor *"), ffi.typeof("dlr_tensor *[?]")
local OK, NO_MEMORY = C.DLR_OK, C.DLR_ERROR_MEMORY
local MAX_DEPTH = 1000
local LEAST_GROWTH = 24 * 2 ^ 20

--- The type of tensor objects, for dl/ops/operators.lua to give its metamethods.
native.Object = Object

---@type any open[d] is the number of the scope that is open at depth d, or -1. Depth 0, outside all scopes, has 0.
local open = ffi.new("double[?]", MAX_DEPTH + 1)
local depth, scopes_opened, collect_at = 0, 0, LEAST_GROWTH

---@param value any
---@return boolean
function native.is_tensor(value) return (ffi.istype(Object, value)) end

--- What `value` is, for messages.
---@param value any
---@return string
function native.describe(value)
  if native.is_tensor(value) then return "a tensor" end
  if type(value) == "string" then return ("the string '%s'"):format(value:sub(1, 60)) end
  if type(value) == "number" or type(value) == "boolean" or type(value) == "nil" then return tostring(value) end
  return "a " .. type(value)
end

--- It subtracts, since LuaJIT on x86-64 may take the wrong branch when it compares a number with an array's element:
--- short of registers, it can clear one between the comparison and the jump, which changes the flags.
---@param at integer
---@param scope number
---@return boolean
local function is_open(at, scope) return open[at] - scope == 0 end

---@param x any a tensor
---@return boolean
function native.is_alive(x) return (is_open(x._depth, x._scope)) end

--- The C tensor behind `x`. It stays valid while `x` is referenced, and in any case through the next call.
---@param x any
---@param name? string what to call `x` in a message
---@return any
local function pointer(x, name)
  if not ffi.istype(Object, x) then
    local hint = type(x) == "nil" and Tensor[name] and ("; as a method it takes a colon, x:%s(...)"):format(name) or ""
    errors.raise("%sexpected a tensor, got %s%s", name and name .. ": " or "", native.describe(x), hint)
  elseif not is_open(x._depth, x._scope) then
    errors.raise(
      "%sthis tensor was released at the end of its dl.step or dl.scope; return it from there, or pass it to dl.keep",
      name and name .. ": " or ""
    )
  end
  return x._tensor
end
native.pointer = pointer

--- Raises the context's error, and clears it.
function native.raise_pending()
  local message = C.dlr_error_status(ctx) ~= OK and ffi.string(C.dlr_error(ctx)) or "the engine gave no result"
  C.dlr_clear_error(ctx)
  C.dlr_sweep(ctx, false) -- what the failed call made on its way
  errors.raise("%s", message)
end

---@param target any a pointer or a C function
---@return integer
function native.address(target) return tonumber(ffi.cast("uintptr_t", target)) --[[@as integer]] end

--- Raises the context's error, if it has one.
function native.check()
  if C.dlr_error_status(ctx) ~= OK then native.raise_pending() end
end

-- The objects that own a reference are listed weakly, beside their C tensors, which costs far less than a finaliser
-- each. `witness` loses its entry in every collection, and so tells when to look for gaps in the list.
local owners, witness = setmetatable({}, { __mode = "v" }), setmetatable({ {} }, { __mode = "v" })
local owned_count, owned_capacity = 0, 1024
---@type any
local owned = Pointers(owned_capacity)

local function grow_owned()
  if open[0] < 0 then errors.raise("no tensor can be made while the interpreter is closing") end
  local larger = Pointers(2 * owned_capacity)
  ffi.copy(larger, owned, owned_capacity * assert(ffi.sizeof(TensorPointer)))
  owned, owned_capacity = larger, 2 * owned_capacity
end

---@param x any an object that owns no reference yet
local function own(x)
  if owned_count + 1 == owned_capacity then grow_owned() end
  local place = owned_count + 1
  owners[place], owned[place], x._place = x, C.dlr_keep(ctx, x._tensor), place
  owned_count = place
end

--- Moves the tensors of collected objects past the list's end, and releases them. In this order, a Ctrl-C between any
--- two statements at worst leaks some.
local function release_collected()
  local earlier_count = owned_count
  witness[1] = {}
  for place = owned_count, 1, -1 do
    if not owners[place] then
      local last = owned_count
      local owner, collected = owners[last], owned[place]
      owned_count = last - 1
      owners[place] = owner
      owned[place] = owned[last]
      owners[last], owned[last] = nil, collected
      if owner then owner._place = place end
    end
  end
  C.dlr_release_all(ctx, owned + owned_count + 1, earlier_count - owned_count)
end

--- Lets go of Lua values that only freed tensors needed, and returns whether there were any.
---@type fun(): boolean
function native.after_collection() return false end

--- Runs Lua's collector and frees what it found. The arguments of a call that is to be repeated survive.
---@param ... any
function native.collect(...)
  for index = 1, select("#", ...) do
    local argument = select(index, ...)
    if ffi.istype(TensorPointer, argument) then C.dlr_hold(ctx, argument) end
  end
  repeat
    collectgarbage()
    release_collected()
  until not native.after_collection()
  local used = C.dlr_sweep(ctx, true)
  -- A collection costs in proportion to Lua's heap, so a large heap waits for more garbage.
  collect_at = used + math.max(LEAST_GROWTH, used / 2, collectgarbage("count") * 1024)
end

local function settle()
  if not witness[1] then release_collected() end
  if C.dlr_sweep(ctx, false) > collect_at then native.collect() end
end

--- If memory ran out, clears the error and collects, for the call to be tried again.
---@param ... any the call's arguments
---@return boolean
function native.made_room(...)
  if C.dlr_error_status(ctx) ~= NO_MEMORY then return false end
  C.dlr_clear_error(ctx)
  native.collect(...)
  return true
end

---@param tensor any
---@return any
local function wrap(tensor)
  local x = Object(tensor, open[depth], depth, 0)
  if depth == 0 then own(x) end
  return x
end

--- Lets `x` outlive its scope.
---@param x any
---@return any x
function native.keep(x)
  pointer(x, "keep")
  if x._depth == 0 then return x end
  own(x)
  x._scope, x._depth = 0, 0
  return x
end

--- Calls `action` with each live tensor in `root`, which is a tensor or tables of them at any depth.
---@param root any
---@param action fun(x: any)
function native.each_tensor(root, action)
  if native.is_tensor(root) and native.is_alive(root) then action(root) end
  if type(root) ~= "table" then return end
  local waiting, seen = { root }, { [root] = true }
  while #waiting > 0 do
    for _, value in next, table.remove(waiting) do
      if type(value) ~= "table" then
        native.each_tensor(value, action)
      elseif not seen[value] then
        seen[value], waiting[#waiting + 1] = true, value
      end
    end
  end
end

--- Exchanges the C tensors of two objects, which it keeps, so that a parameter can change its type and stay itself.
---@param a any
---@param b any
function native.exchange(a, b)
  local first, second = pointer(native.keep(a)), pointer(native.keep(b))
  a._tensor, b._tensor, owned[a._place], owned[b._place] = second, first, second, first
  C.dlr_exchange_roles(first, second)
end

---@type function?
local watcher

--- Has `new` called after every op, until it is set to nil.
---@param new function?
function native.watch(new) watcher = new end

--- Takes the result of a call that was made by hand.
---@param tensor any a C tensor, or NULL if the call failed
---@return any
local function result(tensor)
  if tensor == nil then native.raise_pending() end
  local x = wrap(tensor)
  if watcher then watcher() end
  if depth == 0 then settle() end
  return x
end
native.result = result

--- The same for a C array of tensors, in which NULL gives nil.
---@param array any
---@param count integer
---@return any[]
function native.results(array, count)
  local list = {}
  for index = 1, count do
    local tensor = array[index - 1]
    if tensor ~= nil and C.dlr_hold(ctx, tensor) == nil then native.raise_pending() end
    if tensor ~= nil then list[index] = wrap(tensor) end
  end
  if watcher then watcher() end
  if depth == 0 then settle() end
  return list
end

--- A number as a C tensor, valid through the next call. This may collect, so take the other pointers afterwards.
---@param value number
---@return any
function native.number(value)
  local tensor = C.dlr_number(ctx, value)
  if tensor == nil and native.made_room() then tensor = C.dlr_number(ctx, value) end
  if tensor == nil then native.raise_pending() end
  return tensor
end

---@type (fun(action: any): function)?
local tracer

--- For dl.export: until it is set to nil, `new` gives the function to call in place of each C function.
---@param new (fun(action: any): function)?
function native.set_tracer(new) tracer = new end

--- What to call in place of a C function that is called by hand, and that reads values.
---@param action any
---@return any
function native.traced(action) return tracer and tracer(action) or action end

--- Calls a C function that takes the context first and returns a tensor.
---@param action any
---@param ... any
---@return any
function native.call(action, ...)
  if tracer then action = tracer(action) end
  local tensor = action(ctx, ...)
  if tensor == nil and native.made_room(...) then tensor = action(ctx, ...) end
  return result(tensor)
end

---@type any
local second = ffi.new("dlr_tensor *[2]")

--- The last argument of native.call_pair().
native.FURTHER = second

--- The same for a function whose last parameter receives a second tensor, and perhaps a third.
---@param action any
---@param ... any
---@return any, any, any
function native.call_pair(action, ...)
  if tracer then action = tracer(action) end
  second[0], second[1] = nil, nil
  local tensor = action(ctx, ...)
  if tensor == nil and native.made_room(...) then tensor = action(ctx, ...) end
  if tensor == nil then native.raise_pending() end
  local other = wrap(second[0])
  if second[1] == nil then return result(tensor), other end
  local third = wrap(second[1])
  return result(tensor), other, third
end

--- The same for a function that returns a status, or the tensor that it wrote to.
---@param action any
---@param ... any
function native.run(action, ...)
  if tracer then action = tracer(action) end
  action(ctx, ...)
  if C.dlr_error_status(ctx) ~= OK then
    if native.made_room(...) then action(ctx, ...) end
    if C.dlr_error_status(ctx) ~= OK then native.raise_pending() end
  end
  if watcher then watcher() end
  if depth == 0 then settle() end
end

--- Opens a device and returns its full name.
---@param device string
---@param name string what an error blames
---@return string
function native.device(device, name)
  if device == "cpu" then return device end
  local opened = C.dlr_open_device(ctx, (device:gsub("%z", "\\0")))
  if opened ~= nil then return ffi.string(opened) end
  local cause = ffi.string(C.dlr_error(ctx)):gsub("^[%w_]+: ", "")
  C.dlr_clear_error(ctx)
  return errors.raise("%s: %s", name, cause)
end

--- The same for a GPU, which may also be given by its index, or by nil for the current one.
---@param device any
---@param name string
---@return string
function native.gpu(device, name)
  if type(device) == "number" and device % 1 == 0 then device = ("cuda:%.0f"):format(device) end
  if type(device) ~= "nil" and not (type(device) == "string" and device:find("^cuda")) then
    errors.raise('%s: expected the index of a GPU or a name such as "cuda:0", got %s', name, native.describe(device))
  end
  return native.device(device or "cuda", name)
end

---@param device string
local function set_default_device(device) C.dlr_set_default_device(ctx, device) end

--- Calls `action` with the further arguments while `device`, unless that is nil, is the default.
---@param device string? from native.device()
---@param action function
---@param ... any
---@return any ...
function native.on(device, action, ...)
  if not device then return action(...) end
  local earlier = ffi.string(C.dlr_default_device_request(ctx))
  if C.dlr_set_default_device(ctx, device) ~= OK then native.raise_pending() end
  return errors.restoring(set_default_device, earlier, action, ...)
end

---@param state any a seed and a count of draws
local function set_random_state(state) C.dlr_set_random_state(ctx, state[0], state[1]) end

--- Calls `action` with the further arguments while the generator has another seed and count of draws.
---@param seed ffi.cdata*|integer
---@param draws ffi.cdata*|integer
---@param action function
---@param ... any
---@return any ...
function native.seeded(seed, draws, action, ...)
  local earlier = ffi.new("uint64_t[2]")
  C.dlr_get_random_state(ctx, earlier, earlier + 1)
  C.dlr_set_random_state(ctx, seed, draws)
  return errors.restoring(set_random_state, earlier, action, ...)
end

local FEW = 4
local Sizes, FewSizes = ffi.typeof("int64_t[?]"), ffi.typeof("int64_t[$]", FEW)

--- A C array of the tensors in `list`, which stay valid through the next call.
---@param list any[]
---@return any array
---@return integer count
function native.pointers(list)
  local array = Pointers(#list)
  for index = 1, #list do
    array[index - 1] = C.dlr_hold(ctx, pointer(list[index]))
  end
  return array, #list
end

--- A C array of whole numbers; nil is an empty one.
---@param list integer[]?
---@return any array
---@return integer count
function native.sizes(list)
  if not list then return nil, 0 end
  if #list <= FEW then return FewSizes(list[1] or 0, list[2] or 0, list[3] or 0, list[4] or 0), #list end
  local array = Sizes(#list)
  for index = 1, #list do
    array[index - 1] = list[index]
  end
  return array, #list
end

---@type boolean[] whether the scope at each depth is a step
local planned = {}

--- Opens a scope, or a planned step, and returns what native.close() needs.
---@param step boolean
---@return integer depth
---@return number scope
function native.open(step)
  if depth == MAX_DEPTH then errors.raise("scopes and steps nest at most %d deep", MAX_DEPTH) end
  if (step and C.dlr_step_begin or C.dlr_scope_begin)(ctx) ~= OK then native.raise_pending() end
  depth, scopes_opened = depth + 1, scopes_opened + 1
  open[depth], planned[depth] = scopes_opened, step
  return depth, scopes_opened
end

--- Whether a planned step is open, at any depth.
---@return boolean
function native.in_step()
  for at = 1, depth do
    if planned[at] then return true end
  end
  return false
end

local function close_innermost()
  open[depth], depth = -1, depth - 1
  if not planned[depth + 1] then
    C.dlr_scope_end(ctx)
  elseif C.dlr_step_end(ctx) == NO_MEMORY and native.made_room() and C.dlr_flush(ctx) == NO_MEMORY then
    C.dlr_step_discard(ctx)
  end
end

--- Closes a scope, with any that a suspended coroutine left open inside it. A step that fails leaves its error pending.
---@param at integer
---@param scope number
---@return boolean ok
function native.close(at, scope)
  if is_open(at, scope) then
    for _ = at + 1, depth do
      close_innermost()
    end
    close_innermost()
  end
  settle()
  return C.dlr_error_status(ctx) == OK
end

--- The same for all open scopes.
---@return boolean ok
function native.close_all()
  for _ = 1, depth do
    close_innermost()
  end
  return C.dlr_error_status(ctx) == OK
end

--- Gives up every tensor, as a host is about to close the interpreter. The list is left full, so it takes no more.
function native.release_all()
  local count = owned_count
  open[0], owned_count, owned_capacity = -1, 0, 1
  C.dlr_release_all(ctx, owned + 1, count)
end

local io_library

--- The functions of dlrun/io.h. Their library is loaded on first use, as HDF5 is slow to start.
---@return any
function native.io()
  if not build.io_library then errors.raise("this build has no file formats; configure it with -DDLR_IO=ON") end
  io_library = io_library or ffi.load(build.io_library)
  return io_library
end

local parallel_library

--- The functions of dlrun/parallel.h, whose library is also loaded on first use.
---@return any
function native.parallel()
  if not build.parallel_library then
    errors.raise("this build has no collectives; configure it with -DDLR_PARALLEL=ON")
  end
  parallel_library = parallel_library or ffi.load(build.parallel_library)
  return parallel_library
end

-- A host such as dlrun leaves a function here to set the context up, so that it need not load dl before a script does.
if package.loaded.dl_on_start then package.loaded.dl_on_start(native) end

return native
