--- dl.world and its sub-groups: the ranks that work together, and their collectives.
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")
local world = require("dl.namespace").world

-- From parallel/world.h.
ffi.cdef("const char *dlr_group_gpu_route(const dlr_group *group);")

local groups = {}

--- Ranks that work together: dl.world, or some of it. Ranks count from 0 within the group, also as `src` and `dst`,
--- where PyTorch counts within the world. All must make the same collective calls in the same order.
---@class dl.Group
---@field rank integer
---@field size integer
---@field local_rank integer among its ranks on this host
---@field local_size integer
---@field [string] any
local Group = {}

---@type any
local library = native.parallel()

---@type table<dl.Group, any> the C groups
local pointers = setmetatable({ [world] = library.dlr_world() }, { __mode = "k" })

local NEAREST = {
  allreduce = "all_reduce",
  allgather = "all_gather",
  gather = "all_gather",
  reduce = "all_reduce",
  receive = "recv",
  world_size = "size",
  destroy = "close",
}

local metatable = {
  __index = function(self, name)
    if Group[name] or type(name) ~= "string" then return Group[name] end
    local names = errors.names_in(Group)
    for _, field in ipairs(errors.names_in(self)) do
      names[#names + 1] = field
    end
    errors.raise("a group has no '%s'%s", name, errors.suggest_member(NEAREST[name] or name, names))
  end,
  __tostring = function(self) return ("rank %d of %d"):format(self.rank, self.size) end,
}
setmetatable(world, metatable)

---@param value any
---@return boolean
function groups.is_group(value) return pointers[value] ~= nil end

--- The C group behind `group`.
---@param group any
---@param name string what a message blames
---@return any
function groups.pointer(group, name)
  return pointers[group] or errors.raise("%s: expected a group, such as dl.world, got %s", name, native.describe(group))
end

---@param group table
---@param pointer any
---@return dl.Group
local function describe(group, pointer)
  group.rank, group.size = library.dlr_group_rank(pointer), library.dlr_group_size(pointer)
  group.local_rank, group.local_size = library.dlr_group_local_rank(pointer), library.dlr_group_local_size(pointer)
  pointers[group] = pointer
  return setmetatable(group, metatable)
end

--- Meets the other ranks of the job. The dlrun program does this by itself.
function groups.join()
  native.run(library.dlr_world_join)
  describe(world, pointers[world])
end

--- Ends this rank's part in a job that went well.
function groups.leave() native.run(library.dlr_world_leave) end

--- Defines group:NAME(...), whose body takes the C group and then the arguments of `signature`.
---@param signature string
---@param body fun(group: any, ...): any
---@param returns_tensor? boolean whether it gives back the tensor that it wrote to
local function method(signature, body, returns_tensor)
  local name = signature:match("^[%w_]+")
  local group -- of the call that is under way
  local checked = op(signature, function(...) return body(group, ...) end)
  Group[name] = function(self, first, ...)
    group = pointers[self]
      or errors.raise("%s: expected a group; as a method it takes a colon, dl.world:%s(...)", name, name)
    local result = checked(first, ...)
    if not returns_tensor then return result end
    return native.is_tensor(first) and first or first.tensor
  end
end

local COMBINES = {
  sum = library.DLR_COMBINE_SUM,
  mean = library.DLR_COMBINE_MEAN,
  avg = library.DLR_COMBINE_MEAN,
  min = library.DLR_COMBINE_MIN,
  max = library.DLR_COMBINE_MAX,
}

---@param name string
---@param word string
---@return integer
local function combine(name, word)
  return COMBINES[word]
    or COMBINES[word:lower()]
    or errors.raise('%s: op must be "sum", "mean", "min" or "max", got "%s"', name, word:sub(1, 60))
end

--- Combines the ranks' tensors in place, by "sum", "mean", "min" or "max", and returns the tensor.
method(
  'all_reduce(tensor: tensor, op: string = "sum")',
  function(group, x, word) native.run(library.dlr_all_reduce_, group, x, combine("all_reduce", word)) end,
  true
)

--- Overwrites the tensor with that of rank `src`, and returns it.
method(
  "broadcast(tensor: tensor, src: int = 0)",
  function(group, x, root) native.run(library.dlr_broadcast_, group, x, root) end,
  true
)

--- A new tensor [size, ...] with every rank's tensor. PyTorch's fills a list.
method("all_gather(tensor: tensor)", function(group, x) return native.call(library.dlr_all_gather, group, x) end)

--- Combines tensors [size * n, ...], and gives rank r the r-th part, [n, ...].
method(
  'reduce_scatter(tensor: tensor, op: string = "sum")',
  function(group, x, word) return native.call(library.dlr_reduce_scatter, group, x, combine("reduce_scatter", word)) end
)

--- Returns when all ranks have called it. It does not wait for a GPU.
method("barrier()", function(group) native.run(library.dlr_barrier, group) end)

--- Sends to one rank, and waits for its recv(). So in a swap, one of the two must receive first.
method("send(tensor: tensor, dst: int)", function(group, x, to) native.run(library.dlr_send, group, x, to) end)

--- Overwrites the tensor with what rank `src` sends, and returns it.
method(
  "recv(tensor: tensor, src: int)",
  function(group, x, from) native.run(library.dlr_receive_, group, x, from) end,
  true
)

---@param action any
---@param parent any
---@param first any
---@param second any
---@return dl.Group?
local function subgroup(action, parent, first, second)
  ---@type any
  local made = ffi.new("dlr_group *[1]")
  native.run(action, parent, first, second, made)
  return made[0] ~= nil and describe({}, made[0]) or nil
end

--- The sub-group of the listed ranks, in that order, or nil on the others. All ranks call it.
method("new_group(ranks: ints)", function(group, ranks)
  local list, count = native.sizes(ranks)
  return subgroup(library.dlr_group_new, group, list, count)
end)

--- A sub-group for each color, ordered by `key`. All ranks call it; a nil or negative color gives nil.
method(
  "split(color: int?, key: int = 0)",
  function(group, color, key) return subgroup(library.dlr_group_split, group, color or -1, key) end
)

--- Frees a sub-group's buffers before the job ends. All its ranks call it.
method("close()", function(group) native.run(library.dlr_group_close, group) end)

--- "nccl" or "host": how tensors on GPUs travel. It is nil before the group's first collective on them.
method("gpu_route()", function(group)
  local route = library.dlr_group_gpu_route(group)
  return route ~= nil and ffi.string(route) or nil
end)

--- Gives every rank the root's `value`: nil, a boolean, a number, a string or a table of those.
---@param value any ignored but on the root
---@param src? integer|{ src: integer }
---@return any
function Group:broadcast_object(value, src)
  return require("dl.group_values").broadcast(groups.pointer(self, "broadcast_object"), value, src)
end

--- Every rank's `value`, that of rank r at r + 1.
---@param value any
---@return any[]
function Group:all_gather_object(value)
  return require("dl.group_values").all_gather(groups.pointer(self, "all_gather_object"), value)
end

metatable.__members = errors.names_in(Group) -- for the REPL's completion

return groups
