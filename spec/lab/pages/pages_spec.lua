-- One browser goes through the pages of one lab, so each test starts from what the one before it has left.
local Browser = require("spec.lab.pages.browser")
local base64 = require("lab.base64")
local disk = require("lab.disk")
local files = require("spec.support.files")
local json = require("dl.train.json")
local servers = require("spec.lab.server.support")
local support = require("spec.lab.support")

local MARKUP = [[<img id=planted src=x onerror=alert(1)>&amp;"']]
local FORMULA = "=1+1," .. MARKUP
local PASSWORD = "a long password"
local KEYS = Browser.KEYS

describe("the pages, in Chromium,", function()
  if not Browser.is_installed() then return pending("needs chromium, chromium-driver and curl") end
  local fixture, server, browser, gate, task

  local function visit(address)
    browser:open(server.url .. address)
    browser:await_view(address:match("^[^?]*"))
  end
  local function await_texts(selector, wanted)
    browser:await("JSON.stringify($$(args[0]).map((e) => e.textContent)) === JSON.stringify(args[1])", selector, wanted)
  end
  local function await_trials(ids) await_texts("tbody td:nth-child(2)", ids) end
  local function await_state(state) await_texts(".title .state", { state }) end
  --- Waits until Chart.js holds these values in the first chart.
  local function await_curves(wanted)
    browser:await([[JSON.stringify(Chart.getChart($("canvas")).data.datasets.map(
      ({ label, data }) => [label, ...data.map((point) => point.y)])) === JSON.stringify(args[0]) ]], wanted)
  end
  local function assert_nothing_planted()
    assert.is_nil(browser:value("$('#planted')?.outerHTML"))
    assert.same({}, browser:errors())
  end

  lazy_setup(function()
    local runs = files.temporary_folder()
    fixture, gate = support.open(), runs .. "/gate"
    files.write(gate, "\n")
    fixture:call("POST", "/experiments", {
      config = support.config({ name = MARKUP, description = MARKUP, labels = { MARKUP },
        resources = { slots_per_trial = 0 }, searcher = { name = "grid", max_length = { epochs = 9 } },
        hyperparameters = { gate = gate, note = MARKUP, quality = { type = "categorical", vals = { 3, 1, 2 } } } }),
      files = { { path = "trial.lua", content = base64.encode(files.read("spec/lab/pages/trial.lua")) } } })
    require("spec.lab.fill")(fixture.lab, fixture.user, 90, 380, true)
    task = fixture:call("POST", "/tasks", { kind = "command", overrides = { "description=" .. json.encode(MARKUP) },
      command = { "sh", "-c", 'echo "$0"; exec sleep 600', MARKUP }, working_folder = runs })
    for index, name in ipairs({ "a plain one", FORMULA }) do
      disk.write_json(("%s/%s/summary.json"):format(runs, name), { format = "dlrun summary", format_version = 1,
        settings = { [FORMULA] = index == 1 and -1 or FORMULA, tensorboard = index == 1 }, -- which makes no column
        test_loss = index, command = MARKUP })
      disk.write_json(("%s/%s/metrics.jsonl"):format(runs, name), { epoch = 1, validation_loss = 10 * index })
    end
    servers.add_user(fixture.folder, "ada", PASSWORD)
    servers.add_user(fixture.folder, "bob", PASSWORD)
    server = servers.start(fixture.folder, { runs })
    browser = Browser.start(files.temporary_folder())
  end)

  lazy_teardown(function()
    if browser then browser:stop() end
    if server then server:stop() end
    pcall(fixture.call, fixture, "POST", "/experiments/1/kill")
    pcall(fixture.call, fixture, "POST", "/tasks/1/kill")
    fixture.lab.starts_manager = true
    support.await(function()
      fixture.lab:wake()
      return not fixture.lab:has_work() and not fixture.lab:has_manager()
    end)
  end)

  it("do not send the sign-in form before its script has come", function()
    browser:devtools("Network.enable")
    browser:devtools("Network.setBlockedURLs", { urls = { "*/login.js" } })
    browser:open(server.url .. "/login")
    browser:value("$('form').onsubmit = () => !(window.wasSent = true), 0")
    browser:sign_in("ada", PASSWORD)
    assert.same({ PASSWORD, false }, browser:value("[$('[name=password]').value, 'wasSent' in window]"))
    browser:devtools("Network.setBlockedURLs", { urls = {} })
    browser:errors()
  end)

  it("sign in, and return to the address that was asked for", function()
    browser:open(server.url .. "/experiments?q=planted&owner=ada")
    browser:sign_in("ada", "a wrong password")
    assert.matches("password", browser:await("$('.problem').textContent"))
    assert.matches("401", browser:errors()[1])
    browser:sign_in("ada", PASSWORD)
    browser:await_view("/experiments")
    assert.same({ MARKUP }, browser:texts("tbody a"))
    browser:type("[name=q]", " nothing")
    await_texts(".empty", { "No experiment to show." })
    assert.equal("?q=planted+nothing&owner=ada", browser:value("location.search"))
  end)

  it("let a curve, a log and a picture grow without a reload", function()
    support.await(function() return fixture:call("GET", "/experiments/1").trials == 3 end)
    local id = fixture:call("GET", "/experiments/1/trials").trials[1].id
    visit("/trials/" .. id)
    await_curves({ { "validation_loss", 4 } })
    browser:await("($('.gallery').scrollIntoView(), $('.gallery img').naturalWidth === 1)")
    disk.write(gate, "\n\n")
    await_curves({ { "validation_loss", 4, 3.5 } })
    browser:await("$('.log').textContent.endsWith(args[0])", ("\nepoch 1 %s\nepoch 2 %s\n"):format(MARKUP, MARKUP))
    browser:await("$('.gallery img').naturalWidth === 2")
    assert.same({ "loss", MARKUP }, browser:texts(".chart h2"))
    assert_nothing_planted()
    browser:click("button", "Download")
    assert.equal(files.read(fixture.lab:path("experiments/1/trials/%d/log", id)),
      browser:downloaded(("trial-%d.log"):format(id)))
  end)

  it("compare trials, by mouse and by keyboard", function()
    browser:type(".titles a[href='/experiments/1']", KEYS.enter)
    await_curves({ { "Trial 92", 2, 1.5 }, { "Trial 93", 3, 2.5 }, { "Trial 91", 4, 3.5 } })
    await_trials({ "92", "93", "91" })
    assert.same({ "quality", "validation_loss" }, browser:texts(".axis-title"))
    browser:click("th button", "Trial")
    await_trials({ "91", "92", "93" })
    browser:type("th[aria-sort] button", KEYS.enter)
    await_trials({ "93", "92", "91" })

    browser:drag(".track", -20, 20)
    await_trials({ "93" })
    await_curves({ { "Trial 93", 3, 2.5 } })
    browser:type("[aria-label='Highest quality']", KEYS.escape .. KEYS.down)
    await_trials({ "93", "92" })
    browser:click("button", "Show all")
    browser:type("[aria-label='Compare Trial 91']", " ")
    await_texts(".legend li", { "Trial 91" })
    assert.same({ "?ticked=91", "Compare Trial 91" },
      browser:value("[location.search, document.activeElement.ariaLabel]"))
  end)

  it("show slots, and a task with its log, and kill it", function()
    browser:click("nav a", "Slots")
    browser:click(".slot.held")
    browser:await_view("/tasks/" .. task.id)
    browser:await("$('.log').textContent.includes('\\n' + args[0] + '\\n')", MARKUP)
    browser:click("button", "Kill")
    browser:click("dialog button", "Kill task")
    await_state("Killed")
    assert_nothing_planted()
  end)

  it("keep markup as text and fit a narrow screen, on every page", function()
    browser:resize(375, 700)
    browser:prefer("dark")
    for _, path in ipairs({ "/", "/experiments", "/experiments/1", "/experiments/1/rungs", "/experiments/1/config",
      "/experiments/1/checkpoints", "/trials/91", "/tasks", "/tasks/1", "/slots", "/runs",
      "/runs/" .. server:curl("/api/v1/runs", { token = server:log_in("bob", PASSWORD) }).json.runs[1].id }) do
      browser:value("import('/static/page.js').then((module) => module.navigate(args[0]))", path)
      browser:await_view(path)
      assert.same({ true, 375, "rgb(16, 19, 24)" }, browser:value([[ [$("main").textContent.includes(args[0]),
        document.documentElement.scrollWidth, getComputedStyle(document.body).backgroundColor] ]], MARKUP), path)
    end
    assert_nothing_planted()
    browser:resize(1280, 900)
  end)

  it("kill a trial once that is confirmed, then pause, activate and kill the experiment", function()
    visit("/experiments/1")
    browser:click("[aria-label='Kill trial 91']")
    browser:type("dialog button", KEYS.enter)
    browser:click("[aria-label='Kill trial 93']")
    browser:click("dialog button", "Kill trial")
    await_texts("tbody .state", { "Running", "Canceled", "Running" })
    assert.equal("CANCELED", fixture:call("GET", "/trials/93").state)
    for _, step in ipairs({ { "pause", "Paused" }, { "activate", "Active" } }) do
      browser:click(("[aria-label='%s experiment 1' i]"):format(step[1]))
      await_state(step[2])
      assert.equal(step[2]:upper(), fixture:call("GET", "/experiments/1").state)
    end
    browser:click("[aria-label='Kill experiment 1']")
    browser:click("dialog button", "Kill experiment")
    await_state("Canceled")
    assert_nothing_planted()
  end)

  it("fetch finer curves for the coloured trials of a large search", function()
    visit("/experiments/2")
    browser:await([[Chart.getChart($("canvas")).data.datasets.map(({ data }) => data.length).join() ===
      "190,190,190,190,190"]])
  end)

  it("turn the pages of a table, and download a checkpoint", function()
    visit("/experiments/2/checkpoints")
    browser:click("th button", "Trial")
    browser:click("button", "Next")
    assert.same({ "51–90 of 90", "51" }, browser:value("[$('.pager span').textContent, $('tbody a').textContent]"))
    browser:click("td button", "Download")
    assert.equal("weights\n", browser:downloaded("checkpoint.safetensors"))
  end)

  it("keep notes, and archive an experiment", function()
    browser:click(".tabs a", "Configuration")
    browser:type("textarea", MARKUP)
    browser:click("button", "Save")
    browser:find("button:disabled", "Save")
    browser:click("button", "Archive")
    browser:find("button", "Unarchive")
    local experiment = fixture:call("GET", "/experiments/2")
    assert.same({ MARKUP, true }, { experiment.notes, experiment.archived })
  end)

  it("compare plain run folders, and save CSV in which text stays text", function()
    browser:click("nav a", "Runs")
    browser:await_view("/runs")
    local names = browser:texts("tbody a")
    await_curves({ { names[1], 10 }, { names[2], 20 } })
    browser:click("button", "Save CSV")
    local quoted = FORMULA:gsub('"', '""')
    assert.equal(([[
Run,State,test_loss,"'%s",Changed
a plain one,COMPLETED,1,-1,TIME
%s",COMPLETED,2,"'%s",TIME
]]):format(quoted, quoted, quoted),
      (browser:downloaded("runs.csv"):gsub("\n[^/]*/", "\n"):gsub("[%d-]+T[%d:.]+Z", "TIME")))
  end)

  it("put ticks within any range, and label them apart", function()
    assert.same({}, browser:value([[(async () => {
      const [{ ticks }, { tick }] = await Promise.all([import("/static/scales.js"), import("/static/format.js")]);
      let state = 1;
      const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
      return Array.from({ length: 2000 }, (_, index) => {
        const low = (index % 4 ? 1 : -1) * 10 ** (40 * random() - 20), isLog = index % 2 === 1;
        const high = low + Math.abs(low) * 10 ** (20 * random() - 6), slack = (high - low) * 1e-6;
        const found = ticks(low, high, isLog, 6);
        const isGood = found.length >= 2 && found.length <= 7 && new Set(found.map(tick)).size === found.length
          && found.every((value) => value >= low - slack && value <= high + slack);
        return isGood ? [] : [{ low, high, isLog, found }];
      }).flat();
    })()]]))
  end)

  it("say why an experiment has failed", function()
    local path = fixture:create({ entrypoint = { "sh", "-c", 'echo "$0"; exit 2', MARKUP } })
    fixture.lab.starts_manager = true
    fixture.lab:wake(true)
    visit(path)
    await_texts(".callout", { "Trial 94: exit status 2: " .. MARKUP })
    assert_nothing_planted()
  end)

  it("say what is not there", function()
    visit("/trials/999")
    assert.same({ "Not found", "there is no trial 999" }, browser:texts("h1, .problem"))
    browser:devtools("Network.enable")
    browser:devtools("Network.setBlockedURLs", { urls = { "*/chart.min.js" } })
    visit("/experiments/1")
    assert.matches("without Chart.js", browser:texts(".plot .empty")[1])
    await_trials({ "92", "93", "91" })
    browser:devtools("Network.setBlockedURLs", { urls = {} })
  end)

  it("delete an experiment", function()
    browser:click("button", "Delete")
    browser:click("dialog button", "Delete experiment")
    browser:await_view("/experiments")
    assert.equal(404, fixture:refusal("GET", "/experiments/1"))
  end)

  it("change a password, and lead back to the form when the login has ended", function()
    visit("/account")
    local function change(again)
      browser:value("$('form').reset()")
      browser:type("[name=current]", table.concat({ PASSWORD, "another password", again }, KEYS.tab) .. KEYS.enter)
    end
    change("a slip")
    browser:find(".problem", "the new passwords differ")
    change("another password")
    browser:find(".success")
    fixture.lab.database:run("DELETE FROM tokens")
    browser:click("nav a", "Slots")
    browser:sign_in("ada", "another password")
    browser:await_view("/slots")
  end)

  it("sign out, follow no address of another origin, and offer others no changes", function()
    browser:click("#sign-out")
    browser:await("location.pathname === '/login'")
    browser:open(("%s/login?next=//localhost:%d/slots"):format(server.url, server.port))
    browser:sign_in("bob", PASSWORD)
    browser:await_view("/")
    assert.equal(server.url, browser:value("location.origin"))
    visit("/experiments/2")
    assert.same({ {}, { "bob" } }, { browser:texts(".heading button"), browser:texts("#user") })
  end)

  it("say when the server has gone", function()
    visit("/slots")
    server:stop()
    -- A poll may first hear that the server is stopping.
    await_texts("#trouble", { "This page is out of date: the server does not answer. Trying again…" })
  end)
end)
