local dl = require("dl")
local files = require("spec.support.files")
local assert_raises = require("spec.support.tensors").assert_raises

describe("dl.train.open_run", function()
  local folder, said, printf, run

  local function open(settings, data_hash, outputs)
    if run then run:close() end
    settings.out = folder
    run = dl.train.open_run({ settings = settings, data_hash = data_hash or "a", outputs = outputs, free = { "maps" } })
    return run
  end

  local function read(name)
    return dl.train.json.decode(files.read(folder .. "/" .. name), name)
  end

  before_each(function()
    folder, said, printf = files.temporary_folder() .. "/new/run", {}, dl.printf
    dl.printf = function(format, ...) said[#said + 1] = format:format(...) end
  end)

  after_each(function() dl.printf = printf end)

  it("records the command, settings, version and data beside the results", function()
    open({ lr = 0.1 }):finish({ test_loss = 1 / 3 })
    local summary = read("summary.json")
    assert.same({ 1 / 3, 0.1, "a", 1 }, { summary.test_loss, summary.settings.lr, summary.data_hash,
      summary.format_version })
    assert.matches("^%d+%.%d+%.%d+$", summary.version)
    assert.matches("^dlrun .*busted%.lua", summary.command)
  end)

  it("moves an earlier run's outputs aside at its first write, says so, and leaves other files alone", function()
    open({}, "a", { "extra" }):write_text("extra/one.txt", "1")
    run:finish({ test_loss = 1 })
    files.write(folder .. "/notes.txt", "mine")
    open({})
    assert.same({ "extra", "notes.txt", "run.json", "summary.json" }, files.list(folder))
    run:finish({ test_loss = 2 })
    assert.same({ "earlier_1", "notes.txt", "run.json", "summary.json" }, files.list(folder))
    assert.same({ "extra", "run.json", "summary.json" }, files.list(folder .. "/earlier_1"))
    assert.same({ "Moved the results of an earlier run to " .. folder .. "/earlier_1" }, said)
    open({}):finish({ test_loss = 3 })
    assert.same({ 1, 2, 3 }, { read("earlier_1/summary.json").test_loss, read("earlier_2/summary.json").test_loss,
      read("summary.json").test_loss })
  end)

  it("moves nothing if its first write fails", function()
    open({}):finish({ test_loss = 1 })
    assert_raises(function()
      open({}):write("big.txt", function(path) error(path .. ": no space") end)
    end, folder .. "/big.txt: no space")
    assert.same({ "run.json", "summary.json" }, files.list(folder))
  end)

  it("refuses to resume with other settings or data, naming each", function()
    open({ lr = 0.1, seed = 1, warm = true, data = "old" }):finish({})
    assert_raises(function() open({ resume = true, lr = 0.2, seed = 1, fold = 3 }, "b") end,
      "fold was not set and is now 3; lr was 0.1 and is now 0.2; warm was true and is now not set; "
      .. "the data differ from those it read (old)")
    open({ resume = true, lr = 0.1, seed = 1, warm = true, data = "moved", epochs = 9, maps = "none" })
    assert.same({}, said)
  end)

  it("starts anew, and says so, if there is nothing to resume", function()
    assert.is_nil(open({ resume = true }):load_checkpoint())
    assert.matches("Nothing to resume", said[1])
  end)

  it("is finished only when resumed with as many epochs", function()
    open({ epochs = 2 }):save_model({ w = dl.ones({ 1 }) }, {})
    run:write_metrics({ { epoch = 1 }, { epoch = 2 } })
    run:finish({ test_loss = 7 })
    assert.is_nil(open({ epochs = 2 }):finished())
    assert.is_nil(open({ epochs = 3, resume = true }):finished())
    assert.equal(7, open({ epochs = 2, resume = true }):finished().test_loss)
    run:write_metrics({ { epoch = 1 }, { epoch = 2 }, { epoch = 3 } })
    assert.is_nil(open({ epochs = 2, resume = true }):finished())
  end)

  it("gathers the metrics of its parts in order", function()
    local first, second = open({}):part("fold", 0), run:part("fold", 1)
    second:write_metrics({ { epoch = 1 } })
    first:write_metrics({ { epoch = 1 }, { epoch = 2 } })
    local line = '{"epoch":%d,"fold":%d,"format_version":1}\n'
    assert.equal(line:format(1, 1), files.read(folder .. "/fold_1/metrics.jsonl"))
    assert.equal(line:format(1, 0) .. line:format(2, 0) .. line:format(1, 1), files.read(folder .. "/metrics.jsonl"))
  end)

  it("refuses a folder in use, and a file", function()
    open({})
    assert_raises(function() dl.train.open_run({ settings = { out = folder }, data_hash = "" }) end, "another run")
    folder = files.write(folder .. "/file", "")
    assert_raises(function() open({}) end, folder .. " is a file")
  end)
end)
