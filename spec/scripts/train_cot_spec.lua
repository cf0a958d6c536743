local dl = require("dl")
local files = require("spec.support.files")
local fixture = require("spec.workloads.cot.fixture")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")
local assert_close = require("spec.support.tensors").assert_close

local OWN_MODEL = [[
local nn = require("dl").nn
return nn.Sequential { nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Conv2d(4, 1, 1) }
]]

local function script(...)
  return process.dlrun({ "scripts/train_cot.lua", ... })
end

local function succeed(...)
  local result = script(...)
  assert(result.status == 0, result.stderr)
  return result.stdout
end

local function summary_of(folder)
  return dl.train.json.decode(files.read(folder .. "/summary.json"), folder)
end

--- Every file under `folder` with a checksum.
local function snapshot(folder)
  return process.shell("find . -type f -exec cksum {} + | sort", { cwd = folder }).stdout
end

--- A folder of scenes that each keep only a patch or two.
local function few_patches()
  local small = fixture.scenes(5)
  for _, scene in ipairs(small) do
    scene.fraction:fill_(0)
    scene.fraction:narrow(0, 0, 5):narrow(1, 0, 7):fill_(1)
  end
  return fixture.write(small)
end

describe("train_cot.lua", function()
  local scenes, data, own_model, trained

  setup(function()
    scenes = fixture.scenes(6)
    data, trained = fixture.write(scenes), files.temporary_folder()
    own_model = files.write(files.temporary_folder() .. "/own.lua", OWN_MODEL)
    succeed("--data_dir", data, "--out", trained, "--epochs", 2, "--model_name", "okamura", "--batch-size=64",
      "--lr", 0.003, "--device", "cpu", "--world_size", 1)
  end)

  it("beats IPA on generated scenes, and says that they are generated", function()
    local out = files.temporary_folder()
    assert.matches("generated scenes", succeed("--out", out, "--fold", 0, "--epochs", 3, "--maps", "none"))
    local summary = summary_of(out)
    assert.is_true(summary.test_loss < summary.baseline_loss)
    assert.same({ "checkpoint.previous.safetensors", "checkpoint.safetensors", "loss.svg", "metrics.jsonl",
      "model.safetensors", "patches.csv", "retrieved", "run.json", "scenes.csv", "summary.json" }, files.list(out))
  end)

  it("leaves the mean and deviation over five folds, and a folder for each", function()
    local summary, losses, baselines = summary_of(trained), {}, {}
    for fold = 0, 4 do
      local scene, folder = scenes[fold + 1], trained .. "/fold_" .. fold
      local name, truth = ("LES_profile_%05d"):format(fold + 1), (scene.thickness + 0.01):log()
      local prediction = dl.io.load(("%s/retrieved/%s.h5"):format(folder, name), "log_cot")
      losses[fold + 1] = (prediction - truth:narrow(0, 2, 16):narrow(1, 2, 21)):square():mean():item()
      baselines[fold + 1] = ((scene.retrieval + 0.01):log() - truth):square():mean():item()
      assert_close(losses[fold + 1], summary_of(folder).test_loss, 1e-12)
      assert.equal("\137PNG", files.read(("%s/maps/%s.png"):format(folder, name)):sub(1, 4))
      local corner = ((scene.retrieval + 0.01):log() - truth):narrow(0, 10, 10):narrow(1, 15, 10):square():mean()
      assert_close(corner, tonumber(files.read(folder .. "/patches.csv"):match(",10,15,,[^,]+,([^,]+),")), 1e-12)
    end
    losses = dl.tensor(losses, { dtype = "float64" })
    assert_close(losses:mean(), summary.test_loss, 1e-12)
    assert_close((losses - losses:mean()):square():mean():sqrt(), summary.test_loss_std, 1e-12)
    assert_close(dl.tensor(baselines):mean(), summary.baseline_loss)
    local lines = {}
    for line in io.lines(trained .. "/metrics.jsonl") do lines[#lines + 1] = dl.train.json.decode(line, "line") end
    assert.same({ 10, 4, 2 }, { #lines, lines[10].fold, lines[10].epoch })
  end)

  it("predicts what it tested, from a run folder or a model file, without disturbing the run", function()
    local fold, out = summary_of(trained).model_fold, files.temporary_folder()
    succeed("--predict", trained, "--data", fixture.path(data, fold + 1), "--out", out)
    assert.equal(files.read(("%s/fold_%d/scenes.csv"):format(trained, fold)), files.read(out .. "/scenes.csv"))

    local bare, summary = files.temporary_folder() .. "/=new.h5", files.read(trained .. "/summary.json")
    dl.io.save(bare, { [fixture.VISIBLE] = dl.rand({ 10, 13 }), [fixture.INFRARED] = dl.rand({ 10, 13 }) })
    succeed("--model_filename", trained .. "/model.safetensors", "--data", bare, "--out", trained, "--maps", "patches")
    assert.same({ 6, 9 }, dl.io.load(trained .. "/predictions/retrieved/=new.h5", "cot"):shape())
    assert.same({ "row_0_column_0.png", "row_0_column_3.png" }, files.list(trained .. "/predictions/maps/=new"))
    assert.is_nil(summary_of(trained .. "/predictions").test_loss)
    assert.equal(summary, files.read(trained .. "/summary.json"))
  end)

  it("predicts with bare weights, skipping unused ones", function()
    local folder, weights = files.temporary_folder(), dl.models.okamura():state_dict()
    weights["fc1b.bias"] = dl.zeros({ 1024 })
    dl.io.save(folder .. "/bare.safetensors", weights)
    local words = { "--predict", folder .. "/bare.safetensors", "--data", data, "--out", folder, "--maps", "none" }
    assert.matches("add %-%-model_arch", script(unpack(words)).stderr)
    assert.matches("1 unused", succeed("--model_arch", "okamura", unpack(words)))
  end)

  it("resumes the user's model to the same bits, skipping finished folds", function()
    local whole, broken, single = files.temporary_folder(), files.temporary_folder(), files.temporary_folder()
    local function train(out, ...)
      return succeed("--data", data, "--model", own_model, "--maps=none", "--out", out, ...)
    end
    train(whole, "--epochs", 3)
    train(broken, "--epochs", 1)
    train(broken, "--epochs", 3, "--resume")
    process.shell("rm -r fold_3/summary.json fold_4 summary.json model.safetensors", { cwd = broken })
    local log = train(broken, "--epochs", 3, "--resume")
    assert.matches("fold 2 has already finished.*fold 3 resumes after epoch 3.*fold 4 epoch 1/3", log)
    for _, name in ipairs({ "model.safetensors", "metrics.jsonl", "fold_1/checkpoint.safetensors" }) do
      assert.is_true(files.read(whole .. "/" .. name) == files.read(broken .. "/" .. name), name)
    end
    assert.same(summary_of(whole).folds, summary_of(broken).folds)

    train(single, "--epochs", 3, "--fold", 3)
    assert.is_true(files.read(whole .. "/fold_3/model.safetensors") == files.read(single .. "/model.safetensors"))
    assert.matches("add %-%-model with the path of own.lua", script("--predict", single, "--data", data).stderr)
    succeed("--predict", single, "--model", own_model, "--data", fixture.path(data, 4), "--out", single)
    assert.equal(summary_of(single).test_loss, summary_of(single .. "/predictions").test_loss)
  end)

  for _, name in ipairs({ "cam", "cloudunet", "dncnn", "dncnn_mod", "encoderdecoder" }) do
    it("trains " .. name, function()
      local out = files.temporary_folder()
      succeed("--data", few_patches(), "--model", name, "--out", out, "--fold", 0, "--epochs", 1, "--maps=none")
      assert.same({ 20, 25 }, dl.io.load(out .. "/retrieved/LES_profile_00001.h5", "cot"):shape())
      assert.is_true(summary_of(out).test_loss > 0)
    end)
  end

  jobs.it("dlrun", "passes an empty batch through the patches and the models", function(launcher)
    local result = launcher.run(2, { "-e", [[
      local cot = require("workloads.cot")
      local fold = cot.make_folds(cot.read_scenes(arg[1], { training = true }), 0)[1]
      for _, name in ipairs(cot.MODELS) do
        local model = dl.models[name]()
        local retriever = cot.Retriever.new(model, fold.scaling)
        local patches = cot.PatchSource.new(fold, retriever.size)
        local one = dl.io.dataset({ patches.train:batches(1)() })
        local result = dl.train.fit({ model = model, optimizer = dl.optim.SGD(model), train = one, batch_size = 1,
          epochs = 1, quiet = true, loss = function(...)
            local input, target = patches:cut(...)
            return dl.mse_loss(retriever:patches(input), target)
          end })
        dl.printf("%s %s", name, result.history[1].train_loss > 0)
      end]], few_patches() })
    assert.same({ "", "cam true\ncloudunet true\ndncnn true\ndncnn_mod true\nencoderdecoder true\nokamura true\n" },
      { result.stderr, result.stdout })
  end)

  it("resumes with other --maps and --patience, and says how to go on from a broken run", function()
    local out = files.temporary_folder()
    local function train(...)
      return script("--data", data, "--model", own_model, "--fold", 0, "--out", out, "--epochs", 2, ...)
    end
    assert.equal(0, train("--maps=none").status)
    process.shell("rm model.safetensors summary.json", { cwd = out })
    for _, path in ipairs({ out, out .. "/checkpoint.safetensors" }) do
      assert.matches("--resume --epochs 2", script("--predict", path, "--data", data).stderr, 1, true)
    end
    assert.matches("resumes after epoch 2", train("--resume", "--patience", 7).stdout)
    assert.same({ "LES_profile_00001.png" }, files.list(out .. "/maps"))

    local checkpoints = { out .. "/checkpoint.safetensors", out .. "/checkpoint.previous.safetensors" }
    for _, path in ipairs(checkpoints) do files.write(path, files.read(path):sub(1, 500)) end
    assert.matches("move both away", train("--resume", "--epochs", 3).stderr)
    for _, path in ipairs(checkpoints) do assert(os.remove(path)) end
    assert.matches("epoch 1/3.*scene MSE", train("--resume", "--epochs", 3).stdout)
  end)

  jobs.it("dlrun", "takes the original's parallel command, and follows one process with the global batch", function()
    local out = files.temporary_folder()
    local result = process.dlrun({ "--standalone", "--nnodes=1", "--nproc_per_node=2", "scripts/train_cot.lua",
      "--model_name", "okamura", "--batch_size", 32, "--lr", 0.003, "--world_size", 2, "--data", data, "--epochs", 2,
      "--out", out })
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches("^Computing on the CPU with %d+ threads? in each of 2 ranks\nScenes read", result.stdout)
    assert.matches("^dlrun %-np 2 scripts/train_cot.lua", summary_of(out).command)
    assert.same({ "cpu", 2 }, { summary_of(out).device, summary_of(out).ranks })
    assert_close(summary_of(trained).test_loss, summary_of(out).test_loss, 1e-3)
    assert.same(files.list(trained .. "/fold_4"), files.list(out .. "/fold_4"))
    assert.matches("fold 4 has already finished", succeed("--data", data, "--out", out, "--epochs", 2, "--batch_size",
      64, "--lr", 0.003, "--resume"))
  end)

  jobs.it("dlrun", "synchronises batch norm on request", function(launcher)
    local folder, losses = files.temporary_folder(), {}
    local model = files.write(folder .. "/norm.lua", (OWN_MODEL:gsub("nn.Conv2d%(2, 4, 3%)", "nn.Conv2d(2, 4, 3, "
      .. "{ bias = false })"):gsub("Dropout%(0.1%)", "Identity()")))
    for index, case in ipairs({ { 1 }, { 3, "--sync_batch_norm" }, { 3 } }) do
      local result = launcher.run(case[1], { "scripts/train_cot.lua", "--data", data, "--model", model, "--fold", 0,
        "--epochs", 1, "--maps=none", "--out", folder, "--batch_size", 12 / case[1], case[2] })
      assert(result.status == 0, result.stderr)
      losses[index] = summary_of(folder).validation_loss
    end
    assert_close(losses[1], losses[2], 1e-5)
    assert.is_true(math.abs(losses[1] - losses[3]) > 1e-3)
  end)

  jobs.it("dlrun", "predicts and exports on several ranks as on one", function(launcher)
    for _, task in ipairs({ { "--predict", trained, "--out" }, { "--fold", 0, "--export" } }) do
      local snapshots = {}
      for ranks = 1, 2 do
        local out = files.temporary_folder()
        local result = launcher.run(ranks, { "scripts/train_cot.lua", "--data", data, task[1], task[2], task[3], out },
          { env = { DLR_THREADS = 1 } })
        assert.same({ 0, "" }, { result.status, result.stderr })
        os.remove(out .. "/summary.json")
        os.remove(out .. "/run.json")
        snapshots[ranks] = snapshot(out)
      end
      assert.matches("%.[hn]", snapshots[1])
      assert.equal(snapshots[1], snapshots[2])
    end
  end)

  it("refuses infinite retrievals, and warns of absurd ones", function()
    local function train(bias)
      local out = files.temporary_folder()
      local model = files.write(out .. "/wild.lua", ([[
        local model = require("dl").nn.Conv2d(2, 1, 1)
        model.bias:detach():fill_(%g)
        return model]]):format(bias))
      return script("--data", data, "--model", model, "--fold", 0, "--epochs", 1, "--out", out), out
    end
    local result, out = train(1000)
    assert.equal(1, result.status)
    assert.matches("^dlrun: the model retrieves NaN or infinite.*lower %-%-lr", result.stderr)
    assert.is_true(files.exists(out .. "/checkpoint.safetensors"))
    assert.is_false(files.exists(out .. "/retrieved") or files.exists(out .. "/summary.json"))
    result = train(-1e10)
    assert.matches("^WARNING: .*diverged", result.stderr)
    assert.matches("scene MSE 1e+20 over", result.stdout, 1, true)
  end)

  it("warns of inputs far from the model's scaling, and notes flags without effect", function()
    local out = files.temporary_folder()
    local result = script("--predict", trained, "--data", data, "--out", out, "--maps=none", "--lr", 1, "--seed", 1)
    assert.equal("", result.stderr)
    assert.matches("%-%-lr has no effect.*%-%-seed has no effect", result.stdout)
    local bright = out .. "/bright.h5"
    dl.io.save(bright, { [fixture.VISIBLE] = scenes[1].visible, [fixture.INFRARED] = scenes[1].infrared + 2 })
    assert.matches("^WARNING: .*far outside.*bright.h5, 'Reflectance_2p13",
      script("--predict", trained, "--data", bright, "--out", out).stderr)
  end)

  it("points at the line of a mistake in the user's model", function()
    local out = files.temporary_folder()
    for _, line in ipairs({ "dl.ones({ 2 }):reshape({ 3 })", "dl.train.load_model('absent')", "dl.absent.x = 1" }) do
      local model = files.write(out .. "/m.lua", 'local dl = require("dl")\n' .. line .. "\nreturn 1")
      assert.matches("^dlrun: [^\n]*m%.lua:2: ", script("--data", data, "--model", model, "--out", out).stderr)
    end
  end)

  it("gives one message for bad input, and leaves earlier outputs as they were", function()
    local before, folder = snapshot(trained), files.temporary_folder()
    local narrow = files.write(folder .. "/narrow.lua", 'return require("dl").nn.Conv2d(3, 1, 1)')
    for _, case in ipairs({
      { 2, "did you mean --epochs?", "--epoch", 1 },
      { 2, "did you mean cloudunet?", "--model_name", "cloudnet" },
      { 2, "did you mean okamura?", "--model", "okamra" },
      { 2, "goes before the script's name", "--threads", 2 },
      { 2, "name two models", "--model", "dncnn", "--model_name", "okamura" },
      { 2, "--device needs cpu, cuda, cuda:N or auto", "--device", "tpu" },
      { 1, "dlrun: --device: ", "--device", "cuda:99" },
      { 2, "as `dlrun -np 2 scripts/train_cot.lua ...`", "--world_size", 2 },
      { 2, "weights of okamura, not of dncnn", "--predict", trained, "--model_arch", "dncnn" },
      { 1, "absent.lua", "--model", folder .. "/absent.lua" },
      { 1, "[2, 2, 10, 10]", "--model", narrow },
      { 1, "holds no scenes", "--data", folder },
      { 1, "holds no model.safetensors", "--predict", folder },
      { 1, "is not a model", "--predict", fixture.path(data, 1) },
      { 1, "at step 2 (fold 0, epoch 1)", "--lr", 1e30 },
      { 1, "batch_size was 64 and is now 128; lr was 0.003 and is now 0.01", "--resume" },
    }) do
      local result = script("--data", data, "--out", trained, unpack(case, 3))
      assert(result.status == case[1] and result.stderr:find(case[2], 1, true), case[2] .. ": " .. result.stderr)
      assert.not_matches("train_cot%.lua:%d", result.stderr)
    end
    local full = process.shell(("trap '' XFSZ; ulimit -f 64; $DLRUN scripts/train_cot.lua --data %s --out %s")
      :format(process.quote(data), process.quote(trained)))
    assert.equal(1, full.status)
    assert.matches("^dlrun: [^\n]*checkpoint.safetensors[^\n]*\n$", full.stderr)
    assert.not_matches("train_cot%.lua", full.stderr)
    assert.equal(before, snapshot(trained))
  end)
end)
