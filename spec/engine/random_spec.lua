local dl = require("dl")
local tensors = require("spec.support.tensors")

local N = 40000

-- Five standard deviations of the count of an event with probability p.
local function assert_frequency(hits, p)
  local count, n = hits:sum():item(), hits:numel()
  assert.near(n * p, count, 5 * math.sqrt(n * p * (1 - p)))
end

local function correlation(a, b)
  return (((a - a:mean()) * (b - b:mean())):mean() / (a:std() * b:std())):item()
end

describe("random tensors", function()
  before_each(function() dl.manual_seed(7) end)

  for _, dtype in ipairs({ "float32", "float64" }) do
    -- Kolmogorov and Smirnov's statistic exceeds 1.95 / sqrt(n) once in a thousand samples.
    local function assert_uniform(x)
      local gap = (x:sort() - dl.linspace(0, 1, N, { dtype = dtype })):abs():max():item()
      assert.is_true(gap < 1.95 / math.sqrt(N), gap)
    end

    it("are uniform in " .. dtype, function()
      assert_uniform(dl.rand({ N }, { dtype = dtype }))
      assert_uniform((dl.zeros({ N }, { dtype = dtype }):uniform_(-3, 5) + 3) / 8)
    end)

    it("are normal in " .. dtype, function()
      local x = dl.randn({ N }, { dtype = dtype })
      assert_uniform(((x / math.sqrt(2)):erf() + 1) / 2)
      assert_frequency(x:abs():gt(3), 0.0026998)
      local y = dl.zeros({ N }, { dtype = dtype }):normal_(10, 3)
      assert_uniform((((y - 10) / (3 * math.sqrt(2))):erf() + 1) / 2)
    end)
  end

  it("are uncorrelated between neighbours, draws and seeds", function()
    for _, sample in ipairs({ dl.rand, dl.randn }) do
      dl.manual_seed(1)
      local first, second = sample({ N }), sample({ N })
      dl.manual_seed(2)
      for _, other in ipairs({ first:roll(1), first:roll(4), first:roll(4096), second, sample({ N }) }) do
        assert.near(0, correlation(first, other), 5 / math.sqrt(N))
      end
    end
  end)

  it("never reach the upper bound, even after rounding", function()
    assert.is_true(dl.rand({ N }, { dtype = "bfloat16" }):max():item() < 1)
    assert.is_true(dl.rand({ N }, { dtype = "float16" }):max():item() < 1)
    assert.is_true(dl.zeros({ N }):uniform_(2 ^ 23, 2 ^ 23 + 2):max():item() < 2 ^ 23 + 2)
  end)

  it("keep a Bernoulli probability exactly, however small", function()
    for _, p in ipairs({ 0, 1e-4, 0.003, 0.1, 0.5, 0.9, 0.9999, 1 }) do
      assert_frequency(dl.zeros({ 1000000 }):bernoulli_(p), p)
    end
    assert_frequency(dl.zeros({ N }, { dtype = "bool" }):bernoulli_(), 0.5)
    local draws = dl.bernoulli(dl.tensor({ 0, 0.2, 1 }):expand({ N, 3 }))
    for k, p in ipairs({ 0, 0.2, 1 }) do assert_frequency(draws:select(1, k - 1), p) end
  end)

  it("give every whole number of a range its share", function()
    local x = dl.randint(-2, 3, { N })
    assert.equal("int64", x:dtype())
    for value = -3, 3 do assert_frequency(x:eq(value), math.abs(value) < 3 and 0.2 or 0) end
    assert_frequency(dl.randint(256, { N }, { dtype = "uint8" }):eq(255), 1 / 256)
    assert_frequency(dl.randint(0, 2 ^ 53, { N }) % 2, 0.5)
    assert_frequency(dl.randint_like(dl.zeros({ N }), 4):eq(3), 0.25)
  end)

  it("give every permutation its share", function()
    assert.same(dl.arange(1000):tolist(), dl.randperm(1000):sort():tolist())
    assert.equal(255, dl.randperm(256, { dtype = "uint8" }):max():item())
    assert.same({}, dl.randperm(0):tolist())
    local draws = {}
    for k = 1, 1200 do draws[k] = dl.randperm(3) end
    local codes = (dl.stack(draws) * dl.tensor({ 100, 10, 1 })):sum(1)
    for _, code in ipairs({ 12, 21, 102, 120, 201, 210 }) do assert_frequency(codes:eq(code), 1 / 6) end
  end)

  it("draw categories by weight", function()
    local weights = dl.tensor({ 0, 1, 0, 6, 3, 0 })
    local with, without = weights:multinomial(N, true), dl.multinomial(weights:expand({ N, 6 }), 2)
    for k, weight in ipairs(weights:tolist()) do
      assert_frequency(with:eq(k - 1), weight / 10)
      assert_frequency(without:select(1, 0):eq(k - 1), weight / 10)
    end
    assert_frequency(without:select(1, 0):eq(without:select(1, 1)), 0)
    assert_frequency(without:select(1, 1):eq(1), 0.6 * 1 / 4 + 0.3 * 1 / 7)
  end)

  it("take a normal's mean and deviation from numbers or tensors", function()
    local x = dl.normal(dl.tensor({ -5, 5 }):expand({ N, 2 }), dl.tensor({ 1, 0 }))
    tensors.assert_close({ -5, 5 }, x:mean(0), 0.01)
    tensors.assert_close({ 1, 0 }, x:std(0), 0.01)
    assert.near(2, dl.normal(1, 2, { N }):std():item(), 0.04)
  end)

  it("repeat from a seed or a saved state", function()
    local first = dl.rand({ 5 }):tolist()
    local state = dl.get_rng_state()
    local second = dl.randn({ 5 }):tolist()
    dl.manual_seed(7)
    assert.same(first, dl.rand({ 5 }):tolist())
    dl.manual_seed(2 ^ 53)
    assert.equal(2 ^ 53, dl.initial_seed())
    dl.set_rng_state(state)
    assert.equal(7, dl.initial_seed())
    assert.same(second, dl.randn({ 5 }):tolist())
  end)

  it("are the same in a step, where each replay draws afresh", function()
    local function sample()
      dl.rand({ 3 }) -- unused, but it still takes its draw
      return dl.cat({ dl.randn({ 3 }), dl.zeros({ 9 }):bernoulli_(0.4), dl.randperm(4) })
    end
    local expected, step = { sample():tolist(), sample():tolist() }, dl.step(sample)
    dl.manual_seed(7)
    assert.same(expected, { step():tolist(), step():tolist() })
    assert.are_not.same(expected[1], expected[2])
  end)

  it("follow the tensor they are like, and cut the gradient of what they overwrite", function()
    local x = dl.randn({ 2, 3 }, { dtype = "float64", requires_grad = true })
    assert.same({ { 2, 3 }, "float64" }, { dl.rand_like(x):shape(), dl.randn_like(x):dtype() })
    local y = x * 2
    y:select(0, 0):uniform_()
    y:sum():backward()
    assert.same({ { 0, 0, 0 }, { 2, 2, 2 } }, x.grad:tolist())
  end)

  it("refuse bad arguments", function()
    local x, raises = dl.zeros({ 3 }), tensors.assert_raises
    raises(function() x:uniform_(2, 1) end, "uniform_", "[2, 1)")
    raises(function() x:uniform_(0, math.huge) end, "uniform_", "inf")
    raises(function() x:normal_(0, -1) end, "std", "-1")
    raises(function() x:bernoulli_(0 / 0) end, "[0, 1]")
    raises(function() dl.bernoulli(x + 2) end, "[0, 1]", "2")
    raises(function() dl.rand({ 2 }, { dtype = "int32" }) end, "rand", "int32")
    raises(function() dl.randn({ -1 }) end, "-1")
    raises(function() dl.randint(3, 3, { 2 }) end, "randint", "3 and 3")
    raises(function() dl.randint(300, { 2 }, { dtype = "uint8" }) end, "randint", "uint8")
    raises(function() dl.randperm(-1) end, "randperm", "-1")
    raises(function() dl.randperm(257, { dtype = "uint8" }) end, "uint8 cannot hold", "257")
    raises(function() dl.multinomial(x, 1, true) end, "0 positive weights")
    raises(function() dl.multinomial(x + 1, 4) end, "4 without replacement")
    raises(function() dl.multinomial(x - 1, 1) end, "not negative")
    raises(function() dl.normal(x, x - 1) end, "std")
    raises(function() dl.manual_seed(0.5) end, "manual_seed")
    raises(function() dl.set_rng_state(x) end, "get_rng_state")
  end)
end)
