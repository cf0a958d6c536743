local dl = require("dl")
local federated = require("workloads.federated")
local files = require("spec.support.files")
local fixture = require("spec.workloads.federated.fixture")
local jobs = require("spec.support.jobs")
local speeds = require("workloads.federated.speeds")
local tensors = require("spec.support.tensors")

local function unbroken(values) return fixture.fingerprint(fixture.simulate(fixture.task(fixture.PARTIAL, values))) end

describe("a simulation", function()
  jobs.it("dlrun", "gives the same bits on 1, 2 and 3 ranks", function(launcher)
    local function output(count)
      local result = launcher.run(count, { "--threads", "1", "-e", [[
        local fixture = require("spec.workloads.federated.fixture")
        for _, values in ipairs(fixture.VARIED) do
          require("dl").printf("%s", fixture.fingerprint(fixture.simulate(fixture.task(fixture.PARTIAL, values))))
        end]] })
      assert.equal(0, result.status, result.stderr)
      return result.stdout
    end
    local alone = output(1)
    assert.equal(#fixture.VARIED, select(2, alone:gsub("\n", "")))
    assert.equal(alone, output(2))
    assert.equal(alone, output(3))
  end)

  it("resumes to the same bits with every kind of state", function()
    for _, values in ipairs(fixture.VARIED) do
      local out, server = files.temporary_folder(), nil
      for _, rounds in ipairs({ 2, 4 }) do
        local task = fixture.task(fixture.PARTIAL, values, { ["trainer.rounds"] = rounds })
        server = federated.Server.new(task)
        local state = { server = server, simulation = federated.Simulation.new(task, server) }
        local results = federated.Results.open(task, { out = out, resume = rounds == 4 })
        assert.equal(rounds == 4, results:restore(state))
        while not server:finished() do state.simulation:run_round() end
        if rounds == 2 then results:save(state) end
        results:close()
      end
      assert.equal(unbroken(values), fixture.fingerprint(server))
    end
  end)

  it("takes no more tensor memory for 10,000 clients than for 10", function()
    local function bytes(total)
      local task = fixture.task({ ["clients.total_clients"] = total, ["clients.per_round"] = 3 })
      local server = federated.Server.new(task)
      local simulation = federated.Simulation.new(task, server)
      simulation:run_round()
      jit.flush()
      collectgarbage()
      collectgarbage()
      return dl.stats().bytes_in_use, simulation
    end
    bytes(10)
    local few = bytes(10)
    assert.is_true(bytes(10000) <= few)
  end)

  it("plans a step once for all clients", function()
    local task = fixture.task(fixture.PARTIAL, { ["algorithm.type"] = "scaffold" })
    local simulation = federated.Simulation.new(task, federated.Server.new(task))
    simulation:run_round()
    local plans = dl.stats().plans_built
    simulation:run_round()
    assert.equal(plans, dl.stats().plans_built)
  end)

  it("stops at the target, and can take the accuracy from the clients", function()
    local task = fixture.task({ ["trainer.target_accuracy"] = 0.1, ["server.do_test"] = false,
      ["clients.do_test"] = true, ["data.testset_sampler"] = "iid", ["results.record_clients_accuracy"] = true })
    local history = fixture.simulate(task).history
    assert.equal(1, #history)
    local sum = 0
    for _, pair in ipairs(history[1].client_accuracies) do sum = sum + pair[2] end
    tensors.assert_close(sum / 4, history[1].accuracy)
  end)

  it("skips clients without samples", function()
    local task = fixture.in_order(fixture.task({ ["clients.per_round"] = 3 }), { 0, 6, 0, 8 })
    local history = fixture.simulate(task).history
    assert.same({ 2, 0, 24 }, { history[3].updates, history[3].dropped, history[3].step })
    tensors.assert_raises(function() fixture.simulate(fixture.task({ ["data.partition_size"] = 0 })) end,
      "gives no client any sample")
  end)

  it("keeps the model when every client diverges", function()
    local task = fixture.task({ ["parameters.optimizer.lr"] = 1e15 })
    local server = fixture.simulate(task)
    assert.is_true(server.weights:equal(task.first_weights))
    assert.same({ 0, 4 }, { server.history[3].updates, server.history[3].dropped })
  end)

  it("names a client whose training fails", function()
    tensors.assert_raises(function() fixture.simulate(fixture.in_order(fixture.task(), { 4, 5, 4, 4 })) end,
      "client 2 failed")
  end)

  it("moves its clock by the slowest client of each round", function()
    local task = fixture.task({ ["clients.speed_simulation"] = true, ["clients.sleep_simulation"] = true,
      ["clients.avg_training_time"] = 10 })
    local slowest = 0
    for client = 1, 4 do slowest = math.max(slowest, 2 * (10 + speeds.delay(task.experiment, client))) end
    local record = fixture.simulate(task).history[3]
    tensors.assert_close({ 3 * slowest, slowest }, { record.elapsed_time, record.round_time })
  end)

  it("draws delays from each distribution, and caps them", function()
    -- The share of delays up to 1.
    for name, expected in pairs({ normal = 0.3085, uniform = 0.1, zipf = 6 / math.pi ^ 2, pareto = 0.5 }) do
      local prefix, count = "clients.simulation_distribution.", 0
      local experiment = federated.experiment.new({ ["clients.speed_simulation"] = true,
        [prefix .. "distribution"] = name, [prefix .. "mean"] = 2.5, ["clients.max_sleep_time"] = 5 })
      for client = 1, 1000 do
        local delay = speeds.delay(experiment, client)
        assert(delay >= 0 and delay <= 5)
        if delay <= 1 then count = count + 1 end
      end
      assert.near(expected, count / 1000, 0.05)
    end
  end)
end)

describe("the server", function()
  local function first_round(values)
    local task = fixture.task({ ["algorithm.type"] = "scaffold", ["server.max_update_norm"] = 100 }, values)
    local server, client, updates = federated.Server.new(task), federated.Client.new(task), {}
    for index, assignment in ipairs(server:assign()) do updates[index] = client:train(assignment) end
    return server, updates
  end

  local FAULTS = {
    { "holds NaN", function(update) update.tensors.delta:select(0, 3):fill_(0 / 0) end },
    { "buffers holds NaN or infinity", function(update) update.tensors.delta:select(0, -2):fill_(math.huge) end },
    { "change holds NaN", function(update) update.extras.change:fill_(0 / 0) end },
    { "is past the limit of 100", function(update) update.tensors.delta:mul_(1e4) end },
    { "must be float32 [44], but is float32 [4, 11]", function(update) update.tensors.delta = dl.zeros(4, 11) end },
    { "but is float64 [44]", function(update) update.tensors.delta = update.tensors.delta:double() end },
    { "change must be float32 [35], but is no tensor", function(update) update.extras.change = "text" end },
    { "not asked for", function(update) update.extras[1] = dl.zeros(1) end },
    { "lacks its tensors", function(update) update.tensors = nil end },
    { "count of samples", function(update) update.samples = -3 end },
    { "count of steps", function(update) update.steps = 0 / 0 end },
    { "loss is NaN", function(update) update.loss = {} end },
    { "accuracy", function(update) update.accuracy = 7 end },
    { "no open assignment", function(update) update.round = 0 end },
    { "no samples", function(update) update.samples = 0 end },
    { "holds NaN", function(update) update.tensors.scales:fill_(0 / 0) end, { ["clients.update_bits"] = 8 } },
  }

  it("drops a bad update, and ends the round as if it had not come", function()
    local function weights(fault, spoil)
      local server, updates = first_round(fault[3])
      assert.is_true(server:receive(updates[1]))
      if spoil then
        fault[2](updates[2])
        local accepted, reason = server:receive(updates[2])
        assert.is_false(accepted)
        assert.matches(fault[1], reason, 1, true)
      end
      assert.is_true(server:receive(updates[3]))
      assert.is_false((server:receive(updates[3])))
      assert.is_false(server:ready())
      assert.equal(2, server:close_round().updates)
      assert.is_false((server:receive(updates[4])))
      return dl.cat({ server.weights, server.state.control })
    end
    local plain = weights({})
    for _, fault in ipairs(FAULTS) do
      assert.is_true(weights(fault, true):equal(fault[3] and weights(fault) or plain))
    end
  end)

  it("gives up an asynchronous client only once it is too stale", function()
    local server, updates = first_round({ ["server.synchronous"] = false })
    server:receive(updates[1])
    assert.is_true(server:ready())
    assert.equal(0, server:close_round().dropped)
    assert.is_true(server:receive(updates[2]))
    assert.is_false(server:ready())
    assert.equal(2, server:close_round().dropped)
    assert.is_false((server:receive(updates[3])))
  end)

  it("draws distinct clients evenly, and fills places that fall free", function()
    local server = federated.Server.new(fixture.task({ ["clients.total_clients"] = 10, ["clients.per_round"] = 3,
      ["server.do_test"] = false }))
    assert.equal(1, #server:assign(function(client) return client == 7 end))
    assert.equal(2, #server:assign())
    assert.equal(0, #server:assign())
    server:abandon(7, "it left")
    assert.equal(1, #server:assign())
    local counts = {}
    for _ = 1, 500 do
      server:close_round()
      for _, drawn in ipairs(server:assign()) do counts[drawn.client] = (counts[drawn.client] or 0) + 1 end
    end
    for client = 1, 10 do assert.near(150, counts[client], 40) end
  end)
end)
