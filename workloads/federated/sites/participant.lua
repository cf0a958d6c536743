-- A client at its own site: it trains on what the server assigns, until the server says that training has ended.
local Client = require("workloads.federated.client")
local Link = require("workloads.federated.sites.link")
local Memories = require("workloads.federated.sites.memories")
local address = require("workloads.federated.sites.address")
local agreement = require("workloads.federated.sites.agreement")
local dl = require("dl")
local errors = require("dl.errors")
local log = require("workloads.federated.log")
local screen = require("workloads.federated.screen")
local wire = require("workloads.federated.sites.wire")

local MOST_MODELS = 8 -- in an assignment, with its algorithm's extras
local LOOK_SECONDS, REMINDER_SECONDS = 0.1, 60
local ENDED = {} -- raised to leave a training that nobody needs

---@class federated.Participant
---@field private task federated.Task
---@field private id integer
---@field private instance number tells this process from another with the same key
---@field private client federated.Client
---@field private link federated.Link
---@field private memories federated.Memories
---@field private assignment federated.Message? that the present connection waits for an answer to
---@field private last { hash: string, bytes: string }? the latest update, and the hash of its assignment
---@field package has_ended boolean?
local Participant = {}
Participant.__index = Participant

--- 48 bits that no other site can know.
---@return integer
local function secret_number()
  local source, number = assert(io.open("/dev/urandom", "rb")), 0
  for _, byte in ipairs({ source:read(6):byte(1, -1) }) do number = 256 * number + byte end
  source:close()
  return number
end

---@param task federated.Task
---@param flags federated.SiteFlags
---@return federated.Participant
function Participant.new(task, flags)
  local self = setmetatable({ task = task, id = flags.id, instance = secret_number(), client = Client.new(task),
    memories = Memories.open(("%s_clients/client_%d.safetensors"):format(flags.out:gsub("/+$", ""), flags.id)),
  }, Participant)
  self.link = Link.new({ keys = flags.keys, id = flags.id, timeout = flags.timeout, patience = flags.patience,
    place = address.path(flags.out), limit = MOST_MODELS * 4 * task.layout.size + wire.PLAIN_BYTES,
    hello = { kind = "hello", client = flags.id, instance = self.instance, samples = task.partition.size(flags.id),
      settings = agreement.settings(task) },
    locate = function()
      if flags.port then return flags.host .. ":" .. flags.port end
      local host, port = address.published(flags.out)
      return host and host .. ":" .. port
    end })
  local looked_at = 0
  function self.client.between_steps()
    if dl.time() - looked_at < LOOK_SECONDS then return end
    looked_at = dl.time()
    self:catch_up()
    if self.has_ended then error(ENDED) end
  end
  return self
end

---@param value any
---@param least number
---@param most number
---@return boolean
local function is_whole(value, least, most)
  return type(value) == "number" and value % 1 == 0 and value >= least and value <= most
end

---@private
---@param assignment federated.Message
function Participant:check(assignment)
  if not (screen.fits(assignment.weights, { dtype = "float32", size = self.task.layout.size })
    and assignment.client == self.id and is_whole(assignment.round, 1, 2 ^ 53)
    and is_whole(assignment.accepted, 0, assignment.round - 1) and is_whole(assignment.epochs, 1, 2 ^ 31)) then
    errors.raise("the server sent an assignment that does not fit this client; use the same dlrun at all sites")
  end
end

--- Acts on the next message.
---@private
---@param seconds number the longest to wait
---@return boolean whether one came
function Participant:listen(seconds)
  local message, bytes = self.link:receive(seconds)
  if not message then return false end
  local kind = message.kind
  if kind == "welcome" then
    log.info("Joined the server as client %d", self.id)
  elseif kind == "assignment" then
    self:check(message)
    self.assignment, message.hash = message, dl.io.hash(bytes)
  elseif kind == "lost" or kind == "replaced" and message.instance == self.instance then
    self.assignment = nil -- the server repeats it on the next connection, if it still holds
    self.link:hang_up()
  elseif kind == "replaced" then
    errors.raise("another process has joined with the key of client %d, and takes this one's place", self.id)
  elseif kind == "refusal" then
    errors.raise("the server refused this client: %s", wire.printable(message.reason))
  elseif kind == "dropped" then
    log.warning("The server dropped this client's update: %s", wire.printable(message.reason))
  elseif kind == "end" then
    self.has_ended = true
  end
  return true
end

--- Acts on all that has come.
---@package
function Participant:catch_up()
  repeat until self.has_ended or not self:listen(0)
end

---@private
---@param assignment federated.Message
function Participant:train(assignment)
  log.info("Round %d: training", assignment.round)
  dl.train.checkpoint.moved(assignment, dl.get_default_device())
  -- A new seed each time: the same noise on two updates would cancel in their difference.
  self.client.noise_seed = secret_number()
  local ok, update, memory = pcall(self.client.train, self.client, assignment, self.memories:of(assignment.accepted))
  if not ok then
    if update == ENDED then return end
    error(update, 0)
  end
  if memory then self.memories:keep(assignment.accepted, assignment.round, memory) end
  local message = update --[[@as federated.Message]]
  message.kind = "update"
  self.last = { hash = assignment.hash, bytes = wire.encode(message) }
  self:catch_up()
end

--- Returns when training has ended.
function Participant:run()
  while not self.has_ended do
    local assignment = self.assignment
    if not assignment then
      if not self:listen(REMINDER_SECONDS) and self.link.is_connected then log.info("Waiting for an assignment") end
    elseif not self.last or self.last.hash ~= assignment.hash then
      self:train(assignment)
    else
      self.link:send(self.last.bytes)
      self.assignment = nil
      log.info("Round %d: sent the update", assignment.round)
    end
  end
  self.link:close()
  log.info("Training has ended")
end

return Participant
