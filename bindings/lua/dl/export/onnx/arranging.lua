--- New tensors, views, joining and indexing in ONNX.
local linear = require("dl.export.linear")
local native = require("dl.native")
local shapes = require("dl.export.onnx.shapes")

local C, axis_of, raised = native.C, shapes.axis, shapes.raised

local writers = {}

local END = 2 ^ 62

-- New tensors

function writers.full(g, y, _, _, value) return g.Expand(value, y.shape) end
function writers.full_like(g, _, x, _, value) return g.Expand(value, g.Shape(x())) end
function writers.fill(g, y, x, value) return writers.full_like(g, y, x, nil, value) end
function writers.copy(g, y, x, source) return g.Expand(source(y.dtype), g.Shape(x())) end

function writers.arange(g, y, _, start, _, step)
  g.dtype = "float64"
  return g:cast(g.Add(g.Mul(g:cast(g:range(y.shape[1]), "int64", "float64"), step), start), "float64", y.dtype)
end

function writers.linspace(g, y, dtype, start, stop, count)
  return writers.arange(g, y, dtype, start, stop, (stop - start) * (1 / math.max(1, g:fixed(count) - 1)))
end

function writers.eye(g, y)
  return g:cast(g.Equal(g.Unsqueeze(g:range(y.shape[1]), { 1 }), g:range(y.shape[2])), "bool", y.dtype)
end

-- Views and copies

for _, name in ipairs({ "detach", "clone", "contiguous", "cast" }) do
  writers[name] = function(_, y, x) return x(y.dtype) end
end

for _, name in ipairs({ "reshape", "view_as_shape", "flatten", "squeeze", "unsqueeze" }) do
  writers[name] = function(g, y, x) return g:reshape(x(), y.shape) end
end

function writers.expand(g, y, x) return g.Expand(x(), y.shape) end

function writers.slice(g, _, x, dim, start, stop, step) return g.Slice(x(), { start }, { stop }, { dim }, { step }) end

function writers.narrow(g, y, x, dim, start, length)
  if linear.at(start, 5) < 0 then start = start + x.shape[axis_of(x, dim) + 1] end
  return writers.slice(g, y, x, dim, start, start + length, 1)
end

function writers.select(g, _, x, dim, index) return g.Gather(x(), g:scalar(index, "int64"), { axis = dim }) end

function writers.permute(g, _, x, dims)
  local order = {}
  for place, dim in ipairs(dims or {}) do order[place] = axis_of(x, dim) end
  return #order < 2 and x() or g.Transpose(x(), { perm = order })
end

function writers.transpose(g, y, x, first, second)
  local order, a, b = shapes.span(0, #x.shape), axis_of(x, first) + 1, axis_of(x, second) + 1
  order[a], order[b] = order[b], order[a]
  return writers.permute(g, y, x, order)
end

function writers.unfold(g, y, x, dim, size, step)
  if #x.shape == 0 then return g.Expand(x(), y.shape) end
  local axis, order = axis_of(x, dim), shapes.span(0, #y.shape)
  local places = g.Add(g.Unsqueeze(g:range(y.shape[axis + 1], g:fixed(step)), { 1 }), g:range(size))
  table.insert(order, table.remove(order, axis + 2))
  return g.Transpose(g.Gather(x(), places, { axis = axis }), { perm = order })
end

-- Joining and rearranging

---@param g dl.export.Builder
---@param names any[]
---@param axis integer
---@return string
local function concatenate(g, names, axis)
  while #names > 1000 do -- Lua's calls take only so many arguments
    local last = {}
    for place = 1000, 1, -1 do last[place] = table.remove(names) end
    names[#names + 1] = concatenate(g, last, axis)
  end
  names[#names + 1] = { axis = axis }
  return g.Concat(unpack(names))
end

function writers.cat(g, y, tensors, dim)
  local names = {}
  for _, x in ipairs(tensors) do
    if #x.shape == #y.shape then names[#names + 1] = x(y.dtype) end
  end
  return concatenate(g, names, dim)
end

function writers.stack(g, y, tensors, dim)
  local names = {}
  for index, x in ipairs(tensors) do names[index] = g.Unsqueeze(x(y.dtype), { dim }) end
  return concatenate(g, names, dim)
end

local PAD_MODES = { [C.DLR_PAD_CONSTANT] = "constant", [C.DLR_PAD_REFLECT] = "reflect", [C.DLR_PAD_REPLICATE] = "edge" }

function writers.pad(g, _, x, amounts, mode, value)
  local rank, name = #x.shape, x()
  local pads = shapes.filled(2 * rank, 0)
  for pair = 1, #(amounts or {}) / 2 do
    local axis, before, after = rank - pair, amounts[2 * pair - 1], amounts[2 * pair]
    pads[axis + 1], pads[rank + axis + 1] = before, after
    if mode ~= C.DLR_PAD_CONSTANT and math.min(g:fixed(before), g:fixed(after)) < 0 then g:refuse("that crops") end
    if mode == C.DLR_PAD_CIRCULAR then
      local tail = g.Slice(name, { x.shape[axis + 1] - before }, { END }, { axis })
      name = g.Concat(tail, name, g.Slice(name, { 0 }, { after }, { axis }), { axis = axis })
    end
  end
  if mode == C.DLR_PAD_CIRCULAR or rank == 0 then return name end
  return g.Pad(name, pads, mode == C.DLR_PAD_CONSTANT and value, { mode = PAD_MODES[mode] })
end

function writers.flip(g, _, x, dims)
  if #x.shape == 0 or not dims or #dims == 0 then return x() end
  return g.Slice(x(), shapes.filled(#dims, -1), shapes.filled(#dims, -END), dims, shapes.filled(#dims, -1))
end

function writers.roll(g, y, x, shifts, dims)
  local name = dims and raised(g, x) or g.Reshape(x(), { -1 })
  g.dtype = "int64"
  for index, shift in ipairs(shifts) do
    local axis = dims and axis_of(x, dims[index]) or 0
    local cut = g.Mod(-shift, g.Max(g.Shape(name, { start = axis, ["end"] = axis + 1 }), 1))
    name = g.Concat(g.Slice(name, cut, { END }, { axis }), g.Slice(name, { 0 }, cut, { axis }), { axis = axis })
  end
  return g:reshape(name, y.shape)
end

writers["repeat"] = function(g, y, x, repeats)
  if #y.shape == 0 then return x() end
  return g.Tile(#y.shape > #x.shape and g.Unsqueeze(x(), shapes.span(0, #y.shape - #x.shape)) or x(), repeats)
end

function writers.repeat_interleave(g, y, x, repeats, dim)
  local axis = axis_of(x, dim) + 1
  local counts = shapes.filled(#x.shape + 1, 1, axis, repeats.number or g:refuse("with a tensor of counts"))
  return g:reshape(g.Tile(g.Unsqueeze(x(), { axis }), counts), y.shape)
end

for name, upper in pairs({ tril = 0, triu = 1 }) do
  writers[name] = function(g, y, x, diagonal)
    local dtype = shapes.working(y.dtype)
    return g:cast(g.Trilu(x(dtype), g:scalar(diagonal, "int64"), { upper = upper }), dtype, y.dtype)
  end
end

-- Indexing

function writers.index_select(g, y, x, dim, index)
  return g:reshape(g.Gather(raised(g, x), raised(g, index, "int64"), { axis = dim }), y.shape)
end

function writers.gather(g, y, x, dim, index)
  return g:reshape(g.GatherElements(raised(g, x), raised(g, index, "int64"), { axis = dim }), y.shape)
end

function writers.take(g, _, x, index) return g.Gather(g.Reshape(x(), { -1 }), index("int64")) end
function writers.embedding(g, _, indices, weight) return g.Gather(weight(), indices("int64")) end

function writers.one_hot(g, y, labels)
  return g:cast(g.Equal(g.Unsqueeze(labels("int64"), { -1 }), g:range(y.shape[#y.shape])), "bool", "int64")
end

---@param g dl.export.Builder
---@param x dl.export.Operand
---@param dim integer
---@param places string
---@param source dl.export.Operand
---@param reduction string
---@return string
local function scatter(g, x, dim, places, source, reduction)
  local shape, rank = g.Shape(places), #source.shape
  local values = rank == 0 and g.Expand(source(x.dtype), shape) or g.Slice(source(), shapes.filled(rank, 0), shape)
  return g:reshape(g.ScatterElements(raised(g, x), places, values, { axis = dim, reduction = reduction }), x.shape)
end

for name, reduction in pairs({ scatter = "none", scatter_add = "add" }) do
  writers[name] = function(g, _, x, dim, index, source)
    return scatter(g, x, dim, raised(g, index, "int64"), source, reduction)
  end
end

for name, reduction in pairs({ index_copy = "none", index_fill = "none", index_add = "add" }) do
  writers[name] = function(g, _, x, dim, index, source)
    local axis, shape = axis_of(x, dim), { unpack(x.shape) }
    shape[axis + 1] = 1
    local places = g.Expand(g.Reshape(index("int64"), shapes.filled(#shape, 1, axis, -1)), shape)
    return scatter(g, x, dim, places, source, reduction)
  end
end

return writers
