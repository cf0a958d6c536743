-- Retrieves cloud optical thickness from two reflectance images, and compares the result with IPA, the physical
-- retrieval that treats each pixel alone. See docs/cot.md.
local dl = require("dl")
local cot = require("workloads.cot")

local flags, given = dl.flags.parse({
  description = "Trains a network to retrieve cloud optical thickness, by five-fold cross-validation.",
  standard = { out = "runs/cot", epochs = 5 },
  plain_errors = true,
  { "data", aliases = { "data_dir" }, help = "A folder of HDF5 scenes. Without it, scenes are generated." },
  { "model_name", aliases = { "model_arch" }, choices = cot.MODELS, default = "okamura", help = "The model." },
  { "batch_size", "int", default = 128, min = 1, help = "Patches in a step, on each rank." },
  { "lr", "number", default = 0.01, above = 0, help = "Adam's learning rate at the start." },
  { "patience", "int", default = 50, min = 1, help = "Stop after this many epochs without a better validation loss." },
  { "fold", "int", default = "all", min = 0, max = 4, choices = { "all" }, help = "The fold to run." },
  { "maps", choices = { "none", "scenes", "patches" }, default = "scenes", help = "What to draw pictures of." },
  { "export", value_name = "DIR", help = "Do not train: write the original's patch files, about 1 GB a fold." },
  { "predict", aliases = { "model_filename" }, value_name = "MODEL",
    help = "Do not train: retrieve the scenes in --data with this model file or run folder." },
  { "world_size", "int", min = 1, help = "The number of ranks, as a check: dlrun -np N starts them." },
  { "sync_batch_norm", "bool", help = "Normalise over the batches of all ranks together." },
})
cot.settle_flags(flags, given)
if not flags.export then dl.printf("Computing on %s", dl.train.describe_hardware()) end

local make_model, source
if not flags.predict then
  make_model, source = dl.train.model_maker(flags.model, cot.MODELS)
  flags.model, flags.model_hash = source.name, source.hash
end

-- Data
local scenes, notes
if flags.data then
  scenes, notes = cot.read_scenes(flags.data, { training = not flags.predict })
  dl.printf("Scenes read from %s: %d", flags.data, #scenes)
  for _, note in ipairs(notes) do dl.printf("Note: %s", note) end
else
  scenes = flags.predict and cot.generate_scenes(4, 2) or cot.generate_scenes(20, 1)
  dl.printf("No --data given: using %d generated scenes", #scenes)
end
if flags.predict then return cot.predict(flags, scenes) end
local folds = cot.make_folds(scenes, flags.fold)
if flags.export then return cot.export(flags.export, scenes, folds, flags.seed) end

-- One fold: train on patches, then test on whole scenes
---@param fold cot.Fold
---@param run dl.Run
---@return table summary
local function train_and_test(fold, run)
  dl.manual_seed(flags.seed)
  local model = make_model()
  if flags.sync_batch_norm then model = dl.nn.SyncBatchNorm.convert_sync_batchnorm(model) end
  local retriever = cot.Retriever.new(model, fold.scaling)
  local patches = cot.PatchSource.new(fold, retriever.size)
  local counts = { train = fold.train.kept, train_with_mirrors = patches.train:size(), valid = fold.valid.kept,
    test = fold.test.kept }
  dl.printf("%s: %s with %d parameters; patches kept: %d train (%d with mirrors), %d validation, %d test", run.label,
    source.name, model:num_parameters(), counts.train, counts.train_with_mirrors, counts.valid, counts.test)

  local function loss(...)
    local input, target = patches:cut(...)
    return dl.mse_loss(retriever:patches(input), target)
  end
  local optimizer = dl.optim.Adam(model, { lr = flags.lr, weight_decay = 1e-5 })
  local fit = dl.train.fit({
    model = model,
    loss = loss,
    optimizer = optimizer,
    scheduler = dl.optim.lr_scheduler.ReduceLROnPlateau(optimizer, { factor = 0.1, patience = 10, threshold = 1e-3 }),
    train = patches.train,
    validation = patches.valid,
    batch_size = flags.batch_size,
    epochs = flags.epochs,
    patience = flags.patience,
    run = run,
  })
  run:save_model(model, retriever:description(source))

  local results = cot.test(run, retriever, fold.test.scenes) --[[@as table]]
  results.validation_loss, results.best_epoch = fit.validation_loss, fit.best_epoch
  results.patches, results.scaling = counts, fold.scaling
  if counts.test > 0 then
    local evaluation = { model = model, loss = loss, batch_size = flags.batch_size }
    results.test_patch_loss = dl.train.evaluate(patches.test, evaluation).loss
  end
  return run:finish(results)
end

-- All folds
local run = dl.train.open_run({ settings = flags, data_hash = cot.hash(scenes), outputs = cot.OUTPUTS,
  free = { "maps" } })
local parts = {}
for index, fold in ipairs(folds) do parts[index] = run:part("fold", fold.index, { subfolder = #folds > 1 }) end
local summaries = run:each_part(parts, function(part, index)
  return part:finished() or train_and_test(folds[index], part)
end)
if #folds > 1 then cot.conclude(run, parts, summaries) end
dl.printf("Results are in %s", run.path)
