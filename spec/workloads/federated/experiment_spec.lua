local dl = require("dl")
local federated = require("workloads.federated")
local files = require("spec.support.files")
local fixture = require("spec.workloads.federated.fixture")
local models = require("workloads.federated.models")
local tensors = require("spec.support.tensors")

describe("an experiment", function()
  it("is made again from its own values", function()
    local experiment = federated.experiment.new({ ["trainer.model_name"] = "ResNet-18", ["general.seed"] = 5,
      ["results.types"] = "round, round_time", ["algorithm.options.x"] = 2, ["algorithm.type"] = "FedBuff" })
    assert.same({ "resnet_18", 5, false }, { experiment.trainer.model_name, experiment.data.random_seed,
      experiment.server.synchronous })
    assert.same(experiment, federated.experiment.new(federated.experiment.flatten(experiment)))
  end)

  it("names the key of each mistake", function()
    for _, case in ipairs({
      { "trainer.epoch", 1, "did you mean trainer.epochs?" },
      { "trainer.epochs", 1.5, "must be a whole number, got 1.5" },
      { "parameters.optimizer.lr", 0 / 0, "must be a number" },
      { "parameters.optimizer.momentum", 1, "must be below 1" },
      { "clients.do_test", "yes", "must be true or false" },
      { "clients.per_round", 11, "at most clients.total_clients, 10" },
      { "clients.noise_multiplier", 1, "needs clients.clip_norm" },
      { "results.types", "round, luck", "got 'luck'" },
      { "data.sampler", "dirichlet", "one of all_inclusive" },
      { "data.datasource", "missing.lua", "does not exist" },
      { "data.non_iid_clients", "1;2", "a count of clients" },
      { "parameters.learning_rate.milestone_steps", "80 days", "as in 80ep" },
      { "parameters.model.num_classes", 9, "has more classes" },
      { "trainer.optimizer", "Adam", "unknown option 'nesterov'", { ["parameters.optimizer.nesterov"] = true } },
      { "server.synchronous", true, "false for fedbuff", { ["algorithm.type"] = "fedbuff" } },
      { "server.aggregation", "median", "mean for fedasync", { ["algorithm.type"] = "fedasync" } },
      { "algorithm.cross_silo", true, "cannot go with fedprox", { ["algorithm.type"] = "fedprox" } },
    }) do
      local values = case[4] or {}
      values[case[1]] = case[2]
      local _, problem, key = federated.experiment.new(values)
      assert.equal(case[1], key)
      assert.matches(case[3], problem, 1, true)
    end
  end)

  it("has models of the published sizes", function()
    for _, case in ipairs({ { "lenet5", 1, 28, 61706 }, { "niid_cnn", 1, 28, 44426 }, { "niid_cnn", 3, 32, 62006 },
      { "wideresnet", 3, 32, 563930 } }) do
      local model = models.make({ model_name = case[1], num_layers = 40 }, 10, { case[2], case[3], case[3] })
      assert.equal(case[4], model:num_parameters())
    end
    for _, name in ipairs(models.NAMES) do assert.truthy(name == "niid_cnn" or dl.models[name:gsub("_", "")]) end
  end)

  it("augments CIFAR's training images only, in either style", function()
    for _, style in ipairs({ "plato", "niid_bench" }) do
      local data = federated.Task.new(federated.experiment.new({ ["data.generated"] = true, ["data.testset_size"] = 8,
        ["data.trainset_size"] = 8, ["data.preprocessing"] = style, ["data.datasource"] = "CIFAR100" })).data
      local function batch(set, epoch) return (set.samples:batches(8, { epoch = epoch })()) end
      assert.same({ 100, { 3, 32, 32 } }, { data.classes, data.shape })
      assert.is_false(batch(data.train, 1):equal(batch(data.train, 2)))
      assert.is_true(batch(data.test, 1):equal(batch(data.test, 2)))
      assert.equal(style == "plato", batch(data.train, 1):amin():item() < 0)
    end
  end)

  it("takes a dataset of the user's, and refuses one that it cannot use", function()
    local path = files.temporary_folder() .. "/data.lua"
    local function task(text)
      files.write(path, "local dl = require('dl') " .. text)
      return fixture.task({ ["data.datasource"] = path, ["data.trainset_size"] = 12 })
    end
    local own = task([[local set = dl.datasets.Dataset(20, function(index) return dl.randn(3), index % 5 end)
      return function() return { train = set, test = set } end]])
    assert.same({ 5, 12, 3 }, { own.classes, #own.data.train.labels, #fixture.simulate(own).history })
    tensors.assert_raises(function() task("return { train = 1 }") end, "data.lua must return")
    tensors.assert_raises(function() task("local x = { dl.ones(2), dl.ones(2) } return { train = x, test = x }") end,
      "must be an int64 vector")
  end)
end)
