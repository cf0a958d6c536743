local flags = require("dl.flags")
local files = require("spec.support.files")
local process = require("spec.support.process")
local assert_raises = require("spec.support.tensors").assert_raises

local SET = {
  standard = { out = "runs/x", epochs = 5 },
  { "data", aliases = { "data_dir" } },
  { "batch_size", "int", default = 128, min = 1, aliases = { "b" } },
  { "lr", "number", default = 0.01, above = 0 },
  { "shift", "number" },
  { "model_name", choices = { "okamura", "dncnn_mod" } },
  { "fold", "int", default = "all", min = 0, max = 4, choices = { "all" } },
  { "nesterov", "bool", default = true },
}

local function split(line)
  local words = {}
  for word in line:gmatch("%S+") do words[#words + 1] = word end
  return words
end

local function parse(line)
  return flags.try_parse(SET, split(line))
end

describe("dl.flags", function()
  it("lists the values of a flag that repeats", function()
    local set = { { "size", "int", repeats = true } }
    assert.same({ { size = { 3, -1 } }, { size = true } }, { flags.try_parse(set, split("--size 3 --size=-1")) })
    assert.same({ { size = {} }, {} }, { flags.try_parse(set, {}) })
  end)

  it("gives defaults, and says that nothing was typed", function()
    local values, given = parse("")
    assert.same({ out = "runs/x", epochs = 5, seed = 0, resume = false, batch_size = 128, lr = 0.01, fold = "all",
      nesterov = true, deterministic = false, tensorboard = false }, values)
    assert.same({}, given)
  end)

  it("takes a run's folder after --resume, in place of --out", function()
    local folder = files.temporary_folder()
    for _, line in ipairs({ "--resume " .. folder .. " --out other", "--out other --resume=" .. folder }) do
      local values = parse(line)
      assert.same({ true, folder }, { values.resume, values.out })
    end
    assert.matches("there is no folder 'nowhere'", select(2, parse("--resume nowhere")))
  end)

  for _, case in ipairs({
    { "--batch_size 7", "batch_size", 7 },
    { "--batch-size=7", "batch_size", 7 },
    { "-b 7", "batch_size", 7 },
    { "--batch_size 1 --batch-size 1e3", "batch_size", 1000 },
    { "--lr 1e-3", "lr", 0.001 },
    { "--shift -2.5", "shift", -2.5 },
    { "--shift=-.5e1", "shift", -5 },
    { "--data-dir a=b", "data", "a=b" },
    { "--data=--odd", "data", "--odd" },
    { "--model-name DnCNN-mod", "model_name", "dncnn_mod" },
    { "--fold 0", "fold", 0 },
    { "--fold ALL", "fold", "all" },
    { "--resume --seed 3", "resume", true },
    { "--nesterov False", "nesterov", false },
    { "--nesterov=no", "nesterov", false },
  }) do
    it("reads " .. case[1], function()
      local values, given = parse(case[1])
      assert.equal(case[3], values[case[2]])
      assert.is_true(given[case[2]])
    end)
  end

  for _, case in ipairs({
    { "--bacth_size 3", "unknown flag --bacth_size; did you mean --batch_size?" },
    { "-lr 3", "unknown flag -lr; did you mean --lr?" },
    { "--detect-anomaly",
      "--detect-anomaly is dlrun's own flag and goes before the script's name: dlrun --detect-anomaly busted.lua ..." },
    { "--zzzzzzzz", "unknown flag --zzzzzzzz" },
    { "--model_name okamora", "--model_name needs one of okamura, dncnn_mod, got 'okamora'; did you mean okamura?" },
    { "--batch-size 1.5", "--batch-size needs a whole number of at least 1, got '1.5'" },
    { "--batch_size -1", "--batch_size needs a whole number of at least 1, got '-1'" },
    { "--seed 1e300", "--seed needs a whole number of at least 0, got '1e300'" },
    { "--lr 0", "--lr needs a number above 0, got '0'" },
    { "--lr nan", "--lr needs a number above 0, got 'nan'" },
    { "--lr 1e999", "--lr needs a number above 0, got '1e999'" },
    { "--lr 0,01", "--lr needs a number above 0, got '0,01'" },
    { "--fold 5", "--fold needs a whole number from 0 to 4 or all, got '5'" },
    { "--lr", "--lr needs a number above 0" },
    { "--out --resume", "--out needs a value" },
    { "--out=", "--out needs a value, got ''" },
    { "--nesterov=maybe", "--nesterov needs true or false, got 'maybe'" },
    { "--nesterov folder", "expected a flag, got 'folder'; --help lists the flags" },
  }) do
    it("refuses " .. case[1], function()
      assert.same({ nil, case[2] }, { parse(case[1]) })
    end)
  end

  it("insists on a required flag", function()
    local _, problem = flags.try_parse({ { "config", required = true } }, {})
    assert.equal("--config is required: it needs a value", problem)
  end)

  it("has --rounds in place of --epochs for a federated script", function()
    local values = flags.try_parse({ standard = { out = "x", rounds = 3 } }, {})
    assert.same({ 3 }, { values.rounds, values.epochs })
  end)

  it("refuses a faulty declaration", function()
    assert_raises(function() flags.try_parse({ { "rate", "float" } }, {}) end, "--rate", "float")
    assert_raises(function() flags.try_parse({ { "--rate" } }, {}) end, "entry 1")
  end)

  it("puts the standard precision and determinism into effect, over dlrun's own flags", function()
    local code = [[dl.flags.parse({ standard = { out = "x" } })
      print(dl.get_default_device(), dl.get_precision(), dl.are_deterministic_algorithms_enabled())]]
    local function settings(...)
      return process.dlrun({ "--precision", "tf32", "--deterministic", "-e", code, "--", ... }).stdout
    end
    assert.equal("cpu\ttf32\ttrue\n", settings())
    assert.equal("cpu\tbfloat16\tfalse\n", settings("--device=CPU", "--precision=bfloat16", "--deterministic=no"))
  end)

  it("exits with 0 after --help and with 2 after a mistake", function()
    local script = files.write(files.temporary_folder() .. "/s.lua",
      'require("dl.flags").parse({ description = "Does it.", { "lr", "number", default = 0.5, help = "Rate." } })')
    local help = process.dlrun({ script, "--wrong", "--help" })
    assert.equal(0, help.status)
    assert.matches("Does it%..*%-%-lr X +Rate%. Default: 0%.5%.", help.stdout)
    assert.same({ status = 2, stdout = "", stderr = "s.lua: --lr needs a number, got 'x'\n" },
      process.dlrun({ script, "--lr", "x" }))
  end)
end)
