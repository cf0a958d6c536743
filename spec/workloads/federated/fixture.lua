-- A tiny experiment with batch norm, on the data and first weights of record.py.
local dl = require("dl")
local federated = require("workloads.federated")

local fixture = { DATA = "spec/workloads/federated/tiny_data.lua", MODEL = "spec/workloads/federated/tiny_model.lua" }

local VALUES = { ["data.datasource"] = fixture.DATA, ["trainer.model_name"] = fixture.MODEL,
  ["clients.total_clients"] = 4, ["trainer.rounds"] = 3, ["trainer.epochs"] = 2, ["trainer.batch_size"] = 4,
  ["data.partition_size"] = 10, ["parameters.optimizer.lr"] = 0.05, ["parameters.optimizer.momentum"] = 0.9,
  ["parameters.optimizer.weight_decay"] = 0.01 }

function fixture.values(...)
  local values = {}
  for _, more in ipairs({ VALUES, ... }) do
    for key, value in pairs(more) do values[key] = value end
  end
  return values
end

function fixture.task(...)
  federated.log.set_level("error")
  return federated.Task.new(assert(federated.experiment.new(fixture.values(...))))
end

--- Runs all rounds, and returns the server.
function fixture.simulate(task, server)
  server = server or federated.Server.new(task)
  local simulation = federated.Simulation.new(task, server)
  while not server:finished() do simulation:run_round() end
  return server
end

--- Gives the clients consecutive runs of these sizes, whose batches are not shuffled.
function fixture.in_order(task, sizes)
  task.partition = { size = function(client) return sizes[client] end }
  function task.samples_of(_, client)
    local start = 0
    for earlier = 1, client - 1 do start = start + sizes[earlier] end
    local samples = task.data.train.samples:subset(dl.arange(start, start + sizes[client]))
    function samples:batches(size) return getmetatable(self).batches(self, size) end
    return samples
  end
  return task
end

--- Experiments that between them have every kind of state and of random draw.
fixture.VARIED = {
  { ["algorithm.type"] = "scaffold", ["clients.do_test"] = true, ["clients.update_bits"] = 8 },
  { ["algorithm.type"] = "fedadam", ["clients.clip_norm"] = 1, ["clients.noise_multiplier"] = 0.01 },
  { ["algorithm.type"] = "fednova", ["algorithm.pattern"] = "uniform_random", ["algorithm.max_local_epochs"] = 3 },
  { ["algorithm.type"] = "fedprox", ["server.aggregation"] = "median", ["server.pruning"] = 0.2 },
  { ["algorithm.type"] = "fedbuff", ["server.minimum_clients_aggregated"] = 2 },
  { ["algorithm.type"] = "fedasync", ["server.adaptive_mixing"] = true },
  { ["algorithm.type"] = "scaffold", ["server.synchronous"] = false },
  { ["algorithm.cross_silo"] = true, ["algorithm.total_silos"] = 2, ["algorithm.local_rounds"] = 2 },
  { ["algorithm.type"] = "spec/workloads/federated/drawing_algorithm.lua" },
}
fixture.PARTIAL = { ["clients.total_clients"] = 7, ["clients.per_round"] = 4, ["data.sampler"] = "noniid",
  ["clients.speed_simulation"] = true, ["server.staleness_bound"] = 2, ["trainer.rounds"] = 4, ["trainer.epochs"] = 1 }

--- The weights and the measures of every round, to the bit.
function fixture.fingerprint(server)
  local words = { dl.io.hash(server.weights:cpu()) }
  for _, record in ipairs(server.history) do
    words[#words + 1] = ("%a %a %a %d"):format(record.train_loss, record.validation_loss, record.accuracy, record.step)
  end
  return table.concat(words, " ")
end

return fixture
