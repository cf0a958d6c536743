-- Federated learning. See docs/federated.md.
local options = require("workloads.federated.options")

return {
  FLAGS = options.FLAGS,
  settle_flags = options.settle,
  algorithms = require("workloads.federated.algorithms"),
  experiment = require("workloads.federated.experiment"),
  report = require("workloads.federated.config.report"),
  log = require("workloads.federated.log"),
  Task = require("workloads.federated.task"),
  Server = require("workloads.federated.server"),
  Client = require("workloads.federated.client"),
  Simulation = require("workloads.federated.simulation"),
  Results = require("workloads.federated.results"),
}
