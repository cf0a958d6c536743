-- CIFAR-10 and CIFAR-100 in their binary version. A record is its label bytes, then the red, green and blue planes.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local labelled = require("dl.datasets.labelled")
local native = require("dl.native")
local public = require("dl.datasets.public")

local C = native.io()
local cifar = {}

local PIXELS, MOST_NAME_BYTES = 3 * 32 * 32, 2 ^ 16

---@class dl.datasets.CifarLayout
---@field name string
---@field stem string of the archives' names
---@field folder string in the archive
---@field train string[]
---@field test string[]
---@field labels { count: integer, names: string }[] for each label byte: its classes, and the file that names them

---@type dl.datasets.CifarLayout
local TEN = { name = "CIFAR10", stem = "cifar-10", folder = "cifar-10-batches-bin", test = { "test_batch.bin" },
  train = { "data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin" },
  labels = { { count = 10, names = "batches.meta.txt" } } }
---@type dl.datasets.CifarLayout
local HUNDRED = { name = "CIFAR100", stem = "cifar-100", folder = "cifar-100-binary", train = { "train.bin" },
  test = { "test.bin" },
  labels = { { count = 20, names = "coarse_label_names.txt" }, { count = 100, names = "fine_label_names.txt" } } }

--- The folder that holds the file `first`, or else the archive.
---@param layout dl.datasets.CifarLayout
---@param root string
---@param first string
---@return string?
local function locate(layout, root, first)
  local stem = ("%s/%s-binary"):format(root, layout.stem)
  for _, folder in ipairs({ root, root .. "/" .. layout.folder, stem .. "/" .. layout.folder }) do
    if dl.io.kind(folder .. "/" .. first) then return folder end
  end
  return labelled.first_file({ root, stem .. ".tar.gz", stem .. ".tar" })
end

--- The bytes of the named files joined, and the size of each, or -1 if it is not there.
---@param place string a folder or an archive
---@param names string[]
---@return dl.Tensor, integer[]
local function read_files(place, names)
  local sizes, parts = {}, {}
  if dl.io.kind(place) == "file" then
    local counts = ffi.new("int64_t[?]", #names)
    local bytes = native.call(C.dlr_load_members, place, ffi.new("const char *[?]", #names, names), #names, counts)
    for index = 1, #names do sizes[index] = tonumber(counts[index - 1]) end
    return bytes, sizes
  end
  for index, name in ipairs(names) do
    local part = dl.io.kind(place .. "/" .. name) and native.call(C.dlr_load_bytes, place .. "/" .. name)
    parts[#parts + 1], sizes[index] = part, part and part:numel() or -1
  end
  return dl.cat(parts), sizes
end

---@param op string
---@param bytes dl.Tensor of a file with a name on each line
---@param count integer
---@param path string
---@return string[]
local function class_names(op, bytes, count, path)
  local size, names = math.min(bytes:numel(), MOST_NAME_BYTES), {}
  local text = ffi.new("char[?]", size + 1)
  native.run(native.C.dlr_read, native.pointer(bytes:narrow(0, 0, size)), C.DLR_UINT8, text, size)
  if ffi.string(text, size):find("\0", 1, true) then
    errors.raise("%s: %s is not UTF-8 text; save it as that", op, path)
  end
  for line in ffi.string(text, size):gsub("^\239\187\191", ""):gmatch("[^\r\n]+") do
    names[#names + 1] = line:match("%S.*%S") or line:match("%S")
  end
  if #names ~= count then
    errors.raise("%s: %s must name %d classes, one a line, but has %d", op, path, count, #names)
  end
  return names
end

---@param layout dl.datasets.CifarLayout
---@param place string
---@param files string[]
---@param label integer which of a record's labels to take, from 1
---@return dl.Tensor images, dl.Tensor labels, string[] classes
local function read(layout, place, files, label)
  local op, record, kind = layout.name, #layout.labels + PIXELS, layout.labels[label]
  local names = { unpack(files) }
  names[#names + 1] = kind.names
  local bytes, sizes = read_files(place, names)
  local start = 0
  for index, name in ipairs(files) do
    local size, path = sizes[index], place .. "/" .. name
    if size < 0 then
      errors.raise("%s: %s has no %s; it needs the binary version, %s-binary.tar.gz", op, place, name, layout.stem)
    elseif size == 0 or size % record ~= 0 then
      errors.raise("%s: %s is cut off or damaged: its %d bytes are not one or more records of %d", op, path, size,
        record)
    end
    local labels = bytes:narrow(0, start, size):view({ -1, record }):select(1, label - 1):long()
    labelled.check_range(op, labels, kind.count, path, "the file is damaged, or of another dataset")
    start = start + size
  end
  local records = bytes:narrow(0, 0, start):view({ -1, record })
  local classes = sizes[#names] < 0 and labelled.numbered(kind.count)
    or class_names(op, bytes:narrow(0, start, sizes[#names]), kind.count, place .. "/" .. kind.names)
  return records:narrow(1, #layout.labels, PIXELS):view({ -1, 3, 32, 32 }), records:select(1, label - 1):long(), classes
end

---@param layout dl.datasets.CifarLayout
---@param root string
---@param options dl.datasets.Options
---@param label integer
---@return dl.datasets.Samples
local function open(layout, root, options, label)
  local files = options.train == false and layout.test or layout.train
  local function find() return locate(layout, root, files[1]) end
  if options.download then public.fetch(layout.name, root, find) end
  local stem = root .. "/" .. layout.stem
  local pickled = dl.io.kind(stem .. "-python.tar.gz") or dl.io.kind(stem .. "-python")
    or dl.io.kind(stem .. "-batches-py")
  local place = find()
    or public.raise_missing(layout.name, root, pickled and "binary version, only the Python one" or files[1], find)
  local images, labels, classes = dl.scope(read, layout, place, files, label)
  return labelled.dataset(layout.name, images, labels, classes, options.transform)
end

--- 32×32 photographs of 10 classes, in batches of uint8 [n, 3, 32, 32] and int64 [n].
---@param root string the archive, its unpacked folder, or the folder that holds either
---@param options? dl.datasets.Options
---@return dl.datasets.Samples
function cifar.CIFAR10(root, options) return open(TEN, root, labelled.options("CIFAR10", root, options, {}), 1) end

--- As CIFAR10, with 100 classes, or 20 with `labels = "coarse"`.
---@param root string
---@param options? dl.datasets.Options|{ labels?: "fine"|"coarse" }
---@return dl.datasets.Samples
function cifar.CIFAR100(root, options)
  local given = labelled.options("CIFAR100", root, options, { labels = "string" })
  local coarse = check.choice("CIFAR100", "labels", given.labels or "fine", { "fine", "coarse" }) == "coarse"
  return open(HUNDRED, root, given, coarse and 1 or 2)
end

return cifar
