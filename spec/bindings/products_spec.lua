local dl = require("dl")
local tensors = require("spec.support.tensors")

describe("convolution options", function()
  local x, weight = dl.ones({ 1, 1, 4, 4 }), dl.ones({ 1, 1, 3, 3 })

  it("do not carry over from one call to the next", function()
    assert.same({ 1, 1, 4, 4 }, dl.conv2d(x, weight, nil, { padding = "same" }):shape())
    assert.same({ 1, 1, 10, 10 }, dl.conv_transpose2d(x, weight, nil, { stride = 2, output_padding = 1 }):shape())
    assert.same({ 1, 1, 2, 2 }, dl.conv2d(x, weight):shape())
  end)

  it("are refused by name", function()
    for _, case in ipairs({
      { { stride = { 1, 2, 3 } }, "stride", "list of 3" },
      { { padding = {} }, "padding", "list of 0" },
      { { padding = { 1, "same" } }, "padding", "same" },
      { { padding = 0.5 }, "padding", "0.5" },
      { { padding = true }, "padding", "true" },
      { { padding = 0 / 0 }, "padding", "nan" },
      { { padding = math.huge }, "padding", "inf" },
      { { dilation = 0 }, "dilation", "got 0" },
      { { dilation = 2 ^ 40 }, "dilation", "16777216" },
      { { groups = 0 }, "groups", "got 0" },
    }) do
      tensors.assert_raises(function() dl.conv2d(x, weight, nil, case[1]) end, "conv2d", case[2], case[3])
    end
  end)
end)

describe("a weight's gradient", function()
  it("has the weight's memory order", function()
    local weight = dl.ones({ 5, 3, 3, 2 }):permute({ 0, 3, 1, 2 }):detach():requires_grad_()
    dl.conv2d(dl.ones({ 2, 2, 4, 4 }), weight):sum():backward()
    assert.same(weight:stride(), weight.grad:stride())
    tensors.assert_close(dl.full({ 5, 2, 3, 3 }, 8), weight.grad)
  end)

  it("is not needed for the input to be changed after a frozen linear layer", function()
    local x = dl.ones({ 2, 3 }):requires_grad_()
    local hidden = x * 2
    local y = dl.linear(hidden, dl.ones({ 4, 3 }))
    hidden:mul_(0)
    y:sum():backward()
    tensors.assert_close(dl.full({ 2, 3 }, 8), x.grad)
  end)
end)
