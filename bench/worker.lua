-- worker.lua MODEL BATCH [apart]: dlrun's side of bench/compare.py, which describes the exchange, and of scaling.py.
-- Ranks average their gradients, unless they train `apart`.
local dl = require("dl")
local new_task = dofile((arg[0]:gsub("worker%.lua$", "task.lua")))

local task, world = new_task(arg[1], tonumber(arg[2])), dl.world
local train = task:training(arg[3] ~= "apart" and world or nil)

if world.rank == 0 then print(("%d dlrun %s (%s)"):format(task.model:num_parameters(), dl.version, dl.isa())) end

local function next_request() return world:broadcast_object(world.rank == 0 and io.read() or nil) end

for request in next_request do
  local seconds = {}
  for index = 1, tonumber(request) do
    local start = dl.time()
    local loss = train():item()
    seconds[index] = dl.time() - start
    assert(loss < math.huge, "the loss is not finite")
  end
  world:barrier()
  if world.rank == 0 then print(table.concat(seconds, " ")) end
end
