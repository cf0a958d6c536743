-- SCAFFOLD, in which a client stands still for as long as a file hold.ROUND.CLIENT exists.
-- With endless.ROUND.CLIENT it never stops training.
local dl = require("dl")
local scaffold = require("workloads.federated.algorithms.scaffold")
local zmq = require("dl.zmq")

local held = {}
for name, value in pairs(scaffold) do held[name] = value end

function held.begin(job)
  local suffix = (".%d.%d"):format(job.assignment.round, job.assignment.client)
  while dl.io.kind("hold" .. suffix) do zmq.poll({}, 0.02) end
  if dl.io.kind("endless" .. suffix) then job.assignment.epochs = 2 ^ 31 end
  scaffold.begin(job)
end

return held
