local dl = require("dl")
local tensors = require("spec.support.tensors")

local init, assert_raises = dl.nn.init, tensors.assert_raises

describe("initialisers", function()
  before_each(function() dl.manual_seed(5) end)

  it("have PyTorch's gains", function()
    local gain = init.calculate_gain
    tensors.assert_close({ 1, 1, 5 / 3, math.sqrt(2), 1.4141428569978354, 1.3867504905630728, 0.75 },
      { gain("conv2d"), gain("sigmoid"), gain("tanh"), gain("relu"), gain("leaky_relu"), gain("leaky_relu", 0.2),
        gain("selu") }, 1e-15)
  end)

  it("scale by the fans, and fill a parameter outside the graph", function()
    local fan_in, fan_out = 20 * 9, 200 * 9
    for _, case in ipairs({
      { "xavier_uniform_", {}, math.sqrt(2 / (fan_in + fan_out)) },
      { "xavier_normal_", { gain = 3 }, 3 * math.sqrt(2 / (fan_in + fan_out)) },
      { "kaiming_uniform_", { a = math.sqrt(5) }, math.sqrt(1 / 3 / fan_in) },
      { "kaiming_normal_", {}, math.sqrt(2 / fan_in) },
      { "kaiming_normal_", { mode = "fan_out", nonlinearity = "tanh" }, 5 / 3 / math.sqrt(fan_out) },
      { "uniform_", { a = -3, b = 3 }, math.sqrt(3) },
      { "normal_", { std = 0.1 }, 0.1 },
    }) do
      local weight = dl.nn.Parameter(dl.zeros({ 200, 20, 3, 3 }))
      assert.equal(weight, init[case[1]](weight, case[2]))
      local scaled = weight:detach() / case[3]
      assert.near(0, scaled:mean():item(), 0.02)
      assert.near(1, scaled:std():item(), 0.015)
      assert.equal(case[1]:find("uniform") ~= nil, scaled:abs():amax():item() < 1.733)
    end
  end)

  it("fill with constants", function()
    local x = dl.nn.Parameter(dl.zeros({ 2 }))
    assert.same({ { 3, 3 }, { 1, 1 }, { 0, 0 } },
      { init.constant_(x, 3):tolist(), init.ones_(x):tolist(), init.zeros_(x):tolist() })
  end)

  it("truncate the normal distribution, in its far tails too", function()
    -- mean, std, a, b; then the truncated distribution's own mean and deviation
    for _, case in ipairs({ { 0, 1, -2, 2, 0, 0.8796 }, { 0, 0.02, -2, 2, 0, 0.02 }, { 0, 1, 10, 11, 10.0981, 0.0971 },
      { 1, 2, -math.huge, 1, 1 - 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(1 - 2 / math.pi) } }) do
      local x = init.trunc_normal_(dl.zeros({ 20000 }), unpack(case, 1, 4))
      assert.is_true(x:amin():item() >= case[3] and x:amax():item() <= case[4])
      assert.near(case[5], x:mean():item(), 0.03 * case[6])
      assert.near(case[6], x:std():item(), 0.03 * case[6])
    end
  end)

  it("make rows or columns orthogonal", function()
    for _, shape in ipairs({ { 5, 5 }, { 3, 2, 2, 2 }, { 9, 4 }, { 1, 1 } }) do
      local matrix = init.orthogonal_(dl.zeros(shape), 2):flatten(1)
      if matrix:size(0) > matrix:size(1) then matrix = matrix:transpose(0, 1) end
      tensors.assert_close(dl.eye(matrix:size(0)) * 4, matrix:matmul(matrix:transpose(0, 1)))
    end
  end)

  it("accept empty tensors and refuse bad input", function()
    for _, name in ipairs({ "xavier_normal_", "kaiming_uniform_", "orthogonal_", "trunc_normal_" }) do
      assert.same({ 0, 3 }, init[name](dl.zeros({ 0, 3 })):shape())
      assert_raises(function() init[name](dl.zeros({ 2, 2 }, { dtype = "int32" })) end, name, "int32")
    end
    assert_raises(function() init.xavier_uniform_(dl.zeros({ 3 })) end, "at least 2 dimensions", "[3]")
    assert_raises(function() init.kaiming_normal_(dl.zeros({ 3, 3 }), { mode = "in" }) end, "fan_in")
    assert_raises(function() init.trunc_normal_(dl.zeros({ 3 }), 0, 1, 2, -2) end, "a < b")
    assert_raises(function() init.calculate_gain("swish") end, "swish", "leaky_relu")
    assert_raises(function() init.zeros_(nil) end, "zeros_", "tensor")
    assert_raises(function() return init.xavier_uniform end, "'xavier_uniform_'")
  end)
end)
