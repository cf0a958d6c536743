local agrees_with_peer = require("spec.config.peer")
local config = require("workloads.federated.config")
local dl = require("dl")
local files = require("spec.support.files")
local flatten = require("workloads.federated.experiment").flatten
local process = require("spec.support.process")

local BASE = [[
clients: { total_clients: 3, per_round: 2 }
data: { datasource: MNIST, sampler: iid }
trainer:
  rounds: 1
  epochs: 1
  batch_size: 8
  model_name: lenet5
  optimizer: SGD
]]

local function written(text, name)
  return files.write(files.temporary_folder() .. "/" .. (name or "f.yml"), text)
end

--- The experiment's values by key, or nil and the problem without the file's folder.
local function values_in(path, ...)
  local result, problem = config.read(path, { ... })
  if result then result, problem = config.experiment(result) end
  if result then return flatten(result) end
  return nil, (problem:gsub("/%S*/", ""))
end

local function has(expected, values, problem)
  assert.is_nil(problem)
  for name, value in pairs(expected) do assert.same(value, values[name], name) end
end

local function script(...) return process.dlrun({ "scripts/cifar_fedavg.lua", ... }) end

local function configurations_under(folder, paths)
  for _, name in ipairs(files.list(folder)) do
    local path = folder .. "/" .. name
    if dl.io.kind(path) == "directory" then
      configurations_under(path, paths)
    elseif not name:find("%.md$") and not name:find("^search_") then -- searches are the lab's
      paths[#paths + 1] = path
    end
  end
  return paths
end

--- Returns the output of each file's --dry-run by its path below the folder.
local function dry_runs(folder)
  local outputs = {}
  for _, path in ipairs(configurations_under(folder, {})) do
    local result = script("-c", path, "--dry-run")
    assert.same({ 0, "" }, { result.status, result.stderr }, path)
    assert.matches("valid", result.stdout)
    outputs[path:sub(#folder + 2)] = result.stdout
  end
  return outputs
end

describe("a federated configuration", function()
  it("may use the earlier spellings", function()
    has({ ["parameters.optimizer.lr"] = 0.1, ["parameters.optimizer.weight_decay"] = 5e-4,
      ["trainer.lr_scheduler"] = "LambdaLR", ["parameters.learning_rate.gamma"] = 0.5,
      ["parameters.learning_rate.milestone_steps"] = { "80ep", "120ep" }, ["results.result_path"] = "out" },
      values_in(written(BASE .. "  learning_rate: 0.1\n  weight_decay: 5e-4\n  lr_schedule: LambdaLR\n  lr_gamma: 0.5\n"
        .. "  lr_milestone_steps: 80ep,120ep\nresults: { results_dir: out }")))
  end)

  it("has Plato's classes, optimisers and processors translated", function()
    has({ ["algorithm.type"] = "fedprox", ["trainer.optimizer"] = "SGD",
      ["clients.proximal_term_penalty_constant"] = 2 }, values_in(written(BASE:gsub("SGD", "FedProx") .. "  mu: 2")))
    has({ ["algorithm.type"] = "cross_silo" }, values_in(written(BASE .. "server: { type: fedavg_cross_silo }")))
    has({ ["algorithm.type"] = "fedasync" }, values_in(written(BASE .. "server: { type: fedasync }")))
    has({ ["server.pruning"] = 0.2, ["clients.pruning"] = 0 },
      values_in(written(BASE .. "server: { outbound_processors: [unstructured_pruning, model_compress] }")))
  end)

  it("yields to --set in any spelling, and to null", function()
    local values = assert(values_in(written(BASE .. "  learning_rate: 0.1\n  target_accuracy: 0.5"), "trainer.epochs=3",
      "parameters.optimizer={lr: 1e-3}", "trainer.momentum=0.5", "trainer.target_accuracy=null", "trainer.epochs = 4",
      "algorithm.options.mine=[1, a]"))
    has({ ["trainer.epochs"] = 4, ["parameters.optimizer.lr"] = 1e-3, ["parameters.optimizer.momentum"] = 0.5,
      ["algorithm.options.mine"] = { 1, "a" } }, values)
    assert.is_nil(values["trainer.target_accuracy"])
    assert.is_nil(assert(values_in(written("[trainer]\ntarget_accuracy = { null = true }\n[clients]\ntotal_clients = 3",
      "f.toml"), "clients.per_round=1", "data={datasource: MNIST, sampler: iid}",
      "trainer={rounds: 1, epochs: 1, batch_size: 1, model_name: lenet5, optimizer: SGD}"))["trainer.target_accuracy"])
  end)

  it("is refused with the file, line and key", function()
    for _, case in ipairs({
      { "  epoch: 2", "f.yml:9: trainer.epoch is not a key that dlrun knows; did you mean trainer.epochs?" },
      { "  lr: 2", "f.yml:9: trainer.lr is not a key that dlrun knows; did you mean parameters.optimizer.lr or" },
      { "sever:\n  port: 1", "f.yml:9: sever is not a key that dlrun knows; did you mean server?" },
      { "  wobble: 2", "f.yml:9: trainer.wobble is not a key that dlrun knows, and may change the result" },
      { "  dp_epsilon: 2", "f.yml:9: trainer.dp_epsilon asks for a feature that dlrun lacks: per-sample differential" },
      { "  type: gan", "f.yml:9: trainer.type asks for a feature that dlrun lacks: 'gan'" },
      { "server:\n  inbound_processors: [model_decrypt]", "f.yml:10: server.inbound_processors asks for a feature" },
      { "  momentum: 2", "f.yml:9: parameters.optimizer.momentum must be below 1, got 2 (here it is set by trainer" },
      { "  momentum: 0.5\nparameters:\n  optimizer: { momentum: 0.9 }",
        "f.yml:11: parameters.optimizer.momentum contradicts trainer.momentum at f.yml:9" },
      { "server: { type: fedbuff }\nalgorithm: { type: fednova }", "f.yml:9: server.type means fedbuff, but" },
      { "server: 5", "f.yml:9: server must hold keys" },
      { "  num_layers: { a: 1 }", "f.yml:9: trainer.num_layers takes a value, not keys" },
      { "", "--set: trainer.epochs must be a whole number, got 'x'", "trainer.epochs=x" },
      { "", "--set: trainer.epochs needs a value as in YAML", "trainer.epochs=[" },
      { "", "--set needs KEY=VALUE", "trainer.epochs" },
    }) do
      local _, problem = values_in(written(BASE .. case[1]), case[3])
      assert.equal(case[2], problem:sub(1, #case[2]))
    end
    assert.equal("f.yml:3: trainer.rounds is required", select(2, values_in(written((BASE:gsub("rounds: 1", ""))))))
    assert.matches("^f.yml:1: a configuration holds sections", select(2, values_in(written(""))))
    local whole = written(BASE .. "server: !include " .. written("\nprot: 1", "part.yml"))
    assert.matches("^part.yml:2: server.prot .* server.port%?", select(2, values_in(whole)))
  end)

  it("runs, with the algorithm on the first line and notes on moot keys", function()
    local base = files.temporary_folder()
    local path = written(BASE .. "  max_concurrency: 2\n  mu: 1", "mine.yml")
    local result = script("-c", path, "--set", "data.trainset_size=24", "--set=data.testset_size=8", "--data",
      "generated", "--log=info", "-b", base, "--algorithm", "fednova")
    assert.equal("", result.stderr)
    assert.matches("^[^\n]*Algorithm: fednova", result.stdout)
    assert.matches("mine.yml:9: ignoring trainer.max_concurrency", result.stdout, 1, true)
    assert.matches("mine.yml:10: trainer.mu has no effect on fednova; add --algorithm fedprox", result.stdout, 1, true)
    assert.matches("\n1,", files.read(base .. "/results/mine/MNIST_lenet5_fednova/results.csv"))
  end)

  it("warns of keys that others switch off, and says which data set a bare folder is taken for", function()
    local path = written(BASE .. "  lr_gamma: 0.5\nserver: { trim: 0.2, lr: 1 }")
    local output = script("-c", path, "--dry-run", "--set", "data.concentration=0.1").stdout
    for _, text in ipairs({ "f.yml:9: trainer.lr_gamma has no effect without trainer.lr_scheduler",
      "f.yml:10: server.trim has no effect without server.aggregation", "server.lr has no effect on fedavg",
      "--set: data.concentration has no effect without the sampler noniid or" }) do
      assert.matches(text, output, 1, true)
    end
    output = script("--dry-run", "--data", "images", "--set", "data={sampler: noniid, concentration: 0.1}").stdout
    assert.not_matches("WARNING", output)
    assert.matches("Taking images to hold CIFAR10; --datasource", output, 1, true)
  end)

  it("that is only a section is checked, but not run", function()
    for cause, words in pairs({ ["holds only the section `data`"] = { "scripts/configs/mnist_noniid.yml" },
      ["f.yml:2: trainer.epochs must be at least 1"] = { written("rounds: 1\nepochs: 0"), "--dry-run" } }) do
      local result = script("-c", unpack(words))
      assert.equal(2, result.status)
      assert.matches(cause, result.stderr, 1, true)
    end
  end)

  it("is shipped for each algorithm", function()
    local outputs = dry_runs("scripts/configs")
    for _, name in ipairs(require("workloads.federated.algorithms").NAMES) do
      assert.matches("Algorithm: " .. name, outputs[name .. "_mnist.yml"])
      assert.not_matches("WARNING", outputs[name .. "_mnist.yml"])
    end
  end)
end)

describe("Plato's own files", function()
  local folder = files.shared_data("plato-configs")
  if not folder then return pending("need ../shared/data/plato-configs") end

  it("all pass --dry-run", function()
    local outputs = dry_runs(folder)
    for _, name in ipairs({ "fedasync", "fedprox", "scaffold" }) do
      local output = outputs[("yaml-2025/%s/%s_MNIST_lenet5.yml"):format(name, name)]
      assert.matches("add --algorithm " .. name, output, 1, true)
    end
  end)

  it("give one headline job in all three forms, and in ours", function()
    local expected = assert(values_in("scripts/configs/fedavg_wideresnet.yml", "trainer.num_classes=10"))
    assert.same(expected, values_in(folder .. "/toml/CIFAR10/fedavg_wideresnet.toml"))
    assert.same(expected, values_in(folder .. "/yaml-2025/CIFAR10/fedavg_wideresnet.yml"))
    assert.same(expected, values_in(folder .. "/yaml-2022/CIFAR10/fedavg_wideresnet.yml", "data.data_path=data",
      "parameters.learning_rate.T_max=3125"))
  end)

  it("are read as PyYAML and tomllib read them", function()
    if not agrees_with_peer(configurations_under(folder, {})) then pending("needs $DLR_PYTHON with PyYAML") end
  end)
end)
