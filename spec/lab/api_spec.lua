local disk = require("lab.disk")
local files = require("spec.support.files")
local json = require("dl.train.json")
local lfs = require("lfs")
local support = require("spec.lab.support")

describe("the API", function()
  local fixture, path, trial
  before_each(function()
    fixture = support.open()
    path = fixture:fill(3, 20)
    trial = fixture:call("GET", "/trials/1")
  end)

  it("checks paths and parameters", function()
    for _, case in ipairs({
      { 404, "GET", "/nothing" }, { 404, "GET", "/experiments/9" }, { 404, "GET", "/experiments/1 OR 1" },
      { 404, "GET", "/experiments/1/" }, { 405, "PUT", "/experiments" }, { 400, "POST", "/experiments" },
      { 400, "GET", "/experiments", { ownr = "x" } }, { 400, "GET", "/experiments", { archived = "maybe" } },
      { 400, "GET", "/experiments", "text" }, { 400, "GET", "/trials/1/log", { offset = -1 } },
      { 400, "GET", "/trials/1/curves", { points = 1 } }, { 400, "GET", "/comparison" },
      { 400, "GET", "/comparison", { trials = "" } }, { 400, "GET", "/comparison", { trials = "1,x" } },
      { 404, "GET", "/comparison", { trials = "1,9" } }, { 409, "POST", "/experiments/1/pause" },
      { 409, "POST", "/trials/1/kill" }, { 400, "PATCH", "/experiments/1", { name = ("x"):rep(201) } },
    }) do
      assert.equal(case[1], fixture:refusal(case[2], case[3], case[4]), case[3])
    end
  end)

  it("lets only the owner or an admin change things", function()
    local count = 0
    for _, route in ipairs(require("lab.api").routes()) do
      if route[1] ~= "GET" and (route[2]:find("^/experiments/") or route[2]:find("^/trials/")) then
        assert.equal(403, fixture:refusal(route[1], route[2]:gsub(":id", "1"), nil, { name = "bob" }), route[2])
        count = count + 1
      end
    end
    assert.equal(7, count)
    fixture.user = { name = "bob", admin = true }
    assert.equal("mine", fixture:call("PATCH", path, { name = "mine" }).name)
  end)

  it("shows the values of an experiment's variables only to the owner or an admin", function()
    path = fixture:create({ environment = { environment_variables = { "API_KEY=hidden" } } })
    assert.matches("API_KEY=hidden", fixture:call("GET", path).config_text)
    fixture.user = { name = "bob" }
    assert.matches("API_KEY=...", fixture:call("GET", path).config_text, 1, true)
    assert.not_matches("hidden", json.encode(fixture:call("GET", path)))
  end)

  it("abridges a comparison for the pages", function()
    local whole = fixture:call("GET", "/comparison", { trials = "1" }).trials[1]
    local brief = fixture:call("GET", "/comparison", { trials = "1", brief = true }).trials[1]
    assert.same({ whole.best_value, whole.series[1].x }, { brief.best_value, brief.series[1].x })
    assert.is_nil(brief.seed)
    for index, value in ipairs(whole.series[1].y) do
      assert.equal(tonumber(("%.7g"):format(value)), brief.series[1].y[index])
    end
  end)

  it("archives and deletes", function()
    fixture:call("PATCH", path, { archived = true, labels = "a,b" })
    assert.same({}, fixture:call("GET", "/experiments").experiments)
    assert.same({ "a", "b" }, fixture:call("GET", "/experiments", { archived = "true" }).experiments[1].labels)
    fixture:call("DELETE", path)
    assert.equal(404, fixture:refusal("GET", path))
    fixture:run_until(function() return not fixture.lab:has_work() end)
    assert.same({ {}, 0 }, { files.list(fixture.folder .. "/experiments"),
      fixture.lab.database:value("SELECT count(*) FROM curves") })
    assert.equal(409, fixture:refusal("DELETE", fixture:create()))
  end)

  it("compares trials", function()
    local result = fixture:call("GET", "/comparison", { trials = "3,1", metric = "train_loss", points = "2" })
    assert.same({ { "kind", "lr", "width" }, { "train_loss", "validation_loss" }, 3, { 1, 10 } },
      { result.hyperparameters, result.metrics, result.trials[1].id, result.trials[2].series[1].x })
    assert.equal(3, #fixture:call("GET", "/comparison", { experiment = 1 }).trials)
  end)

  it("gives only files within a trial's folder", function()
    local secret = files.write(files.temporary_folder() .. "/secret", "x")
    disk.write(fixture:out(trial, "maps/a b.png"), "picture")
    lfs.link(secret, fixture:out(trial, "link"), true)
    lfs.link(fixture.folder, fixture:out(trial, "lab"), true)
    lfs.link(secret, trial.folder .. "/log", true)
    local listed = fixture:call("GET", "/trials/1/files").files
    assert.same({ 1, "maps/a b.png", true }, { #listed, listed[1].path, listed[1].is_picture })
    assert.same({ path = fixture:out(trial, "maps/a b.png"), name = "a b.png", size = 7, media_type = "image/png" },
      fixture:call("GET", "/trials/1/files/maps/a b.png"))
    for _, name in ipairs({ "link", "lab/lab.sqlite", "../../../../../lab.sqlite", secret, "maps",
      "maps/a b.png\0x" }) do
      assert.equal(404, fixture:refusal("GET", "/trials/1/files/" .. name))
    end
    assert.equal("", fixture:call("GET", "/trials/1/log").text)
  end)

  it("reads a log in stretches that end between characters", function()
    local text, pieces, stretch = "x" .. ("é"):rep(300000) .. "\nlast but one\nlast\n", {}, { next_offset = 0 }
    disk.write(trial.folder .. "/log", text)
    repeat
      stretch = fixture:call("GET", "/trials/1/log", { offset = stretch.next_offset })
      assert.is_true(json.is_utf8(stretch.text))
      pieces[#pieces + 1] = stretch.text
    until stretch.finished
    assert.is_true(#pieces == 3 and table.concat(pieces) == text)
    assert.equal("last but one\nlast\n", fixture:call("GET", "/trials/1/log", { tail = 2 }).text)
    assert.equal("", fixture:call("GET", "/trials/1/log", { tail = 0 }).text)
    assert.equal(pieces[1], fixture:call("GET", "/trials/1/log", { tail = 9 }).text)
  end)

  it("holds back a character that a running job has written in part", function()
    local function read(text, has_ended)
      disk.write(fixture.folder .. "/jobs/log", text)
      return require("lab.api.access").log(fixture.lab, "jobs/log", {}, has_ended).text
    end
    assert.same({ "a", "a█", "a\226\150" }, { read("a\226\150", false), read("a█", false), read("a\226\150", true) })
  end)

  it("keeps code inside its folder and within limits", function()
    local function refusal(...)
      return fixture:refusal("POST", "/experiments", { config = support.config(), files = { support.code()[1], ... } })
    end
    for _, name in ipairs({ "../x", "/x", "a//b", "a/./b", "", "trial.lua", "trial.lua/x", "a\0" }) do
      assert.equal(400, refusal({ path = name, content = "" }), name)
    end
    assert.equal(400, refusal({ path = "x", content = "?" }))
    assert.equal(400, refusal("x"))
    local many, large = {}, ("A"):rep(2 ^ 20)
    for index = 1, 100 do many[index] = { path = "f" .. index, content = large } end
    assert.equal(413, refusal(unpack(many)))
    assert.same({ "experiments", "lab.sqlite", "settings.yaml" }, files.list(fixture.folder))
  end)

  it("runs the manual's example", function()
    local result = require("spec.support.process").dlrun({ "-e",
      files.read("docs/lab-api.md"):match("```lua\n(.-)```") },
      { cwd = files.temporary_folder() })
    assert.same({ status = 0, stdout = "0\n", stderr = "" }, result)
  end)
end)
