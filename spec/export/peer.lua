-- Collects ONNX files with our results for them, and has peer.py compare those with ONNX Runtime's.
local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")

local PYTHON = os.getenv("DLR_PYTHON") or "python3"

local Peer = {}
Peer.__index = Peer

function Peer.new()
  return setmetatable({ folder = files.temporary_folder(), values = {}, labels = {} }, Peer)
end

--- Exports `model` with the first of `runs`, each of which is a list of inputs. `model` gives its outputs in a row.
function Peer:add(label, model, runs, options)
  local name = tostring(#self.labels + 1)
  dl.export(model, runs[1], ("%s/%s.onnx"):format(self.folder, name), options)
  for run, inputs in ipairs(runs) do
    for role, tensors in pairs({ ["in"] = inputs, out = { dl.no_grad(model, unpack(inputs)) } }) do
      for index, x in ipairs(tensors) do self.values[("%s.%d.%s%d"):format(name, run, role, index - 1)] = dl.keep(x) end
    end
  end
  self.labels[#self.labels + 1] = label
end

--- What is wrong, by label; or nil without the peer.
function Peer:problems()
  dl.io.save(self.folder .. "/values.npz", self.values)
  local result = process.run({ PYTHON, "spec/export/peer.py", self.folder }, { timeout = 500 })
  if result.status == 127 or result.stderr:find("ModuleNotFoundError") then return nil end
  local problems, count = {}, 0
  for name, verdict in result.stdout:gmatch("(%d+)\t([^\n]*)") do
    problems[self.labels[tonumber(name)]], count = verdict ~= "ok" and verdict or nil, count + 1
  end
  assert(result.status == 0 and count == #self.labels, result.stderr)
  return problems
end

Peer.MISSING = "needs $DLR_PYTHON with onnx and onnxruntime"

return Peer
