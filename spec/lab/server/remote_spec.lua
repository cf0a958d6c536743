-- The command line against a server with TLS.
local disk = require("lab.disk")
local files = require("spec.support.files")
local fill = require("spec.lab.fill")
local labs = require("spec.lab.support")
local process = require("spec.support.process")
local support = require("spec.lab.server.support")

local PASSWORD = support.PASSWORD

support.describe("a server with TLS", function()
  local fixture, server, certificate, token, home
  setup(function()
    local key
    certificate, key = support.certificate("IP:127.0.0.1,DNS:lab.example.org")
    fixture = labs.open()
    fill(fixture.lab, fixture.user, 2, 6, true)
    require("lab.store.curves").append(fixture.lab.database, 1, "diverged", "", { 1, 1, 0 / 0, 2, 2, 0.1 })
    token = support.sign_up(fixture.lab, "ada", true)
    server = support.start(fixture.folder, { "--tls-cert", certificate, "--tls-key", key })
    server.ca_file = certificate
  end)
  before_each(function() home = files.temporary_folder() end)

  --- The proxy is the server's own port, where a request that went through it would fail.
  local function dlrun(line, input)
    return process.shell('"$DLRUN" ' .. line, { cwd = home, stdin = input, env = { HOME = home, DLR_LAB = "",
      DLR_SERVER = server.url, https_proxy = "http://127.0.0.1:" .. server.port, no_proxy = "", NO_PROXY = "" } })
  end

  local function succeeds(line, input)
    local result = dlrun(line, input)
    assert.same({ "", 0 }, { result.stderr, result.status })
    return result.stdout
  end

  local function fails(line, message, input)
    local result = dlrun(line, input)
    assert.matches(message, result.stderr, 1, true)
    assert.not_equal(0, result.status)
  end

  local function log_in(name, password)
    return succeeds(("user login %s --password-stdin --ca-file %s"):format(name, certificate), password .. "\r\n")
  end

  local function login_file() return ("%s/.dlrun/logins/https_127.0.0.1_%d.json"):format(home, server.port) end

  it("goes by its certificate's names, marks its cookie Secure, and speaks nothing older or plainer", function()
    assert.matches("^https://127.0.0.1:%d+$", server.url)
    for header, status in pairs({ ["Host: lab.example.org"] = 200, ["Host: other.example.org"] = 421,
      ["Origin: " .. server.url] = 200, ["Origin: " .. server.url:gsub("https", "http")] = 403 }) do
      assert.equal(status, server:curl("/api/v1/whoami", { token = token, headers = { header } }).status)
    end
    assert.matches("; Secure$", server:curl("/api/v1/login", { headers = { "X-Requested-With: dlrun" },
      json = { name = "ada", password = PASSWORD, cookie = true } }).headers["set-cookie"])
    local old = server:curl("/", { words = { "--tlsv1.0", "--tls-max", "1.1", "--ciphers", "DEFAULT:@SECLEVEL=0" } })
    assert.same({ 35 }, { old.exit, old.status })
    assert.equal(303, server:curl("/", { words = { "--tls-max", "1.2" } }).status)
    local silent, plain = server:connect(), server:connect()
    silent.send("\22\3\1") -- the start of a handshake
    plain.send("GET /login HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert.not_matches("HTTP", plain.await())
    assert.equal(303, server:curl("/").status)
    silent.close()
    plain.close()
  end)

  it("is not trusted without its certificate, or under another name", function()
    local line = "user login ada --password-stdin "
    fails(line, "name it or its issuer's with --ca-file", PASSWORD)
    fails(line .. "--ca-file " .. support.certificate("IP:127.0.0.1"), "certificate", PASSWORD)
    fails(line .. ("--ca-file %s --server https://localhost:%d"):format(certificate, server.port),
      "localhost", PASSWORD)
    fails(line .. "--ca-file absent.pem", "no file of certificates absent.pem", PASSWORD)
    assert.same({}, files.list(home))
  end)

  it("is not named by a wrong address, or by one without TLS for another machine", function()
    local open = require("lab.remote").open -- which connects to nothing
    for address, message in pairs({ ["http://lab.invalid"] = "in the clear", ["file:///a"] = "address is like",
      ["https://a@localhost"] = "address is like", ["https://localhost/a"] = "address is like",
      [""] = "address is like",
      ["localhost:99999"] = "address is like" }) do
      assert.matches(message, tostring(select(2, pcall(open, address))))
    end
    assert.same({ "https://lab.invalid:80", "http://[::1]:8" }, { open("LAB.invalid:80/").url, open("[::1]:8").url })
    fails("experiment list --lab a --server " .. server.url, "not both")
  end)

  it("signs a user in and out, and the token's file is private", function()
    fails("experiment list", "not signed in; run `dlrun user login NAME --server " .. server.url)
    fails("user login ada --password-stdin --ca-file " .. certificate, "the password is wrong", "wrong")
    assert.matches("^Signed in to " .. server.url .. " as ada, until %d", log_in("ada", PASSWORD))
    assert.equal("700\n600\n", process.shell("stat -c %a .dlrun/logins .dlrun/logins/*", { cwd = home }).stdout)
    assert.equal("ada (admin)\n", succeeds("user whoami"))
    local kept = files.read(login_file())
    process.run({ "chmod", "644", login_file() })
    fails("user whoami", "open to other users")
    process.run({ "chmod", "600", login_file() })
    assert.equal("Signed out of " .. server.url .. "\n", succeeds("user logout"))
    fails("user whoami", "not signed in")
    for text, message in pairs({ [kept] = "your login has ended", [kept:sub(1, 40)] = "is damaged",
      [kept:gsub('"token":"', "%0\\r\\n")] = "is damaged", [kept:gsub('version":1', 'version":2')] = "version 2" }) do
      files.write(login_file(), text)
      fails("user whoami", message)
    end
    assert.same({ "logins" }, files.list(home .. "/.dlrun"))
  end)

  it("lets an admin manage users, and users their passwords", function()
    log_in("ada", PASSWORD)
    assert.equal("Created the user b.o@b\n", succeeds("user create b.o@b --password-stdin", "pâss wörd\n"))
    assert.equal("b.o@b is deactivated\n", succeeds("user deactivate b.o@b"))
    assert.matches("\nb.o@b,false,false,", succeeds("user list --csv"):lower())
    assert.equal("b.o@b is active\n", succeeds("user activate b.o@b"))
    log_in("b.o@b", "pâss wörd")
    fails("user create eve", "only an admin")
    fails("experiment archive 1", "only ada or an admin")
    fails("user change-password --password-stdin", "no line for: New password", "pâss wörd\n")
    assert.matches("^Changed", succeeds("user change-password --password-stdin", "pâss wörd\nthe next one\n"))
    assert.truthy(server:log_in("b.o@b", "the next one"))
  end)

  it("makes the commands print and fetch what they do on the folder", function()
    log_in("ada", PASSWORD)
    for _, line in ipairs({ "experiment list --all --json", "experiment describe 1", "experiment describe 1 --json",
      "trial describe 1 --metrics --csv", "trial describe 2 --json", "trial logs 1 --tail 3", "experiment logs 1",
      "experiment config 1 --json", "slot list", "job list --json", "trial describe 99" }) do
      assert.same(dlrun(line .. " --lab " .. fixture.folder), dlrun(line))
    end
    local name, bytes = "a b%20?#é.bin", ("\0\1\255 weights"):rep(3e5)
    files.write(fixture:call("GET", "/checkpoints/1").folder .. "/" .. name, bytes)
    local folder = home .. "/" .. succeeds("trial download 1"):gsub("\n", "")
    assert.same({ name, "checkpoint.safetensors" }, files.list(folder))
    assert.is_true(bytes == files.read(folder .. "/" .. name))

    local client = require("lab.remote").open(server.url, certificate)
    client.token = token
    local ok, refusal = pcall(client.download, client, "/checkpoints/1/files/absent", folder .. "/" .. name)
    assert.same({ false, 404, "there is no file 'absent'" }, { ok, refusal.status, refusal.message })
    assert.same({ 2, #bytes }, { #files.list(folder), disk.status(folder .. "/" .. name).size })
  end)

  it("runs a task that only its owner or an admin may kill", function()
    log_in("ada", PASSWORD)
    assert.matches("far away\n", dlrun("task run -- echo far away").stdout)
    local other = support.sign_up(fixture.lab, "cy")
    local task = server:curl("/api/v1/tasks", { token = other,
      json = { kind = "command", command = { "sleep", "600" } } })
    local path = ("/api/v1/tasks/%d/kill"):format(task.json.id)
    assert.equal(403, server:curl(path, { method = "POST", token = support.sign_up(fixture.lab, "di") }).status)
    succeeds("task kill " .. task.json.id)
    labs.await(function() return not fixture.lab:has_work() end)
  end)

  it("runs an experiment that was sent to it, without the sender's variables", function()
    log_in("ada", PASSWORD)
    disk.write(home .. "/code/trial.lua", files.read("spec/lab/trial.lua"))
    files.write(home .. "/config.yaml", labs.config())
    assert.matches("Experiment 2 is COMPLETED", succeeds("experiment create config.yaml code --follow"))
    assert.same({ owner = "ada" },
      fixture.lab.database:row("SELECT owner, base_environment FROM experiments WHERE id = 2"))
    labs.await(function() return not fixture.lab:has_manager() end)
    assert.equal(0, server:stop())
    fails("experiment list", "the request to " .. server.url .. " failed")
    fails("user logout", "removed here")
    assert.not_matches("token", files.read(login_file()))
  end)
end)
