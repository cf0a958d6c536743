local disk = require("lab.disk")
local dl = require("dl")
local files = require("spec.support.files")
local lfs = require("lfs")
local process = require("spec.support.process")
local support = require("spec.lab.support")

describe("the routes of plain run folders", function()
  local fixture, root, outside

  local function names(list, field)
    local found = {}
    for index, entry in ipairs(list) do found[index] = entry[field] end
    return found
  end

  before_each(function()
    fixture, root, outside = support.open(), disk.real_path(files.temporary_folder()), files.temporary_folder()
    fixture.lab.shown_folders = { root .. "/runs" }
    for _, name in ipairs({ "rates/0.1", "rates/still going" }) do
      local run = dl.train.open_run({ settings = { out = root .. "/runs/" .. name, lr = 0.1 }, data_hash = "0123" })
      for fold = 0, 1 do
        run:part("fold", fold):write_metrics({ { epoch = 1, loss = 2 + fold }, { epoch = 2, loss = 0 / 0 } })
      end
      if name == "rates/0.1" then run:finish({ test_loss = 0.5, patches = { train = 7 } }) end
      run:close()
    end
    disk.write(outside .. "/metrics.jsonl", '{"secret": 1}\n')
  end)

  it("give finished, unfinished and damaged runs", function()
    disk.write(root .. "/runs/broken/summary.json", "{")
    disk.write(root .. "/runs/a/b/c/too deep/metrics.jsonl", "")
    fixture.lab.shown_folders[2] = root .. "/runs/rates/0.1"
    local runs = fixture:call("GET", "/runs").runs
    assert.same({ "2", "1~broken", "1~rates~still=20going" }, names(runs, "id"))
    assert.same({ "COMPLETED", "DAMAGED", "UNFINISHED" }, names(runs, "state"))
    assert.same({ 0.5, 7, 0.1 }, { runs[1].results.test_loss, runs[1].results["patches.train"], runs[3].settings.lr })
    assert.matches("^summary.json is damaged", runs[2].problem)
    assert.same(runs[3], fixture:call("GET", "/runs/" .. runs[3].id))
    fixture.lab.shown_folders = nil
    assert.same({ folders = {}, runs = {}, problems = {}, incidental = require("cli.compare.summaries").INCIDENTAL },
      fixture:call("GET", "/runs"))
  end)

  it("give curves again only when they have changed, thinned with their extremes", function()
    local first = fixture:call("GET", "/runs/1~rates~0.1/curves")
    local last = first.series[#first.series]
    assert.same({ "epoch", true, "loss", "fold 1", { 1, 2 }, 3 },
      { first.counter, first.finished, last.name, last.part, last.x, last.y[1] })
    assert.is_true(last.y[2] ~= last.y[2])
    assert.same({}, fixture:call("GET", "/runs/1~rates~0.1/curves", { since = first.cursor }).series)

    local lines = { "no JSON", "[]" }
    for line = 1, 500 do lines[#lines + 1] = ('{"y": %d}'):format(line == 123 and -9 or 1) end
    disk.write(root .. "/runs/rates/0.1/metrics.jsonl", table.concat(lines, "\r\n") .. '\n{"y": ')
    local next = fixture:call("GET", "/runs/1~rates~0.1/curves", { since = first.cursor, points = 4 })
    assert.same({ true, "line", { { name = "y", x = { 1, 2, 123, 500 }, y = { 1, 1, -9, 1 } } } },
      { next.is_whole, next.counter, next.series })
    disk.write(root .. "/runs/rates/0.1/metrics.jsonl", '{"y": "1"}\n')
    assert.equal(409, fixture:refusal("GET", "/runs/1~rates~0.1/curves"))
    disk.write(root .. "/runs/rates/0.1/metrics.jsonl", ("\n"):rep(2 ^ 24 + 1))
    assert.equal(413, fixture:refusal("GET", "/runs/1~rates~0.1/curves"))
  end)

  it("reach a run of any name by its id", function()
    local state = 7
    for _ = 1, 40 do
      local name = "x" .. ("."):rep(6):gsub(".", function()
        state = state * 48271 % 2147483647
        return state % 3 == 0 and ("~=%41"):sub(state % 5 + 1, state % 5 + 1) or string.char(48 + state % 208)
      end)
      disk.write(("%s/runs/%s/metrics.jsonl"):format(root, name), "")
    end
    local runs = fixture:call("GET", "/runs").runs
    assert.equal(42, #runs)
    for _, run in ipairs(runs) do
      assert.matches("^[%w_.~=-]+$", run.id)
      assert.equal(run.folder, fixture:call("GET", "/runs/" .. run.id).folder)
    end
  end)

  it("read nothing outside the runs, nothing hidden and nothing of the lab", function()
    local run = root .. "/runs/rates/0.1"
    disk.write(root .. "/metrics.jsonl", "")
    disk.write(root .. "/runs/.hidden/metrics.jsonl", "")
    disk.write(root .. "/runs/rates/notes.txt", "")
    disk.write(run .. "/.env", "")
    assert(lfs.link(outside, root .. "/runs/linked", true))
    assert(lfs.link(outside, run .. "/folder", true))
    assert(lfs.link(".env", run .. "/alias", true))
    assert(os.remove(run .. "/metrics.jsonl"))
    assert(lfs.link(outside .. "/metrics.jsonl", run .. "/metrics.jsonl", true))
    assert.same({ "runs/rates/0.1", "runs/rates/still going" }, names(fixture:call("GET", "/runs").runs, "name"))
    assert.same({}, fixture:call("GET", "/runs/1~rates~0.1/curves").series)
    for _, path in ipairs({ "0", "2", "x", "1", "1~..", "1~=2E=2E", "1~.hidden", "1~linked", "1~rates=2F0.1",
      "1~rates~0.1=00", "1~rates/files/notes.txt" }) do
      assert.equal(404, fixture:refusal("GET", "/runs/" .. path), path)
    end
    for _, path in ipairs({ "../notes.txt", ".env", "alias", "metrics.jsonl", "folder/metrics.jsonl", "fold_0" }) do
      assert.equal(404, fixture:refusal("GET", "/runs/1~rates~0.1/files/" .. path), path)
    end
    assert.equal(run .. "/summary.json", fixture:call("GET", "/runs/1~rates~0.1/files/summary.json").path)

    fixture.lab = require("lab").open(run .. "/lab", { starts_manager = false })
    fixture.lab.shown_folders = { run }
    assert.same({ "run.json", "summary.json", "fold_0/metrics.jsonl", "fold_1/metrics.jsonl" },
      names(fixture:call("GET", "/runs/1/files").files, "path"))
    assert.equal(404, fixture:refusal("GET", "/runs/1/files/lab/lab.sqlite"))
  end)

  it("leave the engine unloaded, so that the server stays small", function()
    assert.equal("nil\n", process.dlrun({ "-e", 'require("lab.api.runs") print(package.loaded["dl.native"])' }).stdout)
  end)
end)
