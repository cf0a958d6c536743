-- What someone who writes Python by habit is told.
local dl = require("dl")
local files = require("spec.support.files")
local habits = require("cli.python_habits")
local process = require("spec.support.process")
local raises = require("spec.support.tensors").assert_raises

local function explained(source)
  local problem = assert(select(2, load(source, "=a")), source)
  return habits.explain_syntax(problem, source):sub(#problem + 1)
end

describe("Python's habits", function()
  it("get the remedy in a syntax error", function()
    for source, remedy in pairs({
      ["import torch"] = 'require("dl")',
      ["from torch import nn"] = 'require("dl")',
      ["def forward(self, x):"] = "function NAME",
      ["f(lambda x: x)"] = "function(x)",
      ["class Net(nn.Module):"] = "dl.nn.module",
      ["with dl.no_grad():"] = "dl.no_grad(function",
      ["for i in range(3):\n  print(i)\n  x = 1"] = "no colon",
      ["x = 1\nif x > 0:\n  y = 1"] = "no colon",
      ["x = 1\n# a comment"] = "--",
      ["dl.relu?"] = "help(",
      ["if a != b then end"] = "~=",
      ["local n = 0\r\nn += 1\r\n"] = "x = x + 1",
      ["y = x ** 2"] = "^",
      ["y = a @ b"] = "matmul",
      ["y = x[:, 0]"] = "x:select",
      ["y = x[0, 1:3]"] = "x:slice",
      ['dl.zeros(2, dtype="int64")'] = "keywords go in a table",
      ["dl.tensor([1, 2])"] = "braces",
      ["x = [1, 2]"] = "braces",
    }) do
      assert.matches(remedy, explained(source), 1, true, source)
    end
  end)

  it("are not blamed for other syntax errors", function()
    for _, source in ipairs({ "print('a != b' 1)", "x = = 1 -- a ** b", "f({ dim = 1 } 2)", "f(a == 1 2)", "end",
      "f(function() x = 1 )", "if a <= b end", "f(a ~= b c)", "x = 'a\ny += 1" }) do
      assert.equal("", explained(source), source)
    end
  end)

  it("are explained in a script, with -e and in the REPL", function()
    local script = files.temporary_folder() .. "/a.lua"
    for source, message in pairs({
      ["local options = { shuffle = True }"] = ":1: True is Python's; in Lua it is true\n",
      ["local y = torch.ones(2)"] = "(a nil value); PyTorch's names are in dl",
      ["import torch"] = "near 'torch'; Lua has no import",
    }) do
      files.write(script, source)
      for place, result in pairs({
        ["a.lua"] = process.dlrun({ script }),
        ["command line)"] = process.dlrun({ "-e", source }),
        stdin = process.dlrun({}, { stdin = source }),
      }) do
        assert.equal(1, result.status)
        assert.matches(place .. ":1: ", result.stderr, 1, true)
        assert.matches(message, result.stderr, 1, true)
      end
    end
  end)

  it("leave other globals alone, and those that a script defines", function()
    local result = process.dlrun({ "-" }, { stdin = "None = 5 print(None, dl, torch)" })
    assert.same({ status = 0, stdout = "5\tnil\tnil\n", stderr = "" }, result)
  end)

  it("include counting saved tensors from 0", function()
    local Square = dl.autograd.Function("Square")
    function Square.forward(ctx, x)
      ctx:save_for_backward(x)
      return x * x
    end
    function Square.backward(ctx, dy) return 2 * dy * ctx.saved_tensors[0] end
    raises(function() Square.apply(dl.ones({}, { requires_grad = true })):backward() end, "ctx.saved_tensors[1]")
  end)

  it("are not blamed for a nil beside an operator", function()
    local x, list = dl.ones({ 2 }), {}
    raises(function() return x * list[0] end, "mul: expected a tensor or a number on the right, got nil")
    raises(function() return list[0] + x end, "add: expected a tensor or a number on the left, got nil")
  end)

  it("include PyTorch's places for exporting and logging", function()
    raises(function() return dl.onnx end, "dl.export(")
    raises(function() return dl.jit end, "dl.export")
    raises(function() return dl.SummaryWriter end, "dl.tensorboard.SummaryWriter")
  end)

  it("include a bare help", function()
    assert.matches("^help%(%) lists the packages", process.dlrun({}, { stdin = "help" }).stdout)
  end)
end)
