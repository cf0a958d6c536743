local files = require("spec.support.files")
local json = require("dkjson")
local process = require("spec.support.process")

local function run(flags, ending)
  local folder = files.temporary_folder()
  flags[#flags + 1], flags[#flags + 2] = "-e", "dl.ones(4, 4):mm(dl.ones(4, 4)) " .. (ending or "")
  return process.dlrun(flags, { cwd = folder }), folder
end

local function last_event(path)
  return table.remove(assert(json.decode(files.read(path))).traceEvents)
end

describe("dlrun --profile", function()
  for ending, status in pairs({ [""] = 0, ["os.exit(3)"] = 3, ["error('broken')"] = 1 }) do
    it("reports on standard error, and keeps the status " .. status, function()
      local result, folder = run({ "--profile" }, ending)
      assert.same({ status, "" }, { result.status, result.stdout })
      assert.matches("\nmatmul +matmul +forward +1 .*wrote dlrun%-trace%.json", result.stderr)
      assert.equal("matmul", last_event(folder .. "/dlrun-trace.json").name)
    end)
  end

  it("refuses a trace that it cannot write before the script runs", function()
    local result = run({ "--trace", "missing/trace.json" }, "print(1)")
    assert.same({ 1, "" }, { result.status, result.stdout })
    assert.matches("cannot write the trace missing/trace.json", result.stderr)
  end)

  it("fails if the trace is lost at the end", function()
    local result = run({ "--trace", "/dev/full" })
    assert.equal(1, result.status)
    assert.matches("cannot write /dev/full", result.stderr)
  end)

  it("writes a trace for each rank, and one table", function()
    local result, folder = run({ "-np", "2", "--trace", "run.json" }, "dl.world:all_reduce(dl.ones(2))")
    assert.equal(0, result.status)
    assert.equal(1, select(2, result.stderr:gsub("Profile of", "")))
    for rank = 0, 1 do
      local event = last_event(("%s/run.%d.json"):format(folder, rank))
      assert.same({ "all_reduce", rank + 1 }, { event.name, event.pid })
    end
  end)
end)
