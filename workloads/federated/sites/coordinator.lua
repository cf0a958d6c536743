-- Rounds whose clients are at other sites. It drives the server as a simulation does, and decides when a round has
-- waited long enough.
local Roster = require("workloads.federated.sites.roster")
local dl = require("dl")
local errors = require("dl.errors")
local log = require("workloads.federated.log")
local screen = require("workloads.federated.screen")

local TICK, REMINDER_SECONDS = 0.1, 60

--- A sound update, and the seconds that it and its assignment spent on the network.
---@alias federated.Arrival { update: federated.Update, transit: number, place: number }

---@class federated.Coordinator
---@field private task federated.Task
---@field private server federated.Server
---@field private flags federated.SiteFlags
---@field private roster federated.Roster
---@field private accepted table<string, integer> the round of each client's last accepted update, by its id
---@field private has_gathered boolean? whether the wait for all clients at the start is over
---@field private has_news boolean whether a draw could give anything that the last did not
---@field private answered table<integer, true> in the open round, well or badly
---@field private held federated.Arrival[] of a synchronous round, until it closes
---@field private opened_at number? when the open round's clients were first drawn
---@field private busy_at number when the round last had work out
---@field private reminded_at number
---@field private reminder string?
local Coordinator = {}
Coordinator.__index = Coordinator

---@param task federated.Task
---@param server federated.Server
---@param flags federated.SiteFlags
---@return federated.Coordinator
function Coordinator.new(task, server, flags)
  local self = setmetatable({ task = task, server = server, flags = flags, accepted = {},
    roster = Roster.new(task, flags) }, Coordinator)
  self:open_round()
  return self
end

---@private
function Coordinator:open_round()
  self.answered, self.held, self.has_news, self.opened_at = {}, {}, true, nil
  self.busy_at, self.reminded_at = dl.time(), dl.time()
end

--- Sends a client its assignment, if it has one to answer.
---@private
---@param client integer
function Coordinator:deliver(client)
  local assignment, member = self.server.pending[client], self.roster.members[client]
  if not assignment or self.answered[client] then return end
  member.owes = { round = assignment.round, since = dl.time() }
  self.roster:send(client, { kind = "assignment", client = client, round = assignment.round, epochs = assignment.epochs,
    weights = assignment.weights, extras = assignment.extras, accepted = self.accepted[tostring(client)] or 0 })
end

--- Whether enough clients are here, or have answered, for the round to count.
---@private
---@return boolean
function Coordinator:has_enough()
  local count = self.roster.present
  for client in pairs(self.answered) do
    if not self.roster.members[client].peer then count = count + 1 end
  end
  return count >= self.flags.min_clients
end

--- Gives up the clients that have stayed away, and fills the round's free places.
---@private
function Coordinator:draw()
  local roster, server = self.roster, self.server
  self.has_gathered = self.has_gathered
    or self:has_enough() and not roster:select(function(client) return roster:is_expected(client) end)[1]
  if not self.has_gathered then return end
  for _, assignment in ipairs(server:outstanding()) do
    local client = assignment.client
    if not (self.answered[client] or (roster.members[client] or {}).peer or roster:is_expected(client)) then
      server:abandon(client, ("it has been away for %g s"):format(self.flags.grace))
      self.has_news = true
    end
  end
  if not self.has_news or not self:has_enough() then return end
  self.has_news, self.opened_at = false, self.opened_at or dl.time()
  for _, assignment in ipairs(server:assign(function(client)
    local member = roster.members[client]
    return member and member.peer and member.has_samples and not member.owes and not self.answered[client] or false
  end)) do
    self:deliver(assignment.client)
  end
end

---@private
---@param arrival federated.Arrival
function Coordinator:count(arrival)
  local update = arrival.update
  if self.server:receive(update, arrival.transit) then self.accepted[tostring(update.client)] = update.round end
end

--- Takes whatever a member sends as its answer to the assignment that it owes.
---@private
---@param event federated.Event
function Coordinator:take_answer(event)
  local client, server, update = event.peer.client, self.server, event.message or {}
  local member, assignment = self.roster.members[client], server.pending[client]
  local owed = member.owes
  member.owes, update.client = nil, client
  local reason = event.problem or update.kind ~= "update" and "it sent something other than an update" or nil
  if not (owed and assignment and assignment.round == owed.round) then
    reason = reason or owed and "its round has closed" or "it was not asked for"
    log.warning("Round %d: dropped an update of client %d: %s", #server.history + 1, client, reason)
    return self.roster:send(client, { kind = "dropped", reason = reason })
  end
  self.answered[client] = true
  reason = reason or update.round ~= owed.round and "its update is for another round than its assignment"
    or select(2, screen.update(self.task, update))
  if reason then
    server:abandon(client, reason)
    return self.roster:send(client, { kind = "dropped", reason = reason })
  end
  log.debug("Round %d: client %d has answered", #server.history + 1, client)
  local arrival = { update = update, transit = math.max(0, dl.time() - owed.since - update.seconds),
    place = -update.samples * assignment.epochs }
  if self.task.experiment.server.synchronous then table.insert(self.held, arrival) else self:count(arrival) end
end

---@private
function Coordinator:listen()
  local what, event = self.roster:next_event(TICK)
  if what == "joined" then
    self:deliver(event.peer.client)
  elseif what == "left" then
    log.warning("Lost client %d; it may return", event.peer.client)
  elseif what == "spoke" then
    self:take_answer(event)
  end
  self.has_news = self.has_news or what ~= nil
end

--- The clients whose updates the round lacks.
---@private
---@return integer[]
function Coordinator:awaited()
  local clients = {}
  for _, assignment in ipairs(self.server:outstanding()) do
    if not self.answered[assignment.client] then clients[#clients + 1] = assignment.client end
  end
  return clients
end

---@private
---@return boolean
function Coordinator:may_close()
  local flags, sound = self.flags, #self.held + self.server.accepted
  if not self.opened_at or not next(self.answered) then return false end
  if sound >= (flags.quorum or math.huge) then return true end
  if sound > 0 and flags.deadline and dl.time() - self.opened_at >= flags.deadline then
    log.warning("Round %d: the deadline of %g s has passed", #self.server.history + 1, flags.deadline)
    return true
  end
  return self:has_enough() and (not self:awaited()[1] or self.server:ready())
end

--- Says what the round is waiting for, and gives up if that is clients and none come.
---@private
function Coordinator:remind()
  local roster, now, awaited = self.roster, dl.time(), self:awaited()
  if not awaited[1] then awaited = roster:select(function(_, member) return member and member.owes end) end
  local is_busy = self.has_gathered and awaited[1]
  local text
  if is_busy then
    self.busy_at, text = now, "the update of " .. Roster.name(awaited)
  else
    local absent = roster:select(function(_, member) return not (member and member.peer) end)
    text = absent[1] and ("%s to join; a round needs %d here"):format(Roster.name(absent), self.flags.min_clients)
      or "a client that has samples"
  end
  if now - self.reminded_at >= REMINDER_SECONDS or not is_busy and text ~= self.reminder then
    self.reminded_at, self.reminder = now, text
    log.info("Round %d: waiting for %s", #self.server.history + 1, text)
  end
  if now - self.busy_at > self.flags.patience then
    errors.raise("gave up after %g s of waiting for %s. Go on with --resume, and perhaps a lower --min_clients",
      self.flags.patience, text)
  end
end

--- Runs the next round.
---@param while_waiting function called now and then
---@return federated.Record
function Coordinator:run_round(while_waiting)
  while true do
    self:draw()
    if self:may_close() then
      -- The simulation's order, so that the sums are rounded alike however the updates arrived.
      table.sort(self.held, function(a, b)
        return a.place < b.place or a.place == b.place and a.update.client < b.update.client
      end)
      for _, arrival in ipairs(self.held) do self:count(arrival) end
      local record = self.server:close_round()
      self:open_round()
      if record then return record end
    else
      self:remind()
      while_waiting()
      self:listen()
    end
  end
end

--- Sends the clients home.
function Coordinator:close() self.roster:dismiss() end

---@return table
function Coordinator:state_dict() return { accepted = self.accepted } end

---@param saved table
function Coordinator:load_state_dict(saved) self.accepted = saved.accepted end

return Coordinator
