-- A ResNet on CIFAR with large batches or local SGD, on any number of ranks. See docs/large-batch.md.
local dl = require("dl")
local cifar = require("workloads.cifar")

local flags, given = dl.flags.parse(cifar.FLAGS)
local block = cifar.place_ranks(flags, given)
cifar.settle_flags(flags, given)
dl.printf("Computing on %s", dl.train.describe_hardware())
local make_model, source = dl.train.model_maker(flags.model, cifar.MODELS)
flags.model, flags.model_hash, flags.workers = source.name, source.hash, dl.world.size
local images = cifar.read(flags)

--- Its rate is 1, which the schedule multiplies.
---@param model dl.nn.Module
---@return dl.optim.Optimizer
local function make_optimizer(model)
  local decayed, others = {}, {}
  for name, parameter in model:named_parameters() do
    table.insert(name:find("bn") and others or decayed, parameter)
  end
  local groups = { { params = decayed, weight_decay = flags.weight_decay }, others[1] and { params = others } }
  if flags.optimizer == "adam" or flags.optimizer == "lamb" then
    local make = flags.optimizer == "adam" and dl.optim.Adam or dl.optim.LAMB
    return make(groups, { lr = 1, betas = { flags.adam_beta_1, flags.adam_beta_2 }, eps = flags.adam_eps })
  end
  local make = flags.optimizer == "lars" and dl.optim.LARS or dl.optim.SGD
  return make(groups, { lr = 1, momentum = flags.momentum_factor, nesterov = flags.use_nesterov })
end

--- Trains one model, and tests it every --eval_freq epochs.
---@param settings table the flags, or a sweep's variant of them
---@param run dl.Run
---@return table summary
local function train(settings, run)
  local finished = run:finished()
  if finished then return finished end
  dl.manual_seed(flags.seed)
  local model = make_model(images.classes)
  local batches, epoch_steps, steps = cifar.deal(images, settings, dl.world)
  local global_batch = settings.batch_size * dl.world.size
  dl.printf("%s with %d parameters; %d step%s an epoch, with a global batch of %d", source.name,
    model:num_parameters(), epoch_steps, epoch_steps == 1 and "" or "s", global_batch)
  if global_batch > images.train:size() then
    dl.train.warn("a global batch of %d is more than the %d training images, so the batches are smaller than that",
      global_batch, images.train:size())
  end

  local optimizer, rate = make_optimizer(model), cifar.schedule(settings, dl.world.size, steps / epoch_steps)
  local scheduler = dl.optim.lr_scheduler.LambdaLR(optimizer, function(step) return rate(step / epoch_steps) end)
  if flags.local_sgd then
    optimizer = dl.parallel.LocalSGD(optimizer, { period = flags.local_step, block = block,
      block_period = flags.block_step, warmup_steps = math.ceil(flags.turn_on_local_step_from * epoch_steps) })
  end

  ---@param x dl.Tensor
  ---@param labels dl.Tensor
  ---@return dl.Tensor loss, dl.Tensor accuracy
  local function loss(x, labels)
    local logits = model(x)
    local mean = dl.cross_entropy(logits, labels)
    -- The same value with `size` times the gradient turns the ranks' mean into their sum.
    if not flags.avg_model and dl.world.size > 1 then mean = mean:detach() + (mean - mean:detach()) * dl.world.size end
    return mean, logits:argmax({ dim = 1 }):eq(labels):float():mean()
  end

  local history = dl.train.fit({
    model = model,
    loss = loss,
    metrics = { "accuracy" },
    optimizer = optimizer,
    scheduler = scheduler,
    schedule_each_step = true,
    train = batches,
    validation = images.test,
    validation_interval = flags.eval_freq,
    loss_limit = 1000,
    restore_best = false, -- the test set must not choose the weights
    batch_size = settings.batch_size,
    accumulation_steps = flags.accumulation_steps,
    epochs = math.ceil(steps / epoch_steps),
    run = run,
  }).history
  run:save_model(model, { model = source.name, model_hash = source.hash, num_classes = images.classes,
    input_shape = { 3, 32, 32 }, scaling = images.scaling })
  local last, best = history[#history], 0
  for _, record in ipairs(history) do best = math.max(best, record.validation_accuracy or 0) end
  return run:finish({ test_loss = last.validation_loss, test_accuracy = last.validation_accuracy,
    best_test_accuracy = best, steps = last.step })
end

local run = dl.train.open_run({ settings = flags, data_hash = images.hash, outputs = { "sweep.csv", "sweep.svg" },
  free = { "download", "data_dir", "eval_freq", "experiment", "hostfile", "world", "on_cuda" } })
if flags.sweep then
  cifar.sweep(run, flags, train)
else
  local results = train(flags, run)
  dl.printf("Test loss %.4f, accuracy %.2f%%", results.test_loss, 100 * results.test_accuracy)
end
dl.printf("Results are in %s", run.path)
