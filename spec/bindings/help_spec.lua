local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")

--- What help prints, on one line.
local function help(subject)
  local original, text = print, nil
  _G.print = function(printed) text = printed end
  local ok, problem = pcall(dl.help, subject)
  _G.print = original
  assert(ok, problem)
  return (assert(text):gsub("%s+", " "))
end

local function assert_says(subject, ...)
  local text = help(subject)
  for _, part in ipairs({ ... }) do assert.matches(part, text, 1, true) end
end

describe("help", function()
  it("shows an op's signature and text in the REPL", function()
    local result = process.dlrun({}, { stdin = "help(dl.conv2d)\n" })
    assert.equal("", result.stderr)
    assert.matches("^dl.conv2d%(input: tensor, weight: tensor, bias: tensor%?, stride: ints = 1", result.stdout)
    assert.matches("Slides the filters", result.stdout)
  end)

  it("takes a name in the spellings of dl and of PyTorch", function()
    for _, name in ipairs({ "conv2d", "dl.conv2d", "torch.conv2d", "F.conv2d", "torch.nn.functional.conv2d" }) do
      assert.equal(help(dl.conv2d), help(name))
    end
    assert.equal(help(dl.optim.Adam), help("Adam"))
    assert.equal(help(dl.ones(1).size), help("x:size()"))
  end)

  it("explains an object by its class", function()
    assert.equal(help(dl.nn.Linear), help(dl.nn.Linear(2, 3)))
    assert_says(dl.nn.Linear, "dl.nn.Linear(in_features: int, out_features: int, bias: bool = true")
    assert_says(dl.ones(1), "dl.Tensor", "Methods: abs, abs_")
    assert_says(dl.optim.SGD(dl.nn.Linear(1, 1), { lr = 1 }), "dl.optim.Optimizer", "zero_grad")
    assert_says(dl.world, "All processes of the job", "all_reduce")
    assert_says(dl.nn.module("Own")(), "dl.nn.Module")
  end)

  it("spells out a table of options", function()
    assert_says(dl.train.fit, "dl.FitOptions", "- patience (integer?)", "- batch_size (integer)")
  end)

  it("says that a method works in place", function()
    assert_says(dl.ones(1).add_, "Tensor:add_(other: value, alpha: number = 1)", "Writes the result", "See dl.add.")
  end)

  it("lists the packages, and what each holds", function()
    assert_says(nil, "help(dl.conv2d)", "dl.optim Optimisers")
    assert_says(dl.nn, "Holds: ", "Conv2d")
  end)

  it("reads C names from the headers", function()
    assert_says("dlr_conv2d", "dlr_tensor *dlr_conv2d(dlr_context *ctx,", "In Lua, dl.conv2d", "<dlrun/products.h>")
    assert_says("DLR_ERROR_MEMORY", "typedef enum dlr_status")
  end)

  it("shows the comment above a function of the user's", function()
    local path = files.temporary_folder() .. "/own.lua"
    files.write(path, "--- Halves it.\r\n---@param x number\r\nlocal function half(x) return x / 2 end\r\nreturn half")
    assert_says(dofile(path), "half(x: number) Halves it.", "own.lua:3")
  end)

  it("suggests something for a name that is not there", function()
    assert_says("conv2", "did you mean dl.conv2d")
    assert_says("dlr_conv2", "did you mean dlr_conv2d")
    assert_says("DistributedDataParallel", "group = dl.world")
    assert_says("torch.compile", "dl.step")
    assert_says("torch.save", "dl.io.save")
    assert_says("state_dict", "is in several places", "Module.state_dict", "Optimizer.state_dict")
  end)

  it("answers for any value and any text", function()
    local loop = {}
    setmetatable(loop, { __index = loop })
    for _, value in ipairs({ 3, true, print, loop, io.stdout, coroutine.create(print), require("ffi").new("int") }) do
      assert_says(value, "has no help")
    end
    for _, text in ipairs({ "", "dl.", "%", "[", "\27[2J", "a\0b", "größe", ("x"):rep(1e6) }) do
      assert.matches("^Nothing is called '[^%z\27]*$", help(text))
      assert.is_true(#help(text) < 500)
    end
  end)

  it("explains every entry of the reference", function()
    for _, names in ipairs({ require("dl.help.lua_names"), require("dl.help.c_names") }) do
      for _, entry in ipairs(names.entries) do assert_says(entry.name, entry.name:match("[^.]*$")) end
    end
  end)
end)
