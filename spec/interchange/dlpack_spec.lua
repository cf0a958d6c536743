local dl = require("dl")
local ffi = require("ffi")
local process = require("spec.support.process")
local raises = require("spec.support.tensors").assert_raises

local python = os.getenv("DLR_PYTHON") or "python3"

for _, struct in ipairs({ "legacy", "versioned" }) do
  describe(("DLPack's %s struct"):format(struct), function()
    local options = { versioned = struct == "versioned" }
    local built, why_not = pcall(function() dl.from_dlpack(dl.to_dlpack(dl.zeros({}), options)) end)
    if not built and why_not:find("this build had") then return pending(why_not:match("this build had[^;]*")) end

    it("shares memory, beyond the tensor's step", function()
      local managed
      dl.step(function() managed = dl.to_dlpack((dl.arange(6):reshape({ 2, 3 }) + 1):t(), options):release() end)()
      local x = dl.from_dlpack(managed)
      dl.from_dlpack(dl.to_dlpack(x:select(0, 1), options)):zero_()
      assert.same({ { 1, 4 }, { 0, 0 }, { 3, 6 } }, x:tolist())
      raises(function() dl.from_dlpack(managed) end, "taken over already")
      local capsule = dl.scope(function() return dl.to_dlpack(dl.ones({}), options) end)
      assert.equal(1, dl.from_dlpack(capsule):item())
      raises(function() capsule:release() end, "used already")
    end)

    it("passes to NumPy and back", function()
      if process.run({ python, "-c", "import numpy" }).status ~= 0 then
        return pending("needs $DLR_PYTHON with NumPy")
      end
      local library = require("dl_build").library
      local result = process.run({ python, "spec/interchange/dlpack_peer.py", library, "numpy", struct })
      assert.equal("", result.stderr)
      assert.equal(("types\nsharing\n%safter the context\n"):format(options.versioned and "read-only\n" or ""),
        result.stdout)
    end)
  end)
end

describe("from_dlpack", function()
  it("refuses what is no struct", function()
    for _, value in ipairs({ 1, {}, dl.zeros({}), ffi.new("int[4]") }) do
      raises(function() dl.from_dlpack(value) end, "or a struct DLManagedTensor *")
    end
    raises(function() dl.from_dlpack(ffi.new("struct DLManagedTensor *")) end, "from_dlpack: ")
  end)
end)
