-- MNIST and the sets in its layout: an IDX file of images and one of labels, for training and for testing.
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local labelled = require("dl.datasets.labelled")
local public = require("dl.datasets.public")

local mnist = {}

local MOST_CLASSES = 2 ^ 16
local GARMENTS = { "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
  "Ankle boot" }

--- Looks where torchvision keeps a file too, and under the names that unpacking tools give it.
---@param name string of the set
---@param root string
---@param file string such as "train-images-idx3-ubyte.gz"
---@return string?
local function locate(name, root, file)
  local paths, plain = {}, file:gsub("%.gz$", "")
  for _, folder in ipairs({ root, ("%s/%s/raw"):format(root, name) }) do
    for _, spelling in ipairs({ plain, file, (plain:gsub("%-idx", ".idx")) }) do
      paths[#paths + 1] = folder .. "/" .. spelling
    end
  end
  return labelled.first_file(paths)
end

---@param name string
---@param image_path string
---@param label_path string
---@param count integer of the classes
---@return dl.Tensor images, dl.Tensor labels
local function read(name, image_path, label_path, count)
  local images, labels = dl.io.load_idx(image_path, { device = "cpu" }), dl.io.load_idx(label_path, { device = "cpu" })
  check.that(images:dim() == 3 and images:numel() > 0, name, image_path, "[images, height, width]", images)
  check.that(images:dtype() == "uint8", name, "the type of " .. image_path, "uint8", images:dtype())
  check.that(labels:dim() == 1 and labels:dtype():find("int"), name, label_path, "a row of whole labels", labels)
  if images:size(0) ~= labels:size(0) then
    errors.raise("%s: %s has %d images, but %s has %d labels", name, image_path, images:size(0), label_path,
      labels:size(0))
  end
  labels = labels:long()
  labelled.check_range(name, labels, count, label_path,
    "for a set with more classes, pass --num_classes (in Lua, num_classes)")
  return images:unsqueeze(1), labels
end

---@param name string
---@param root string
---@param options any
---@param names string[]? of ten classes
---@return dl.datasets.Samples
local function open(name, root, options, names)
  options = labelled.options(name, root, options, { num_classes = "number" })
  local count = check.whole(name, "num_classes", options.num_classes or 10, 1)
  check.that(count <= MOST_CLASSES, name, "num_classes", ("at most %d"):format(MOST_CLASSES), count)
  if dl.io.kind(root) == "file" then
    errors.raise("%s: %s is a file; name the folder of the four IDX files", name, root)
  end
  local function find(file) return locate(name, root, file) end
  if options.download then public.fetch(name, root, find) end
  local paths = {}
  for index, part in ipairs({ "-images-idx3-ubyte.gz", "-labels-idx1-ubyte.gz" }) do
    local file = (options.train == false and "t10k" or "train") .. part
    paths[index] = find(file) or public.raise_missing(name, root, file, find)
  end
  local images, labels = dl.scope(read, name, paths[1], paths[2], count)
  local classes = names and count == #names and { unpack(names) } or labelled.numbered(count)
  return labelled.dataset(name, images, labels, classes, options.transform)
end

--- Handwritten digits, in batches of uint8 [n, 1, 28, 28] and int64 [n].
---@param root string
---@param options? dl.datasets.Options|{ num_classes?: integer }
---@return dl.datasets.Samples
function mnist.MNIST(root, options) return open("MNIST", root, options) end

--- Pictures of 10 kinds of clothing, in the shapes and files of MNIST.
---@param root string
---@param options? dl.datasets.Options|{ num_classes?: integer }
---@return dl.datasets.Samples
function mnist.FashionMNIST(root, options) return open("FashionMNIST", root, options, GARMENTS) end

return mnist
