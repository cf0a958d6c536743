--- What a Summary.Value holds beside its tag, for each kind of data. The numbers are the fields of TensorBoard's
--- summary.proto and tensor.proto.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local protobuf = require("dl.io.protobuf")

local double, integer, message = protobuf.double, protobuf.integer, protobuf.text

-- From io/image.h.
ffi.cdef("dlr_tensor *dlr_encode_png(dlr_context *ctx, dlr_tensor *pixels);")

local summaries = {}

local MAX_BINS = 10000

---@param op string
---@param value any
---@return string
function summaries.scalar(op, value)
  if dl.is_tensor(value) and value:numel() == 1 then value = value:detach():to("float64"):item() end
  return protobuf.float(2, check.that(type(value) == "number", op, "the value", "a number or a tensor of one", value))
end

---@param text any
---@return string
function summaries.text(text)
  local STRING_TYPE = 7
  check.that(type(text) == "string", "add_text", "the text", "a string", text)
  local shape, plugin = message(2, message(2, integer(1, 1))), message(1, "text")
  return message(8, integer(1, STRING_TYPE) .. shape .. message(8, text)) .. message(9, message(1, plugin))
end

--- Of the finite values, in bins of equal width.
---@param values any a tensor or a list
---@param bins any
---@return string
function summaries.histogram(values, bins)
  if type(values) == "table" then values = dl.tensor(values, { dtype = "float64", device = "cpu" }) end
  check.that(dl.is_tensor(values), "add_histogram", "the values", "a tensor or a list", values)
  check.that(check.whole("add_histogram", "bins", bins, 1) <= MAX_BINS, "add_histogram", "bins", "at most " .. MAX_BINS,
    bins)
  local size = values:numel()
  local numbers = ffi.new("double[?]", size) ---@type any
  native.run(native.C.dlr_read_numbers, native.pointer(values), numbers, size)
  local low, high, count, sum, squares = math.huge, -math.huge, 0, 0, 0
  for index = 0, size - 1 do
    local value = numbers[index]
    if value - value == 0 then
      low, high = math.min(low, value), math.max(high, value)
      count, sum, squares = count + 1, sum + value, squares + value * value
    end
  end
  if count == 0 then errors.raise("add_histogram: there are no finite values") end
  local width = high / bins - low / bins
  if width == 0 or width == math.huge then bins, width = 1, math.huge end
  local limits, counts = {}, {}
  for bin = 1, bins do limits[bin], counts[bin] = bin == bins and high or low + bin * width, 0 end
  for index = 0, size - 1 do
    local value = numbers[index]
    if value - value == 0 then
      local bin = math.max(1, math.min(bins, math.floor(value / width - low / width) + 1))
      counts[bin] = counts[bin] + 1
    end
  end
  return message(5, double(1, low) .. double(2, high) .. double(3, count) .. double(4, sum) .. double(5, squares)
    .. protobuf.each(double, 6, limits) .. protobuf.each(double, 7, counts))
end

--- uint8 runs to 255, and other types to 1.
---@param image any
---@param layout any
---@return string
function summaries.image(image, layout)
  check.choice("add_image", "dataformats", layout, { "CHW", "HWC", "HW" })
  local fits = dl.is_tensor(image) and image:dim() == #layout and image:numel() > 0
  local channels = fits and (layout == "HW" and 1 or image:size(layout == "CHW" and 0 or 2))
  check.that(channels == 1 or channels == 3 or channels == 4, "add_image", "the image",
    ("a tensor in the order %s, with 1, 3 or 4 channels"):format(layout), image)
  local pixels = image:detach():to("cpu")
  if layout ~= "HWC" then pixels = layout == "HW" and pixels:unsqueeze(2) or pixels:permute({ 1, 2, 0 }) end
  if pixels:dtype() ~= "uint8" then pixels = (pixels:to("float32") * 255):clamp(0, 255):to("uint8") end
  local png = native.call(native.io().dlr_encode_png, native.pointer(pixels))
  return message(4, integer(1, pixels:size(0)) .. integer(2, pixels:size(1)) .. integer(3, channels --[[@as integer]])
    .. message(4, ffi.string(native.C.dlr_borrow_data(native.ctx, native.pointer(png)), png:numel())))
end

return summaries
