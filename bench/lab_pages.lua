-- `bench/lab --pages`: how long Chromium takes to show each page, until the frame that has all its data and curves.
local Browser = require("spec.lab.pages.browser")
local disk = require("lab.disk")
local server = require("bench.lab_server")
local system = require("lab.system")

local PATHS = { "/", "/experiments", "/experiments/1", "/experiments/1/checkpoints", "/experiments/1/config",
  "/experiments/1/rungs", "/trials/1", "/tasks", "/slots" }

--- Runs before each document. `shown()` promises the page's clock just after the next view has been drawn.
local PROBE = [[
  window.shown = () => new Promise((resolve) => new MutationObserver((changes, observer) => {
    if (document.querySelector("main")?.ariaBusy !== "false") return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }).observe(document, { subtree: true, attributeFilter: ["aria-busy"] }));
  window.firstShown = shown();]]

local FOLLOW_LINK = [[(async () => {
  const link = document.body.appendChild(Object.assign(document.createElement("a"), { href: args[0] }));
  const [began, done] = [performance.now(), shown()];
  link.click();
  link.remove();
  return (await done) - began;
})()]]

---@param browser any
---@param address string
---@param record fun(name: string, seconds: number)
---@param runs integer
local function measure(browser, address, record, runs)
  ---@param name string
  ---@param action fun(): number milliseconds
  local function record_median(name, action)
    local times = {}
    for run = 1, runs do times[run] = action() end
    table.sort(times)
    assert(not browser:value("$('.notice')?.textContent"), name .. " was not shown")
    record(name, times[math.ceil(runs / 2)] / 1000)
  end
  browser:devtools("Page.addScriptToEvaluateOnNewDocument", { source = PROBE })
  browser:open(address .. "/account")
  browser:sign_in(server.LOGIN.name, server.LOGIN.password)
  browser:await_view("/account")
  system.sleep(2) -- Chromium is still starting its other parts
  for _, path in ipairs(PATHS) do
    record_median(path .. " by its address", function()
      browser:value(FOLLOW_LINK, "/account")
      browser:open(address .. path)
      return browser:value("firstShown")
    end)
    record_median(path .. " by a link", function()
      browser:value(FOLLOW_LINK, "/account")
      return browser:value(FOLLOW_LINK, path)
    end)
  end
end

---@param lab lab.Lab
---@param record fun(name: string, seconds: number)
---@param runs integer
return function(lab, record, runs)
  if not Browser.is_installed() then error("this needs chromedriver (Debian: chromium-driver) and curl", 0) end
  server.around(lab, function(_, address)
    disk.make_folder(lab:path("browser"))
    local browser = Browser.start(lab:path("browser"))
    local ok, problem = pcall(measure, browser, address, record, runs)
    browser:stop()
    if not ok then error(problem, 0) end
  end)
end
