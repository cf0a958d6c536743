local disk = require("lab.disk")
local files = require("spec.support.files")
local json = require("dl.train.json")
local support = require("spec.lab.support")
local system = require("lab.system")
local tasks = require("spec.lab.tasks.support")

describe("dlrun notebook", function()
  local fixture
  before_each(function() fixture = tasks.open() end)
  after_each(function() fixture:close() end)

  it("says at once that JupyterLab is absent", function()
    fixture.env.PATH = tasks.path_with("sh env timeout")
    local result = fixture:dlrun("notebook", "start")
    assert.equal(2, result.status)
    assert.matches("needs JupyterLab.*pip install jupyterlab", result.stderr)
  end)

  it("shows why JupyterLab ended, without its token", function()
    local script = 'printf "broken at ?token=%s" "$(cat "$JUPYTER_TOKEN_FILE")"; exit 4'
    fixture.env.PATH = support.programs({ ["jupyter-lab"] = script }) .. ":" .. os.getenv("PATH")
    assert.matches("notebook 1 has ended.*broken at %?token=%.%.%.\n.*status 4",
      fixture:dlrun("notebook", "start").stderr)
  end)

  if not system.find_program("jupyter-lab") or not system.find_program("curl") then
    return pending("needs jupyter-lab and curl on PATH")
  end

  it("serves JupyterLab with the kernel, on loopback and behind a token, whatever the user's settings", function()
    disk.write(fixture.home .. "/.jupyter/jupyter_server_config.json", json.encode({
      ServerApp = { ip = "127.0.0.2", token = "" }, IdentityProvider = { token = "" } }))
    fixture.env.SSH_CONNECTION = "from afar"
    local started = fixture:dlrun("notebook", "start")
    local address, port, token = started.stdout:match("^(http://127.0.0.1:(%d+))/lab%?token=(%x+)\n$")
    assert.matches(("ssh %%-N %%-L %s:127.0.0.1:%s "):format(port, port), started.stderr)
    files.write(fixture.home .. "/header", "Authorization: token " .. token)
    local function curl(words, path)
      return fixture:shell(("curl -s --noproxy '*' %s %s%s"):format(words, address, path)).stdout
    end
    assert.equal("403", curl("-o /dev/null -w '%{http_code}'", "/api/kernels"))
    assert.matches("JupyterLab", curl("", "/lab?token=" .. token))
    assert.equal("dlrun", json.decode(curl("-H @header -d {}", "/api/kernels"), "the kernel").name)
    fixture:kill_manager()
    local browser = support.programs({ ["xdg-open"] = 'cat "$1" >~/page.new && mv ~/page.new ~/page' })
    fixture.env.SSH_CONNECTION, fixture.env.DISPLAY, fixture.env.PATH = "", "spec", browser .. ":" .. os.getenv("PATH")
    assert.equal(started.stdout, fixture:dlrun("notebook", "open", "1").stdout)
    assert.matches(token, support.await(function() return disk.read(fixture.home .. "/page") end))
    assert.equal(403, (fixture.base:refusal("GET", "/tasks/1/connection", nil, { name = "bob" })))
    local running = support.await(function()
      return tasks.all_arguments():match("kernel%zrun%z(/tmp/dlrun%-%x+/%Z+)")
    end)
    assert.equal("ipc", json.decode(files.read(running), running).transport)
    local public = tasks.all_arguments() .. fixture:output("notebook", "list", "--json")
    fixture:output("notebook", "kill", "1")
    fixture:await(1, "TERMINATED")
    assert.not_matches(token, public .. fixture:log(1) .. files.read(fixture.lab:path("lab.sqlite")))
    assert.is_nil(tasks.all_arguments():find(running, 1, true))
    assert.is_false(files.exists(running:match("^(.*)/")))
  end)
end)
