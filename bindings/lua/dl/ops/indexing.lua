--- Ranges, joining, indexing and sorting.
local Tensor = require("dl.tensor")
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")
local op = require("dl.signature")

local C, call, call_pair = native.C, native.call, native.call_pair

---@param name string
---@param x ffi.cdata*
---@param dim integer
---@return integer
local function size_along(name, x, dim)
  local ndim = C.dlr_ndim(x)
  if dim < -ndim or dim >= ndim then
    errors.raise("%s: dimension %.0f is out of range for a tensor of %d dimensions", name, dim, ndim)
  end
  return tonumber(C.dlr_shape(x)[dim % ndim]) --[[@as integer]]
end

-- Ranges

local FACTORY_OPTIONS, made = define.FACTORY_OPTIONS, define.made

--- dl.arange: start, start + step and so on, short of `end`; a lone number is the end. It is int64 if all are whole,
--- and Lua cannot tell 2.0 from 2, so pass `dtype` for floats.
dl.arange = op(
  ("arange(start: number?, end: number?, step: number = 1, %s)"):format(FACTORY_OPTIONS),
  function(start, stop, step, dtype, requires_grad, device)
    if not stop then start, stop = 0, start or errors.raise("arange: expected an end") end
    start = start or 0
    local whole = start % 1 == 0 and stop % 1 == 0 and step % 1 == 0 and not requires_grad
    dtype = dtype or whole and C.DLR_INT64 or C.DLR_FLOAT32
    return made(native.on(device, call, C.dlr_arange, dtype, start, stop, step), requires_grad)
  end
)

--- dl.linspace: `steps` evenly spaced values, with both ends.
dl.linspace = op(
  ("linspace(start: number, end: number, steps: int, %s)"):format(FACTORY_OPTIONS),
  function(start, stop, steps, dtype, requires_grad, device)
    return made(native.on(device, call, C.dlr_linspace, dtype or C.DLR_FLOAT32, start, stop, steps), requires_grad)
  end
)

--- An n × m matrix with ones on its diagonal; square without `m`.
dl.eye = op(("eye(n: int, m: int?, %s)"):format(FACTORY_OPTIONS), function(rows, columns, dtype, requires_grad, device)
  return made(native.on(device, call, C.dlr_eye, dtype or C.DLR_FLOAT32, rows, columns or rows), requires_grad)
end)

local meshgrid = op('meshgrid(tensors: any, indexing: string = "ij")', function(tensors, indexing)
  if indexing ~= "ij" and indexing ~= "xy" then errors.raise('meshgrid: expected indexing "ij" or "xy"') end
  local shape, places, grids = {}, {}, {}
  for k = 1, math.max(table.maxn(tensors), 1) do
    if C.dlr_ndim(native.pointer(tensors[k], "meshgrid")) > 1 then errors.raise("meshgrid: expected vectors") end
    places[k] = indexing == "xy" and #tensors > 1 and k <= 2 and 3 - k or k
    shape[places[k]] = tensors[k]:numel()
  end
  for k, vector in ipairs(tensors) do
    local own = {}
    for d, size in ipairs(shape) do own[d] = d == places[k] and size or 1 end
    grids[k] = vector:reshape(own):expand(shape)
  end
  return grids
end)

--- For each vector, the grid that repeats it along the others' dimensions.
---@param ... any vectors, or one list of them; then perhaps { indexing = "xy" }, to swap the first two dimensions
---@return dl.Tensor ...
function dl.meshgrid(...)
  local given = { ... }
  local options = #given > 1 and type(given[#given]) == "table" and table.remove(given) or nil
  return unpack((meshgrid(#given == 1 and type(given[1]) == "table" and given[1] or given, options)))
end

-- Joining and splitting

--- dl.cat: Joins a list of tensors along a dimension that they have. Types are promoted.
--- dl.stack: Joins a list of tensors of one shape along a new dimension.
for _, name in ipairs({ "cat", "stack" }) do
  local join = C["dlr_" .. name]
  dl[name] = op(name .. "(tensors: any, dim: int = 0)", function(tensors, dim)
    if type(tensors) ~= "table" or dl.is_tensor(tensors) then
      errors.raise("%s: expected a list of tensors, as in dl.%s({ a, b })", name, name)
    end
    for k = 1, table.maxn(tensors) do
      if not dl.is_tensor(tensors[k]) then
        errors.raise("%s: expected a list of tensors, but entry %d is %s", name, k, native.describe(tensors[k]))
      end
    end
    errors.check_list(tensors, name .. ": tensors")
    local pointers, count = native.pointers(tensors)
    return call(join, pointers, count, dim)
  end)
end

local MOST_PIECES = 2 ^ 20

---@param name string
---@param count integer
---@param piece fun(k: integer): dl.Tensor counts from 0
---@return dl.Tensor[]
local function pieces(name, count, piece)
  if count > MOST_PIECES then errors.raise("%s: gives at most %d tensors, not %.0f", name, MOST_PIECES, count) end
  local list = {}
  for k = 1, count do list[k] = piece(k - 1) end
  return list
end

---@param name string
---@param x ffi.cdata*
---@param dim integer
---@param length integer of each piece but the last
---@param count_if_empty integer
---@return dl.Tensor[]
local function split_evenly(name, x, dim, length, count_if_empty)
  local size = size_along(name, x, dim)
  return pieces(name, size == 0 and count_if_empty or math.ceil(size / length), function(k)
    return call(C.dlr_narrow, x, dim, k * length, math.min(length, size - k * length))
  end)
end

local split_by_size = op("split(input: tensor, split_size: int, dim: int = 0)", function(x, length, dim)
  if length < math.min(1, size_along("split", x, dim)) then
    errors.raise("split: the size must be positive, but is %.0f", length)
  end
  return split_evenly("split", x, dim, length, 1)
end)

local split_by_list = op("split(input: tensor, split_size: ints, dim: int = 0)", function(x, lengths, dim)
  local size, starts = size_along("split", x, dim), { 0 }
  for k, length in ipairs(lengths) do starts[k + 1] = length >= 0 and starts[k] + length or 0 / 0 end
  if starts[#starts] ~= size then
    errors.raise("split: expected sizes that sum to %.0f, but got [%s]", size, table.concat(lengths, ", "))
  end
  return pieces("split", #lengths, function(k) return call(C.dlr_narrow, x, dim, starts[k + 1], lengths[k + 1]) end)
end)

--- A Lua list of views along `dim`: pieces of one size, of which the last may be shorter, or of the sizes in a list.
---@param input dl.Tensor
---@param split_size integer|integer[]|table
---@return dl.Tensor[]
function dl.split(input, split_size, ...)
  local is_list = type(split_size) == "table" and (split_size[1] or type(rawget(split_size, "split_size")) == "table")
  return (is_list and split_by_list or split_by_size)(input, split_size, ...)
end
Tensor.split = dl.split

--- A Lua list of at most `chunks` views along `dim`, of one size but for the last.
define.both("chunk(input: tensor, chunks: int, dim: int = 0)", function(x, chunks, dim)
  if chunks < 1 then errors.raise("chunk: chunks must be positive, but is %.0f", chunks) end
  return split_evenly("chunk", x, dim, math.ceil(size_along("chunk", x, dim) / chunks), chunks)
end)

--- A Lua list of all slices along `dim`, as views without that dimension.
define.both("unbind(input: tensor, dim: int = 0)", function(x, dim)
  return pieces("unbind", size_along("unbind", x, dim), function(k) return call(C.dlr_select, x, dim, k) end)
end)

-- Rearranging

local PAD_MODES = {
  constant = C.DLR_PAD_CONSTANT,
  reflect = C.DLR_PAD_REFLECT,
  replicate = C.DLR_PAD_REPLICATE,
  circular = C.DLR_PAD_CIRCULAR,
}

--- Adds { left, right, top, bottom, ... } elements, from the last dimension on; negative amounts crop. The modes are
--- "constant", "reflect", "replicate" and "circular".
define.both("pad(input: tensor, pad: ints, mode: string?, value: number = 0)", function(x, pad, mode, value)
  local code = PAD_MODES[mode or "constant"]
  if not code then errors.raise('pad: mode must be "constant", "reflect", "replicate" or "circular", not %q', mode) end
  local amounts, count = native.sizes(pad)
  return call(C.dlr_pad, x, amounts, count, code, value)
end)

--- A copy with the order reversed along `dims`.
define.both("flip(input: tensor, dims: sizes)", function(x, dims)
  return call(C.dlr_flip, x, native.sizes(dims))
end)

--- Rotates along `dims`, so that what leaves at the end comes in at the start; without them, as if flat.
define.both("roll(input: tensor, shifts: ints, dims: ints?)", function(x, shifts, dims)
  if dims and #dims ~= #shifts then errors.raise("roll: got %d shifts for %d dims", #shifts, #dims) end
  return call(C.dlr_roll, x, native.sizes(shifts), native.sizes(dims), #shifts)
end)

--- Tiles the tensor. `repeat` is a Lua keyword, so write x:tile(...), or x["repeat"](x, ...).
Tensor["repeat"] = op("repeat(input: tensor, repeats: sizes)", function(x, repeats)
  return call(C.dlr_repeat, x, native.sizes(repeats))
end)

--- Copies of the whole, side by side. The counts are for the last dimensions.
define.both("tile(input: tensor, dims: sizes)", function(x, counts)
  local repeats = {}
  for _ = #counts + 1, C.dlr_ndim(x) do repeats[#repeats + 1] = 1 end
  for _, count in ipairs(counts) do repeats[#repeats + 1] = count end
  return call(C.dlr_repeat, x, native.sizes(repeats))
end)

--- Repeats each slice along `dim`, or each element, in its place: by one count, or by a tensor of counts.
define.both("repeat_interleave(input: tensor, repeats: value, dim: int?)", function(x, repeats, dim)
  if dim then return call(C.dlr_repeat_interleave, x, repeats, dim) end
  return call(C.dlr_repeat_interleave, native.pointer(call(C.dlr_flatten, x, 0, -1)), repeats, 0)
end)

--- Binds C functions whose arguments are those of the signature.
---@param names string
---@param parameters string those after the input
---@param writes? boolean whether there is a form in place too
local function bind(names, parameters, writes)
  for name in names:gmatch("%S+") do
    local plain, in_place = C["dlr_" .. name], writes and C["dlr_" .. name .. "_"]
    define.both(("%s(input: tensor, %s)"):format(name, parameters), function(...) return call(plain, ...) end)
    if writes then
      define.in_place(("%s_(input: tensor, %s)"):format(name, parameters), function(...) native.run(in_place, ...) end)
    end
  end
end

--- dl.tril, dl.triu: The lower or upper triangle of the last two dimensions, with zeros elsewhere. A positive
--- `diagonal` is above the main one.
bind("tril triu", "diagonal: int = 0")

-- Indexing

--- dl.index_select: The slices along `dim` that a vector of indices lists, as Python's x[rows] gives.
--- dl.gather: Picks along `dim`: for dimension 1, y[i][j] = input[i][index[i][j]].
--- dl.take: The elements at row-major positions, in the shape of `index`.
--- dl.scatter: A copy in which, for dimension 1, y[i][index[i][j]] = src[i][j]. Of repeated indices the last wins.
--- dl.scatter_add: As dl.scatter, but adds. Repeated indices are summed in their order.
--- dl.index_copy: A copy in which slice index[k] along `dim` is slice k of `source`.
--- dl.index_fill: A copy in which the listed slices along `dim` hold `value`.
--- dl.masked_select: A vector of the elements where `mask` holds, as Python's x[mask] gives. It reads the mask, so in a
--- step it runs what is pending.
--- dl.masked_fill: A copy that has `value` where `mask` holds.
--- dl.masked_scatter: A copy that has the leading elements of `source`, in order, where `mask` holds.
bind("index_select gather", "dim: int, index: tensor")
bind("take", "index: tensor")
bind("scatter scatter_add", "dim: int, index: tensor, src: value", true)
bind("index_copy", "dim: int, index: tensor, source: tensor", true)
bind("index_fill", "dim: int, index: tensor, value: value", true)
bind("masked_select", "mask: tensor")
bind("masked_fill", "mask: tensor, value: value", true)
bind("masked_scatter", "mask: tensor, source: tensor", true)

---@param add function
---@param invoke function native.call or native.run
---@return function
local function scaling_source(add, invoke)
  return function(x, dim, index, source, alpha)
    if alpha == 1 then return invoke(add, x, dim, index, source) end
    return invoke(add, x, dim, index, native.pointer(call(C.dlr_mul, source, native.number(alpha))))
  end
end

local INDEX_ADD = "(input: tensor, dim: int, index: tensor, source: tensor, alpha: number = 1)"
--- dl.index_add: A copy in which alpha times slice k of `source` is added to slice index[k] along `dim`.
define.both("index_add" .. INDEX_ADD, scaling_source(C.dlr_index_add, call))
define.in_place("index_add_" .. INDEX_ADD, scaling_source(C.dlr_index_add_, native.run))

--- The coordinates of the elements that are not 0, as int64 [count, ndim]; with `as_tuple`, a Lua list of its columns.
define.both("nonzero(input: tensor, as_tuple: bool = false)", function(x, as_tuple)
  if not as_tuple then return call(C.dlr_nonzero, x) end
  return call(C.dlr_nonzero, C.dlr_ndim(x) == 0 and native.pointer(call(C.dlr_unsqueeze, x, 0)) or x):unbind(1)
end)

-- Order. Sorting is always stable and topk always sorted, which satisfies either value of those options.

local SORT = "(input: tensor, dim: int = -1, descending: bool = false, stable: bool?)"
local TOPK = "(input: tensor, k: int, dim: int = -1, largest: bool = true, sorted: bool?)"

--- dl.sort: Two results: the values in order along `dim`, and their indices. It is always stable, and NaN is largest.
define.both("sort" .. SORT, function(x, dim, descending)
  return call_pair(C.dlr_sort, x, dim, descending, native.FURTHER)
end)

--- dl.argsort: The int64 indices that put the values in order along `dim`. It is always stable.
define.both("argsort" .. SORT, function(x, dim, descending)
  return call(C.dlr_argsort, x, dim, descending)
end)

--- dl.topk: Two results: the `k` largest or smallest values along `dim`, always in order, and their indices.
define.both("topk" .. TOPK, function(x, k, dim, largest)
  return call_pair(C.dlr_topk, x, k, dim, largest, native.FURTHER)
end)

--- The middle value, or the lower of two; NaN if there is one. With `dim`, the indices are a second result.
define.both("median(input: tensor, dim: int?, keepdim: bool = false)", function(x, dim, keepdim)
  if not dim then return call(C.dlr_median_all, x) end
  return call_pair(C.dlr_median, x, dim, keepdim, native.FURTHER)
end)

--- Running sums along `dim`. Integers give int64.
define.both("cumsum(input: tensor, dim: int, dtype: dtype?)", function(x, dim, dtype)
  if not dtype then return call(C.dlr_cumsum, x, dim) end
  local sums = call(C.dlr_cumsum, native.pointer(call(C.dlr_cast, x, dtype)), dim)
  return call(C.dlr_cast, native.pointer(sums), dtype)
end)
