-- step.lua MODEL [STEPS [BATCH [infer]]]: times a few planned steps of one of dl.models, for tuning and profiling.
local dl = require("dl")
local new_task = require("task")

local name, steps = assert(arg[1], "usage: step.lua MODEL [STEPS [BATCH [infer]]]"), tonumber(arg[2]) or 5
local task = new_task(name, tonumber(arg[3]))
local step = arg[4] == "infer" and task:inference() or task:training()

local seconds = {}
for index = 1, steps + 1 do
  local start = dl.time()
  step()
  seconds[index] = dl.time() - start
end
local first = table.remove(seconds, 1)
table.sort(seconds)
dl.printf("%s, batch %d, threads %d: best %.4g ms, median %.4g ms of %d; the first took %.4g ms", name, task.batch,
  dl.get_num_threads(), 1e3 * seconds[1], 1e3 * seconds[math.ceil(steps / 2)], steps, 1e3 * first)
