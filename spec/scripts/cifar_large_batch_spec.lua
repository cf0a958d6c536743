local cifar = require("workloads.cifar")
local data = require("workloads.cifar.data")
local dl = require("dl")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")

local SINGLE = [[--arch resnet20 --optimizer adam --avg_model True --experiment NAME --debug True --data cifar10
  --pin_memory True --batch_size 128 --base_batch_size 64 --num_workers 2 --eval_freq 1 --num_epochs 300
  --partition_data True --reshuffle_per_epoch True --stop_criteria epoch --on_cuda False --blocks 1 --world 0 --lr 0.1
  --lr_scaleup False --lr_warmup False --lr_schedule_scheme custom_multistep --lr_change_epochs 150,225
  --weight_decay 1e-4 --use_nesterov True --momentum_factor 0.9 ]]
local POST_LOCAL = SINGLE .. [[--optimizer local_sgd --n_mpi_process 16 --partition_data random --lr_scaleup True
  --lr_warmup True --lr_warmup_epochs 5 --lr_scheduler MultiStepLR --lr_decay 0.1 --lr_milestones 150,225
  --local_step 16 --turn_on_local_step_from 150 ]]

local function words(text, ...)
  local list = { ... }
  for word in text:gmatch("%S+") do list[#list + 1] = word end
  return list
end

local function flags_of(text) return (assert(dl.flags.try_parse(cifar.FLAGS, words(text)))) end

--- Runs the script, with a small model unless `text` names resnet20 last.
local function run(text, out)
  out = out or files.temporary_folder()
  local model = files.write(files.temporary_folder() .. "/model.lua", [[
    local nn = require("dl").nn
    return function(classes) return nn.Sequential { nn.Conv2d(3, 8, 2, 16), nn.Flatten(), nn.Linear(32, classes) } end
  ]])
  local arguments = words(text, "--threads", "1", "scripts/cifar_large_batch.lua", "--checkpoint", out)
  if not text:find("resnet20$") then table.move({ "--arch", model }, 1, 2, #arguments + 1, arguments) end
  return process.dlrun(arguments), out
end

local function summary(result, out)
  assert.equal(0, result.status, result.stderr)
  return dl.train.json.decode(files.read(out .. "/summary.json"), "summary"), result.stdout
end

local function cifar_folder()
  local folder, records = files.temporary_folder(), {}
  for label = 0, 9 do records[label + 1] = string.char(label) .. string.char(20 * label):rep(3072) end
  for _, name in ipairs(words("data_batch_1 data_batch_2 data_batch_3 data_batch_4 data_batch_5 test_batch")) do
    files.write(("%s/%s.bin"):format(folder, name), table.concat(records))
  end
  files.write(folder .. "/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n")
  return folder
end

describe("cifar_large_batch.lua", function()
  it("has the specified rates", function()
    for _, case in ipairs({
      { SINGLE, 1, { 0, 0.2 }, { 149.9, 0.2 }, { 150, 0.02 }, { 225, 0.002 } },
      { POST_LOCAL, 16, { 0, 0.1 }, { 2.5, 1.65 }, { 5, 3.2 }, { 150, 0.32 }, { 299, 0.032 } },
      { SINGLE .. "--lr_scaleup y --lr_scaleup_type sqrt", 8, { 0, 0.4 } },
      { SINGLE .. "--lr_schedule_scheme custom_one_cycle", 1, { 0, 0.15 }, { 23, 3 }, { 46, 0.15 }, { 300, 0.0015 } },
      { "--lr_schedule_scheme custom_convex_decay --lr_gamma 6 --lr_mu 2 --lr_alpha 1", 1, { 0, 3 }, { 2, 1 } },
    }) do
      local rate = cifar.schedule(flags_of(case[1]), case[2], 300)
      for index = 3, #case do assert.near(case[index][2], rate(case[index][1]), 1e-12) end
    end
  end)

  it("has the specified steps", function()
    local images = { labels = dl.zeros({ 50000 }) }
    local function steps(text, size) return { select(2, cifar.deal(images, flags_of(text), { size = size })) } end
    assert.same({ 391, 117300 }, steps(SINGLE, 1))
    assert.same({ 25, 7500 }, steps(POST_LOCAL, 16))
  end)

  it("deals disjoint shards, which stay unless they are dealt afresh", function()
    local labels = dl.remainder(dl.arange(20), 2)
    local function shard(flags, rank, epoch)
      flags.seed = 1
      local order = data.indices(labels, flags, { rank = rank, size = 2 }, epoch):tolist()
      local set = { unpack(order) }
      table.sort(set)
      return set, order
    end
    local first, order = shard({}, 0, 1)
    local again, next_order = shard({}, 0, 2)
    assert.same(first, again)
    assert.not_same(order, next_order)
    assert.not_same(shard({ reshuffle_per_epoch = true }, 0, 1), (shard({ reshuffle_per_epoch = true }, 0, 2)))
    table.sort(table.move(shard({}, 1, 1), 1, 10, 11, first))
    assert.same(dl.arange(20):tolist(), first)
    assert.same(dl.arange(1, 20, 2):tolist(), (shard({ partition_data = "sorted" }, 1, 1)))
    assert.same(first, (shard({ partition_data = "none" }, 1, 1)))
  end)

  it("runs the original's first command", function()
    local results, text = summary(run(SINGLE .. "--num_epochs 1 --data_dir " .. cifar_folder() .. " --arch resnet20"))
    assert.matches("no effect here: %-%-num_workers.*272474 parameters.*lr 0.2,", text)
    assert.equal(1, results.steps)
  end)

  it("says what cannot take effect", function()
    local line = "--epochs 1 --train_images 8 --lr_warmup True "
    local idle = run(line .. "--batch_size 9 --local_step 2")
    assert.matches("nothing to rise to.*nothing to average.* 1 step an epoch", idle.stdout)
    assert.matches("batch of 9 is more than the 8 training images", idle.stderr)
    local sound = run(line .. "--batch_size 8 --base_batch_size 4")
    assert.same({ 0, "" }, { sound.status, sound.stderr })
    assert.not_matches("Note", sound.stdout)
  end)

  jobs.it("dlrun", "starts the ranks of the second, and resumes it to the same bits", function()
    local line = POST_LOCAL .. "--n_mpi_process 2 --batch_size 8 --lr 0.01 --turn_on_local_step_from 1 --local_step 3 "
      .. "--data_dir " .. cifar_folder()
    local whole, out = summary(run(line .. " --num_epochs 3")), files.temporary_folder()
    summary(run(line .. " --num_epochs 2", out))
    local resumed, text = summary(run(line .. " --num_epochs 3 --resume " .. out), out)
    assert.matches("resumes after epoch 2", text)
    assert.same({ 2, 12, whole.test_loss }, { resumed.ranks, resumed.steps, resumed.test_loss })
  end)

  jobs.it("dlrun", "starts --blocks on the hosts of --hostfile, unless a launcher has started ranks", function(launcher)
    local hosts = files.write(files.temporary_folder() .. "/hostfile", "localhost slots=3\r\n")
    local line = "--world 0,0,0 --on_cuda False --epochs 1 --local_step 2 --avg_model no --hostfile " .. hosts
    local results, text = summary(run(line .. " --blocks 2,1"))
    assert.same({ 3, "cpu", true }, { results.ranks, results.device, results.settings.avg_model })
    assert.matches("Note: local SGD always averages", text)
    assert.matches("more than the 3 slot", run(line .. " --blocks 2,2").stderr)
    local refused = launcher.run(1, { "scripts/cifar_large_batch.lua", "--blocks", "2" })
    assert.matches("started 1 rank(s), but --blocks asks for 2", refused.stderr, 1, true)
  end)

  it("takes CIFAR-100 by its path, some of the images, and a test every few epochs", function()
    local folder = files.temporary_folder()
    for _, name in ipairs({ "train", "test" }) do
      files.write(("%s/%s.bin"):format(folder, name), ("\19\99" .. ("x"):rep(3072)):rep(9))
    end
    local results, text = summary(run("--train_images 6 --test_images 2 --batch_size 2 --epochs 3 --eval_freq 2 --data "
      .. folder))
    assert.equal(9, results.steps)
    assert.matches("CIFAR-100 images in " .. folder .. ": 6 train, 2 test", text, 1, true)
    assert.matches("3404 parameters.*epoch 1/3: [^v]*\nepoch 2/3: [^\n]*validation.*3/3: [^\n]*validation", text)
  end)

  jobs.it("dlrun", "sums gradients without --avg_model, in any number of parts", function()
    local line = "--blocks 2 --batch_size 32 --weight_decay 0 --stop_criteria iteration --num_iterations 13 "
    local summed = summary(run(line .. "--lr 0.01 --accumulation_steps 3"))
    assert.near(summary(run(line .. "--lr 0.02 --avg_model t")).test_loss, summed.test_loss, 1e-4)
    assert.equal(6, summed.steps)
  end)

  jobs.it("dlrun", "learns with LAMB, LARS and hierarchical local SGD", function()
    for _, line in ipairs({ "--optimizer lamb --lr 0.1", "--optimizer lars --lr 5",
      "--blocks 2,1 --local_step 2 --block_step 2 --lr 0.05" }) do
      local results, text = summary(run(line .. " --batch_size 16 --epochs 3"))
      assert(results.test_accuracy > 0.6, text)
    end
  end)

  it("sweeps batch sizes, and goes on after one diverges", function()
    local result, out = run("--sweep 32,256 --base_batch_size 1 --lr 1e30 --epochs 3")
    assert.is_true(summary(result, out).trials[1].diverged)
    result, out = run("--sweep 32,64 --epochs 2 --lr 0.02 --lr_warmup_epochs 1")
    local trials = summary(result, out).trials
    assert.equal(trials[1].test_loss, trials[2].test_loss) -- the base batch has nothing to warm up to
    assert.not_equal(trials[3].test_loss, trials[4].test_loss)
    assert.matches("\n4,64,64,true,0?%.?%d", files.read(out .. "/sweep.csv"))
    assert.matches("Trial 4 of 4: global batch 64, warm-up", result.stdout, 1, true)
    assert.matches("no warm%-up", files.read(out .. "/sweep.svg"))
  end)

  it("names a mistake in the flags", function()
    for _, case in ipairs({ { "--blocks 2,x", "--blocks needs whole numbers" }, { "--block_step 2", "--blocks 2,2" },
      { "--blocks 2 --n_mpi_process 3", "give one of them" }, { "--lr_scheduler MultiStepLR", "--lr_milestones" },
      { "--world 0,1", "2 GPUs for 1 ranks" } }) do
      local result = run(case[1])
      assert.equal(2, result.status)
      assert.matches(case[2], result.stderr, 1, true)
    end
  end)
end)
