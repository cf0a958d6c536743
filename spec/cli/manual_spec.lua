local files = require("spec.support.files")
local process = require("spec.support.process")

describe("the first example", function()
  for _, page in ipairs({
    "README.md",
    "docs/tensors.md",
    "docs/steps.md",
    "docs/gpu.md",
    "docs/collectives.md",
    "docs/data-parallel.md",
    "docs/checkpoints.md",
    "docs/profiling.md",
    "docs/inference.md",
  }) do
    it("of " .. page .. " runs", function()
      local result = process.dlrun(
        { "-e", files.read(page):match("```lua\n(.-)```") },
        { cwd = files.temporary_folder() }
      )
      assert.equal("", result.stderr)
      assert.equal(0, result.status)
      assert.matches("%d%.%d", result.stdout)
    end)
  end
end)
