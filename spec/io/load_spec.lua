local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")
local samples = require("spec.io.samples")
local raises = require("spec.support.tensors").assert_raises

local fixture, npy, safetensors = samples.fixture, samples.npy, samples.safetensors

local function refuses(content, ...)
  local path = samples.file(content)
  raises(function() dl.io.load(path) end, path, ...)
end

describe("dl.io.load", function()
  for _, extension in ipairs(samples.containers) do
    it("reads every type as the Python library wrote it to " .. extension, function()
      local loaded = dl.io.load(fixture("types" .. extension))
      assert.same(samples.describe_all(samples.of_every_type()), samples.describe_all(loaded))
    end)

    it("lists what " .. extension .. " holds, and suggests the nearest name", function()
      local path = fixture("types" .. extension)
      local entries = dl.io.list(path)
      assert.equal(14, #entries)
      assert.same({ name = "bool", dtype = "bool", shape = { 2, 3 } }, entries[1])
      assert.same({ name = "empty", dtype = "float32", shape = { 0, 3 } }, entries[2])
      local problem = raises(function() dl.io.load(path, "scaler") end, "no entry 'scaler'", "it holds 'bool', 'empty'")
      assert.matches("did you mean .?scalar", problem)
      assert.matches("^spec/io/load_spec.lua:%d+: ", problem)
    end)
  end

  it("knows a format by its content", function()
    for name, format in pairs({ ["plain.npy"] = "npy", ["types.npz"] = "npz", ["types.h5"] = "hdf5",
      ["types.safetensors"] = "safetensors" }) do
      assert.equal(format, dl.io.format(files.write(samples.path("misnamed.npy"), files.read(fixture(name)))))
    end
  end)

  it("reads metadata", function()
    assert.same(samples.metadata, dl.io.metadata(fixture("types.safetensors")))
    assert.same(samples.metadata, dl.io.metadata(fixture("types.h5")))
    assert.same({ fixed = "short" }, dl.io.metadata(fixture("oddities.h5")))
    assert.same({}, dl.io.metadata(fixture("types.npz")))
  end)

  it("reads HDF5 2's newest layout, or says that this build's library is too old", function()
    local ok, result = pcall(dl.io.load, fixture("latest.h5"), "ramp")
    if ok then
      assert.same({ 0, 1, 2, 3 }, result:tolist())
    else
      assert.matches("written by a newer HDF5", result)
    end
  end)

  it("survives damage to the heap of an HDF5 file's strings", function()
    local bytes = files.read(fixture("types.h5"))
    local heap = bytes:find("GCOL", 1, true)
    -- The first string claims 2^30 bytes; then the heap's free space claims none, which makes its parser spin.
    for offset, text in pairs({ [27] = "\64", [72] = "\0\0" }) do
      local path = samples.file(bytes:sub(1, heap + offset - 1) .. text .. bytes:sub(heap + offset + #text))
      local result = process.dlrun({ "-e", "print(pcall(dl.io.metadata, ...))", path }, { timeout = 60 })
      assert.same({ 0, "" }, { result.status, result.stderr })
      assert.same({ { 0, 1, 2 }, { 3, 4, 5 } }, dl.io.load(path, "int8"):tolist())
    end
  end)

  it("says what a file of the wrong kind seems to be", function()
    raises(function() dl.io.load("spec/io/absent.h5") end, "spec/io/absent.h5 does not exist")
    raises(function() dl.io.load("spec") end, "is a folder")
    raises(function() dl.io.load("") end, "the path is empty")
    raises(function() dl.io.load(fixture("plain.npy\0x")) end, "zero bytes")
    raises(function() dl.io.load(nil) end, "the path must be a string, got nil")
    refuses("", "is empty")
    refuses("\31\139\8\0\0\0\0\0\0\3abc", "gzip")
    refuses("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull")
    refuses("Dear reader,\nthis is a letter.\n", "seems to be text")
    refuses('{"name":{"is":"JSON"}}', "seems to be JSON")
    refuses("\128\2]q\0(K\1K\2e.", "a Python pickle", "torch.save")
    refuses("\1\2\3\4\5\6\7\8\9\10", "01 02 03 04")
    refuses(samples.replace(files.read(fixture("types.h5")), "\r\n", "\n"), "binary mode")
    local archive = files.read(fixture("deflated.npz"))
    refuses(samples.replace(archive, ".npy", ".txt"), "zip archive without .npy arrays")
  end)

  it("does not wait on a pipe", function()
    local path = samples.path("pipe")
    assert.equal(0, process.run({ "mkfifo", path }).status)
    raises(function() dl.io.load(path) end, "a device or a pipe")
  end)

  it("refuses every prefix of a file", function()
    local path = samples.path("prefix")
    for _, name in ipairs({ "plain.npy", "deflated.npz", "types.safetensors", "types.h5" }) do
      local content, growing = files.read(fixture(name)), assert(io.open(path, "wb"))
      for length = 1, #content - 1 do
        assert(growing:write(content:sub(length, length)) and growing:flush())
        raises(function() dl.io.load(path) end, "cut off")
      end
      growing:close()
    end
  end)

  it("holds a large array once", function()
    if not files.exists("/proc/self/status") then return pending("needs /proc") end
    local megabytes, folder = 32, files.temporary_folder()
    local x = dl.zeros({ megabytes * 256, 1024 })
    for _, extension in ipairs(samples.extensions) do dl.io.save(folder .. "/large" .. extension, x) end
    local fortran_big_endian = files.read(folder .. "/large.npy"):gsub("False", "True ", 1):gsub("<", ">", 1)
    files.write(folder .. "/other.npy", fortran_big_endian)
    for _, name in ipairs(files.list(folder)) do
      local result = process.dlrun({ "-e", ([[
        local dl = require("dl")
        local function peak() return tonumber(io.open("/proc/self/status"):read("*a"):match("VmHWM:%%s*(%%d+)")) end
        dl.io.list(%q)
        local before = peak()
        dl.io.load(%q)
        print((peak() - before) / 1024)]]):format(folder .. "/" .. name, folder .. "/" .. name) })
      if result.stderr:find("arithmetic", 1, true) then return pending("this kernel reports no peak memory") end
      assert.is_true(tonumber(result.stdout) < 1.4 * megabytes, name .. " took " .. result.stdout)
    end
  end)

  describe("of .npy", function()
    local function header(descr, shape)
      return ("{'descr': '%s', 'fortran_order': False, 'shape': %s, }\n"):format(descr, shape)
    end

    it("reads column-major, big-endian values into a tensor that can be written", function()
      local x = dl.io.load(fixture("fortran_big_endian.npy"))
      assert.same({ 2, 3, 4 }, x:shape())
      assert.same({ { 12, 13, 14, 15 }, { 16, 17, 18, 19 }, { 20, 21, 22, 23 } }, x:tolist()[2])
      assert.equal(24, x:fill_(1):sum():item())
    end)

    it("takes keys in any order, either quote, Python 2's spelling and a long header", function()
      for _, content in ipairs({
        npy([[{"shape":(2,),"descr":"|u1","fortran_order":False}]], "\7\8"),
        npy([[{u'fortran_order': True, u'descr': u'u1', u'shape': (2L,)} ]], "\7\8"),
        npy(header("|u1", "(2,)") .. (" "):rep(100000), "\7\8", 2),
        npy(header("|u1", "(2,)"), "\7\8") .. npy(header("|u1", "(1,)"), "\9"),
      }) do
        assert.same({ 7, 8 }, dl.io.load(samples.file(content)):tolist())
      end
    end)

    it("takes any byte but 0 as true", function()
      assert.equal(3, dl.io.load(samples.file(npy(header("|b1", "(4,)"), "\0\1\2\255"))):sum():item())
    end)

    it("refuses false claims before it allocates", function()
      local before = dl.stats().bytes_peak
      refuses(npy(header("<f4", "(1000000000,)"), "1234"), "cut off", "takes 4000000000 bytes, but 4 follow")
      refuses(npy(header("<f4", "(4294967296, 4294967296)"), ""), "overflows")
      refuses(npy(header("<f4", "(0, 4294967296, 4294967296)"), ""), "overflows")
      refuses(npy(header("<f4", "(99999999999999999999999,)"), ""), "overflows")
      refuses(npy(header("|u1", "(1,1,1,1,1,1,1,1,1)"), "1"), "more than 8 dimensions")
      refuses("\147NUMPY\2\0\255\255\255\255{", "cut off")
      assert.equal(before, dl.stats().bytes_peak)
    end)

    it("refuses a damaged header, spare bytes and types that are no numbers", function()
      for _, text in ipairs({ header("<f4", "(-1,)"), header("<f4", "(1.5,)"), header("<f4", "[1]"), "{}", "{'descr",
        "{'descr': '<f4', 'shape': (1,)}", "{'descr': [(", header("<f4", "(1,)") .. "x",
        "{'shape': (1,), 'shape': (1,), 'descr': '<f4'}" }) do
        refuses(npy(text, "1234"), "header is not a dict")
      end
      refuses(npy(header("<f4", "(1,)"), "12345"), "is damaged", "accounts for")
      refuses(npy(header("<f4", "(1,)"), "1234", 9), "version 9.0")
      refuses(npy(header("|O", "(1,)"), "pickle"), "pickled")
      refuses(npy(header("<c8", "(1,)"), "12345678"), "complex")
      raises(function() dl.io.load(fixture("plain.npy"), "x") end, "holds one array")
    end)
  end)

  describe("of .npz", function()
    it("loads the tensors beside an entry that is none, and explains that one when asked", function()
      local loaded = dl.io.load(fixture("deflated.npz"))
      assert.equal(4950, loaded.ramp:sum():item())
      assert.is_nil(loaded.absent)
      raises(function() return loaded.words end, "'words'", "strings")
      assert.same({ name = "words", problem = "it holds strings" }, dl.io.list(fixture("deflated.npz"))[2])
    end)

    it("notices changed values by their checksum", function()
      refuses(samples.replace(files.read(fixture("types.npz")), "\0\1\2\3\4\5", "\0\1\2\3\4\6"), "damaged", "CRC")
    end)

    it("refuses a member that claims more than deflate can give", function()
      local content = files.read(fixture("deflated.npz"))
      local size = content:find("PK\1\2", 1, true) + 24
      local path = samples.file(content:sub(1, size - 1) .. "\0\0\0\127" .. content:sub(size + 4))
      raises(function() dl.io.load(path, "ramp") end, "claims more bytes than the archive can hold")
    end)
  end)

  describe("of safetensors", function()
    local function item(name, shape, first, last, dtype)
      return ('"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s,%s]}'):format(name, dtype or "U8", shape, first, last)
    end
    local function file(data, ...) return safetensors("{" .. table.concat({ ... }, ",") .. "}", data) end

    it("reads bfloat16, and bools of any byte", function()
      local content = file("\192\63\9", item("x", "", 0, 2, "BF16"), item("b", 1, 2, 3, "BOOL"))
      local loaded = dl.io.load(samples.file(content))
      assert.same({ "bfloat16", 1.5, 1 }, { loaded.x:dtype(), loaded.x:item(), loaded.b:sum():item() })
    end)

    it("reads a header whose length spells another format's signature", function()
      local header = "{" .. item("x", 1, 0, 1) .. "}"
      local path = samples.file(safetensors(header .. (" "):rep(0x8b1f - #header), "\5"))
      assert.equal(5, dl.io.load(path, "x"):item())
    end)

    it("refuses what the format forbids", function()
      refuses(file("abc", item("x", 1, 0, 1), item("y", 1, 2, 3)), "'y' come after a hole")
      refuses(file("abc", item("x", 2, 0, 2), item("y", 2, 1, 3)), "overlap")
      refuses(file("ab", item("x", 1, 0, 1), item("x", 1, 1, 2)), "duplicate")
      refuses(file("ab", item("x", 1, 0, 1)), "is damaged", "accounts for")
      refuses(file("ab", item("x", 3, 0, 2)), "U8 [3], or 3 bytes, but its offsets span 2")
      refuses(file("ab", item("x", "1000000000000", 0, "1000000000000")), "cut off")
      refuses(file("ab", item("x", -2, 0, 2)), "lacks a valid")
      refuses(file("ab", item("x", 2, 2, 0)), "lacks a valid")
      refuses(file("", '"x":[]'), "lacks a valid")
      refuses(file("", '"__metadata__":{"epoch":3}'), "must map names to strings")
      refuses(safetensors('{"x":' .. ("["):rep(100000), ""), "not valid JSON")
      refuses(("\255"):rep(8) .. '{"x":1}', "safetensors allows 100000000")
      local path = samples.file(file("ab", item("x", "4294967296,4294967296", 0, 2)))
      raises(function() dl.io.load(path, "x") end, "overflows")
    end)
  end)

  describe("of HDF5", function()
    local path = fixture("oddities.h5")

    it("follows links, with or without a leading slash", function()
      for _, key in ipairs({ "group/values", "/group/values", "shortcut/values", "group/self/root/group/values" }) do
        assert.same({ 1.5, -2.5 }, dl.io.load(path, key):tolist())
      end
      assert.same({ { 0, 1, 2 }, { 3, 4, 5 } }, dl.io.load(path, "outside"):tolist())
    end)

    it("lists a file with link cycles, each dataset once", function()
      local names = {}
      for index, entry in ipairs(dl.io.list(path)) do names[index] = entry.name end
      assert.equal("bool_bytes complex filled group/values gzip never_filled nine_dims outside overflow petabytes ping "
        .. "pong text", table.concat(names, " "))
    end)

    it("reads filtered and unwritten values, and bools of any byte", function()
      assert.equal(2016, dl.io.load(path, "gzip"):sum():item())
      assert.same({ 7, 7, 7 }, dl.io.load(path, "filled"):tolist())
      assert.equal(3, dl.io.load(path, "bool_bytes"):sum():item())
      dl.scope(function() dl.ones({ 300 }) end)
      assert.equal(0, dl.io.load(path, "never_filled"):abs():sum():item())
    end)

    it("says why an entry cannot be loaded", function()
      for key, reason in pairs({ complex = "complex", text = "strings", nine_dims = "more than 8 dimensions",
        overflow = "overflows", petabytes = "does not fit in memory", ping = "broken soft link",
        group = "'group/values'", [""] = "no entry" }) do
        raises(function() dl.io.load(path, key) end, path, reason)
      end
    end)

    it("refuses a shape that claims more than is stored", function()
      local small = samples.path("small.h5")
      dl.io.save(small, dl.zeros({ 0x77 }))
      local grown = samples.replace(files.read(small), samples.little_endian(0x77, 8), samples.little_endian(2 ^ 30, 8))
      raises(function() dl.io.load(samples.file(grown), "data") end, "damaged")
    end)

    it("prints one line when it fails, and none of libhdf5's", function()
      local cut = samples.file(files.read(path):sub(1, 3000))
      local result = process.dlrun({ "inspect", cut })
      assert.equal(1, result.status)
      assert.matches("^dlrun inspect: [^\n]* is cut off [^\n]*\n$", result.stderr)
    end)

    it("needs no lock, and names the remedy when one is forced and fails", function()
      local copy = samples.file(files.read(fixture("types.h5")))
      local command = { "flock", "--exclusive", copy, process.program, "inspect", copy }
      local result = process.run(command)
      if result.status == 127 then return pending("needs flock") end
      assert.same({ 0, "" }, { result.status, result.stderr })
      result = process.run(command, { env = { HDF5_USE_FILE_LOCKING = "TRUE" } })
      assert.matches("set HDF5_USE_FILE_LOCKING=FALSE", result.stderr, 1, true)
    end)
  end)
end)
