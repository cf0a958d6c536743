local dl = require("dl")
local support = require("spec.nn.support")
local tensors = require("spec.support.tensors")

local nn, names, assert_raises = dl.nn, support.names, tensors.assert_raises

local Block = nn.module("Block")

function Block:init(width)
  self.second = nn.Linear(width, width)
  self.scale = nn.Parameter(dl.ones({ width }))
  self:register_buffer("offset", dl.zeros({ width }))
  self:register_buffer("scratch", dl.zeros({ 1 }), { persistent = false })
  self.first = nn.Sequential { nn.Linear(width, width, false), nn.ReLU() }
  self.constant = dl.ones({ 1 })
end

function Block:forward(x)
  return self.second(self.first(x)) * self.scale + self.offset
end

describe("PyTorch's habits", function()
  it("can loop over parameters(), also nested", function()
    local model, pairs_seen = nn.Linear(3, 2), {}
    local parameters = model:parameters()
    for first in parameters do
      for second in parameters do
        pairs_seen[#pairs_seen + 1] = first:numel() * second:numel()
      end
    end
    assert.same({ 36, 12, 12, 4 }, pairs_seen)
    assert.equal(2, #dl.optim.SGD(parameters, { lr = 1 }).param_groups[1].params)
    model(dl.ones(3)):sum():backward()
    tensors.assert_close(math.sqrt(8), nn.utils.clip_grad_norm_(parameters, 10))
  end)

  it("get a pointer where Lua differs", function()
    assert_raises(function() nn.Module("Net") end, 'nn.module("Name")')
    local Dunder, Dotted = nn.module("Dunder"), nn.module("Dotted")
    function Dunder.__init__() end
    function Dotted.forward(x) return x end
    assert_raises(Dunder, "function Dunder:init()")
    assert_raises(Dotted, "function Dotted:forward(x)")
  end)
end)

describe("a module's parts", function()
  it("come in PyTorch's order", function()
    local block = Block(2)
    assert.same({ "scale", "second.weight", "second.bias", "first.0.weight" }, names(block:named_parameters()))
    assert.same({ "scale" }, names(block:named_parameters({ recurse = false })))
    assert.same({ "offset", "scratch" }, names(block:named_buffers()))
    assert.same({ "second", "first" }, names(block:named_children()))
    assert.same({ "", "second", "first", "first.0", "first.1" }, names(block:named_modules()))
    assert.same({ "scale", "offset", "second.weight", "second.bias", "first.0.weight" }, block:state_keys())
    assert.equal(12, block:num_parameters())
    assert.equal(block.first[1], block:get_submodule("first.0"))
    assert_raises(function() block:get_submodule("secnd") end, "secnd", "'second'")
  end)

  it("include what plain tables hold, even if added later", function()
    local net = nn.module("Net")()
    net.layers = {}
    for index = 1, 11 do
      net.layers[index] = nn.ReLU()
    end
    net.heads = { z = nn.ReLU(), a = { nn.ReLU() }, gain = nn.Parameter(dl.ones({})), size = 3 }
    net.heads.cycle = net.heads
    assert.same({ "layers.9", "layers.10", "heads.a.0", "heads.z" }, { unpack(names(net:named_children()), 10) })
    assert.same({ "heads.gain" }, net:state_keys())
    net.odd = { [true] = nn.ReLU() }
    assert_raises(function() net:parameters() end, "'odd'", "strings or numbers")
  end)

  it("count once when shared, but are saved under each name", function()
    local shared, tied = nn.Linear(2, 2, false), nn.Linear(2, 2, false)
    tied.weight = shared.weight
    local net = nn.Sequential(shared, shared, tied)
    shared.parent = net
    assert.equal(4, net:num_parameters())
    assert.same({ "0.weight", "1.weight", "2.weight" }, net:state_keys())
    assert.is_false(net:eval()[1].training)
    assert.matches("(parent): Sequential(...)", tostring(net), 1, true)
  end)

  it("can be replaced and removed, but a parameter not by a plain tensor", function()
    local block = Block(2)
    block.second, block.scale, block.offset = nn.Linear(2, 2, false), nil, dl.ones({ 2 })
    assert.same({ "offset", "second.weight", "first.0.weight" }, block:state_keys())
    assert_raises(function() block.second.weight = dl.ones({ 2, 2 }) end, "'weight'", "nn.Parameter")
    assert_raises(function() block.offset = 1 end, "buffer 'offset'")
    assert_raises(function() block.train = true end, "'train' is a method")
  end)

  it("survive the step or scope that made them", function()
    for _, within in ipairs({ dl.scope, function(action) dl.step(action)() end }) do
      local block
      within(function()
        block = Block(2)
        block.offset, block.memory, block.pair = dl.ones({ 2 }) * 2, dl.ones({ 2 }) * 3, { dl.ones({ 1 }) * 4 }
      end)
      collectgarbage()
      assert.same({ { 2, 2 }, { 3, 3 }, { 4 } },
        { block.offset:tolist(), block.memory:tolist(), block.pair[1]:tolist() })
      assert.same({ 1, 2 }, block(dl.ones({ 1, 2 })):shape())
    end
  end)

  it("are collected with it", function()
    local alive = setmetatable({}, { __mode = "k" })
    dl.scope(function()
      local block = Block(2)
      block(dl.ones({ 1, 2 }))
      alive[block], alive[block.scale] = true, true
    end)
    jit.flush()
    for _ = 1, 3 do
      collectgarbage()
    end
    assert.is_nil(next(alive))
  end)
end)

describe("a module", function()
  it("switches modes through overridden train methods, and applies children first", function()
    local Frozen = nn.module("Frozen", nn.BatchNorm1d)
    function Frozen:train() return nn.Module.train(self, false) end
    local net = nn.Sequential { Frozen(2), nn.Sequential { nn.Dropout() } }
    assert.is_false(net:eval()[2][1].training)
    assert.same({ false, true }, { net:train()[1].training, net[2][1].training })
    local order = {}
    net:apply(function(module) order[#order + 1] = module.class_name end)
    assert.same({ "Frozen", "Dropout", "Sequential", "Sequential" }, order)
  end)

  it("freezes, and clears or zeroes gradients", function()
    local block = Block(2)
    block.first:requires_grad_(false)
    block(dl.ones({ 1, 2 })):sum():backward()
    assert.is_nil(block.first[1].weight.grad)
    block:zero_grad({ set_to_none = false })
    assert.same({ 0, 0 }, block.second.bias.grad:tolist())
    block:zero_grad()
    assert.is_nil(block.second.bias.grad)
  end)

  it("changes type in place, so that its optimiser follows", function()
    local block = Block(2)
    local optimizer, bias = dl.optim.SGD(block, { lr = 1, momentum = 0.5 }), block.second.bias
    dl.nn.init.zeros_(bias)
    block.scale:requires_grad_(false)
    block(dl.ones({ 1, 2 })):sum():backward()
    optimizer:step()
    dl.scope(function() block:to("float64") end)
    assert.same({ "float64", "float64", "float64" }, { bias:dtype(), bias.grad:dtype(), block.offset:dtype() })
    assert.same({ true, false }, { bias.requires_grad, block.scale.requires_grad })
    optimizer:step()
    assert.same({ -2.5, -2.5 }, block.second.bias:tolist())
    assert.equal("float64", block:to("cpu"):cpu().scale:dtype())
    assert_raises(function() block:to("int32") end, "floating-point", "int32")
  end)

  it("prints as PyTorch's do", function()
    assert.equal([[
Block(
  (second): Linear(in_features=2, out_features=2, bias=True)
  (first): Sequential(
    (0): Linear(in_features=2, out_features=2, bias=False)
    (1): ReLU()
  )
)]], tostring(Block(2)))
  end)

  it("passes any number of arguments and results", function()
    local Echo = nn.module("Echo")
    function Echo:forward(...) return ... end
    assert.equal(4, select("#", Echo()(1, nil, 3, nil)))
    assert_raises(function() nn.module("Bare")()(1) end, "Bare has no forward")
    assert_raises(function() Block(2).parameters() end, "colon")
  end)
end)

describe("containers", function()
  it("are Lua lists", function()
    local list, count = nn.ModuleList { nn.Linear(1, 1) }:append(nn.ReLU()), 0
    table.insert(list, nn.Linear(1, 1, false))
    for _ in ipairs(list) do
      count = count + 1
    end
    assert.same({ 3, 3 }, { #list, count })
    assert.same({ "0.weight", "0.bias", "2.weight" }, list:state_keys())
    assert_raises(function() return list[0] end, "from 1", "get_submodule")
  end)

  it("run named layers in order", function()
    local net = nn.Sequential()
    net:add_module("squash", nn.Tanh())
    net:add_module("cut", nn.Sigmoid())
    net:add_module("cut", nn.ReLU())
    net.last = nn.Sigmoid()
    net.squash = nn.Identity()
    assert.same({ "squash", "cut", "last" }, names(net:named_children()))
    tensors.assert_close({ 0.5, 1 / (1 + math.exp(-2)) }, net(dl.tensor({ -1, 2 })))
    assert.equal(net[2], net.cut)
    net.cut = nil
    assert.same({ "squash", "last" }, names(net:named_children()))
  end)

  it("refuse what is no list of modules", function()
    assert_raises(function() nn.Sequential { nn.ReLU } end, "position 1", "write ReLU(...)")
    assert_raises(function() nn.Sequential { nn.ReLU(), nil, nn.ReLU() } end, "position 2", "nil")
    assert_raises(function() nn.Sequential { first = nn.ReLU() } end, "no order")
    assert_raises(function() nn.Sequential(dl.relu) end, "a function")
  end)
end)

describe("an error inside a layer", function()
  it("names its path and kind, also from compiled code", function()
    local net = nn.Sequential { nn.Identity(), Block(2) }
    local good, bad = dl.ones({ 1, 2 }), dl.ones({ 1, 3 })
    assert_raises(function()
      for round = 1, 500 do
        net(round < 500 and good or bad)
      end
    end, "module_spec.lua", "[1, 3]", "in layer 1.first.0 (Linear(in_features=2, out_features=2, bias=False))")
    assert_raises(dl.step(function() net(bad) end), "in layer 1.first.0")
    assert.is_nil(assert_raises(function() return good + bad end):find("layer"))
  end)

  it("survives a faulty extra_repr", function()
    local Faulty = nn.module("Faulty", nn.Linear)
    function Faulty:extra_repr() return dl.ones({ 2 }) + dl.ones({ 3 }) end
    assert_raises(function() Faulty(2, 2)(dl.ones({ 1, 5 })) end, "[1, 5]")
  end)
end)

describe("load_state_dict", function()
  it("copies and converts, with or without a wrapper's prefix", function()
    local source, wrapped = Block(2), {}
    for key, tensor in pairs(source:state_dict()) do
      wrapped["module." .. key] = tensor:to("float64")
    end
    local first, second = Block(2), Block(2)
    assert.same({ missing_keys = {}, unexpected_keys = {} }, first:load_state_dict(wrapped))
    second:load_state_dict(source:state_dict())
    local expected = support.values(source:state_dict())
    nn.init.zeros_(source.scale)
    assert.same(expected, support.values(first:state_dict()))
    assert.same(expected, support.values(second:state_dict()))
  end)

  it("lists every problem and changes nothing", function()
    local block, state = Block(2), Block(2):state_dict()
    local before = support.values(block:state_dict())
    state.scale, state.extra, state["first.0.weight"], state.offset = nil, dl.ones({ 1 }), dl.ones({ 2 }), 3
    assert_raises(function() block:load_state_dict(state) end, "missing keys: scale", "unexpected keys: extra",
      "first.0.weight must have shape [2, 2], got [2]", "offset must be a tensor, got 3")
    assert_raises(function() block:load_state_dict(state, { strict = false }) end, "[2, 2], got [2]")
    assert_raises(function() block:load_state_dict("model.safetensors") end, "table of tensors", "dl.io.load(path)")
    local stale = Block(2):state_dict()
    dl.scope(function() stale["first.0.weight"] = dl.ones({ 2, 2 }) end)
    assert_raises(function() block:load_state_dict(stale) end, "dl.keep")
    assert.same(before, support.values(block:state_dict()))
    state["first.0.weight"], state.offset = nil, dl.ones({ 2 })
    assert.same({ missing_keys = { "scale", "first.0.weight" }, unexpected_keys = { "extra" } },
      block:load_state_dict(state, { strict = false }))
    assert.same({ 1, 1 }, block.offset:tolist())
  end)

  it("restores a clone, whereas a plain state_dict follows the weights", function()
    local block = Block(2)
    local live, best = block:state_dict(), block:state_dict({ clone = true })
    nn.init.constant_(block.scale, 5)
    assert.same({ 5, 5 }, live.scale:tolist())
    block:load_state_dict(best)
    assert.same({ 1, 1 }, block.scale:tolist())
  end)
end)

describe("ModuleDict", function()
  it("lists layers in order of name, or as they were added", function()
    local layers = nn.ModuleDict({ b = nn.Linear(1, 1), a = nn.PReLU() })
    layers:update({ { "z", nn.ReLU() }, { "c", nn.PReLU() } })
    layers.again, layers.z = layers.a, nil
    assert.same({ "a.weight", "b.weight", "b.bias", "c.weight", "again.weight" }, layers:state_keys())
    assert.same({ "a", "b", "c", "again" }, support.names(layers:items()))
    assert.equal(layers.c, layers:values()[3])
    assert_raises(function() nn.ModuleDict({ nn.ReLU() }) end, "{ name, module }")
    assert_raises(function() nn.ModuleDict({ a = 1 }) end, "expected a module")
    assert_raises(function() layers.keys = nn.ReLU() end, "'keys' is a method")
  end)
end)
