-- Labs for specs. Their trials are spec/lab/trial.lua, and their manager runs in the spec's own process.
local Lab = require("lab")
local Manager = require("lab.manager")
local api = require("lab.api")
local base64 = require("lab.base64")
local busted = require("busted")
local files = require("spec.support.files")
local fill = require("spec.lab.fill")
local json = require("dl.train.json")
local process = require("spec.support.process")
local system = require("lab.system")

local support = {}

local Fixture = {}
Fixture.__index = Fixture

--- The lab in `folder`, as it is.
function support.reopen(folder)
  local lab = Lab.open(folder, { starts_manager = false })
  return setmetatable({ lab = lab, folder = lab.folder, user = { name = "ada" } }, Fixture)
end

--- A new lab on this machine's cores. `settings` is more text for its settings.yaml.
function support.open(settings)
  local fixture = support.reopen(files.temporary_folder())
  files.write(fixture.folder .. "/settings.yaml", "pool: local\ndevice: cpu\n" .. (settings or ""))
  return fixture
end

--- The text of a configuration. JSON is YAML.
function support.config(overrides)
  local config = { entrypoint = "trial.lua", searcher = { name = "single", max_length = { epochs = 3 } },
    reproducibility = { experiment_seed = 1 } }
  for key, value in pairs(overrides or {}) do config[key] = value end
  config.searcher.metric = config.searcher.metric or "validation_loss"
  return json.encode(config)
end

function support.code() return { { path = "trial.lua", content = base64.encode(files.read("spec/lab/trial.lua")) } } end

--- Calls `look` until it gives something, and returns that.
function support.await(look)
  local deadline = system.clock() + 120
  while system.clock() < deadline do
    local found = look()
    if found then return found end
    system.sleep(0.02)
  end
  error("gave up waiting", 2)
end

--- Sets a variable of this process during `action`.
function support.with_variable(name, value, action)
  local C, before = require("ffi").C, os.getenv(name)
  require("lab.processes") -- declares setenv
  C.lab_setenv(name, value, 1)
  local ok, problem = pcall(action)
  C.lab_setenv(name, before or "", 1)
  if not ok then error(problem, 0) end
end

--- A folder of programs for PATH, each given as lines of sh.
function support.programs(scripts)
  local folder = files.temporary_folder()
  for name, text in pairs(scripts) do require("lab.disk").write(folder .. "/" .. name, "#!/bin/sh\n" .. text, true) end
  return folder
end

function Fixture:call(method, path, parameters)
  local result, status, message = api.call(self.lab, self.user, method, path, parameters)
  return result or error(("%d: %s"):format(status, message), 2)
end

--- The status and message of a call that must fail.
function Fixture:refusal(method, path, parameters, user)
  local result, status, message = api.call(self.lab, user or self.user, method, path, parameters)
  busted.assert.is_nil(result)
  return status, message
end

--- Makes an experiment from `support.config(overrides)`, and returns its path in the API.
function Fixture:create(overrides)
  return "/experiments/" .. self:call("POST", "/experiments",
    { config = support.config(overrides), files = support.code() }).id
end

--- Manages the lab until `look` gives something.
function Fixture:run_until(look)
  self.manager = self.manager or Manager.new(self.lab)
  return support.await(function()
    self.manager:tick()
    return look()
  end)
end

--- Manages the lab until it has no work, and returns the experiment and its trials.
function Fixture:finish(path)
  self:run_until(function() return not self.lab:has_work() end)
  return self:call("GET", path), self:call("GET", path .. "/trials").trials
end

--- A file in a trial's --out.
function Fixture:out(trial, name) return self.lab:path("%s/out/%s", Lab.trial_folder(trial), name) end

--- What a trial has done, as in "start 1 2 start 3".
function Fixture:ledger(trial) return (files.read(self:out(trial, "ledger")):gsub("\n$", ""):gsub("\n", " ")) end

--- Runs dlrun on this lab. It starts a manager of its own when there is work.
function Fixture:dlrun(...) return process.dlrun({ ... }, { env = { DLR_LAB = self.folder }, cwd = self.cwd }) end

--- Adds an experiment that has ended, with `count` trials of `points` metric points each. Returns its path.
function Fixture:fill(count, points) return fill(self.lab, self.user, count, points) end

return support
