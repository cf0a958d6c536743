local dl = require("dl")
local files = require("spec.support.files")
local json = require("dkjson")
local process = require("spec.support.process")
local samples = require("spec.io.samples")
local raises = require("spec.support.tensors").assert_raises

local function random_view()
  local shape, order = {}, {}
  for dim = 1, math.random(1, 4) do
    shape[dim] = math.random(2, 5)
    table.insert(order, math.random(dim), dim - 1)
  end
  local x = (dl.rand(shape) * 100):to(samples.dtypes[math.random(#samples.dtypes)]):permute(order)
  x = x:narrow(0, 1, math.random(0, x:size(0) - 1))
  return math.random(3) == 1 and x:unsqueeze(0):expand({ 2, unpack(x:shape()) }) or x
end

describe("saving a module in place of its weights", function()
  it("is refused, and the earlier file stays", function()
    local path, model = files.temporary_folder() .. "/model.safetensors", dl.models.okamura()
    dl.io.save(path, model:state_dict())
    for _, object in ipairs({ model, dl.nn.Sequential({ model }), dl.optim.Adam(model) }) do
      raises(function() dl.io.save(path, object) end, "model:state_dict()")
    end
    assert.equal(8, #dl.io.list(path))
  end)
end)

describe("dl.io.save", function()
  for _, extension in ipairs(samples.extensions) do
    it("keeps views of any strides and type in " .. extension, function()
      math.randomseed(1)
      dl.manual_seed(1)
      local path = samples.path("view" .. extension:upper())
      for _ = 1, 25 do
        local x = random_view()
        dl.io.save(path, x)
        assert.same(samples.describe(x), samples.describe(samples.load_only(path)))
      end
    end)

    it("saves a parameter, and a pending value inside dl.step, to " .. extension, function()
      local path, weight = samples.path("step" .. extension), dl.tensor({ 1, 2 }):requires_grad_()
      local step = dl.step(function(factor)
        dl.io.save(path, weight * factor)
        return samples.load_only(path) + 1
      end)
      for factor = 2, 4 do assert.same({ factor + 1, 2 * factor + 1 }, step(factor):tolist()) end
    end)
  end

  for _, extension in ipairs(samples.containers) do
    it("keeps names, and an empty table, in " .. extension, function()
      local path, tensors = samples.path("names" .. extension), samples.of_every_type()
      for _, name in ipairs({ "0.weight", "a/b/c", "a/b/d", "épaisseur τ", 'q"\\', "x.npy" }) do
        tensors[name] = dl.tensor({ #name })
      end
      dl.io.save(path, tensors)
      assert.same(samples.describe_all(tensors), samples.describe_all(dl.io.load(path)))
      dl.io.save(path, {})
      assert.same({}, dl.io.load(path))
    end)
  end

  it("keeps bfloat16 and long metadata in safetensors and HDF5", function()
    local x, metadata = dl.tensor({ 1.5, -2 ^ 100 }):to("bfloat16"), { empty = "", long = ("τ\n"):rep(500000) }
    for _, name in ipairs({ "x.safetensors", "x.hdf5" }) do
      local path = samples.path(name)
      dl.io.save(path, x, { metadata = metadata })
      assert.same(samples.describe(x), samples.describe(dl.io.load(path, "data")))
      assert.is_true(metadata.long == dl.io.metadata(path).long)
      assert.equal("", dl.io.metadata(path).empty)
    end
  end)

  it("writes the same .npy bytes as NumPy", function()
    local path = samples.path("plain.npy")
    dl.io.save(path, dl.tensor({ { 0, 3 }, { 1, 4 }, { 2, 5 } }):transpose(0, 1))
    assert.equal(files.read(samples.fixture("plain.npy")), files.read(path))
  end)

  it("writes the same bytes at another time, in another process and time zone", function()
    local script = [[
      local dl = require("dl")
      local tensors = require("spec.io.samples").of_every_type()
      tensors["in/a/group"] = tensors.int8
      dl.io.save(os.getenv("OUT") .. "/x.npz", tensors)
      for _, name in ipairs({ "/x.h5", "/x.safetensors" }) do
        dl.io.save(os.getenv("OUT") .. name, tensors, { metadata = { a = "1", b = "2", c = "3" } })
      end]]
    local first, second = files.temporary_folder(), files.temporary_folder()
    local result = process.shell(
      'OUT=$FIRST "$DLRUN" -e "$SCRIPT" && sleep 1 && OUT=$SECOND TZ=EST5 "$DLRUN" -e "$SCRIPT"',
      { env = { FIRST = first, SECOND = second, SCRIPT = ("package.path = %q\n%s"):format(package.path, script) } })
    assert.same({ 0, "" }, { result.status, result.stderr })
    for _, extension in ipairs(samples.containers) do
      assert.is_true(files.read(first .. "/x" .. extension) == files.read(second .. "/x" .. extension), extension)
    end
  end)

  it("writes what NumPy, h5py and safetensors read", function()
    local python = os.getenv("DLR_PYTHON") or "python3"
    if process.run({ python, "-c", "import numpy, h5py, safetensors" }).status ~= 0 then
      return pending("needs $DLR_PYTHON with NumPy, h5py and safetensors")
    end
    local folder, tensors = files.temporary_folder(), samples.of_every_type()
    tensors["group/τ"] = tensors.float32:transpose(0, 1)
    local command, expected = { python, "spec/io/peer.py", "read" }, {}
    local function save(name, value, arrays, metadata)
      command[#command + 1] = folder .. "/" .. name
      expected[#expected + 1] = { arrays = samples.describe_all(arrays), metadata = metadata or {} }
      dl.io.save(command[#command], value, { metadata = metadata })
    end
    for _, extension in ipairs(samples.containers) do
      save("all" .. extension, tensors, tensors, extension ~= ".npz" and samples.metadata or nil)
      save("none" .. extension, {}, {})
    end
    for _, name in ipairs({ "scalar", "empty", unpack(samples.dtypes) }) do
      save(name .. ".npy", tensors[name], { array = tensors[name] })
    end
    local result, seen = process.run(command), {}
    assert.equal("", result.stderr)
    for line in result.stdout:gmatch("[^\n]+") do seen[#seen + 1] = json.decode(line) end
    assert.same(expected, seen)
  end)

  it("refuses bad arguments, and leaves no file", function()
    local folder, x = files.temporary_folder(), dl.ones({ 2 })
    local function refuses(name, value, options, ...)
      raises(function() dl.io.save(folder .. "/" .. name, value, options) end, ...)
      assert.same({}, files.list(folder))
    end
    refuses("x.bin", x, nil, "cannot tell a format", ".safetensors")
    refuses("x.pt", x, nil, "does not write it", ".safetensors", "safetensors.torch.load_file")
    refuses("x.PTH", x, nil, "does not write it")
    refuses("absent/x.npy", x, nil, "its folder does not exist")
    refuses("x.npy", { x = x }, nil, "can hold one tensor")
    refuses("x.npz", x:to("bfloat16"), nil, "cannot hold bfloat16")
    refuses("x.npz", x, { metadata = { a = "b" } }, "cannot hold metadata")
    refuses("x.h5", x, { metdata = {} }, "metdata", "metadata")
    refuses("x.h5", x, { metadata = { epoch = 3 } }, "'epoch' must be a string, got 3")
    refuses("x.h5", x, { metadata = { text = "\255" } }, "must be UTF-8")
    refuses("x.h5", 3, nil, "a tensor or a table")
    refuses("x.h5", { x }, nil, "name must be a string, got 1")
    refuses("x.h5", { x = 1 }, nil, "'x' must be a tensor")
    refuses("x.h5", { [""] = x }, nil, "1 to 4096 bytes")
    refuses("x.h5", { ["a\0b"] = x }, nil, "zero bytes")
    refuses("x.h5", { a = x, ["a/b"] = x }, nil, "'a/b' clashes with the name 'a'")
    refuses("x.h5", { a = x, ["/a"] = x }, nil, "clashes")
    refuses("x.h5", { ["a//b"] = x }, nil, "separates groups")
    refuses("x.safetensors", { __metadata__ = x }, nil, "reserves")
    for _, extension in ipairs(samples.extensions) do
      refuses("huge" .. extension, dl.ones({ 1 }):expand({ 2 ^ 50 }), nil, "memory")
    end
  end)
end)

describe("dl.io.npy_writer", function()
  it("writes blocks and single rows as dl.io.save would, and only at the end", function()
    local path = samples.path("stream.npy")
    local writer = dl.io.npy_writer(path, "float32", { 2, 3 })
    writer:write(dl.zeros({ 0, 3 }))
    writer:write(dl.tensor({ { 0 }, { 1 }, { 2 } }, { dtype = "int64" }):transpose(0, 1))
    writer:write(dl.tensor({ 3, 4, 5 }))
    assert.is_false(files.exists(path))
    writer:close()
    assert.equal(files.read(samples.fixture("plain.npy")), files.read(path))
    raises(function() writer:close() end, "closed")
  end)

  it("refuses wrong blocks and missing rows, and leaves nothing when aborted or dropped", function()
    local folder = files.temporary_folder()
    local writer = dl.io.npy_writer(folder .. "/x.npy", "int16", { 2, 3 })
    raises(function() writer:write(dl.zeros({ 1, 4 })) end, "rows of shape [3]", "[1, 4]")
    raises(function() writer:write(dl.zeros({})) end, "rows of shape [3]")
    raises(function() writer:write(dl.zeros({ 3, 3 })) end, "room for 2 more rows, got 3")
    raises(function() writer:write({ 1, 2, 3 }) end, "must be a tensor")
    raises(function() writer.write(dl.zeros({ 3 })) end, "with ':'")
    raises(function() writer:close() end, "needs 2 rows, but 0 were written")
    writer:abort()
    raises(function() writer:write(dl.zeros({ 3 })) end, "closed")
    raises(function() dl.io.npy_writer(folder .. "/x.npy", "int16", { -1 }) end, "negative")
    raises(function() dl.io.npy_writer(folder .. "/x.npy", "int16", { 2 ^ 40, 2 ^ 40 }) end, "overflows")
    raises(function() dl.io.npy_writer(folder .. "/x.npy", "int16", {}) end, "1 to 8 sizes")
    dl.io.npy_writer(folder .. "/dropped.npy", "int16", { 1 })
    collectgarbage()
    collectgarbage()
    assert.same({}, files.list(folder))
  end)
end)
