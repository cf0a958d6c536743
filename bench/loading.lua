-- Prints the seconds that loading takes in an epoch of ResNet-20 on 50,000 images, and the seconds of its steps.
-- The batches are those of scripts/cifar_large_batch.lua: shuffled, cropped, flipped and normalised.
local cifar = require("workloads.cifar")
local dl = require("dl")

local IMAGES, STEPS = 50000, 7

local task = require("task")("resnet20")
local flags = { batch_size = task.batch, epochs = 1, seed = 1, partition_data = "random" }
local labels = dl.randint(0, 10, { IMAGES })
local pixels = dl.randint(0, 256, { IMAGES, 3, 32, 32 }, { dtype = "uint8" })
local images = { labels = labels, train = dl.datasets.TensorDataset({ pixels, labels },
  { transform = cifar.transform(true) }) }
local source, epoch_steps = cifar.deal(images, flags, dl.world)

local start = dl.time()
local next_batch = source:batches(task.batch, { epoch = 1 })
local shuffling = dl.time() - start

-- Each batch is made after a step, and so with cold caches, as in training.
local input, target
task.next_batch = function() return input, target end
local train, loads, steps = task:training(), {}, {}
for index = 1, STEPS do
  start = dl.time()
  input, target = next_batch()
  loads[index] = dl.time() - start
  train()
  steps[index] = dl.time() - start - loads[index]
end
table.sort(loads)
table.sort(steps)
local middle = math.ceil(STEPS / 2)
print(shuffling + epoch_steps * loads[middle], epoch_steps * steps[middle])
