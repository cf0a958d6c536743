--- What stands here for those of PyTorch's names that have no near spelling, for messages.
local GROUP = "give the optimiser `group = dl.world`"
local AUTOCAST = 'use dl.autocast(fn) or dl.set_precision("bfloat16"), which need no loss scaling'

---@type table<string, string>
return {
  amp = AUTOCAST,
  GradScaler = AUTOCAST,
  compile = "wrap the whole training step, or the forward pass, in dl.step",
  distributed = "dl.world has the rank, the size and the collectives; to average gradients, " .. GROUP,
  parallel = GROUP,
  DataParallel = GROUP,
  DistributedDataParallel = GROUP,
  DistributedOptimizer = GROUP,
  DistributedSampler = "use dataset:shard(dl.world)",
  DataLoader = "use dl.io.dataset(tensors):batches(size)",
  onnx = 'use dl.export(model, example, "model.onnx")',
  jit = "dl.export writes a model for C programs, and dl.step makes one fast",
  SummaryWriter = "it is dl.tensorboard.SummaryWriter",
  rank = "it is the field dl.world.rank",
  get_rank = "it is the field dl.world.rank",
  local_rank = "it is the field dl.world.local_rank",
  get_world_size = "it is the field dl.world.size",
}
