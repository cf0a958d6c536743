-- Rounds with all clients in one job. Every rank has the whole server, and the ranks take turns at the clients. Updates
-- reach each rank's server in an order that only the experiment decides, so the number of ranks changes no bit.
local Client = require("workloads.federated.client")
local dl = require("dl")
local errors = require("dl.errors")
local keys_of = require("dl.train.state").keys_of
local log = require("workloads.federated.log")
local pauses = require("workloads.federated.pauses")
local speeds = require("workloads.federated.speeds")

---@class federated.Simulation
---@field server federated.Server
---@field private task federated.Task
---@field private client federated.Client
---@field private clock number simulated seconds
---@field private arrivals table<string, number> when each asynchronous client's update comes, by its id
---@field private memories table<string, table> what the algorithm keeps for each client, by its id, on the host
---@field private ahead table<federated.Assignment, table> outcomes that are computed but have not yet arrived
local Simulation = {}
Simulation.__index = Simulation

---@param task federated.Task
---@param server federated.Server
---@return federated.Simulation
function Simulation.new(task, server)
  local total, empty, first = task.experiment.clients.total_clients, 0, nil
  for client = 1, total do
    if task.partition.size(client) == 0 then empty, first = empty + 1, first or client end
  end
  if empty == total then
    errors.raise("the sampler %s gives no client any sample; check data.partition_size", task.experiment.data.sampler)
  elseif empty > 0 then
    log.warning("Skipping %d client(s) with no samples, of which the first is client %d", empty, first)
  end
  return setmetatable({ task = task, server = server, client = Client.new(task), clock = 0, arrivals = {},
    memories = {}, ahead = {} }, Simulation)
end

--- A copy of nested tables in which `change` has replaced each leaf. Keys are visited in order.
---@param value any
---@param is_leaf fun(value: any): any
---@param change fun(leaf: any): any
---@return any
local function mapped(value, is_leaf, change)
  if is_leaf(value) then return change(value) end
  if type(value) ~= "table" then return value end
  local copy = {}
  for _, key in ipairs(keys_of(value)) do copy[key] = mapped(value[key], is_leaf, change) end
  return copy
end

--- Gives all ranks the tables of tensors and plain data that rank `owner` has.
---@param group dl.train.Group
---@param value table?
---@param owner integer
---@return table
local function share(group, value, owner)
  if group.size == 1 then return value --[[@as table]] end
  local own = {}
  local outline = group:broadcast_object(group.rank == owner and mapped(value, dl.is_tensor, function(tensor)
    table.insert(own, tensor)
    return { ["$tensor"] = #own, dtype = tensor:dtype(), shape = tensor:shape() }
  end) or nil, owner)
  return mapped(outline, function(item) return type(item) == "table" and item["$tensor"] end, function(form)
    local tensor = own[form["$tensor"]] or dl.empty(form.shape, { dtype = form.dtype })
    return group:broadcast(tensor:to(dl.get_default_device()), owner)
  end)
end

--- Trains the next clients of the queue that have not been trained, one on each rank.
---@private
---@param queue federated.Assignment[]
---@param first integer
---@param stop_if_asked function?
function Simulation:train_wave(queue, first, stop_if_asked)
  local group, wave, outcome = self.task.group, {}, nil
  for position = first, #queue do
    if not self.ahead[queue[position]] then table.insert(wave, queue[position]) end
    if #wave == group.size then break end
  end
  local own = wave[group.rank + 1]
  pauses.during(group, stop_if_asked, function(between_steps)
    if not own then return end
    self.client.between_steps = between_steps
    local ok, update, memory = pcall(self.client.train, self.client, own, self.memories[tostring(own.client)])
    if not ok then error(("client %d failed: %s"):format(own.client, tostring(update)), 0) end
    outcome = { update = update, memory = memory }
  end)
  for index, assignment in ipairs(wave) do self.ahead[assignment] = share(group, outcome, index - 1) end
end

--- Starts new clients, and lists all that are busy in the order in which their updates arrive.
---@private
---@return federated.Assignment[]
function Simulation:start_clients()
  local experiment, size, place = self.task.experiment, self.task.partition.size, {}
  local is_synchronous = experiment.server.synchronous
  for _, assignment in ipairs(self.server:assign(function(client) return size(client) > 0 end)) do
    local client = assignment.client
    if not is_synchronous then
      self.arrivals[tostring(client)] = self.clock + speeds.duration(experiment, assignment, size(client))
    end
  end
  local queue = self.server:outstanding()
  for _, assignment in ipairs(queue) do
    -- In a synchronous round any order will do, and this one puts clients of like length side by side on the ranks.
    place[assignment] = self.arrivals[tostring(assignment.client)] or -size(assignment.client) * assignment.epochs
  end
  table.sort(queue, function(a, b) return place[a] < place[b] or place[a] == place[b] and a.client < b.client end)
  return queue
end

---@private
---@param assignment federated.Assignment
---@param opened number the clock at the start of the round
function Simulation:deliver(assignment, opened)
  local outcome, id = self.ahead[assignment], tostring(assignment.client)
  local update, arrival = outcome.update, self.arrivals[id]
  local measured = not arrival and update.seconds or nil
  update.seconds = speeds.duration(self.task.experiment, assignment, update.samples, measured)
  self.clock = math.max(self.clock, arrival or opened + update.seconds)
  self.ahead[assignment], self.arrivals[id] = nil, nil
  log.debug("Client %d took %d steps on %d samples, with a loss of %.4f", update.client, update.steps, update.samples,
    update.loss)
  if self.server:receive(update) then
    self.memories[id] = mapped(outcome.memory, dl.is_tensor, function(tensor) return tensor:cpu() end)
  end
end

--- Runs the next round. All ranks call it.
---@param stop_if_asked function? all ranks call it together: between clients, and within one after a signal
---@return federated.Record
function Simulation:run_round(stop_if_asked)
  local server, experiment = self.server, self.task.experiment
  local shows_clock = experiment.server.simulate_wall_time or experiment.clients.speed_simulation
    or not experiment.server.synchronous
  while true do
    local queue, opened = self:start_clients(), self.clock
    for position, assignment in ipairs(queue) do
      if server:ready() then break end
      if not self.ahead[assignment] then
        if stop_if_asked then stop_if_asked() end
        self:train_wave(queue, position, stop_if_asked)
      end
      self:deliver(assignment, opened)
    end
    local record = server:close_round(shows_clock and self.clock or nil)
    if record then return record end
  end
end

---@return table
function Simulation:state_dict()
  return { clock = self.clock, arrivals = self.arrivals, memories = self.memories }
end

---@param saved table
function Simulation:load_state_dict(saved)
  self.clock, self.arrivals, self.memories, self.ahead = saved.clock, saved.arrivals, saved.memories, {}
end

return Simulation
