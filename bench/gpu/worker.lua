-- dlrun's side of speed.py, which describes the exchange.
local dl = require("dl")
local new_task = dofile((arg[0]:gsub("worker%.lua$", "../task.lua")))

print(("dlrun %s on %s"):format(dl.version, dl.cuda.get_device_name()))

local held = {}
for request in io.lines() do
  local name, batch, precision = request:match("^(%S+) (%d+) (%S+)$")
  if name then
    held = {}
    dl.cuda.empty_cache()
    dl.cuda.reset_peak_memory_stats()
    dl.set_precision(precision)
    local task = new_task(name, tonumber(batch))
    held.step = task:training()
    assert(held.step():item() < math.huge, "the loss is not finite") -- the libraries' search, with the GPU to itself
    print(task.model:num_parameters())
  elseif request == "memory" then
    print(dl.cuda.max_memory_allocated() / 1e6)
  else
    local step, steps, start = held.step, assert(tonumber(request)), dl.time()
    for _ = 2, steps do step() end
    assert(step():item() < math.huge, "the loss is not finite")
    print((dl.time() - start) / steps)
  end
end
