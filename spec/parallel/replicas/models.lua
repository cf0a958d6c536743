-- The cloud models on ranks of which the last has an empty batch.
local dl = require("dl")
local twins = require("spec.parallel.replicas.twins")

local list, scenario = twins.scenarios()

for _, name in ipairs(require("workloads.cot.options").MODELS) do
  scenario("follow one process on " .. name, function()
    local replica, twin = twins.make_synchronised(dl.models[name])
    for _, model in ipairs({ replica, twin }) do
      for module in model:modules() do
        if module.class_name:find("^Dropout") then module.p = 0 end
      end
    end
    twins.sgd(replica, dl.world)
    local sizes, total = twins.sizes(function(rank) return rank < dl.world.size - 1 and 2 - rank % 2 or 0 end)
    -- Batches of other sizes round differently, and a ReLU that flips changes a gradient by percents. With these
    -- samples no ReLU's input is within 4e-5 of 0, relative to its layer's deviation.
    dl.manual_seed(1075)
    local x = dl.randn({ total, 2, 10, 10 })
    local own = twins.part(x, sizes)
    dl.step(function() replica(own):square():mean():backward({ count = own:size(0) }) end)()
    twin(x):square():mean():backward()
    twins.assert_gradients(replica, twin, 1e-3)
    twins.assert_state(replica, twin, 1e-5)
  end)
end

return list
