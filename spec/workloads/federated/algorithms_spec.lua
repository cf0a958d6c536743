local Mean = require("workloads.federated.mean")
local dl = require("dl")
local federated = require("workloads.federated")
local files = require("spec.support.files")
local fixture = require("spec.workloads.federated.fixture")
local schedule = require("workloads.federated.schedule")
local tensors = require("spec.support.tensors")

local RECORDED = dl.train.json.decode(files.read("spec/workloads/federated/recorded.json"), "recorded.json")
local CHOSEN = { { 1, 2, 4 }, { 2, 3 }, { 1, 3, 4 } }
local FEDASYNC = { ["algorithm.type"] = "fedasync", ["trainer.rounds"] = 5, ["server.staleness_bound"] = 100,
  ["server.mixing_hyperparameter"] = 0.6, ["server.adaptive_mixing"] = true }
local WEIGHTING = "server.staleness_weighting_function."

-- With `all`, every client takes part in every round.
local CASES = {
  { "fedavg", {} },
  { "fedavg with Adam", { ["trainer.optimizer"] = "Adam" } },
  { "fedprox", { ["algorithm.type"] = "fedprox", ["clients.proximal_term_penalty_constant"] = 0.7 } },
  { "scaffold", { ["algorithm.type"] = "scaffold" } },
  { "fednova", { ["algorithm.type"] = "fednova" } },
  { "fedadam", { ["algorithm.type"] = "fedadam", ["server.lr"] = 0.1 } },
  { "cross_silo", { ["algorithm.cross_silo"] = true, ["algorithm.total_silos"] = 2, ["algorithm.local_rounds"] = 2 },
    all = true },
  { "asynchronous fedavg", { ["server.synchronous"] = false }, all = true },
  { "fedbuff", { ["algorithm.type"] = "fedbuff", ["server.minimum_clients_aggregated"] = 2,
    ["server.staleness_bound"] = 100 }, all = true },
  { "fedasync, polynomial", FEDASYNC, { [WEIGHTING .. "type"] = "Polynomial", [WEIGHTING .. "a"] = 0.5 }, all = true },
  { "fedasync, hinge", FEDASYNC, { [WEIGHTING .. "type"] = "hinge", [WEIGHTING .. "a"] = 2, [WEIGHTING .. "b"] = 1 },
    all = true },
  { "median", { ["server.aggregation"] = "median" }, all = true },
  { "clipping", { ["clients.clip_norm"] = 0.5 } },
  { "8 bits", { ["clients.update_bits"] = 8 } },
  { "pruning", { ["clients.pruning"] = 0.25 } },
  { "cosine schedule", { ["trainer.lr_scheduler"] = "CosineAnnealingLR" } },
  { "global milestones", { ["trainer.lr_scheduler"] = "MultiStepLR", ["trainer.global_lr_scheduler"] = true,
    ["parameters.learning_rate.milestone_steps"] = "1ep,4ep", ["parameters.learning_rate.gamma"] = 0.5 } },
}

describe("federated algorithms", function()
  for _, case in ipairs(CASES) do
    it("match PyTorch: " .. case[1], function()
      local task = fixture.in_order(fixture.task(case[2], case[3]), { 6, 7, 11, 15 })
      local server = federated.Server.new(task)
      if not case.all then
        function task.algorithm.groups()
          local groups = {}
          for index, id in ipairs(CHOSEN[server.round]) do groups[index] = { first = id, last = id, count = 1 } end
          return groups
        end
      end
      task.layout:write(fixture.simulate(task, server).weights)
      for name, tensor in pairs(task.model:state_dict()) do
        tensors.assert_close(RECORDED[case[1]][name], tensor:reshape({ -1 }), 2e-5)
      end
    end)
  end

  it("equal central training when one client holds all the data", function()
    local task = fixture.in_order(fixture.task({ ["clients.total_clients"] = 1 }), { 39 })
    local model, record = dofile(fixture.MODEL)(3, { 3 }), fixture.simulate(task).history[3]
    local data = dofile(fixture.DATA)
    for _ = 1, 3 do
      local optimizer = dl.optim.SGD(model, { lr = 0.05, momentum = 0.9, weight_decay = 0.01 })
      for _ = 1, 2 do
        for input, labels in dl.io.dataset(data.train):batches(4) do
          optimizer:zero_grad()
          dl.cross_entropy(model(input), labels):backward()
          optimizer:step()
        end
      end
    end
    for name, tensor in pairs(model:state_dict()) do tensors.assert_close(tensor, task.model:state_dict()[name]) end
    local logits, labels = model:eval()(data.test[1]:to(dl.get_default_device())):cpu(), data.test[2]
    tensors.assert_close(dl.cross_entropy(logits, labels), record.validation_loss)
    tensors.assert_close(logits:argmax({ dim = 1 }):eq(labels):float():mean(), record.accuracy)
  end)

  it("take the manual's file, with its options, and refuse a misspelt function", function()
    local text = files.read("docs/federated.md"):match("```lua\n(.-)```")
    local path = files.write(files.temporary_folder() .. "/fedavgm.lua", text)
    local function weights(rounds, values)
      local task = fixture.task(values, { ["trainer.rounds"] = rounds })
      return task.layout:trainable_part(fixture.simulate(task).weights), task.layout:trainable_part(task.first_weights)
    end
    local second, first = weights(1, {})
    tensors.assert_close(weights(2, {}) + (second - first) / 4,
      (weights(2, { ["algorithm.type"] = path, ["algorithm.options.beta"] = 0.25 })))
    files.write(path, "return { agregate = print }")
    tensors.assert_raises(function() federated.algorithms.load(path) end, "fedavgm.lua has 'agregate'")
  end)

  it("seed the draws of a user's file, and stop at weights that it has spoilt", function()
    local function weights(formula, seed)
      local path = files.write(files.temporary_folder() .. "/own.lua", "return { aggregate = function(server) "
        .. ("local dl, w = require('dl'), server.weights return %s end }"):format(formula))
      local task = fixture.task({ ["algorithm.type"] = path, ["trainer.rounds"] = 1 })
      local server = federated.Server.new(task)
      server:receive((federated.Client.new(task):train(server:assign()[1])))
      dl.manual_seed(seed or 0)
      server:close_round()
      return server.weights
    end
    assert.is_true(weights("w + dl.rand_like(w)", 1):equal(weights("w + dl.rand_like(w)", 2)))
    tensors.assert_raises(function() weights("w / 0") end, "own.lua made the weights NaN or infinite in round 1")
    tensors.assert_raises(function() weights("nil") end, "must return a float32 vector of 44 weights")
  end)

  it("add noise of the stated deviation, which differs by client and by the client's secret", function()
    local task = fixture.task({ ["clients.clip_norm"] = 1e-3, ["clients.noise_multiplier"] = 2000 })
    local client, assignments = federated.Client.new(task), federated.Server.new(task):assign()
    local function noise(index) return task.layout:trainable_part(client:train(assignments[index]).tensors.delta) end
    local first = noise(1)
    tensors.assert_close(2, dl.cat({ first, noise(2), noise(3), noise(4) }):std(), 0.12)
    assert.is_true(first:equal(noise(1)) and (first - noise(2)):std():item() > 1)
    client.noise_seed = 99
    assert.is_true((first - noise(1)):std():item() > 1)
  end)

  it("trim outliers whatever their weight", function()
    for kind, expected in pairs({ trimmed_mean = { 3, -3 }, median = { 2, -2 } }) do
      local mean = Mean.new(kind, 0.2)
      for _, value in ipairs({ 1, 1e9, 2, -50, 6 }) do mean:add(dl.tensor({ value, -value }), value ^ 2) end
      tensors.assert_close(expected, mean:take())
    end
  end)

  it("follow Plato's other schedules", function()
    local function rates(name, values)
      local experiment = federated.experiment.new(fixture.values({ ["trainer.lr_scheduler"] = name,
        ["parameters.optimizer.lr"] = 1, ["parameters.learning_rate.gamma"] = 0.5 }, values))
      local rate = schedule.new(experiment, { round = 2, epochs = 3 }, 2)
      return { rate(0), rate(1), rate(2), rate(3), rate(4), rate(5) }
    end
    assert.same({ 1, 1, 1, 1, 0.5, 0.5 }, rates("StepLR", { ["parameters.learning_rate.step_size"] = 2 }))
    assert.same({ 1, 1, 0.5, 0.5, 0.25, 0.25 }, rates("ExponentialLR"))
    assert.same({ 0, 0.5, 1, 0.5, 0.25, 0.25 }, rates("LambdaLR", { ["parameters.learning_rate.warmup_steps"] = "1ep",
      ["parameters.learning_rate.milestone_steps"] = "3it, 2ep" }))
    tensors.assert_close(0.5, rates("CosineAnnealingLR", { ["parameters.learning_rate.T_max"] = 10 })[6])
  end)
end)
