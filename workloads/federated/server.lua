-- The server's side of the rounds, synchronous or not. It is driven from outside, by a simulation or a network:
--
--   while not server:finished() do
--     for _, assignment in ipairs(server:assign()) do send(assignment) end
--     while not server:ready() do server:receive(next_update()) end
--     server:close_round()
--   end
--
-- It keeps tensors from call to call, so do not call it inside dl.scope.
local Mean = require("workloads.federated.mean")
local dl = require("dl")
local errors = require("dl.errors")
local filters = require("workloads.federated.filters")
local log = require("workloads.federated.log")
local random = require("workloads.federated.random")
local screen = require("workloads.federated.screen")

--- An accepted update, as an algorithm sees it. Its vectors may be written to.
---@class federated.Report
---@field client integer
---@field samples integer
---@field steps integer
---@field staleness integer how many rounds have closed since its assignment
---@field progress dl.Tensor the client's weights less those that it was sent
---@field delta dl.Tensor the client's weights less the server's present ones; `progress` itself if those were sent
---@field extras table<string, dl.Tensor>

--- A finished round: a line of metrics.jsonl. Times are in seconds.
---@class federated.Record
---@field round integer
---@field step integer local steps so far, of all accepted updates
---@field updates integer accepted in this round
---@field dropped integer
---@field train_loss number?
---@field validation_loss number? on the test set
---@field accuracy number?
---@field accuracy_std number? among the clients
---@field client_accuracies number[][]? pairs of a client and its accuracy, with results.record_clients_accuracy
---@field elapsed_time number
---@field round_time number the slowest client's
---@field processing_time number the server's, without testing
---@field comm_time number
---@field comm_overhead number MiB so far, both ways

---@class federated.Server
---@field experiment federated.Experiment
---@field layout federated.Layout
---@field weights dl.Tensor the model. It is replaced and never written to, since assignments share it
---@field state table the algorithm's tensors and plain data, which checkpoints hold
---@field mean federated.Mean of this round's updates
---@field round integer the open round, as assignments count it
---@field pending table<integer, federated.Assignment> by client
---@field accepted integer updates in the open round
---@field history federated.Record[]
---@field update_bytes integer of the tensors in a valid update
---@field private task federated.Task
---@field private totals { draws: integer, steps: integer, bytes: number, seconds: number }
---@field private tally table of what the next record covers
---@field private pruned { from: dl.Tensor?, weights: dl.Tensor } what was last sent, which the next client may share
---@field private opened number when that began
local Server = {}
Server.__index = Server

---@return table
local function new_tally()
  return { updates = 0, dropped = 0, samples = 0, loss = 0, slowest = 0, round_time = 0, processing = 0, transit = 0,
    tested = {}, answered = {} }
end

---@param task federated.Task
---@return federated.Server
function Server.new(task)
  local self = setmetatable({ task = task, experiment = task.experiment, layout = task.layout, state = {}, round = 1,
    weights = task.first_weights, pending = {}, accepted = 0, history = {}, tally = new_tally(), opened = dl.time(),
    pruned = {}, totals = { draws = 0, steps = 0, bytes = 0, seconds = 0 } }, Server)
  self.mean, self.update_bytes = self:new_mean(), screen.bytes(task)
  self:consult("start")
  return self
end

--- An empty mean, median or trimmed mean, as the experiment asks.
---@return federated.Mean
function Server:new_mean()
  return Mean.new(self.experiment.server.aggregation, self.experiment.server.trim)
end

--- Calls one of the algorithm's functions. Its random draws are the same on every rank and after a resume.
---@private
---@param name string
---@param argument federated.Assignment|federated.Report|nil
---@return any
function Server:consult(name, argument)
  local key = random.key(self.experiment.general.seed, name, self.round, argument and argument.client)
  return random.with(key, self.task.algorithm[name], self, argument)
end

--- The assignments that are out, by client.
---@return federated.Assignment[]
function Server:outstanding()
  local list = {}
  for _, assignment in pairs(self.pending) do list[#list + 1] = assignment end
  table.sort(list, function(a, b) return a.client < b.client end)
  return list
end

---@private
---@param client integer
---@return federated.Assignment
function Server:assignment_for(client)
  local experiment = self.experiment
  local assignment = { client = client, round = self.round, epochs = experiment.trainer.epochs, weights = self.weights,
    extras = {} }
  if experiment.algorithm.pattern == "uniform_random" then
    local draw = random.stream(experiment.server.random_seed, "epochs", client, self.round)
    assignment.epochs = 2 + random.below(draw, experiment.algorithm.max_local_epochs - 1)
  end
  self:consult("assign", assignment)
  if self.pruned.from ~= assignment.weights then
    self.pruned = { from = assignment.weights,
      weights = filters.prune(self.layout, assignment.weights, experiment.server.pruning) }
  end
  assignment.weights = self.pruned.weights
  self.totals.bytes = self.totals.bytes + 4 * self.layout.size
  for _, extra in pairs(assignment.extras) do
    if dl.is_tensor(extra) then self.totals.bytes = self.totals.bytes + extra:numel() * extra:element_size() end
  end
  return assignment
end

--- Draws idle clients until clients.per_round have a part in the open round, or none is left. It may be called again
--- within a round, as when a client joins late; a client that has answered in this round is not drawn twice.
---@param is_available (fun(client: integer): boolean)? all are, if it is left out
---@return federated.Assignment[] new ones, by client
function Server:assign(is_available)
  local answered, chosen = self.tally.answered, {}
  local draw = random.stream(self.experiment.server.random_seed, "selection", self.totals.draws)
  local key = random.key(self.experiment.general.seed, "groups", self.round)
  for _, group in ipairs(random.with(key, self.task.algorithm.groups, self.experiment)) do
    local places = group.count
    for _, taken in ipairs({ self.pending, answered }) do
      for client in pairs(taken) do
        if client >= group.first and client <= group.last then places = places - 1 end
      end
    end
    local next_index = random.shuffled(draw, group.last - group.first + 1)
    while places > 0 do
      local index = next_index()
      if not index then break end
      local client = group.first + index
      if not self.pending[client] and not answered[client] and (not is_available or is_available(client)) then
        chosen[#chosen + 1], places = client, places - 1
      end
    end
  end
  table.sort(chosen)
  local assignments = {}
  for index, client in ipairs(chosen) do
    assignments[index] = self:assignment_for(client)
    self.pending[client] = assignments[index]
  end
  if chosen[1] then self.totals.draws = self.totals.draws + 1 end
  return assignments
end

--- Gives up a client's assignment, and logs why. Its place is free for `assign`.
---@param client integer
---@param reason string
function Server:abandon(client, reason)
  self.pending[client], self.tally.dropped = nil, self.tally.dropped + 1
  log.warning("Round %d: dropped client %d: %s", #self.history + 1, client, reason)
end

---@private
---@param update federated.Update
---@param assignment federated.Assignment
---@param progress dl.Tensor
function Server:accept(update, assignment, progress)
  local delta = assignment.weights == self.weights and progress or progress + (assignment.weights - self.weights)
  self:consult("receive", { client = update.client, samples = update.samples, steps = update.steps,
    staleness = self.round - update.round, progress = progress, delta = delta, extras = update.extras })
  local tally, totals = self.tally, self.totals
  self.accepted, tally.updates, tally.samples = self.accepted + 1, tally.updates + 1, tally.samples + update.samples
  tally.loss, tally.slowest = tally.loss + update.loss * update.samples, math.max(tally.slowest, update.seconds)
  if update.accuracy then table.insert(tally.tested, { update.client, update.accuracy, update.samples }) end
  totals.steps, totals.bytes = totals.steps + update.steps, totals.bytes + self.update_bytes
end

--- Screens an update and, if it is good, adds it to the round. A bad one is logged, and the round goes on.
---@param update any untrusted, but for its `client`, which the caller vouches for. Its tensors may be written to
---@param transit number? seconds that the assignment and the update spent on the network
---@return boolean accepted
---@return string? reason
function Server:receive(update, transit)
  local client, started, tally = update.client, dl.time(), self.tally
  local assignment = self.pending[client]
  if not assignment or update.round ~= assignment.round then
    local reason = "it answers no open assignment; its round has closed, or it came twice"
    log.warning("Round %d: dropped an update of client %d: %s", #self.history + 1, client, reason)
    return false, reason
  end
  self.pending[client], tally.answered[client] = nil, true
  if update.samples == 0 then
    log.info("Round %d: skipped client %d, which has no samples", #self.history + 1, client)
    return false, "it has no samples"
  end
  local progress, reason = screen.update(self.task, update)
  if progress then self:accept(update, assignment, progress) else self:abandon(client, reason --[[@as string]]) end
  tally.processing, tally.transit = tally.processing + dl.time() - started, math.max(tally.transit, transit or 0)
  return progress ~= nil, reason
end

--- Whether the open round may not close without this assignment.
---@private
---@param assignment federated.Assignment
---@return boolean
function Server:is_due(assignment)
  return self.experiment.server.synchronous or self.round - assignment.round > self.experiment.server.staleness_bound
end

--- Whether the round has all that it waits for.
---@return boolean
function Server:ready()
  local enough = self.accepted >= self.experiment.server.minimum_clients_aggregated
  for _, assignment in pairs(self.pending) do
    if not enough or self:is_due(assignment) then return false end
  end
  return true
end

--- The clients' accuracies, weighted by their samples.
---@param tested number[][]
---@return number? mean
---@return number? deviation
local function spread(tested)
  local total, sum, squares = 0, 0, 0
  for _, entry in ipairs(tested) do total, sum = total + entry[3], sum + entry[3] * entry[2] end
  if total == 0 then return nil end
  for _, entry in ipairs(tested) do squares = squares + entry[3] * (entry[2] - sum / total) ^ 2 end
  return sum / total, math.sqrt(squares / total)
end

---@private
---@param clock number?
---@return federated.Record
function Server:record(clock)
  local tally, totals = self.tally, self.totals
  local record = { round = #self.history + 1, step = totals.steps, updates = tally.updates, dropped = tally.dropped,
    train_loss = tally.samples > 0 and tally.loss / tally.samples or nil, round_time = tally.round_time,
    processing_time = tally.processing, comm_time = tally.transit, comm_overhead = totals.bytes / 2 ^ 20 }
  record.accuracy, record.accuracy_std = spread(tally.tested)
  if self.experiment.results.record_clients_accuracy and tally.tested[1] then
    record.client_accuracies = {}
    for index, entry in ipairs(tally.tested) do record.client_accuracies[index] = { entry[1], entry[2] } end
  end
  if self.experiment.server.do_test then record.accuracy, record.validation_loss = self.task:test(self.weights) end
  local now = dl.time()
  totals.seconds, self.opened = totals.seconds + now - self.opened, now
  record.elapsed_time = clock or totals.seconds
  return record
end

---@private
function Server:aggregate()
  local weights, size = self:consult("aggregate"), self.layout.size
  if not screen.fits(weights, { dtype = "float32", size = size }) then
    errors.raise("%s: aggregate must return a float32 vector of %d weights", self.task.algorithm.name, size)
  elseif not weights:isfinite():all():item() then
    errors.raise("%s made the weights NaN or infinite in round %d; the last checkpoint stays", self.task.algorithm.name,
      #self.history + 1)
  end
  self.weights = self.layout:truncate_counters(weights)
end

--- Aggregates what has come, tests the model and opens the next round. Called before `ready`, as on a deadline, it
--- gives up the assignments that the round was waiting for. With no update the model stays as it is.
---@param clock number? simulated seconds since the start; real ones are recorded if it is left out
---@return federated.Record? record nil after a silo's round that is not its last
function Server:close_round(clock)
  local algorithm, tally, started = self.task.algorithm, self.tally, dl.time()
  for _, assignment in ipairs(self:outstanding()) do
    if self:is_due(assignment) then self:abandon(assignment.client, "the round closed without its update") end
  end
  if self.accepted == 0 then log.warning("Round %d: no update was accepted", #self.history + 1) end
  if self.accepted > 0 or algorithm.rounds_within then self:aggregate() end
  local within = algorithm.rounds_within and algorithm.rounds_within(self.experiment) or 1
  local is_last = self.round % within == 0
  self.round, self.accepted, tally.answered = self.round + 1, 0, {}
  tally.round_time, tally.slowest = tally.round_time + tally.slowest, 0
  tally.processing = tally.processing + dl.time() - started
  if not is_last then return nil end
  table.insert(self.history, self:record(clock))
  self.tally = new_tally()
  return self.history[#self.history]
end

--- Whether the last round has closed, or the target has been reached.
---@return boolean
function Server:finished()
  local trainer, last = self.experiment.trainer, self.history[#self.history]
  return #self.history >= trainer.rounds or (last and last.accuracy or -1) >= (trainer.target_accuracy or math.huge)
end

--- All that a resumed server needs. It is complete just after `close_round` has returned a record.
---@return table
function Server:state_dict()
  local versions, version_of, pending = {}, {}, {}
  for index, assignment in ipairs(self:outstanding()) do
    if not version_of[assignment.weights] then
      table.insert(versions, assignment.weights)
      version_of[assignment.weights] = #versions
    end
    pending[index] = { client = assignment.client, round = assignment.round, epochs = assignment.epochs,
      extras = assignment.extras, weights = version_of[assignment.weights] }
  end
  return { weights = self.weights, state = self.state, round = self.round, history = self.history,
    totals = self.totals, versions = versions, pending = pending }
end

--- Assignments that were out are out again; `outstanding` lists them.
---@param saved table with its tensors on the default device
function Server:load_state_dict(saved)
  self.weights, self.state, self.round = saved.weights, saved.state, saved.round
  self.history, self.totals, self.pending, self.opened = saved.history, saved.totals, {}, dl.time()
  for _, assignment in ipairs(saved.pending) do
    assignment.weights = saved.versions[assignment.weights]
    self.pending[assignment.client] = assignment
  end
end

return Server
