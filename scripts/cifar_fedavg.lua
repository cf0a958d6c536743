-- Federated learning as Plato runs it, simulated on any number of ranks or across real sites.
-- See docs/federated.md.
local dl = require("dl")
local federated = require("workloads.federated")

local log = federated.log
local flags, given = dl.flags.parse(federated.FLAGS)
local experiment, configuration = federated.settle_flags(flags, given)
local clients, trainer = experiment.clients, experiment.trainer
log.info("Algorithm: %s, %s, with %d of %d clients at a time", experiment.algorithm.type,
  experiment.server.synchronous and "synchronous" or "asynchronous", clients.per_round, clients.total_clients)
federated.report.notes(configuration, experiment)
if flags.dry_run then return federated.report.plan(configuration, experiment, flags.out) end
local sites = flags.role and require("workloads.federated.sites")
if flags.role == "keys" then return sites.make_keys(experiment, flags) end

-- The data, who holds which samples, and the one working model that stands in for every client's.
if experiment.data.generated then log.info("Using generated images; --data names real ones") end
local task = federated.Task.new(experiment, { download = flags.download })
if flags.download then return log.info("%s is in place", experiment.data.datasource) end
log.info("%s with %d parameters, on %d samples of %s divided by %s", task.model_source.name, task.layout.trainable,
  #task.data.train.labels, experiment.data.generated and "generated data" or experiment.data.datasource,
  experiment.data.sampler)
log.info("Computing on %s", dl.train.describe_hardware())
if flags.role == "client" then return sites.Participant.new(task, flags):run() end

local server = federated.Server.new(task)
local simulation = not sites and federated.Simulation.new(task, server) or nil
local results = federated.Results.open(task, flags)
local deployment = sites and sites.Coordinator.new(task, server, flags)
local state, rounds = { server = server, simulation = simulation, deployment = deployment }, simulation or deployment
results:restore(state)

-- In a round the server draws clients, each trains from the server's weights, and the server aggregates and tests.
while not server:finished() do
  rounds:run_round(function() results:stop_if_asked() end)
  results:save(state)
end

local summary = results:finish(server)
if trainer.target_accuracy then
  local reached = (summary.test_accuracy or -1) >= trainer.target_accuracy
  log.info("The target accuracy of %g%% was %s", 100 * trainer.target_accuracy, reached and "reached" or "not reached")
end
log.info("Finished after %d round(s). Results are in %s", summary.rounds, results.path)
if deployment then deployment:close() end
