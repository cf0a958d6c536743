-- The flags of the original program, in its earlier and its later spelling.
local dl = require("dl")

local options = { MODELS = { "resnet20", "resnet32", "resnet44", "resnet56", "resnet110" } }

local IGNORED = { "num_workers", "pin_memory", "debug", "mpi_path", "python_path", "is_kube" }

---@type dl.FlagSet
options.FLAGS = {
  description = "Trains a ResNet on CIFAR with large batches or local SGD.",
  standard = { out = "runs/cifar", epochs = 90 },
  plain_errors = true,
  { "data", help = "cifar10 or cifar100, in --data_dir; or the path of either. Without it, images are generated." },
  { "data_dir", value_name = "DIR", help = "Where the data set is. Default: data." },
  { "download", "bool", help = "Fetch the data set if it is missing." },
  { "train_images", "int", min = 1, help = "Train on only this many of the images, drawn at random." },
  { "test_images", "int", min = 1, help = "The same for the test." },
  { "eval_freq", "int", default = 1, min = 1, help = "Test after every this many epochs, and after the last." },
  { "out", aliases = { "checkpoint" } },
  { "epochs", "int", aliases = { "num_epochs" } },
  { "seed", "int", default = 6, aliases = { "manual_seed" } },
  { "model", aliases = { "arch" }, default = "resnet20" },
  { "experiment", help = "A label, kept in the run's settings." },
  { "blocks", value_name = "N,...", help = "Starts groups of ranks of these sizes." },
  { "n_mpi_process", "int", min = 1, help = "Starts this many ranks." },
  { "hostfile", value_name = "FILE", help = "The hosts to start them on." },
  { "world", value_name = "ID,...", help = "Each rank's GPU." },
  { "on_cuda", "bool", help = "True asks for GPUs and False for the CPU; otherwise --device decides." },
  { "batch_size", "int", default = 256, min = 1, help = "Images in a step, on each rank." },
  { "accumulation_steps", "int", default = 1, min = 1, max = 1024, help = "Compute each batch in this many parts." },
  { "sweep", value_name = "N,...", help = "Train at each of these batch sizes, with and without warm-up, and plot." },
  { "partition_data", default = "true", help = "Deal the data among the ranks; sorted deals them by label.",
    choices = { "random", "sorted", "true", "yes", "t", "y", "1", "false", "no", "f", "n", "0" }, value_name = "HOW" },
  { "reshuffle_per_epoch", "bool", help = "Deal afresh each epoch." },
  { "stop_criteria", choices = { "epoch", "iteration" }, default = "epoch", help = "What ends the training." },
  { "num_iterations", "int", default = 32000, min = 1, help = "The steps of all ranks together, for iteration." },
  { "lr", "number", default = 0.01, above = 0, help = "The rate for a batch of --base_batch_size." },
  { "base_batch_size", "int", min = 1, help = "By default --batch_size, or the first of --sweep." },
  { "lr_scaleup", "bool", help = "Scale the rate with the number of ranks too." },
  { "lr_scaleup_type", choices = { "linear", "sqrt" }, default = "linear", help = "How." },
  { "lr_warmup", "bool", help = "Rise from --lr to the scaled rate." },
  { "lr_warmup_epochs", "number", default = 5, min = 0, help = "Over this many epochs." },
  { "lr_schedule_scheme", choices = { "custom_multistep", "custom_one_cycle", "custom_convex_decay" } },
  { "lr_change_epochs", value_name = "E,...", help = "Where custom_multistep divides the rate by --lr_decay." },
  { "lr_scheduler", choices = { "MultiStepLR" }, help = "Takes the place of --lr_schedule_scheme." },
  { "lr_milestones", value_name = "E,...", help = "Where MultiStepLR multiplies the rate by --lr_decay." },
  { "lr_decay", "number", above = 0, help = "By default 10 to divide by, or 0.1 to multiply by." },
  { "lr_onecycle_low", "number", default = 0.15, min = 0, help = "Where custom_one_cycle starts and returns to." },
  { "lr_onecycle_high", "number", default = 3, min = 0, help = "Its peak." },
  { "lr_onecycle_extra_low", "number", default = 0.0015, min = 0, help = "Its rate at the end of training." },
  { "lr_onecycle_num_epoch", "number", default = 46, above = 0, help = "The length of its cycle." },
  { "lr_gamma", "number", above = 0, help = "custom_convex_decay is lr_gamma / (lr_mu * (lr_alpha + epoch))." },
  { "lr_mu", "number", above = 0, help = "See --lr_gamma." },
  { "lr_alpha", "number", above = 0, help = "See --lr_gamma." },
  { "optimizer", choices = { "sgd", "local_sgd", "adam", "lars", "lamb" }, default = "sgd" },
  { "momentum_factor", "number", default = 0.9, min = 0, help = "For SGD and LARS." },
  { "use_nesterov", "bool", help = "For SGD and LARS." },
  { "adam_beta_1", "number", default = 0.9, min = 0, max = 0.999999, help = "For Adam and LAMB." },
  { "adam_beta_2", "number", default = 0.999, min = 0, max = 0.999999, help = "For Adam and LAMB." },
  { "adam_eps", "number", default = 1e-8, min = 0, help = "For Adam and LAMB." },
  { "weight_decay", "number", default = 5e-4, min = 0, help = "Of tensors without bn in their names." },
  { "avg_model", "bool", help = "Average the ranks' gradients; False sums them. By default True with later flags." },
  { "local_step", "int", default = 1, min = 1, help = "Average the weights every this many steps." },
  { "turn_on_local_step_from", "number", default = 0, min = 0, help = "Until this epoch, average every step." },
  { "block_step", "int", default = 1, min = 1, help = "Average within --blocks, and over all every this many times." },
}
for _, name in ipairs(IGNORED) do table.insert(options.FLAGS, { name, help = "Accepted, and has no effect." }) end

--- The numbers of a flag that takes a list; none if it was left out.
---@param flags table
---@param name string
---@param least integer
---@return integer[]
function options.list(flags, name, least)
  local list = {}
  for word in (flags[name] and flags[name] .. "," or ""):gmatch("(.-),") do
    local value = tonumber(word:match("^%s*(%d%d?%d?%d?%d?%d?%d?)%s*$"))
    if not value or value < least then
      dl.flags.fail("--%s needs whole numbers from %d with commas between them, got '%s'", name, least, flags[name])
    end
    list[#list + 1] = value
  end
  return list
end

---@param flags table
local function check_schedule(flags)
  local scheme = flags.lr_scheduler or flags.lr_schedule_scheme
  local needs = { MultiStepLR = { "lr_milestones" }, custom_multistep = { "lr_change_epochs" },
    custom_convex_decay = { "lr_gamma", "lr_mu", "lr_alpha" } }
  for _, name in ipairs(needs[scheme] or {}) do
    if not flags[name] then dl.flags.fail("the schedule %s needs --%s", scheme, name) end
  end
  if options.list(flags, "lr_milestones", 0)[1] and not flags.lr_scheduler then
    dl.flags.fail("--lr_milestones needs --lr_scheduler MultiStepLR")
  elseif options.list(flags, "lr_change_epochs", 0)[1] and not scheme then
    dl.flags.fail("--lr_change_epochs needs --lr_schedule_scheme custom_multistep")
  end
end

--- Says where a method that was asked for cannot show.
---@param flags table
local function note_idle_methods(flags)
  local scaled = flags.batch_size * (flags.lr_scaleup and dl.world.size or 1) ~= flags.base_batch_size
  if flags.lr_warmup and not flags.sweep and not scaled then
    dl.printf("Note: --lr_warmup has nothing to rise to, as the peak is --lr itself; give a smaller --base_batch_size")
  end
  if flags.local_sgd and dl.world.size == 1 then
    dl.printf("Note: local SGD has nothing to average on one rank; start more, as with --n_mpi_process 2")
  end
end

--- Checks the flags together, and fills in the defaults that depend on others. The ranks have been started.
---@param flags table
---@param given table<string, boolean>
function options.settle(flags, given)
  check_schedule(flags)
  local ignored = {}
  for _, name in ipairs(IGNORED) do
    if given[name] then ignored[#ignored + 1], flags[name] = "--" .. name, nil end
  end
  if ignored[1] then dl.printf("Note: these flags have no effect here: %s", table.concat(ignored, ", ")) end

  flags.partition_data = ({ s = "sorted", f = "none", n = "none", ["0"] = "none" })[flags.partition_data:sub(1, 1)]
    or "random"
  flags.base_batch_size = flags.base_batch_size or options.list(flags, "sweep", 1)[1] or flags.batch_size
  flags.local_sgd = flags.optimizer == "local_sgd" or flags.local_step > 1 or flags.block_step > 1
  if not given.avg_model then
    flags.avg_model = flags.local_sgd or given.n_mpi_process or given.lr_scheduler or false
  end
  if flags.block_step > 1 and #options.list(flags, "blocks", 1) < 2 then
    dl.flags.fail("--block_step needs several groups of ranks, as in --blocks 2,2")
  elseif flags.local_sgd and not flags.avg_model then
    flags.avg_model = true
    dl.printf("Note: local SGD always averages the ranks' models, whatever --avg_model says")
  elseif not flags.avg_model and dl.world.size > 1 then
    dl.printf("Note: the ranks' gradients are summed; --avg_model True averages them")
  end
  note_idle_methods(flags)
end

return options
