-- Headless Chromium through WebDriver, with curl as the client. It can reach nothing but the loopback.
local base64 = require("lab.base64")
local disk = require("lab.disk")
local json = require("dl.train.json")
local system = require("lab.system")

local Browser = {}
Browser.__index = Browser

local PATIENCE, SIGTERM = 120, 15
local ELEMENT = "element-6066-11e4-a52e-4f735466cecf" -- the key of a reference to one
local FLAGS = { "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--no-first-run",
  "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1", "--disable-background-networking",
  "--disable-component-update", "--disable-domain-reliability", "--disable-extensions", "--disable-sync",
  "--disable-features=AutofillServerCommunication,MediaRouter,OptimizationHints,Translate,"
    .. "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess",
  "--hide-scrollbars" }

--- WebDriver's codes.
Browser.KEYS = { tab = "\238\128\132", enter = "\238\128\135", escape = "\238\128\140", down = "\238\128\149" }

function Browser.is_installed() return system.find_program("chromedriver") and system.find_program("curl") end

local function await(what, look)
  local deadline = system.clock() + PATIENCE
  repeat
    local found = look()
    if found then return found end
    system.sleep(0.1)
  until system.clock() > deadline
  error("gave up waiting for " .. what, 0)
end

--- Starts one that keeps its profile in `folder`, and its downloads in `folder`/downloads.
function Browser.start(folder)
  local log = folder .. "/chromedriver.log"
  local pid = assert(system.spawn({ "env", "HOME=" .. folder, "chromedriver", "--port=0" }, log))
  local self = setmetatable({ pid = pid, folder = folder }, Browser)
  local ok, problem = pcall(function()
    self.address = ("http://127.0.0.1:%s/session"):format(await("chromedriver", function()
      return (disk.read(log) or ""):match("successfully on port (%d+)%.")
    end))
    local options = { args = { "--user-data-dir=" .. folder .. "/profile", unpack(FLAGS) },
      prefs = { ["download.default_directory"] = folder .. "/downloads", credentials_enable_service = false,
        ["profile.password_manager_leak_detection"] = false } }
    self.address = self.address .. "/" .. self:send("POST", "", { capabilities = { alwaysMatch = {
      ["goog:chromeOptions"] = options, ["goog:loggingPrefs"] = { browser = "SEVERE" } } } }).sessionId
    self:resize(1280, 900)
  end)
  if ok then return self end
  self:stop()
  error(problem, 0)
end

function Browser:stop()
  pcall(self.send, self, "DELETE", "")
  system.signal(self.pid, SIGTERM)
  system.reap(self.pid, true)
end

function Browser:send(method, path, body)
  local words = { "curl", "-q", "--silent", "--noproxy", "*", "--max-time", tostring(PATIENCE), "--request", method,
    self.address .. path, body and "--data-raw", body and json.encode(json.map(body)) }
  local pipe = assert(io.popen("exec " .. system.quote(words)))
  local text = pipe:read("*a")
  pipe:close()
  local value = json.decode(text, "chromedriver's answer").value
  if type(value) == "table" and value.error then error(("%s: %s"):format(path, value.message), 0) end
  return value
end

--- A command of the DevTools protocol.
function Browser:devtools(command, parameters)
  return self:send("POST", "/goog/cdp/execute", { cmd = command, params = json.map(parameters or {}) })
end

--- The value of an expression, in which `$` and `$$` find elements and `args` are the further arguments.
function Browser:value(expression, ...)
  return self:send("POST", "/execute/sync", { args = { ... }, script = [[const args = arguments;
    const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];
    return ]] .. expression })
end

--- Waits until an expression is true without throwing, and returns its value.
function Browser:await(expression, ...)
  -- The page does most of the looking, which is far cheaper than a request for each look.
  local looking = ([[new Promise((resolve, reject) => {
    const look = (left) => {
      try {
        const value = %s;
        if (value || left === 0) return resolve(value || false);
      } catch (error) {
        if (left === 0) return reject(error);
      }
      setTimeout(look, 50, left - 1);
    };
    look(40);
  })]]):format(expression)
  local arguments, last = { ... }, nil
  local ok, found = pcall(await, expression, function()
    local has_run, value = pcall(self.value, self, looking, unpack(arguments))
    last = not has_run and value or nil
    return has_run and value
  end)
  if ok then return found end
  error(("%s\n%s\nThe page says: %s"):format(found, last or "", self:value("document.body.innerText")), 2)
end

--- Waits until the view of a path is there.
function Browser:await_view(path)
  self:await([[location.pathname === args[0] && $("main").ariaBusy === "false"]], path)
end

function Browser:open(url) self:send("POST", "/url", { url = url }) end

--- The text of all that a selector finds.
function Browser:texts(selector) return self:value("$$(args[0]).map((element) => element.textContent)", selector) end

--- Waits for an element, with that text if one is given.
function Browser:find(selector, text)
  return self:await("$$(args[0]).find((e) => e.checkVisibility() && (!args[1] || e.textContent === args[1]))", selector,
    text)
end

function Browser:click(selector, text)
  self:send("POST", "/element/" .. self:find(selector, text)[ELEMENT] .. "/click", {})
end

--- Gives an element the focus, and types.
function Browser:type(selector, text)
  self:send("POST", "/element/" .. self:find(selector)[ELEMENT] .. "/value", { text = text })
end

--- Drags the mouse over an element, between two heights in pixels below its middle.
function Browser:drag(selector, from, to)
  local origin = self:find(selector)
  self:send("POST", "/actions", { actions = { { type = "pointer", id = "mouse", actions = {
    { type = "pointerMove", origin = origin, x = 0, y = from }, { type = "pointerDown", button = 0 },
    { type = "pointerMove", origin = origin, x = 0, y = to }, { type = "pointerUp", button = 0 } } } } })
end

function Browser:resize(width, height, scale)
  self:devtools("Emulation.setDeviceMetricsOverride",
    { width = width, height = height, deviceScaleFactor = scale or 1, mobile = false })
end

--- "light" or "dark".
function Browser:prefer(scheme)
  self:devtools("Emulation.setEmulatedMedia", { features = { { name = "prefers-color-scheme", value = scheme } } })
end

--- Fills in the sign-in form that is on screen.
function Browser:sign_in(name, password)
  self:await([[location.pathname === "/login" && document.readyState === "complete" && ($("form").reset(), true)]])
  self:type("[name=name]", name .. Browser.KEYS.tab .. password .. Browser.KEYS.enter)
end

--- The errors on the console since the last call.
function Browser:errors()
  local messages = {}
  for index, entry in ipairs(self:send("POST", "/se/log", { type = "browser" })) do messages[index] = entry.message end
  return messages
end

--- Waits for a download, and returns what it holds.
function Browser:downloaded(name)
  local path = self.folder .. "/downloads/" .. name
  return await(name, function() return (disk.status(path) or { size = 0 }).size > 0 and disk.read(path) end)
end

function Browser:screenshot(path) disk.write(path, assert(base64.decode(self:send("GET", "/screenshot")))) end

return Browser
