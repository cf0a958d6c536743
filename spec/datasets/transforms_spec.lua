local dl = require("dl")
local support = require("spec.datasets.support")
local tensors = require("spec.support.tensors")

local T, close, raises = dl.transforms, tensors.assert_close, tensors.assert_raises
local expected = dl.io.load(support.fixture("expected.npz"))

describe("dl.transforms", function()
  before_each(function() dl.manual_seed(1) end)

  it("normalise to PyTorch's bits, from bytes or floats, with channels last", function()
    local normalize = T.Normalize({ 0.4914, 0.4822, 0.4465 }, dl.tensor({ 0.2023, 0.1994, 0.2010 }))
    local image = T.Compose({ T.ToTensor(), normalize })(expected["rgb.png"])
    assert(image:equal(expected.normalised))
    assert(image:permute({ 1, 2, 0 }):is_contiguous())
    assert(normalize(T.ToTensor()(expected["rgb.png"])):equal(expected.normalised))
    close({ { { -1 } }, { { 1 } } }, T.Normalize(0.5, 0.5)(dl.tensor({ { { 0 } }, { { 1 } } })), 0)
  end)

  it("resize as PyTorch does with antialiasing", function()
    local image = T.ToTensor()(expected["rgb.png"])
    for _, size in ipairs({ { 4, 6 }, { 11, 5 }, { 9, 20 }, { 1, 1 } }) do
      local resized = expected["resized " .. table.concat(size, " ")]
      close(resized, T.Resize(size)(image))
      assert((T.Resize(size)(expected["rgb.png"]):float() - resized * 255):abs():max():item() < 0.501)
    end
    close(expected["resized 4 6"], T.Resize(4)(image))
  end)

  it("crop the centre as torchvision does, rounding half to even and padding a small image", function()
    local row = dl.tensor({ { { 1, 2, 3, 4, 5, 6 } } })
    for width, values in pairs({ [2] = { 3, 4 }, [3] = { 3, 4, 5 }, [5] = { 1, 2, 3, 4, 5 },
      [9] = { 0, 1, 2, 3, 4, 5, 6, 0, 0 } }) do
      assert.same({ { values } }, T.CenterCrop({ 1, width })(row):tolist())
    end
  end)

  it("give every crop of the padded image, flipped or not, about equally often", function()
    local image = dl.arange(1, 25):reshape({ 2, 3, 4 }):to("uint8")
    local padded, counts = dl.pad(image, { 2, 2, 2, 2 }, { value = 99 }), {}
    local function text(x) return table.concat(x:flatten():tolist(), " ") end
    for top = 0, 2 do
      for left = 0, 3 do
        local crop = padded:narrow(1, top, 5):narrow(2, left, 5)
        counts[text(crop)], counts[text(crop:flip({ 2 }))] = 0, 0
      end
    end
    local transform = T.Compose({ T.RandomCrop(5, { padding = 2, fill = 99 }), T.RandomHorizontalFlip() })
    local results = transform(image:expand({ 2400, 2, 3, 4 }))
    for index = 0, 2399 do
      local found = text(results:select(0, index))
      counts[found] = assert(counts[found], found) + 1
    end
    for _, count in pairs(counts) do assert(count > 60 and count < 140, count) end
  end)

  it("equal the engine's own ops in any order, for any strides", function()
    local function centre(x, height, width)
      local padded = dl.pad(x, { 6, 6, 6, 6 })
      return padded:narrow(2, (padded:size(2) - height) / 2, height):narrow(3, (padded:size(3) - width) / 2, width)
    end
    local steps = {
      { T.CenterCrop({ 3, 8 }), function(x) return centre(x, 3, 8) end },
      { T.CenterCrop({ 7, 2 }), function(x) return centre(x, 7, 2) end },
      { T.RandomHorizontalFlip(1), function(x) return x:flip({ 3 }) end },
      { T.RandomVerticalFlip({ p = 1 }), function(x) return x:flip({ 2 }) end },
      { T.RandomVerticalFlip(0), function(x) return x end },
      { function(x) return x:roll({ 1 }, { 2 }) end, function(x) return x:roll({ 1 }, { 3 }) end },
      { T.Compose({ T.ToTensor(), T.Normalize(0.25, 2) }),
        function(x) return ((x:dtype() == "uint8" and x:float() / 255 or x) - 0.25) / 2 end },
    }
    for trial = 1, 100 do
      local images = support.random_images({ 2, 6, 3, 5 }):permute({ 0, 2, 3, 1 })
      if trial % 2 == 0 then images = images:contiguous() end
      local list, reference = {}, images
      for index, choice in ipairs(dl.randint(1, #steps + 1, { 4 }):tolist()) do
        list[index], reference = steps[choice][1], steps[choice][2](reference)
      end
      close(reference, T.Compose(list)(images))
    end
  end)

  it("follow the global generator when called directly", function()
    local crop, images = T.RandomCrop(4, 2), support.random_images({ 8, 1, 4, 4 })
    dl.manual_seed(5)
    local first, second = crop(images), crop(images)
    dl.manual_seed(5)
    assert(crop(images):equal(first) and not first:equal(second))
  end)

  it("refuse what makes no sense", function()
    local image = support.random_images({ 3, 4, 4 })
    raises(function() T.RandomCrop(7, 1)(image) end, "7 by 7 does not fit in a padded image of 6 by 6")
    raises(function() T.RandomCrop(4, { padding = 1, fill = 256 })(image) end, "fill from 0 to 255")
    raises(function() T.RandomCrop(4, 2 ^ 53)(image) end, "at most")
    raises(function() T.Resize(2 ^ 40)(image) end, "at most")
    raises(function() T.Normalize(0, 1)(image) end, "put ToTensor() before it")
    raises(function() T.Normalize({ 0, 0 }, { 1, 1 })(image:float()) end, "2 means", "channels are 3")
    raises(function() T.Normalize(0, 1e-60) end, "other than 0")
    raises(function() T.Normalize({ 0, 0 }, 1) end, "length of std")
    raises(function() T.ToTensor()(image:long()) end, "uint8 or float32", "int64")
    raises(function() T.ToTensor()(image:select(0, 0)) end, "[channels, height, width]")
    raises(function() T.Lambda(function() end)(image) end, "must be a tensor")
    raises(function() T.Compose({ T.ToTensor })(image) end, "write ToTensor(), with its brackets")
    raises(function() T.Resize(4, 6) end, "Resize: takes only a size")
    raises(function() T.CenterCrop(4, 6) end, "CenterCrop: takes only a size")
    raises(function() T.Compose(T.ToTensor()) end, "a list of transforms")
    raises(function() T.RandomHorizontalFlip(2) end, "from 0 to 1")
    raises(function() return T.RandomCorp end, "RandomCrop")
  end)
end)
