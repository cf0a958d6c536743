local dl = require("dl")
local files = require("spec.support.files")
local lfs = require("lfs")
local process = require("spec.support.process")
local samples = require("spec.io.samples")
local raises = require("spec.support.tensors").assert_raises

describe("dl.io's plain files", function()
  it("keep any bytes", function()
    local path = samples.path("text")
    for _, text in ipairs({ "a\0b\r\n\255", "" }) do
      dl.io.write_text(path, text)
      assert.same({ text, text }, { files.read(path), dl.io.read_text(path) })
    end
    raises(function() dl.io.read_text(path .. ".absent") end, path .. ".absent", "No such file")
    raises(function() dl.io.read_text("spec") end, "is a folder")
    raises(function() dl.io.write_text(path, 1) end, "must be a string")
  end)

  it("append whole lines, even after an unfinished one", function()
    local path = samples.path("log")
    dl.io.append_line(path, "one")
    assert.equal("one\n", files.read(path))
    dl.io.append_line(files.write(path, "one\ntw"), "three")
    assert.equal("one\ntw\nthree\n", files.read(path))
  end)

  it("are found, listed and removed", function()
    local folder = files.temporary_folder()
    for _ = 1, 2 do dl.io.make_directories(folder .. "/a//b/") end
    for _, name in ipairs({ "b", "B", ".hidden", "new\nline" }) do files.write(folder .. "/" .. name, "") end
    assert.same({ ".hidden", "B", "a", "b", "new\nline" }, dl.io.list_directory(folder))
    assert.same({}, dl.io.list_directory(folder .. "/a/b"))
    assert.same({ "directory", "file" }, { dl.io.kind(folder .. "/a/b"), dl.io.kind(folder .. "/b") })
    raises(function() dl.io.make_directories(folder .. "/b/c") end, "/b is a file, not a folder")
    raises(function() dl.io.list_directory(folder .. "/c") end, "No such file")
    raises(function() dl.io.remove(folder .. "/a") end, "not empty")
    for _, name in ipairs({ "/a/b", "/b", "/b" }) do
      dl.io.remove(folder .. name)
      assert.is_nil(dl.io.kind(folder .. name))
    end
  end)
end)

describe("dl.io.hash", function()
  it("gives FNV-1a's published values, and continues from an earlier one", function()
    assert.equal("cbf29ce484222325", dl.io.hash(""))
    assert.equal("85944171f73967e8", dl.io.hash("foobar"))
    assert.equal("85944171f73967e8", dl.io.hash("bar", dl.io.hash("foo")))
    raises(function() dl.io.hash("x", "12") end, "16 hexadecimal digits")
    raises(function() dl.io.hash({}) end, "a tensor or a string")
  end)

  it("depends on type, shape and values, but not on strides", function()
    local x = dl.tensor({ { 1, 2 }, { 3, 4 } })
    assert.equal(dl.io.hash(x), dl.io.hash(dl.tensor({ { 1, 3 }, { 2, 4 } }):transpose(0, 1)))
    assert.not_equal(dl.io.hash(x), dl.io.hash(x:reshape({ 4 })))
    assert.not_equal(dl.io.hash(x), dl.io.hash(x:transpose(0, 1)))
    assert.not_equal(dl.io.hash(dl.zeros({ 2 })), dl.io.hash(dl.zeros({ 2 }):to("int32")))
  end)
end)

describe("an atomic write", function()
  it("goes through symbolic links, even dangling ones, and keeps permissions", function()
    local folder = files.temporary_folder()
    assert(lfs.link("target", folder .. "/link", true))
    dl.io.write_text(folder .. "/link", "first")
    process.run({ "chmod", "640", folder .. "/target" })
    dl.io.write_text(folder .. "/link", "second")
    assert.same({ "link", "target" }, files.list(folder))
    assert.equal("link", lfs.symlinkattributes(folder .. "/link", "mode"))
    assert.equal("second", files.read(folder .. "/target"))
    assert.equal("rw-r-----", lfs.attributes(folder .. "/target", "permissions"))
  end)

  it("follows the umask, and takes the longest name", function()
    local folder, name = files.temporary_folder(), ("n"):rep(255)
    process.shell(([[umask 027; "$DLRUN" -e 'require("dl").io.write_text("%s", "")']]):format(name), { cwd = folder })
    assert.equal("rw-r-----", lfs.attributes(folder .. "/" .. name, "permissions"))
  end)

  it("replaces no folder, pipe or loop of links", function()
    local folder = files.temporary_folder()
    process.shell("mkfifo pipe; ln -s loop loop", { cwd = folder })
    raises(function() dl.io.write_text(folder, "") end, "it is a folder")
    raises(function() dl.io.write_text(folder .. "/pipe", "") end, "a pipe")
    raises(function() dl.io.append_line(folder .. "/pipe", "") end, "a pipe")
    raises(function() dl.io.write_text(folder .. "/loop", "") end, "symbolic links")
    assert.same({ "loop", "pipe" }, files.list(folder))
  end)

  it("replaces no read-only file", function()
    local path = files.write(samples.path("kept"), "earlier")
    process.run({ "chmod", "444", path })
    if process.run({ "test", "-w", path }).status == 0 then return pending("root may write anything") end
    raises(function() dl.io.write_text(path, "later") end, "Permission denied")
    assert.equal("earlier", files.read(path))
  end)

  -- A limit on file size fails a write part of the way through, as a full disk does, and needs no privileges.
  local writes = {
    ["x.txt"] = "dl.io.write_text(path, ('x'):rep(1e5))",
    ["x.log"] = "dl.io.append_line(path, ('x'):rep(1e5))",
    ["x.png"] = "dl.plot.heatmap(path, dl.rand({ 300, 300 }))",
    ["stream.npy"] = "dl.io.npy_writer(path, 'int8', { 1e5 }):write(dl.zeros({ 1e5 }))",
  }
  for _, extension in ipairs(samples.extensions) do writes["x" .. extension] = "dl.io.save(path, dl.zeros({ 1e5 }))" end
  it("that runs out of room gives one message and leaves the earlier file whole", function()
    for name, code in pairs(writes) do
      local folder = files.temporary_folder()
      files.write(folder .. "/" .. name, "earlier\n")
      local result = process.shell('ulimit -f 16; exec "$DLRUN" -e "$CODE"',
        { cwd = folder, env = { CODE = ("local dl, path = require('dl'), %q; %s"):format(name, code) } })
      assert.equal(1, result.status, name)
      assert.matches("^[^\n]*cannot write " .. name .. ": File too large\n", result.stderr)
      assert.not_matches("HDF5", result.stderr)
      assert.same({ name }, files.list(folder))
      assert.equal("earlier\n", files.read(folder .. "/" .. name))
    end
  end)
end)
