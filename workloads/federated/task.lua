-- What an experiment needs in a process: its data, who holds them, its algorithm, and the one working model that
-- stands in for the server's and for every client's.
local Layout = require("workloads.federated.layout")
local algorithms = require("workloads.federated.algorithms")
local data = require("workloads.federated.data")
local dl = require("dl")
local errors = require("dl.errors")
local models = require("workloads.federated.models")
local pauses = require("workloads.federated.pauses")
local random = require("workloads.federated.random")
local ranks = require("dl.train.ranks")
local samplers = require("workloads.federated.samplers")

local TEST_BATCH = 250

---@class federated.Task
---@field experiment federated.Experiment
---@field group dl.train.Group the ranks that share the work
---@field data federated.Data
---@field partition federated.Partition of the training set
---@field algorithm federated.Algorithm
---@field model dl.nn.Module
---@field model_source dl.ModelSource
---@field classes integer that the model tells apart
---@field layout federated.Layout
---@field first_weights dl.Tensor
---@field hash string of the data, and of the user's model and algorithm
---@field on_signal function? all ranks call it if SIGTERM or SIGUSR1 comes during `test`, which then goes on
---@field private test_partition federated.Partition?
local Task = {}
Task.__index = Task

---@param experiment federated.Experiment
---@param options { group: dl.train.Group|false|nil, download: boolean? }? all ranks, unless `group` says otherwise
---@return federated.Task
function Task.new(experiment, options)
  options = options or {}
  local sets, algorithm = data.read(experiment, options.download), algorithms.load(experiment.algorithm.type)
  local classes, test_sampler = experiment.parameters.model.num_classes or sets.classes, experiment.data.testset_sampler
  if classes < sets.classes then
    errors.raise("parameters.model.num_classes is %d, but the data have %d classes", classes, sets.classes)
  end
  random.seed(experiment.general.seed)
  local model, source = models.make(experiment.trainer, classes, sets.shape)
  local layout = Layout.new(model)
  return setmetatable({ experiment = experiment, group = ranks.group("Task", options.group), data = sets,
    partition = samplers.new(experiment.data.sampler, experiment, sets.train.labels, sets.classes),
    test_partition = test_sampler and samplers.new(test_sampler, experiment, sets.test.labels, sets.classes),
    algorithm = algorithm, model = model, model_source = source, classes = classes, layout = layout,
    first_weights = layout:read(),
    hash = dl.io.hash(table.concat({ sets.hash, source.hash or "", algorithm.hash or "" })) }, Task)
end

--- A client's training samples, or nil if it has none.
---@param client integer
---@return dl.datasets.Samples?
function Task:samples_of(client)
  if self.partition.size(client) == 0 then return nil end
  return self.data.train.samples:subset(dl.tensor(self.partition.indices(client), { dtype = "int64", device = "cpu" }))
end

--- A batch's count of right answers, and the sum of its losses.
local score = dl.step(function(model, input, labels)
  return dl.no_grad(function()
    local logits = model(input)
    return dl.stack({ logits:argmax({ dim = 1 }):eq(labels):float():sum(),
      dl.cross_entropy(logits, labels, { reduction = "sum" }):float() })
  end)
end)

--- The working model's scores on this rank's share of the batches.
---@private
---@param rows dl.Tensor of the test set
---@param group dl.train.Group
---@param between_batches function?
---@return number[][]
function Task:scores(rows, group, between_batches)
  local first, batches = samplers.even_part(math.ceil(rows:size(0) / TEST_BATCH), group.size, group.rank)
  self.model:eval()
  if batches == 0 then return {} end
  local own = self.data.test.samples:subset(rows:slice(0, first * TEST_BATCH, (first + batches) * TEST_BATCH))
  local scores = {}
  for input, labels in own:batches(TEST_BATCH, { seed = 0 }) do
    scores[#scores + 1] = random.with(first + #scores, score, self.model, input, labels) -- in case the model draws
    if between_batches then between_batches() end
  end
  return dl.stack(scores):tolist() --[[@as table]]
end

--- Ranks take whole batches, whose scores are added in order, so their number changes no bit.
---@param shares number[][][] each rank's scores
---@param count integer samples
---@return number accuracy
---@return number loss
local function mean_of(shares, count)
  local right, loss = 0, 0
  for _, list in ipairs(shares) do
    for _, pair in ipairs(list) do right, loss = right + pair[1], loss + pair[2] end
  end
  return right / count, loss / count
end

--- Tests weights on the whole test set. All ranks call it.
---@param weights dl.Tensor
---@return number accuracy
---@return number loss
function Task:test(weights)
  self.layout:write(weights)
  local count, scores = #self.data.test.labels, {}
  pauses.during(self.group, self.on_signal, function(between_batches)
    scores = self:scores(dl.arange(count, { device = "cpu" }), self.group, between_batches)
  end)
  return mean_of(ranks.gather(self.group, scores), count)
end

--- The accuracy of the working model on a client's test samples, or nil if it has none.
---@param client integer
---@param between_batches function?
---@return number?
function Task:test_client(client, between_batches)
  local partition = self.test_partition
  if partition and partition.size(client) == 0 then return nil end
  local rows = partition and dl.tensor(partition.indices(client), { dtype = "int64", device = "cpu" })
    or dl.arange(#self.data.test.labels, { device = "cpu" })
  return (mean_of({ self:scores(rows, ranks.group("Task", false), between_batches) }, rows:size(0)))
end

return Task
