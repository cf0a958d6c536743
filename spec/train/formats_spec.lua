local dl = require("dl")
local files = require("spec.support.files")
local assert_raises = require("spec.support.tensors").assert_raises

local json, csv, checkpoint = dl.train.json, dl.train.csv, dl.train.checkpoint

describe("dl.train.json", function()
  it("sorts keys and writes short numbers short", function()
    assert.equal('{"a":[1,0.1,null,null],"b":{"x":false,"y":"\\n"},"c":0.30000000000000004}',
      json.encode({ c = 0.1 + 0.2, b = { y = "\n", x = false }, a = { 1, 0.1, 0 / 0, math.huge } }))
  end)

  it("reads every number back to the same bits", function()
    math.randomseed(1)
    local numbers = { 2 ^ 53 - 1, 5e-324, 1.7976931348623157e308 }
    for index = 4, 500 do numbers[index] = (math.random() - 0.5) * 10 ^ math.random(-300, 300) end
    assert.same(numbers, json.decode(json.encode(numbers), "numbers"))
  end)

  it("keeps UTF-8 and replaces other bytes", function()
    assert.equal('"é雲☁️🌧 caf\\ufffd/x"', json.encode("é雲☁️🌧 caf\233/x"))
  end)

  it("names a damaged text, another format and a later version", function()
    for _, text in ipairs({ "", '{"a":', "3", "{} {}" }) do
      assert_raises(function() json.decode(text, "run.json") end, "run.json is damaged")
    end
    local text = '{"format":"x","format_version":2}'
    assert_raises(function() json.decode_format(text, "f", "y", 2) end, "f is not a y")
    assert_raises(function() json.decode_format(text, "f", "x", 1) end, "version 2", "reads version 1")
  end)
end)

describe("dl.train.csv", function()
  it("quotes text, disarms formulas and leaves numbers alone", function()
    local rows = { { name = 'a,"b"', value = -1.5 }, { name = "=1+1" }, { name = "-x\ny", value = 1 / 3 } }
    assert.equal('name,value\n"a,""b""",-1.5\n\'=1+1,\n"\'-x\ny",0.3333333333333333\n',
      csv.encode({ "name", "value" }, rows))
  end)
end)

describe("dl.train.checkpoint", function()
  local path
  before_each(function() path = files.temporary_folder() .. "/state.safetensors" end)

  it("gives back nested plain values and tensors", function()
    local plain = { best = math.huge, low = -math.huge, rate = 0.01 * 0.1, on = false, list = { {}, "x", { 1 } } }
    checkpoint.save(path, { plain = plain, deep = { { ["0.weight"] = dl.tensor({ 1, 2 }, { dtype = "int64" }) } } })
    local state = checkpoint.load(path)
    assert.same(plain, state.plain)
    assert.same({ 1, 2 }, state.deep[1]["0.weight"]:tolist())
    assert.equal("int64", state.deep[1]["0.weight"]:dtype())
  end)

  it("stores modules, optimisers and schedules as their state, and refuses other objects", function()
    local model = dl.nn.Sequential { dl.nn.Linear(2, 1) }
    local optimizer = dl.optim.Adam(model, { lr = 0.25 })
    local schedule = dl.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    schedule:step(3)
    checkpoint.save(path, { model = model, optimizer = optimizer, schedule = schedule, shape = dl.ones({ 2 }):shape() })
    local state, weight = checkpoint.load(path), model:state_dict()["0.weight"]:tolist()
    assert.same(weight, state.model["0.weight"]:tolist())
    assert.equal(0.25, state.optimizer.param_groups[1].lr)
    assert.same({ schedule:state_dict(), { 2 } }, { state.schedule, state.shape })
    assert_raises(function() checkpoint.save(path, { a = dl.io.dataset({ dl.ones({ 1 }) }) }) end, "'a'", "metatable")

    dl.train.save_model(path, model, {})
    assert_raises(function() dl.train.save_model(path, optimizer, {}) end, "expected a module")
    assert_raises(function() dl.train.save_model(path, model, { model = model }) end, "plain tables")
    assert.same(weight, dl.train.load_model(path)["0.weight"]:tolist())
  end)

  it("refuses what it could not give back", function()
    assert_raises(function() checkpoint.save(path, { a = { f = print } }) end, "function", "a/f")
    assert_raises(function() checkpoint.save(path, { a = { [0] = 1 } }) end, "'a'", "list")
    assert.is_false(files.exists(path))
  end)

  it("notices a changed byte, and a file of another kind", function()
    checkpoint.save(path, { x = dl.ones({ 4 }) })
    files.write(path, files.read(path):sub(1, -2) .. "\1")
    assert_raises(function() checkpoint.load(path) end, path, "damaged")
    dl.train.save_model(path, { x = dl.ones({ 4 }) }, {})
    assert_raises(function() checkpoint.load(path) end, "is not a dlrun checkpoint")
    checkpoint.save(path, { x = dl.ones({ 4 }) })
    assert_raises(function() dl.train.load_model(path) end, "is not a dlrun model")
  end)
end)

describe("dl.train.model_maker", function()
  local function maker(text)
    return dl.train.model_maker(files.write(files.temporary_folder() .. "/mine.lua", text), {})
  end

  for kind, text in pairs({
    module = 'return require("dl").nn.Linear(3, 2)',
    ["function"] = 'return function(inputs) return require("dl").nn.Linear(inputs, 2) end',
    class = [[local nn = require("dl").nn
      local Net = nn.module("Net")
      function Net:init(inputs) self.layer = nn.Linear(inputs, 2) end
      function Net:forward(x) return self.layer(x) end
      return Net]],
  }) do
    it("makes fresh models from a file that returns a " .. kind, function()
      local make, source = maker(text)
      local first, second = make(3), make(3)
      assert.equal(8, first:num_parameters())
      assert.are_not.same(first:parameters()[1]:tolist(), second:parameters()[1]:tolist())
      assert.same({ name = "mine.lua", hash = dl.io.hash(text) }, source)
    end)
  end

  it("names a file that is not Lua or returns no model", function()
    assert_raises(function() maker("return return") end, "mine.lua is not valid Lua")
    assert_raises(function() maker("local x = 1")() end, "mine.lua must return a module", "nothing")
  end)
end)
