-- The client's side of a round. One object serves any number of clients, since a client is only its samples and the
-- little that its algorithm remembers.
local dl = require("dl")
local filters = require("workloads.federated.filters")
local random = require("workloads.federated.random")
local schedule = require("workloads.federated.schedule")

--- What the server sends: tensors and plain data.
---@class federated.Assignment
---@field client integer from 1
---@field round integer from 1; under cross-silo averaging it counts the silos' rounds
---@field epochs integer
---@field weights dl.Tensor float32 [layout.size]
---@field extras table<string, dl.Tensor|number> the algorithm's

--- What a client returns: tensors and plain data. A client without samples gives only the first three fields.
---@class federated.Update
---@field client integer
---@field round integer the assignment's
---@field samples integer
---@field steps integer
---@field loss number the mean over its training
---@field seconds number that it took
---@field accuracy number? of its own model, with clients.do_test
---@field tensors table<string, dl.Tensor> the change of the weights, as filters.encode gives it
---@field extras table<string, dl.Tensor> the algorithm's

--- One client's training, as an algorithm sees it. An algorithm may add fields.
---@class federated.Job
---@field experiment federated.Experiment
---@field layout federated.Layout
---@field assignment federated.Assignment
---@field parameters dl.Tensor[] the working model's trainable tensors, in the order of layout:split
---@field memory table<string, dl.Tensor|number> what the client kept from its last round; replace, do not write to
---@field lr number the rate of this step
---@field lr_sum number of all steps so far
---@field steps integer so far
---@field [string] any

---@class federated.Client
---@field task federated.Task
---@field noise_seed integer a real site sets a secret one, since the server knows the experiment's
---@field between_steps function? called after each local step or test batch; an error from it ends the training
---@field private optimizer dl.optim.Optimizer
---@field private reset fun(weights: dl.Tensor)
---@field private step fun(job: federated.Job, input: dl.Tensor, labels: dl.Tensor)
---@field private loss_sum dl.Tensor over the samples of this job
local Client = {}
Client.__index = Client

---@param task federated.Task
---@return federated.Client
function Client.new(task)
  local experiment, model, algorithm = task.experiment, task.model, task.algorithm
  local options = { group = false }
  for name, value in pairs(experiment.parameters.optimizer) do options[name] = value end
  local optimizer = dl.optim[experiment.trainer.optimizer](task.layout.parameters, options)
  local loss_sum = dl.keep(dl.zeros({}))
  local self = { task = task, optimizer = optimizer, loss_sum = loss_sum, noise_seed = experiment.general.seed }
  -- The optimiser is wound back and not made anew, so that its memory and the step's plans serve every client.
  self.reset = dl.step(function(weights)
    task.layout:write(weights)
    loss_sum:zero_()
    for _, parameter in ipairs(task.layout.parameters) do
      local state = optimizer.state[parameter] or {}
      state.step = 0
      for _, slot in ipairs(optimizer.rule.slots) do
        if state[slot] then state[slot]:zero_() end
      end
    end
  end)
  self.step = dl.step(function(job, input, labels)
    optimizer:zero_grad()
    local loss = algorithm.loss(job, model(input), labels)
    loss:backward()
    if algorithm.before_step then dl.no_grad(function() algorithm.before_step(job) end) end
    optimizer:step()
    if algorithm.after_step then dl.no_grad(function() algorithm.after_step(job) end) end
    loss_sum:add_(loss:detach(), { alpha = labels:size(0) })
  end)
  return setmetatable(self, Client)
end

---@private
---@param job federated.Job
---@param samples dl.datasets.Samples
function Client:run_epochs(job, samples)
  local experiment, assignment = job.experiment, job.assignment
  local size, group = experiment.trainer.batch_size, self.optimizer.param_groups[1]
  local rate = schedule.new(experiment, assignment, samples:batch_count(size))
  local seed = random.key(experiment.general.seed, "training", assignment.client, assignment.round)
  random.seed(seed)
  self.task.model:train()
  self.task.algorithm.begin(job)
  for epoch = 1, assignment.epochs do
    for input, labels in samples:batches(size, { shuffle = true, seed = seed, epoch = epoch }) do
      job.lr = rate(job.steps)
      group.lr = job.lr
      self.step(job, input, labels)
      job.steps, job.lr_sum = job.steps + 1, job.lr_sum + job.lr
      if self.between_steps then self.between_steps() end
    end
  end
end

---@private
---@param job federated.Job
---@return federated.Update
function Client:report(job)
  local task, assignment = self.task, job.assignment
  local layout, options = task.layout, task.experiment.clients
  local delta = filters.prune(layout, layout:read(), options.pruning) - assignment.weights
  filters.clip(layout, delta, options, random.key(self.noise_seed, "noise", assignment.client, assignment.round))
  return { client = assignment.client, round = assignment.round, steps = job.steps,
    extras = task.algorithm.finish(job, delta) or {}, tensors = filters.encode(layout, delta, options.update_bits) }
end

--- Trains one client. The result depends only on the arguments, which stay as they are.
---@param assignment federated.Assignment with its tensors on the default device
---@param memory table? what the last call returned for this client
---@return federated.Update
---@return table? memory tensors and numbers by name, to keep if the server accepts the update; nil if there are none
function Client:train(assignment, memory)
  local task, started = self.task, dl.time()
  local samples = task:samples_of(assignment.client)
  if not samples then return { client = assignment.client, round = assignment.round, samples = 0 } end
  local job = { experiment = task.experiment, layout = task.layout, assignment = assignment,
    parameters = task.layout.parameters, memory = {}, lr = 0, lr_sum = 0, steps = 0 }
  for name, value in pairs(memory or {}) do
    job.memory[name] = dl.is_tensor(value) and value:to(dl.get_default_device()) or value
  end
  self.reset(assignment.weights)
  self:run_epochs(job, samples)
  local update = dl.scope(function() return self:report(job), job.memory end)
  update.samples = samples:size()
  update.loss = self.loss_sum:item() / (update.samples * assignment.epochs)
  if task.experiment.clients.do_test then update.accuracy = task:test_client(assignment.client, self.between_steps) end
  update.seconds = dl.time() - started
  return update, next(job.memory) and job.memory or nil
end

return Client
