-- The smoke test of an installation: a small convolutional network on MNIST, on any number of ranks.
-- See docs/datasets.md.
local dl = require("dl")

local flags = dl.flags.parse({
  description = "Trains a small convolutional network on MNIST, or on a set in its layout.",
  standard = { out = "runs/mnist", epochs = 2 },
  plain_errors = true,
  { "data", aliases = { "data_dir" }, help = "The folder of the four IDX files. Without it, images are generated." },
  { "dataset", choices = { "mnist", "fashion_mnist" }, default = "mnist", help = "Which set --download fetches." },
  { "download", "bool", help = "Fetch the files that --data lacks; without --data, to data/DATASET." },
  { "num_classes", "int", default = 10, min = 2, max = 256, help = "Labels run from 0 to one less than this." },
  { "batch_size", "int", default = 128, min = 1, help = "Images in a step, on each rank." },
  { "lr", "number", above = 0, help = "Adadelta's learning rate; by default 1 for each rank." },
})
dl.printf("Computing on %s", dl.train.describe_hardware())
local make_model, source = dl.train.model_maker(flags.model or "mnist_convnet", { "mnist_convnet" })
flags.model, flags.model_hash, flags.lr = source.name, source.hash, flags.lr or dl.world.size
if flags.download and not flags.data then flags.data = "data/" .. flags.dataset end

-- Data
local transform = dl.transforms.ToTensor()

--- Each class is a pattern of bright squares under noise. Returns the data, and their hash.
---@param count integer
---@param seed integer
---@return dl.datasets.Samples, string
local function generate(count, seed)
  dl.manual_seed(0)
  local patterns = dl.randint(0, 2, { flags.num_classes, 1, 7, 1, 7, 1 }, { device = "cpu" }) * 155
  dl.manual_seed(seed)
  local labels = dl.randint(0, flags.num_classes, { count }, { device = "cpu" })
  local noise = dl.randint(0, 100, { count, 1, 7, 4, 7, 4 }, { device = "cpu" })
  local images = (patterns:index_select(0, labels) + noise):reshape({ count, 1, 28, 28 }):to("uint8")
  return dl.datasets.TensorDataset({ images, labels }, { transform = transform }), dl.io.hash(images)
end

---@param train boolean
---@return dl.datasets.Samples, string
local function read(train)
  local open = flags.dataset == "mnist" and dl.datasets.MNIST or dl.datasets.FashionMNIST
  local data = open(flags.data, { train = train, transform = transform, download = flags.download,
    num_classes = flags.num_classes })
  if not source.hash and (data.data:size(2) ~= 28 or data.data:size(3) ~= 28) then
    dl.flags.fail("the images in %s are %d by %d; give a --model for other sizes than 28 by 28", flags.data,
      data.data:size(2), data.data:size(3))
  end
  return data, dl.io.hash(data.targets, dl.io.hash(data.data))
end

local all, hash, test, test_hash
if flags.data then
  all, hash = read(true)
  test, test_hash = read(false)
else
  dl.printf("No --data given: using generated images")
  all, hash = generate(1200, 1)
  test, test_hash = generate(200, 2)
end
local held_out = math.ceil(all:size() / 12)
local train = all:subset(dl.arange(all:size() - held_out))
local validation = all:subset(dl.arange(all:size() - held_out, all:size()))

-- Model
dl.manual_seed(flags.seed)
local model = make_model(flags.num_classes)
dl.printf("%s with %d parameters; images: %d train, %d validation, %d test", source.name, model:num_parameters(),
  train:size(), validation:size(), test:size())

---@param images dl.Tensor
---@param labels dl.Tensor
---@return dl.Tensor loss, dl.Tensor accuracy
local function loss(images, labels)
  local logits = model(images)
  return dl.cross_entropy(logits, labels), logits:argmax({ dim = 1 }):eq(labels):float():mean()
end

-- Train, then test
local run = dl.train.open_run({ settings = flags, data_hash = dl.io.hash(test_hash, hash), free = { "download" } })
local results = run:finished()
if not results then
  local fit = dl.train.fit({
    model = model,
    loss = loss,
    metrics = { "accuracy" },
    optimizer = dl.optim.Adadelta(model, { lr = flags.lr, rho = 0.95, eps = 1e-7 }),
    train = train,
    validation = validation,
    batch_size = flags.batch_size,
    epochs = flags.epochs,
    run = run,
  })
  run:save_model(model, { model = source.name, model_hash = source.hash, num_classes = flags.num_classes,
    input_shape = flags.data and { 1, all.data:size(2), all.data:size(3) } or { 1, 28, 28 },
    scaling = { divisor = 255 } })
  local means = dl.train.evaluate(test, { model = model, loss = loss, metrics = { "accuracy" },
    batch_size = flags.batch_size })
  results = run:finish({ test_loss = means.loss, test_accuracy = means.accuracy, validation_loss = fit.validation_loss,
    best_epoch = fit.best_epoch })
end
dl.printf("Test loss %.4f, accuracy %.2f%%", results.test_loss, 100 * results.test_accuracy)
dl.printf("Results are in %s", run.path)
