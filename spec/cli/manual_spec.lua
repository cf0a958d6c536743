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
    "docs/attention.md",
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

it("the manual's forecaster of a CSV column learns", function()
  local folder, lines = files.temporary_folder(), { "temperature,humidity" }
  for row = 1, 200 do lines[row + 1] = ("%f,%f"):format(math.sin(row / 3), math.cos(row / 3)) end
  files.write(folder .. "/weather.csv", table.concat(lines, "\n"))
  local code = files.read("docs/recurrent.md"):match("## Forecasting a CSV column%s*```lua\n(.-)```")
  local result = process.dlrun({ "-e", code }, { cwd = folder })
  assert.equal("", result.stderr)
  assert(tonumber(result.stdout:match("5/5: train loss ([^,]*)")) < 0.03, result.stdout)
end)
