-- dlrun's worker for bench/contest.py. A job is MODEL BATCH and any of these words:
--   infer        evaluate instead of training
--   apart        ranks do not average their gradients
--   allocations  answer with the blocks that each step took from the system, instead of its seconds
-- A job that starts with the word federated is one of federated.lua.
local dl = require("dl")
local new_task = require("task")

local world = dl.world

---@param job string
---@return fun(): any step
---@return fun(): number clock
---@return integer|string signature
local function set_up(job)
  if job:find("^federated ") then
    local round, signature = require("federated")(job)
    return round, dl.time, signature
  end
  local name, batch = job:match("^(%S+) (%d+)")
  local task = new_task(name, tonumber(batch))
  local train = not job:find(" infer") and task:training(not job:find(" apart") and world or nil)
  local step = train and function() assert(train():item() < math.huge, "the loss is not finite") end or task:inference()
  step()
  local parameters = task.model:num_parameters()
  if not job:find(" allocations") then return step, dl.time, parameters end
  -- A loss is the caller's, and keeps its block from later steps until Lua collects it.
  local function allocations()
    collectgarbage()
    return dl.stats().system_allocations
  end
  return step, allocations, parameters
end

---@param line any
local function answer(line)
  world:barrier()
  if world.rank == 0 then print(line) end
end

local function next_request() return world:broadcast_object(world.rank == 0 and io.read() or nil) end

answer(("dlrun %s (%s)"):format(dl.version, dl.isa()))
local step, clock, signature
for request in next_request do
  local count, job = request:match("^(%d+) (.*)")
  if count == "0" then
    step, clock, signature = set_up(job)
    answer(signature)
  else
    local readings = {}
    for index = 1, tonumber(count) do
      local start = clock()
      step()
      readings[index] = clock() - start
    end
    answer(table.concat(readings, " "))
  end
end
