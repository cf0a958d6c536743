-- All of the planner's passes together, against eager mode. DLR_TRIALS sets the number of networks.
local dl = require("dl")
local networks = require("spec.support.networks")
local tensors = require("spec.support.tensors")

local TRIALS = tonumber(os.getenv("DLR_TRIALS")) or 24
local THREADS = { 1, 2, 3, 1, 2, 7, 64 }
-- Three calls with the same weights reach the constants, which each kind of change must then outdate.
local CALLS = { "train", "train", "infer", "infer", "infer", "change", "infer", "infer", "train", "infer" }

local function copy_state(to, from)
  for index, tensor in ipairs(to) do
    tensor:detach():copy_(from[index]:detach())
  end
end

-- By the norm, since rounding may tip a ReLU here and there. A part in the wrong place is off by a tenth. Some
-- gradients, such as a bias's before a norm, are nothing but rounding.
local function assert_near(expected, actual, where)
  assert.equal(#expected, #actual)
  for index, tensor in ipairs(expected) do
    local gap, size = (actual[index] - tensor):norm():item(), tensor:norm():item()
    assert(gap <= 1e-3 * size + 1e-4, ("%s %d: off by %g of %g"):format(where, index, gap, size))
  end
end

local function try_network(seed)
  local eager, planned = networks.random(seed), networks.random(seed)
  local step = dl.step(planned.run)
  local pool, target = eager.images(eager.samples + 2), eager.images(eager.samples)

  local function call(net, run, number)
    net.training, net.turn = CALLS[number] == "train", number % 3 == 0 and 1 or 0
    dl.manual_seed(seed + number)
    return run(pool:narrow(0, number % 3, eager.samples), target)
  end

  for number, kind in ipairs(CALLS) do
    if kind == "change" and #eager.state > 0 then
      local index = math.random(#eager.state)
      eager.state[index]:detach():narrow(0, 0, 1):mul_(1.5)
      planned.state[index]:detach():narrow(0, 0, 1):mul_(1.5)
    end
    local where = ("seed %d, call %d"):format(seed, number)
    if eager.can_fail and number % 3 == 0 then
      eager.spoilt, planned.spoilt = true, true
      tensors.assert_raises(function() call(eager, eager.run, number) end, "out of range")
      tensors.assert_raises(function() call(planned, step, number) end, "out of range")
      assert_near(eager.state, planned.state, where .. ", after a failure, state")
      eager.spoilt, planned.spoilt = false, false
    end
    local earlier = {}
    for index, tensor in ipairs(planned.state) do
      earlier[index] = tensor:detach():clone()
    end
    local results = call(planned, step, number)
    assert_near(call(eager, eager.run, number), results, where .. ", result")
    assert_near(eager.state, planned.state, where .. ", state")
    if number == 1 or number == 5 then -- a first run, and one with constants
      copy_state(planned.state, earlier)
      for index, again in ipairs(call(planned, step, number)) do
        assert(again:equal(results[index]), ("%s, result %d: other bits the second time"):format(where, index))
      end
    end
    copy_state(eager.state, planned.state)
  end
end

describe("a plan", function()
  local threads = dl.get_num_threads()
  after_each(function() dl.set_num_threads(threads) end)

  it("follows eager mode on random networks, through training, inference and changes of weights", function()
    for seed = 1, TRIALS do
      dl.set_num_threads(THREADS[seed % #THREADS + 1])
      try_network(seed)
    end
  end)
end)
