-- How `dlrun server` starts and stops, and that no client holds up another.
local disk = require("lab.disk")
local files = require("spec.support.files")
local fill = require("spec.lab.fill")
local labs = require("spec.lab.support")
local process = require("spec.support.process")
local support = require("spec.lab.server.support")
local system = require("lab.system")

local SIGINT, SIGSTOP = 2, 19

support.describe("a running server", function()
  local fixture, server, token, large
  before_each(function()
    fixture = labs.open()
    fill(fixture.lab, fixture.user, 1, 2, true)
    token, large = support.sign_up(fixture.lab, "ada"), fixture:out({ id = 1, experiment_id = 1 }, "large")
    assert.equal(0, process.run({ "truncate", "--size", "5G", large }).status)
    server = support.start(fixture.folder)
  end)
  after_each(function() server:stop() end)

  local function request(line, more)
    return ("%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n%s\r\n"):format(line, token, more or "")
  end

  local function sent(text)
    local connection = server:connect()
    connection.send(text)
    return connection
  end

  local function start_download()
    local connection = sent(request("GET /api/v1/trials/1/files/large"))
    assert.matches("Content%-Length: 5368709120\r\n", connection.await("\r\n\r\n"):sub(1, 2000))
    return connection
  end

  local function answers() assert.equal("ada", server:curl("/api/v1/whoami", { token = token }).json.user.name) end

  --- A change that a worker cannot finish while the spec holds the database. The next answer shows that it has begun.
  local function blocked_change()
    local connection = sent(request("POST /api/v1/logout"))
    answers()
    return connection
  end

  it("answers beside stalled clients, even more than it has room for, and keeps those that it serves", function()
    local download, stalled = start_download(), {}
    local upload = sent(request("PATCH /api/v1/experiments/1",
      "Content-Type: application/json\r\nContent-Length: 100002\r\nExpect: 100-continue\r\n"))
    assert.matches("100 Continue", upload.await("\r\n\r\n"))
    upload.send("{" .. (" "):rep(1e5))
    for index = 1, 500 do
      stalled[index] = sent(({ "", "GET /lo", request("POST /api/v1/login", "Content-Length: 9\r\n") })[index % 3 + 1])
    end
    answers()
    assert.equal("", stalled[1].await())
    upload.send("}")
    assert.matches("^HTTP/1.1 200", upload.await("}\n"))
    for _ = 1, 100 do assert.not_equal("", download.await(".")) end
    for _, connection in ipairs({ download, upload, unpack(stalled) }) do connection.close() end
    answers()
    labs.await(function() return #disk.list(("/proc/%d/fd"):format(server.pid)) < 16 end)
  end)

  it("answers requests that come in a row on one connection", function()
    local connection = sent(request("GET /api/v1/trials/1/files/summary.json") .. request("GET /api/v1/trials/9")
      .. request("GET /api/v1/whoami"))
    assert.matches("^HTTP/1.1 200.*{}\nHTTP/1.1 404.*HTTP/1.1 200", connection.await('"ada"'))
    connection.close()
  end)

  it("goes on when a worker waits or dies, or a client or a file goes away", function()
    fixture.lab.database:transaction(function()
      local connection = blocked_change()
      for _, pid in ipairs(server:workers()) do system.signal(pid, system.SIGKILL) end
      assert.matches("^HTTP/1.1 500.*has died", connection.await("}\n"))
      connection.close()
      labs.await(function() return not server:workers()[1] end)
      sent(request("POST /api/v1/experiments/1/kill")).close()
      answers()
    end)
    local download = start_download()
    files.write(large, "")
    assert.is_true(#download.await() < 2 ^ 28)
    download.close()
    answers()
  end)

  it("finishes what it has begun when it is told to stop", function()
    local connection
    server:stop()
    server = support.start(fixture.folder, {}, 100)
    fixture.lab.database:transaction(function()
      connection = blocked_change()
      system.signal(server.pid, SIGINT)
      labs.await(function() return server:curl("/login").status == 503 end)
    end)
    assert.matches("^HTTP/1.1 200", connection.await())
    connection.close()
    assert.equal(0, server:stop())
  end)

  it("stops in spite of a stalled download and a stuck worker, and leaves no process", function()
    local download, connection, workers = start_download(), nil, nil
    fixture.lab.database:transaction(function()
      connection, workers = blocked_change(), server:workers()
      for _, pid in ipairs(workers) do system.signal(pid, SIGSTOP) end
      assert.equal(0, server:stop())
    end)
    assert.matches("^HTTP/1.1 503.*stopping", connection.await())
    for _, pid in ipairs(workers) do assert.is_nil(disk.kind("/proc/" .. pid)) end
    connection.close()
    download.close()
    server = support.start(fixture.folder, { "--port", tostring(server.port) })
    answers()
  end)

  it("takes up the work that waits when it starts, and its death does not end that", function()
    server:stop()
    local path = fixture:create()
    server = support.start(fixture.folder)
    labs.await(function() return fixture:call("GET", path).trials > 0 end)
    server:stop(system.SIGKILL)
    labs.await(function() return fixture:call("GET", path).state == "COMPLETED" and not fixture.lab:has_manager() end)
  end)

  it("works on a login node, where the jobs' device is absent", function()
    server:stop()
    labs.with_variable("DLR_DEVICE", "cuda:99", function() server = support.start(fixture.folder) end)
    answers()
  end)

  it("does not start with a wrong flag, a busy port, or an open address without TLS", function()
    local certificate, key = support.certificate("DNS:localhost")
    local _, other_key = support.certificate("DNS:localhost")
    for message, words in pairs({
      ["Address already in use"] = { "--port", server.port },
      ["at most 65535"] = { "--port", 65536 },
      ["in the clear"] = { "--host", "0.0.0.0" },
      ["other machines"] = { "--host", "::" },
      ["go together"] = { "--tls-key", key },
      ["cannot read absent.pem: No such file"] = { "--tls-cert", "absent.pem", "--tls-key", key },
      ["not in the PEM format"] = { "--tls-cert", "README.md", "--tls-key", key },
      ["holds no certificate"] = { "--tls-cert", key, "--tls-key", certificate },
      ["is not the key of"] = { "--tls-cert", certificate, "--tls-key", other_key },
      ["takes a host's name"] = { "--allow-host", "https://a" },
      ["no folder absent"] = { "absent" },
    }) do
      local result = fixture:dlrun("server", "--port", 0, unpack(words))
      assert.matches(message, result.stderr, 1, true)
      assert.same({ "", message:find("in use") and 1 or 2 }, { result.stdout, result.status })
    end
  end)
end)
