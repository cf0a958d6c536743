-- train.lua MODEL BATCH STEPS: trains a model on the GPU in each precision, and holds its losses against the CPU's.
local dl = require("dl")
local new_task = dofile((arg[0]:gsub("train%.lua$", "../task.lua")))

local name, batch, steps = arg[1], assert(tonumber(arg[2])), assert(tonumber(arg[3]))
local TOLERANCES = { { "float32", 2e-3 }, { "tf32", 2e-2 }, { "bfloat16", 1e-1 } }
local RATE = name:find("resnet") and 2e-3 or 1e-2 -- at the higher rate, deep models magnify rounding to the tolerance

--- A target on which the loss falls quickly, and so depends on the gradients: a corner of the input, or few labels.
---@param input dl.Tensor
---@param noise dl.Tensor a random target
---@return dl.Tensor
local function learnable(input, noise)
  if not noise:is_floating_point() then return dl.remainder(noise, 3) end
  for dim = 1, input:dim() - 1 do
    input = input:narrow(dim, 0, dim < noise:dim() and noise:size(dim) or 1)
  end
  return input:reshape(noise:shape()) + 1
end

--- Dropout is on and the rate falls, so a graph that replayed stale numbers would stray. A large eps keeps Adam from
--- magnifying the rounding in gradients that are nearly 0.
---@return number[] losses
local function train()
  local task, losses = new_task(name, batch), {}
  local model = task.model
  local optimizer = dl.optim.Adam(model, { lr = RATE, eps = 0.1 })
  local step = dl.step(function(input, noise)
    optimizer:zero_grad()
    local loss = task.criterion(model(input), learnable(input, noise))
    loss:backward()
    optimizer:step()
    return loss
  end)
  for index = 1, steps do
    optimizer.param_groups[1].lr = RATE / index
    losses[index] = step(task.next_batch())
  end
  for index, loss in ipairs(losses) do losses[index] = loss:item() end
  return losses
end

---@param ours number[]
---@param expected number[]
---@return number
local function largest_gap(ours, expected)
  local largest = 0
  for index, value in ipairs(expected) do
    local gap = math.abs(ours[index] / value - 1)
    largest = gap == gap and math.max(largest, gap) or math.huge
  end
  return largest
end

local failures = 0

---@param passed boolean
---@param format string
---@param ... any
local function verdict(passed, format, ...)
  print((passed and "ok      " or "FAILED  ") .. format:format(...))
  failures = failures + (passed and 0 or 1)
end

local on_cpu = dl.with_device("cpu", train)
for _, row in ipairs(TOLERANCES) do
  dl.set_precision(row[1])
  local before = dl.stats().graphs_launched
  local gap = largest_gap(train(), on_cpu)
  local graphs = dl.stats().graphs_launched - before
  verdict(gap <= row[2], "%s: the losses are within %.1e of the CPU's (allowed: %.0e)", row[1], gap, row[2])
  verdict(graphs >= math.max(1, steps / 2 - 1), "%s: %d of %d steps ran as graphs", row[1], graphs, steps)
end
dl.set_precision("float32")
dl.use_deterministic_algorithms(true)
local gap = largest_gap(train(), train())
verdict(gap == 0, "deterministic mode: two runs differ by %.1e", gap)
local native = require("dl.native")
print(require("ffi").string(native.C.dlr_device_libraries(native.ctx, "cuda"))) -- who took each shape
os.exit(failures == 0 and 0 or 1)
