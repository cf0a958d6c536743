-- dlrun's side of parts/federated.py: rounds of FedAvg with LeNet-5 on generated images of MNIST's shape.
local federated = require("workloads.federated")

---@param job string "federated CLIENTS PER_ROUND SAMPLES EPOCHS BATCH IMAGES"
---@return fun() round
---@return string signature the parameters, and the samples that the first round trained on
return function(job)
  local values, sizes = {
    ["data.datasource"] = "MNIST", ["data.generated"] = true, ["data.testset_size"] = 1, ["server.do_test"] = false,
    ["trainer.model_name"] = "lenet5", ["trainer.rounds"] = 10 ^ 9,
    ["parameters.optimizer.lr"] = 0.01, ["parameters.optimizer.momentum"] = 0.9,
  }, job:gmatch("%d+")
  for _, key in ipairs({ "clients.total_clients", "clients.per_round", "data.partition_size", "trainer.epochs",
    "trainer.batch_size", "data.trainset_size" }) do
    values[key] = tonumber(sizes())
  end
  local task = federated.Task.new(assert(federated.experiment.new(values)))
  local simulation = federated.Simulation.new(task, federated.Server.new(task))
  local function round()
    local record = simulation:run_round()
    assert(record.updates == values["clients.per_round"], "an update was dropped")
    return record.updates * task.partition.size(1)
  end
  return round, ("%d,%d"):format(task.layout.trainable, round())
end
