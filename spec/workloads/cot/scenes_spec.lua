local dl = require("dl")
local cot = require("workloads.cot")
local files = require("spec.support.files")
local fixture = require("spec.workloads.cot.fixture")
local tensors = require("spec.support.tensors")

local assert_raises = tensors.assert_raises

describe("cot.read_scenes", function()
  local scenes, folder, second

  setup(function() scenes = fixture.scenes(3) end)

  before_each(function()
    folder = fixture.write(scenes)
    second = fixture.path(folder, 2)
  end)

  local function read()
    return cot.read_scenes(folder, { training = true })
  end

  --- Saves the second scene again, with `change` applied to one dataset or, without a name, to all.
  local function rewrite(name, change)
    local datasets = fixture.datasets(scenes[2])
    for key, values in pairs(datasets) do
      if key == (name or key) then datasets[key] = change(values:clone()) end
    end
    dl.io.save(second, datasets)
  end

  it("reads NaN as 0 and pairs each scene with its retrieval", function()
    local list, notes = read()
    assert.equal(cot.hash(scenes), cot.hash(list))
    assert.same({ "LES_profile_00003", 3 }, { list[3].name, list[3].number })
    assert.same({}, notes)
  end)

  it("takes other letter case, .h5, unpadded numbers, gaps and stray files", function()
    assert(os.rename(folder .. "/COT_retrievals", folder .. "/cot_Retrievals"))
    for number, name in ipairs({ "les_2.H5", "LES_10.h5", "les_11.HDF5" }) do
      assert(os.rename(fixture.path(folder, number), folder .. "/" .. name))
      assert(os.rename(fixture.path(folder .. "/cot_Retrievals", number),
        folder .. "/cot_Retrievals/" .. name:upper():gsub("%..*", ".hdf5")))
    end
    for _, name in ipairs({ "._les_2.h5", ".DS_Store", "Thumbs.db", "notes.txt", "les_2.h5.bak" }) do
      files.write(folder .. "/" .. name, "stray")
    end
    local list, notes = cot.read_scenes(folder .. "/", { training = true })
    assert.equal(cot.hash(scenes), cot.hash(list))
    assert.same({ "the numbering has a gap after les_2; folds go by order, not by number" }, notes)
  end)

  it("takes float32, and a leading axis of one", function()
    rewrite(nil, function(values) return values:to("float32"):unsqueeze(0) end)
    tensors.assert_close(scenes[2].thickness, read()[2].thickness, 1e-6)
  end)

  it("notes missing retrievals and copied scenes", function()
    files.write(fixture.path(folder, 4), files.read(second))
    local list, notes = read()
    assert.is_nil(list[4].retrieval)
    assert.matches("no IPA retrieval for LES_profile_00004", notes[1])
    assert.matches("LES_profile_00002 = LES_profile_00004", notes[2])
  end)

  it("needs the truth and one size only for training", function()
    rewrite(nil, function(values) return values:narrow(0, 0, 11) end)
    assert(os.remove(fixture.path(folder .. "/COT_retrievals", 2)))
    assert_raises(read, second, fixture.VISIBLE, "11 x 25", "20 x 25", "equal size")
    assert.equal(3, #cot.read_scenes(folder))
    rewrite(fixture.THICKNESS, function() return nil end)
    assert_raises(read, second .. " has no dataset '" .. fixture.THICKNESS, "it has '" .. fixture.FRACTION)
    assert.is_nil(cot.read_scenes(second)[1].thickness)
  end)

  for _, case in ipairs({
    { fixture.VISIBLE, math.huge, "an infinite value, inf," },
    { fixture.THICKNESS, -math.huge, "an infinite value, -inf," },
    { fixture.THICKNESS, -0.5, "a negative value, -0.5," },
    { fixture.INFRARED, -999, "a negative value, -999," },
    { fixture.INFRARED, 9.97e36, "a value, 9.97e+36," },
    { fixture.VISIBLE, -1, "a negative value, -1," },
    { fixture.VISIBLE, -99, "a negative value, -99," },
    { fixture.VISIBLE, 45, "a value, 45," },
    { fixture.INFRARED, 65535, "a value, 65535," },
    { fixture.THICKNESS, 9999, "a value, 9999," },
    { fixture.FRACTION, 75, "a value, 75," },
  }) do
    it("gives the file, dataset and position of " .. case[3], function()
      rewrite(case[1], function(values)
        values:select(0, 7):select(0, 21):fill_(case[2])
        return values
      end)
      assert_raises(read, ("%s: '%s' has %s at row 7, column 21"):format(second, case[1], case[3]), "fill values")
    end)
  end

  it("takes noise and sun glint, but no fill value in a retrieval", function()
    rewrite(fixture.VISIBLE, function(values) return dl.where(values:gt(values:mean()), 3, values - values - 0.05) end)
    assert.same({ -0.05, 3 }, { read()[2].visible:amin():item(), read()[2].visible:amax():item() })
    dl.io.save(fixture.path(folder .. "/COT_retrievals", 2), { [fixture.RETRIEVAL] = scenes[2].retrieval * 0 + 65535 })
    assert_raises(read, fixture.RETRIEVAL, "65535", "fill values")
  end)

  it("names a dataset of the wrong shape", function()
    rewrite(fixture.FRACTION, function(values) return values:narrow(1, 0, 24) end)
    assert_raises(read, second, fixture.FRACTION, "20 x 24", "20 x 25")
    rewrite(fixture.INFRARED, function(values) return values:reshape({ -1 }) end)
    assert_raises(read, second, fixture.INFRARED, "[500]")
    rewrite(nil, function(values) return values:narrow(0, 0, 9) end)
    assert_raises(read, second, "9 x 25", "smaller than one patch")
  end)

  it("names an empty, cut-off or foreign file", function()
    local whole = files.read(second)
    for _, content in ipairs({ "", whole:sub(1, #whole / 2), "<html>Not found</html>" }) do
      files.write(second, content)
      assert_raises(read, second)
    end
  end)

  it("refuses two files for one scene", function()
    files.write(second:gsub("hdf5$", "h5"), files.read(second))
    assert_raises(read, "two files for one scene")
  end)

  it("does not take the original's truth for reflectances", function()
    dl.io.save(folder .. "/Y_test.npy", dl.ones({ 1, 10, 10, 3 }))
    assert_raises(function() cot.read_scenes(folder .. "/Y_test.npy") end, "holds the truth")
  end)

  it("says what a folder without scenes holds", function()
    local outer = files.temporary_folder()
    assert_raises(function() cot.read_scenes(outer) end, "holds no scenes", "it is empty")
    assert_raises(function() cot.read_scenes(outer .. "/absent") end, outer .. "/absent")
    assert(os.rename(folder, outer .. "/les"))
    assert_raises(function() cot.read_scenes(outer) end, "there are HDF5 files in " .. outer .. "/les")
  end)
end)
