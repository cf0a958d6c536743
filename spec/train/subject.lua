-- A tiny training run for specs to stop, kill and resume. It has dropout, batch norm, noise in training and validation,
-- a schedule by step, a short last batch and state of its own, and ends by printing a hash of all that it computed.
local dl = require("dl")
local ffi = require("ffi")

ffi.cdef([[
  int raise(int signal);
  int kill(int process, int signal);
  int getppid(void);
  unsigned ualarm(unsigned microseconds, unsigned interval);
  unsigned sleep(unsigned seconds);
]])
local SIGNALS = { KILL = 9, USR1 = 10, TERM = 15 }

local flags = dl.flags.parse({
  standard = { out = "run", epochs = 3 },
  { "loop", choices = { "fit", "own" }, default = "fit" },
  { "batch_size", "int", default = 4 },
  { "samples", "int", default = 21 },
  { "exact", "bool", help = "No noise, and batch norm synchronised: the ranks then make no difference." },
  { "victim", "int", default = 0, help = "The rank that the following happen to, unless it was restarted." },
  { "signal", choices = { "KILL", "USR1", "TERM" }, default = "TERM" },
  { "at_batch", "int", help = "Raises the signal, twice, in this batch of the process, those of validation included." },
  { "at_rename", "int", help = "Raises it before this rename." },
  { "at_end", choices = { "lead", "evaluate", "sleep" }, help = "Raises it after training, and then does this." },
  { "launcher", "bool", help = "Sends it to the parent instead." },
  { "die_after", "number", help = "Dies this share of a batch's time after at_batch, wherever it then is." },
  { "nan_at", "int", help = "The loss of this batch is NaN." },
  { "trace", help = "Each rank appends the samples that it trains on to the file TRACE.RANK." },
})
local is_victim = dl.world.rank == flags.victim and (tonumber(os.getenv("DLR_RESTART_COUNT") or "") or 0) == 0
if flags.at_end == "sleep" then require("dl.train.signals").delay = 0.08 end

local function raise()
  local signal = SIGNALS[flags.signal]
  for _ = 1, is_victim and 2 or 0 do
    if flags.launcher then ffi.C.kill(ffi.C.getppid(), signal) else ffi.C.raise(signal) end
  end
end

local rename, renames = os.rename, 0
rawset(os, "rename", function(...)
  renames = renames + 1
  if renames == flags.at_rename then raise() end
  return rename(...)
end)

dl.manual_seed(flags.seed)
local function make_data(count)
  local x = dl.randn({ count, 3, 2 })
  return dl.io.dataset({ x, x:sum({ dim = { 1, 2 } }):unsqueeze(1), dl.arange(count) })
end
local train, validation = make_data(flags.samples), make_data(7)
local nn = dl.nn
local model = nn.Sequential { nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(6, 8), nn.Tanh(),
  nn.Dropout(flags.exact and 0 or 0.2), nn.Linear(8, 1) }
if flags.exact then model = nn.SyncBatchNorm.convert_sync_batchnorm(model) end
local optimizer = dl.optim.Adam(model, { lr = 0.05, group = flags.loop == "own" and dl.world or nil })
local scheduler = dl.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)
local own = { steps = 0, noise = dl.zeros({ 1 }) }

local batches, slowest, last_batch = 0, 1e-3, nil
local function loss(x, y, numbers)
  batches = batches + 1
  slowest, last_batch = math.max(slowest, dl.time() - (last_batch or math.huge)), dl.time()
  if batches == flags.at_batch and not flags.die_after then
    raise()
  elseif batches == flags.at_batch and is_victim then
    -- Nothing handles SIGALRM, so it ends the process as abruptly as SIGKILL.
    ffi.C.ualarm(1 + flags.die_after * math.min(slowest, 0.5) * 1e6, 0)
  end
  local noise = dl.randn({ 1 }) * (flags.exact and 0 or 0.1)
  if model.training then
    own.steps = own.steps + 1
    own.noise:add_(noise)
    for _, number in ipairs(flags.trace and numbers:tolist() or {}) do
      dl.io.append_line(flags.trace .. "." .. dl.world.rank, tostring(number))
    end
  end
  return dl.mse_loss(model(x + noise), y) * (batches == flags.nan_at and is_victim and 0 / 0 or 1)
end

local settings = { out = flags.out, resume = flags.resume, batch_size = flags.batch_size, stop_after = flags.stop_after,
  stop_after_batches = flags.stop_after_batches }
local run = dl.train.open_run({ settings = settings, data_hash = "subject" })
local evaluation = { model = model, loss = loss, batch_size = flags.batch_size }

if flags.loop == "fit" then
  own.history = dl.train.fit({ model = model, loss = loss, batch_size = flags.batch_size, optimizer = optimizer,
    scheduler = scheduler, schedule_each_step = true, train = train, validation = validation, epochs = flags.epochs,
    run = run, state = own, checkpoint_interval = flags.checkpoint_interval }).history
else
  own.history = {}
  local checkpointer = dl.train.checkpointer({ run = run, interval = flags.checkpoint_interval,
    state = { model = model, optimizer = optimizer, scheduler = scheduler, own = own } })
  local step = dl.step(function(x, ...)
    optimizer:zero_grad()
    loss(x, ...):backward({ count = x:size(0) })
    optimizer:step()
  end)
  for epoch in checkpointer:epochs(flags.epochs) do
    local drawn_first = dl.rand({ 1 }):item()
    own.batches = 0
    for x, y, numbers in checkpointer:batches(train:shard(dl.world), flags.batch_size, { shuffle = true }) do
      step(x, y, numbers)
      scheduler:step()
      own.batches = own.batches + 1
    end
    own.history[epoch] = { drawn = drawn_first, batches = own.batches,
      validation_loss = dl.train.evaluate(validation, evaluation).loss }
  end
end
if flags.at_end then raise() end
if flags.at_end == "lead" then run:lead(dl.time) end
if flags.at_end == "evaluate" then dl.train.evaluate(validation, evaluation) end
if (flags.die_after or flags.at_end == "sleep") and is_victim then ffi.C.sleep(60) end

local hash = dl.io.hash(own.noise, dl.io.hash(dl.train.json.encode({ own.history, own.steps })))
local weights = model:state_dict()
for _, key in ipairs(model:state_keys()) do hash = dl.io.hash(weights[key], hash) end
run:save_model(model, {})
run:finish({ history = own.history, steps = own.steps })
print(("rank %d ends with %s"):format(dl.world.rank, hash))
