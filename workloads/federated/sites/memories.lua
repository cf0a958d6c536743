-- What a client's algorithm keeps between rounds, such as SCAFFOLD's control, in a file that outlives the process.
-- Only the server knows which updates counted: it may drop one, or be killed before it saves. So each assignment names
-- the round of the client's last accepted update, and the client keeps that round's memory beside its newest.
local dl = require("dl")
local log = require("workloads.federated.log")

---@class federated.Memories
---@field private path string
---@field private by_round table<string, table?>
local Memories = {}
Memories.__index = Memories

---@param path string
---@return federated.Memories
function Memories.open(path)
  return setmetatable({ path = path, by_round = dl.io.kind(path) and dl.train.checkpoint.load(path) or {} }, Memories)
end

---@param round integer
---@return table?
function Memories:of(round) return self.by_round[tostring(round)] end

--- Call it before the update leaves.
---@param accepted integer the round whose memory the training began with, or 0
---@param round integer
---@param memory table
function Memories:keep(accepted, round, memory)
  if accepted > 0 and not self:of(accepted) then
    log.warning("%s lacks what the algorithm kept from round %d, so that starts afresh", self.path, accepted)
  end
  self.by_round = { [tostring(accepted)] = self:of(accepted), [tostring(round)] = memory }
  dl.io.make_directories(self.path:match("^(.*)/"))
  dl.train.checkpoint.save(self.path, self.by_round)
end

return Memories
