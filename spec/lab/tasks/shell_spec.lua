local disk = require("lab.disk")
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local json = require("dl.train.json")
local lfs = require("lfs")
local sshd = require("lab.tasks.sshd")
local support = require("spec.lab.support")
local system = require("lab.system")
local tasks = require("spec.lab.tasks.support")

if not system.find_program("tmux") then return pending("shells need tmux") end
local has_ssh = system.find_program("ssh") and sshd.find()

--- Declares a test that needs OpenSSH's client and server.
local function with_ssh(title, test)
  if has_ssh then it(title, test) else pending("needs ssh and sshd") end
end

describe("dlrun shell", function()
  local fixture
  before_each(function() fixture = tasks.open() end)
  after_each(function() fixture:close() end)

  it("is found as it was left, after its terminal and the manager have gone, and ends with exit", function()
    local screen = fixture:terminal("shell start --config 'environment.environment_variables=[A=7]'")
    screen:await("ready:")
    screen:type('kept=$((A * 6)); echo "<$kept-$DLR_THREADS-$(dlrun -e "print(1 + 1)")>"\r')
    screen:await("<42%-1%-2>")
    screen:hang_up()
    fixture:kill_manager()
    screen = fixture:terminal("shell open 1")
    screen:await("<42%-1%-2>")
    local connection = fixture.base:call("GET", "/tasks/1/connection")
    screen:type('echo "<$((kept + 1))>"\r')
    screen:await("<43>")
    assert.equal("rwx------", lfs.attributes(connection.terminal:match("^(.*)/"), "permissions"))
    screen:type("exit 5\r")
    assert.equal(5, fixture:await(1, "TERMINATED").exit_status)
    assert.is_false(files.exists(connection.terminal))
    assert.is_false(files.exists(fixture.lab:path("jobs/1/.secrets")))
    assert.not_matches("kept", fixture:log(1))
  end)

  it("holds a REPL, which Ctrl-C does not end", function()
    local screen = fixture:terminal("shell start --repl")
    screen:await("Ctrl%-D leaves")
    screen:type('local x = 6 print("go" .. "ing") while true do end\r')
    screen:await("going")
    screen:type("\3")
    screen:await("interrupted")
    screen:type('"<" .. x * 7 .. ">"\r')
    screen:await("<42>")
    assert.equal("Killed shell 1", fixture:output("shell", "kill", "1"))
    assert.is_true(fixture:await(1, "TERMINATED").killed)
  end)

  it("says why it cannot start or open", function()
    assert.matches("only in a terminal", fixture:dlrun("shell", "start").stderr)
    fixture:output("shell", "start", "-d", "dlrun", "absent.lua")
    assert.equal(1, fixture:await(1, "TERMINATED").exit_status)
    assert.matches("shell 1 has ended.*cannot open absent.lua", fixture:dlrun("shell", "show_ssh_command", "1").stderr)
  end)

  it("does without sshd on its own host", function()
    fixture.env.PATH = tasks.path_with("sh env timeout")
    assert.matches("needs tmux or OpenSSH's sshd", fixture:dlrun("shell", "start", "-d").stderr)
    fixture.env.PATH = tasks.path_with("sh env timeout tmux stty setsid")
    fixture:terminal("shell start"):await("ready:")
    assert.matches("has no SSH server", fixture:dlrun("shell", "show_ssh_command", "1").stderr)
  end)

  it("says that an account without a login shell can have no SSH server, and still gives it a terminal", function()
    assert.equal(fixture:shell('getent passwd "$(id -u)"').stdout:match("([^:\n]*)\n") or "", system.login_shell())
    local login_shell = system.login_shell
    finally(function() system.login_shell = login_shell end)
    system.login_shell = function() return "/usr/sbin/nologin" end
    assert.error_matches(function() sshd.start({}, "sshd") end, "whose login shell is /usr/sbin/nologin")
    support.with_variable("SHELL", "/bin/false", function() assert.matches("sh$", sshd.user_shell()) end)
  end)

  with_ssh("does without tmux, through SSH", function()
    fixture.env.PATH = tasks.path_with("sh env timeout ssh ssh-keygen stty setsid")
    local screen = fixture:terminal("shell start")
    screen:await("ready:")
    screen:type('echo "<$DLR_THREADS>"; exit\r')
    screen:await("<1>")
    assert.equal(0, screen:status())
    assert.matches("there is no tmux here", fixture:log(1))
  end)

  with_ssh("serves ssh and sftp on loopback to its own key alone, until it is killed", function()
    local ssh, connections = {}, {}
    for id = 1, 2 do
      fixture:output("shell", "start", "-d", "--config", "resources.slots=0",
        "--config", ('environment.environment_variables=["A=%d \'\\n$x"]'):format(id))
      ssh[id] = fixture:output("shell", "show_ssh_command", tostring(id))
      connections[id] = fixture.base:call("GET", ("/tasks/%d/connection"):format(id))
      local result = fixture:shell(ssh[id] .. [[ 'echo "$A in $(pwd)"']])
      assert.equal(("%d '\n$x in %s\n"):format(id, fixture.home), result.stdout, result.stderr .. fixture:log(id))
      assert.matches((" 0100007F:%04X 0+:0+ 0A"):format(connections[id].port), disk.read("/proc/net/tcp"))
    end
    files.write(fixture.home .. "/sent", "bytes")
    local sftp = ssh[1]:gsub("^ssh %-p", "sftp -b - -P")
    assert.equal(0, fixture:shell("echo put sent arrived | " .. sftp).status)
    assert.equal("bytes", files.read(fixture.home .. "/arrived"))

    local other_key = ssh[1]:gsub("%-1/key", "-2/key")
    assert.matches("Permission denied %(publickey%)", fixture:shell(other_key .. " true").stderr)
    support.await(function() return fixture:log(1):find("by authenticating user") end)
    local other_server = ssh[1]:gsub("%-p %d+", "-p " .. connections[2].port)
    assert.matches("Host key verification failed", fixture:shell(other_server .. " true").stderr)
    assert.equal(403, (fixture.base:refusal("GET", "/tasks/1/connection", nil, { name = "bob" })))
    assert.equal("rwx------", lfs.attributes(fixture.lab:path("jobs/1/.secrets"), "permissions"))
    local public = tasks.all_arguments() .. fixture:log(1) .. json.encode(fixture.base:call("GET", "/tasks/1"))
      .. fixture:output("shell", "list", "--json") .. files.read(fixture.lab:path("lab.sqlite"))
    assert.is_nil(public:find(connections[1].key:match("\n[^\n]*\n[^\n]*\n([^\n]*)"), 1, true))

    local tunnel = ssh[1]:gsub("^ssh", "ssh -N -o PermitLocalCommand=yes -o 'LocalCommand=touch connected'")
    local result = fixture:shell(("%s & until [ -e connected ]; do sleep 0.05; done; \"$DLRUN\" shell kill 1; wait $!")
      :format(tunnel))
    assert.equal(255, result.status)
    fixture:await(1, "TERMINATED")
    assert.matches("Connection refused", fixture:shell(ssh[1] .. " true").stderr)
  end)

  with_ssh("opens through a server for its owner, and for no other user", function()
    local servers = require("spec.lab.server.support")
    local server = servers.start(fixture.lab.folder)
    finally(function()
      fixture.env.DLR_SERVER = nil
      server:stop()
    end)
    local function log_in(name)
      servers.sign_up(fixture.lab, name)
      local result = fixture:shell(('echo %s | "$DLRUN" user login %s --password-stdin'):format(servers.PASSWORD, name))
      assert.equal(0, result.status, result.stderr)
    end
    fixture.env.DLR_SERVER = server.url
    log_in("ada")
    disk.write(fixture.home .. "/code/sent.lua", 'print("<" .. 6 * 7 .. ">")')
    fixture:terminal("shell start --context code dlrun -i sent.lua"):await("<42>")
    local ssh = fixture:output("shell", "show_ssh_command", "1")
    assert.equal(fixture.lab:path("tasks/1\n"), fixture:shell(ssh .. " pwd").stdout)
    assert.matches("code/sent.lua is not sent to the server",
      fixture:dlrun("task", "run", "-d", "code/sent.lua").stderr)
    log_in("bob")
    assert.equal("ada", fixture:listed("shell", "list", "--all", "--json")[1].owner)
    for _, verb in ipairs({ "show_ssh_command", "kill" }) do
      assert.matches("only ada or an admin", fixture:dlrun("shell", verb, "1").stderr)
    end
  end)

  with_ssh("takes another port if the first is in use", function()
    local zmq, Keeper = require("dl.zmq"), require("lab.tasks.keeper")
    if zmq.problem() then return pending("needs ZeroMQ") end
    local context, ports = zmq.context(), {}
    local taken = tonumber(assert(context:socket("router"):bind("tcp://127.0.0.1:0")):match("%d+$"))
    local keeper = { secrets = files.temporary_folder(), some_port = function()
      ports[#ports + 1] = ports[1] and Keeper.some_port() or taken
      return ports[#ports]
    end, start = function(words) return Keeper.start({ "sh", "-c", 'exec "$@" 2>/dev/null', "sh", unpack(words) }) end }
    local connection, pid = sshd.start(keeper, assert(sshd.find()))
    system.signal(pid, system.SIGKILL)
    system.reap(pid, true)
    context:close()
    assert.is_true(#ports > 1)
    assert.equal(ports[#ports], connection.port)
  end)
end)

if not has_ssh then return end

jobs.it("srun", "a REPL with ranks on two nodes is reached through SSH, left and opened again", function(slurm)
  local fixture = tasks.open(slurm)
  finally(function() fixture:close() end)
  local screen = fixture:terminal("shell start --repl --config resources.slots=2 --config slurm.slots_per_node=1")
  screen:await("Ctrl%-D leaves")
  screen:type('local node = os.getenv("SLURMD_NODENAME"); "<" .. node .. ">"\r')
  screen:await("<n1>.*<n2>")
  screen:hang_up()
  local ssh = fixture:output("shell", "show_ssh_command", "1")
  assert.equal("n1 " .. fixture:await(1, "RUNNING").slurm_id .. "\n",
    fixture:shell(ssh .. " 'echo $(hostname) $SLURM_JOB_ID'").stdout)
  screen = fixture:terminal("shell open 1")
  screen:await("<n2>")
  screen:type('"<" .. node:upper() .. ">"\r')
  screen:await("<N2>")
  screen:type("exit\r")
  assert.equal(0, fixture:await(1, "TERMINATED").exit_status)
  support.await(function() return fixture:shell("squeue --noheader").stdout == "" end)
end)
