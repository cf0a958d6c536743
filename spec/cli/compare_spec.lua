local dl = require("dl")
local files = require("spec.support.files")
local process = require("spec.support.process")

--- Leaves a finished run in `out`, as a script does.
local function finish(out, settings, results, data_hash)
  settings.out = out
  local run = dl.train.open_run({ settings = settings, data_hash = data_hash or "0123456789" })
  run:finish(results)
  run:close()
end

local function compare(folder, ...)
  local result = process.dlrun({ "compare", ... }, { cwd = folder })
  return result.stdout, result.stderr, result.status
end

describe("dlrun compare", function()
  local root = files.temporary_folder()
  for seed, loss in ipairs({ 1, 2, 6 }) do
    finish(("%s/runs/fast/%d"):format(root, seed), { seed = seed, lr = 10, epochs = 5, device = "cuda:" .. seed },
      { test_loss = loss, baseline_loss = seed > 1 and 2e-7 * seed or 0 / 0, patches = { train = 7 } })
  end
  finish(root .. "/runs/slow", { seed = 1, lr = 9, epochs = 5, model = { name = "=a_b&[c]\27" } }, { test_loss = 0.25 })

  it("averages over seeds, and shows the settings that differ", function()
    assert.same({ [[
lr  model.name    n  test_loss      baseline_loss
9   =a_b&[c]\x1b  1  0.2500         -
10  -             3  3.000 ± 2.646  5.000e-07 ± 1.414e-07 (n = 2)
]], "", 0 }, { compare(root, "runs/") })
  end)

  it("writes LaTeX and CSV in which text stays text", function()
    assert.equal([[
\begin{tabular}{llrrr}
\hline
lr & model.name & n & test\_loss & baseline\_loss \\
\hline
9 & =a\_b\&{[}c]\textbackslash{}x1b & 1 & $0.25$ & - \\
10 & - & 3 & $3.0 \pm 2.6$ & $5.0 \times 10^{-7} \pm 1.4 \times 10^{-7}$ (n = 2) \\
\hline
\end{tabular}
]], (compare(root, "--format", "latex", "runs", "--digits=2")))
    assert.equal("lr,model.name,n,patches.train_mean,patches.train_std,patches.train_n\n"
      .. "9,'=a_b&[c]\27,1,,,0\n10,,3,7,0,3\n",
      (compare(root, "runs", "--format=csv", "--results", "patches.train")))
  end)

  it("averages over ignored settings, and counts a run once", function()
    local note = "dlrun compare: runs/slow is the same run as runs/slow, and counts once\n"
    assert.same({ "n  test_loss\n4  2.3 ± 2.6\n", note, 0 },
      { compare(root, "runs", "runs/slow", "--ignore=lr,model.name", "--results=test-loss", "--digits=2") })
  end)

  it("parts runs on other data, and says when a seed repeats", function()
    local folder = files.temporary_folder()
    finish(folder .. "/a", { ["general.seed"] = 1, data = "here" }, { score = 1 }, "aaaaaaaaaa")
    finish(folder .. "/b", { ["general.seed"] = 1, data = "moved" }, { score = 1 }, "aaaaaaaaaa")
    finish(folder .. "/c", { ["general.seed"] = 1 }, { score = 2 }, "cccccccccc")
    local text, notes = compare(folder, ".", "--results=score")
    assert.equal("data_hash        n  score\naaaaaaaa (here)  2  1.000 ± 0.000\ncccccccc         1  2.000\n", text)
    assert.equal("dlrun compare: ./b has the settings and the seed of ./a, and both count\n", notes)
  end)

  it("names every folder that it leaves out", function()
    local folder, whole = files.temporary_folder(), files.read(root .. "/runs/slow/summary.json")
    local broken = {
      { "cut", "summary.json", whole:sub(1, 100), "summary.json is damaged" },
      { "deep", "summary.json", ("["):rep(100000), "summary.json is damaged" },
      { "empty", ".lock", "", "it holds no run" },
      { "foreign", "summary.json", "{}", "summary.json is not a dlrun summary" },
      { "later", "summary.json", whole:gsub('"format_version":1', '"format_version":2'), "[^\n]*version 2" },
      { "running", "run.json", "{}", "it has not finished" },
    }
    for _, case in ipairs(broken) do
      dl.io.make_directories(folder .. "/" .. case[1])
      files.write(("%s/%s/%s"):format(folder, case[1], case[2]), case[3])
    end
    local text, notes, status = compare(folder, ".", "absent", "cut/summary.json", root .. "/runs/slow")
    assert.same({ "n  test_loss\n1  0.2500\n", 1 }, { text, status })
    for _, case in ipairs(broken) do assert.matches(("./%s is left out: %s"):format(case[1], case[4]), notes) end
    assert.matches("absent is left out: there is no such folder.*json is left out: it is not a folder", notes)
    assert.equal(1, select(3, compare(folder, "running")))
  end)

  it("refuses wrong flags with status 2", function()
    for _, case in ipairs({ { "needs at least one" }, { "at least one run folder", "--digits=3" },
      { "did you mean latex", "runs", "--format=latx" }, { "no run has 'loss'; they have b", "runs", "--results=loss" },
      { "no run has 'rate'", "runs", "--ignore", "rate" } }) do
      local text, notes, status = compare(root, unpack(case, 2))
      assert.same({ "", 2 }, { text, status })
      assert.matches(case[1], notes)
    end
    assert.matches("^Usage: dlrun compare.*%-%-ignore", (compare(root, "--help")))
  end)
end)
