-- --detect-anomaly and --eager.
local dl = require("dl")
local process = require("spec.support.process")
local support = require("spec.autograd.support")
local tensors = require("spec.support.tensors")

local autograd, leaf = dl.autograd, support.leaf

local function run(flag, script) return process.dlrun({ flag, "-" }, { stdin = script }) end

local function raises(action, ...)
  local problem = tensors.assert_raises(function() autograd.detect_anomaly(action) end, ...)
  assert.is_false(autograd.is_anomaly_enabled())
  return problem
end

describe("--detect-anomaly", function()
  local SCRIPT = [[
    local dl = require("dl")
    local x = dl.tensor({ %s, 4 }):requires_grad_()
    local train = dl.step(function()
      local y = x:sqrt()
      local loss = (y * y):sum()
      loss:backward()
    end)
    train()
  ]]

  it("names the op and the line that make a NaN", function()
    local result = run("--detect-anomaly", SCRIPT:format(-1))
    assert.equal(1, result.status)
    assert.matches("stdin:4: sqrt: anomaly: the first NaN is in its result [2]", result.stderr, 1, true)
  end)

  it("names the forward op and its line for a NaN in a gradient", function()
    local result = run("--detect_anomaly", SCRIPT:format(0))
    assert.matches("stdin:6: backward: anomaly: the first NaN is in the gradient of sqrt, which ran at stdin:4",
      result.stderr, 1, true)
  end)

  it("names the layer", function()
    local model = dl.nn.Sequential { dl.nn.Identity(), dl.nn.Linear(2, 1) }
    raises(function() model(dl.tensor({ 1, 0 / 0 })) end, "linear: anomaly: the first NaN in the graph", "in layer 1")
    raises(function() model(dl.zeros({ 2 })):backward(dl.tensor({ 1 / 0 })) end, "gradient of linear", "in layer 1")
  end)

  it("blames the forward line for a second derivative, and users' ops and hooks for what they give", function()
    local nan = dl.tensor(0 / 0)
    local Bad = autograd.Function("Bad")
    Bad.forward, Bad.backward = function(_, x) return x * 2 end, function() return nan end
    support.assert_leaves_nothing(function()
      local line = debug.getinfo(1, "l").currentline
      raises(function()
        local x = leaf(0)
        local y = x ^ 1.5
        autograd.grad(y, x, { create_graph = true }):square():backward()
      end, "which ran at spec/autograd/anomaly_spec.lua:" .. line + 3)
      raises(function() Bad(leaf(1)):backward() end, "the gradient of Bad, which ran at spec/autograd/anomaly_spec")
      raises(function()
        local y = leaf(1):exp()
        y:register_hook(function() return nan end)
        y:backward()
      end, "a hook on exp")
    end)
  end)

  it("lets NaN that is handled pass, and changes no value", function()
    local function work()
      dl.manual_seed(1)
      local data = dl.tensor({ 1, 0 / 0, 3 }) * 2
      local x, model = leaf({ 0, 0, 0 }), dl.nn.Sequential { dl.nn.Linear(3, 4), dl.nn.Dropout(), dl.nn.LayerNorm(4) }
      local optimizer = dl.optim.Adam(model)
      local loss = model(data:masked_fill(data:isnan(), 0)):square():sum() + x:norm()
      loss:backward()
      optimizer:step()
      dl.zeros({ 0 }):mean()
      return { x.grad:tolist(), model[1].weight:tolist() }
    end
    assert.same(work(), autograd.detect_anomaly(work))
    assert.same(work(), dl.step(autograd.detect_anomaly)(work))
  end)
end)

describe("--eager", function()
  it("makes a step a scope", function()
    local result = run("--eager", [[
      local dl, lost = require("dl"), nil
      local y = dl.step(function(x)
        lost = x + 1
        return lost * 2
      end)(dl.ones({}))
      print(y:item(), dl.stats().plans_built, (pcall(lost.item, lost)))
    ]])
    assert.equal("4\t0\tfalse\n", result.stdout)
  end)
end)
