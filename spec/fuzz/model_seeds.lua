-- model_seeds.lua FOLDER: exports the cases of spec/pytorch, so that the fuzzer starts with every op.
package.path = "./?.lua;" .. package.path
local dl = require("dl")

local count = 0
require("spec.export.cases")(function(_, case)
  count = count + 1
  pcall(dl.export, case.model, case.inputs, ("%s/%d.dlr"):format(arg[1], count), { batch_dim = false })
end)
