local dl = require("dl")
local cot = require("workloads.cot")
local files = require("spec.support.files")
local fixture = require("spec.workloads.cot.fixture")
local folds = require("workloads.cot.folds")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function window(map, row, column)
  return map:narrow(0, row, 10):narrow(1, column, 10)
end

--- The kept patches, found one at a time, as [n, 10, 10] by the name of their map.
local function kept_by_hand(scenes)
  local kept = { visible = {}, infrared = {}, thickness = {} }
  for _, scene in ipairs(scenes) do
    for row = 0, 10, 2 do
      for column = 0, 15, 2 do
        if window(scene.fraction, row, column):gt(0.24):sum():item() >= 25 then
          for key, list in pairs(kept) do list[#list + 1] = window(scene[key], row, column) end
        end
      end
    end
  end
  for key, list in pairs(kept) do kept[key] = dl.stack(list) end
  return kept
end

--- Patches as a set of texts.
local function as_set(stacked)
  local set = {}
  for index = 0, stacked:size(0) - 1 do set[dl.io.hash(stacked:select(0, index):contiguous())] = true end
  return set
end

describe("cot folds", function()
  local scenes, all

  setup(function()
    scenes = fixture.scenes(7)
    all = cot.make_folds(scenes, "all")
  end)

  it("put each scene in one set, test each block once and always train on the rest", function()
    assert.same({ train = { 3, 4, 5, 6, 7, 8, 11, 12 }, valid = { 1, 2 }, test = { 9, 10 } }, folds.split(12, 4))
    for count = 5, 31 do
      local tested = {}
      for index = 0, 4 do
        local sets = folds.split(count, index)
        assert.same({ count, math.floor(count / 5) }, { #sets.train + #sets.valid + #sets.test, #sets.valid })
        for _, position in ipairs(sets.test) do tested[#tested + 1] = position end
      end
      for position = 1, count - count % 5 do assert.equal(position, tested[position]) end
    end
  end)

  it("scale by the kept training patches", function()
    for _, fold in ipairs(all) do
      local kept = kept_by_hand(fold.train.scenes)
      assert.equal(kept.visible:size(0), fold.train.kept)
      for channel, values in ipairs({ kept.visible, kept.infrared }) do
        assert_close(values:mean(), fold.scaling.mean[channel], 1e-12)
        assert_close((values - values:mean()):square():mean():sqrt(), fold.scaling.std[channel], 1e-12)
      end
    end
  end)

  it("cut the kept patches in order, and pad only the training set, with distinct up-down mirrors", function()
    local fold = all[2]
    assert.is_true(fold.train.padded > fold.train.kept)
    local source = cot.PatchSource.new(fold, 6)
    for _, name in ipairs(folds.SETS) do
      local kept, count = kept_by_hand(fold[name].scenes), fold[name].kept
      local input, target = source:cut(source[name]:batches(10000)())
      assert.equal(name == "train" and fold.train.padded or count, input:size(0))
      assert_close((kept.infrared - fold.scaling.mean[2]) / fold.scaling.std[2], input:narrow(0, 0, count):select(1, 1))
      assert_close((kept.thickness + 0.01):log():narrow(1, 2, 6):narrow(2, 2, 6),
        target:narrow(0, 0, count):select(1, 0))
      if name == "train" then
        local both = dl.cat({ input:flatten(1, 2):narrow(2, 2, 6), target:select(1, 0) }, 1)
        local mirrors = dl.cat({ input:flip({ 2 }):flatten(1, 2):narrow(2, 2, 6), target:flip({ 2 }):select(1, 0) }, 1)
        local upright, distinct = as_set(both:narrow(0, 0, count)), 0
        for patch in pairs(as_set(mirrors:narrow(0, count, input:size(0) - count))) do
          assert.is_true(upright[patch])
          distinct = distinct + 1
        end
        assert.equal(input:size(0) - count, distinct)
      end
    end
  end)

  it("are exported as the original's files", function()
    local folder, fold = files.temporary_folder(), all[5]
    local printf = stub(dl, "printf")
    cot.export(folder, scenes, { fold }, 0)
    printf:revert()
    assert.equal(cot.hash(fold.train.scenes), cot.hash((cot.read_scenes(folder .. "/CV_dataset/X_train_4.npy"))))
    assert.same({ 1, 2, 3, 4, 5, 6, 7 },
      dl.io.load(folder .. "/cot_200m.npy"):select(3, 2):mean({ dim = { 1, 2 } }):tolist())
    local every = dl.io.load(folder .. "/CV_dataset/X_train_patch_4.npy")
    assert.same({ 5 * 48, 10, 10, 3 }, every:shape())
    assert.same(window(scenes[3].retrieval, 2, 6):tolist(), every:select(0, 48 + 8 + 3):select(2, 2):tolist())
    local padded = dl.io.load(folder .. "/Cloud_25/X_valid_patch_4.npy"):select(3, 0)
    local kept = kept_by_hand(fold.valid.scenes).visible
    assert.equal(math.min(fold.valid.padded, 3 * kept:size(0)), padded:size(0))
    assert.same(kept:tolist(), padded:narrow(0, 0, kept:size(0)):tolist())
    assert.is_true(as_set(kept:flip({ 2 }))[dl.io.hash(padded:select(0, kept:size(0)):contiguous())])
  end)

  it("refuse too few scenes, clear skies and a constant band", function()
    assert_raises(function() cot.make_folds({ unpack(scenes, 1, 4) }, "all") end, "at least 5 scenes, got 4")
    local odd = fixture.scenes(5)
    odd[2].fraction:fill_(0)
    assert_raises(function() cot.make_folds(odd, "all") end, "fold 0", "validation scenes (generated_00002)")
    assert.equal(0, cot.PatchSource.new(cot.make_folds(odd, 1)[1], 10).test:size())
    for _, scene in ipairs(odd) do scene.infrared:fill_(0.3) end
    assert_raises(function() cot.make_folds(odd, 1) end, "2.13 µm reflectance is 0.3")
  end)

  it("have the published counts, scaling and IPA errors on the real scenes", function()
    local path = files.shared_data("cot/les200m")
    if not path then return pending("the cloud scenes are not here") end
    local real = cot.make_folds(cot.read_scenes(path, { training = true }), "all")
    for index, expected in ipairs({
      { { 47655, 9798, 9320 }, { 0.1791, 0.1118 }, { 0.2290, 0.1144 }, 1.5639 },
      { { 45308, 11667, 9798 }, { 0.1818, 0.1124 }, { 0.2325, 0.1150 }, 1.6256 },
      { { 40182, 14924, 11667 }, { 0.1790, 0.1097 }, { 0.2359, 0.1158 }, 1.8584 },
      { { 32831, 19018, 14924 }, { 0.1505, 0.0972 }, { 0.2199, 0.1088 }, 2.1569 },
      { { 38435, 9320, 19018 }, { 0.1562, 0.1022 }, { 0.2152, 0.1091 }, 2.6241 },
    }) do
      local fold, sum = real[index], 0
      assert.same(expected[1], { fold.train.kept, fold.valid.kept, fold.test.kept })
      assert.same({ 47700, 19050, 19050 }, { fold.train.padded, fold.valid.padded, fold.test.padded })
      assert_close({ expected[2], expected[3] }, { fold.scaling.mean, fold.scaling.std }, 3e-4)
      for _, scene in ipairs(fold.test.scenes) do
        sum = sum + ((scene.retrieval + 0.01) / (scene.thickness + 0.01)):log():square():mean():item()
      end
      assert_close(expected[4], sum / 20, 2e-5)
    end
    assert.equal(cot.hash((cot.read_scenes(files.shared_data("cot/test_data")))), cot.hash(real[5].test.scenes))
  end)
end)
