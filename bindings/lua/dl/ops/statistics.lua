--- Quantiles and distinct values, both by sorting.
local define = require("dl.define")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local native = require("dl.native")

-- From a fractional rank to the ranks below and above it, between which to interpolate.
local RANKS = {
  linear = function(rank) return rank:floor(), rank:ceil() end,
  midpoint = function(rank) return rank:floor(), rank:ceil() end,
  lower = function(rank) return rank:floor() end,
  higher = function(rank) return rank:ceil() end,
  nearest = function(rank) return rank:round() end,
}

--- The values below which the fractions `q` of the elements lie. `q` is a number, or a list or vector, which adds a
--- first dimension to the result.
define.both('quantile(input: any, q: any, dim: int?, keepdim: bool = false, interpolation: string = "linear")',
  function(x, q, dim, keepdim, interpolation)
    native.pointer(x, "quantile")
    if x:dtype() ~= "float32" and x:dtype() ~= "float64" or x:numel() == 0 then
      errors.raise("quantile: expected at least one float32 or float64 value, got %d of %s", x:numel(), x:dtype())
    elseif not RANKS[interpolation] then
      errors.raise("quantile: expected interpolation linear, lower, higher, nearest or midpoint, got %q", interpolation)
    end
    q = dl.is_tensor(q) and q:to(x:dtype()) or dl.tensor(q, { dtype = x:dtype(), device = x:device() })
    if q:dim() > 1 or not q:ge(0):logical_and(q:le(1)):all():item() then
      errors.raise("quantile: expected q to be a number or a vector, from 0 to 1")
    end
    local shape = x:sum({ dim = dim, keepdim = keepdim }):shape()
    if q:dim() == 1 then table.insert(shape, 1, q:size(0)) end

    local sorted = (dim and x:dim() > 0 and x:movedim(dim, -1) or x:flatten()):sort(-1)
    local last = sorted:size(-1) - 1
    local rank = dl.where(sorted:narrow(-1, last, 1):isnan(), last, q:flatten() * last) -- NaN sorts last
    local function at(ranks) return sorted:gather(-1, ranks:long():clamp_max(last)) end
    local below, above = RANKS[interpolation](rank:detach())
    local values = at(below)
    if above then values = values:lerp(at(above), interpolation == "linear" and rank - below or 0.5) end
    return values:movedim(-1, 0):contiguous():view(shape)
  end)

--- The distinct values in rising order, or with `dim` the distinct slices. Further results, if asked for, are the
--- place of each element among them, and their counts.
define.both("unique(input: any, sorted: bool = true, return_inverse: bool = false, return_counts: bool = false, "
  .. "dim: int?)", function(x, _, return_inverse, return_counts, dim)
  native.pointer(x, "unique")
  local slices = dim and x:detach():movedim(dim, 0) or x:detach():flatten()
  local count, options = slices:size(0), { dtype = "int64", device = x:device() }
  local rows = slices:dim() > 1 and slices:flatten(1) or slices:unsqueeze(1)
  local order = dl.arange(count, options)
  for column = count > 0 and rows:size(1) - 1 or -1, 0, -1 do -- stable sorts, from the last column to the first
    order = dl.scope(function() return order:take(rows:select(1, column):take(order):argsort()) end)
  end
  rows = rows:index_select(0, order)
  local is_new = dl.ones({ count }, options)
  is_new:slice(0, 1):copy_(rows:slice(0, 1):ne(rows:slice(0, 0, -1)):any(1))
  local firsts = is_new:nonzero():flatten()

  local values = slices:index_select(0, order:take(firsts))
  local results = { dim and values:movedim(0, dim) or values }
  if return_inverse then
    local inverse = order:scatter(0, order, is_new:cumsum(0) - 1)
    results[2] = dim and inverse or inverse:view(x:shape())
  end
  if return_counts then
    results[#results + 1] = dl.pad(firsts, { 0, 1 }, "constant", count):slice(0, 1) - firsts
  end
  return results[1], results[2], results[3]
end)
