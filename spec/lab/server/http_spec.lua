-- What `dlrun server` answers, with curl as the client.
local api = require("lab.api")
local base64 = require("lab.base64")
local disk = require("lab.disk")
local files = require("spec.support.files")
local fill = require("spec.lab.fill")
local json = require("dl.train.json")
local labs = require("spec.lab.support")
local process = require("spec.support.process")
local support = require("spec.lab.server.support")
local url = require("lab.url")

local OWN_PAGE = "X-Requested-With: dlrun"

support.describe("dlrun server", function()
  local fixture, server, ada, bob, admin, out
  setup(function()
    fixture = labs.open()
    fill(fixture.lab, fixture.user, 3, 20, true)
    ada, bob = support.sign_up(fixture.lab, "ada"), support.sign_up(fixture.lab, "bob")
    admin = support.sign_up(fixture.lab, "cy", true)
    out = fixture:out({ id = 1, experiment_id = 1 }, "")
    server = support.start(fixture.folder, { "--allow-host", "lab.example.org" })
  end)

  local function call(path, options)
    options = options or {}
    options.token = options.token or ada
    return server:curl("/api/v1" .. path, options)
  end

  local function cookie_of(token) return ("Cookie: other=1; dlrun_%s=%s"):format(fixture.lab.name, token) end

  local function refused(status, pattern, reply)
    assert.same({ status, status }, { reply.status, reply.json.error.status })
    assert.matches(pattern, reply.json.error.message)
  end

  it("asks for a login on every route but that for signing in", function()
    local open = {}
    for _, route in ipairs(api.routes()) do
      local reply = server:curl("/api/v1" .. route[2]:gsub("[:$*][%w_]+", "1"), { method = route[1] })
      if reply.status ~= 401 then open[#open + 1] = route[2] end
    end
    assert.same({ "/login" }, open)
    for _, token in ipairs({ "", "abc", ada:sub(2), ada .. "0", "' OR 1 --" }) do
      refused(401, "sign in", call("/whoami", { token = token }))
    end
    refused(401, "sign in", server:curl("/api/v1/nothing"))
    refused(401, "sign in", server:curl("/api/v1/%77hoami"))
  end)

  it("gives what the API gives", function()
    for _, path in ipairs({ "/experiments", "/experiments/1/trials", "/trials/1", "/trials/1/log?tail=2", "/jobs",
      "/comparison?trials=1,2&points=4&metric=train%5Floss", "/checkpoints/1" }) do
      local reply, bare, query = call(path), path:match("^([^?]*)%??(.*)")
      assert.equal(json.encode(fixture:call("GET", bare, url.read_query(query))) .. "\n", reply.body)
      assert.same({ "application/json", "no-store" }, { reply.headers["content-type"], reply.headers["cache-control"] })
    end
    local head = call("/trials/1", { words = { "--head", "--output", "/dev/null" } })
    assert.same({ 200, tostring(#call("/trials/1").body) }, { head.status, head.headers["content-length"] })
  end)

  it("lets only the owner or an admin change something, and keeps text as it is", function()
    local name = "<script>'); DROP TABLE users; -- \"é\" %00 \\"
    refused(403, "only ada or an admin", call("/experiments/1",
      { method = "PATCH", json = { name = "x" }, token = bob }))
    refused(403, "only ada", call("/experiments/1", { method = "DELETE", token = bob }))
    assert.equal("n", call("/experiments/1", { method = "PATCH", json = { name = "n" }, token = admin }).json.name)
    assert.equal(name, call("/experiments/1", { method = "PATCH", json = { name = name } }).json.name)
  end)

  it("names what is wrong with a request", function()
    local function patch(body, is_untyped)
      return call("/experiments/1", { method = "PATCH", body = body, is_untyped = is_untyped })
    end
    for _, body in ipairs({ "{", "[]", "null", "{} x", "{1: 2}", '{"a":' .. ("["):rep(1e5), "\0\255" }) do
      refused(400, "one JSON object", patch(body))
    end
    refused(400, "unknown parameter 'nmae'", patch('\239\187\191{"nmae": "x"}\r\n'))
    refused(400, "at line 2, column 10", patch('{\n "name": x}'))
    refused(415, "application/json", patch("{}", true))
    refused(400, "given twice", call("/experiments?owner=a&owner=b"))
    refused(400, "without NUL", call("/experiments?owner=a%00b"))
    refused(400, "in the body", call("/experiments/1/kill?a=1", { method = "POST" }))
    refused(400, "no body", call("/experiments", { method = "GET", body = "{}" }))
    refused(404, "no trial 99", call("/trials/99"))
    refused(404, "no GET /api/v2/lab", server:curl("/api/v2/lab", { token = ada }))
    refused(405, "no PUT", call("/experiments", { method = "PUT" }))
    refused(411, "Content%-Length", call("/experiments", { body = "{}", headers = { "Transfer-Encoding: chunked" } }))
    refused(414, "at most", call("/experiments?owner=" .. ("a"):rep(17000)))
  end)

  it("refuses an oversized body before it comes, and takes a large one of code", function()
    local function announce(path, bytes, token)
      return server:curl("/api/v1" .. path, { body = "", token = token, headers = { "Content-Length: " .. bytes } })
    end
    refused(413, "at most 16384", announce("/login", 16385))
    refused(401, "sign in", announce("/experiments", 1e6))
    refused(413, "at most 4194304", announce("/users", 2 ^ 22 + 1, admin))
    refused(413, "at most 104857600", announce("/experiments", "999999999999", ada))
    local code, bytes = labs.code(), ("0123456789abcde\0"):rep(2 ^ 18)
    code[2] = { path = "data.bin", content = base64.encode(bytes) }
    local id = call("/experiments", { json = { config = labs.config(), files = code, paused = true } }).json.id
    assert.is_true(bytes == files.read(fixture.lab:path("experiments/%d/code/data.bin", id)))
  end)

  it("refuses other origins and other names", function()
    for _, header in ipairs({ "Origin: http://example.org", "Origin: null", "Origin: http://127.0.0.1:1",
      "Origin: " .. server.url .. ".example.org", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site" }) do
      refused(403, "another origin", call("/whoami", { headers = { header } }))
    end
    local preflight = server:curl("/api/v1/logout", { method = "OPTIONS", headers = { "Origin: http://example.org" } })
    assert.same({ 403 }, { preflight.status, preflight.headers["access-control-allow-origin"] })
    assert.equal(200, call("/whoami", { headers = { "Origin: " .. server.url, "Sec-Fetch-Site: same-origin" } }).status)
    assert.equal(303, server:curl("/trials/1", { headers = { "Sec-Fetch-Site: cross-site" } }).status) -- a link
    for host, status in pairs({ ["example.org"] = 421, ["127.0.0.1.example.org"] = 421, ["192.0.2.1:80"] = 421,
      ["a@localhost"] = 400, ["localhost:9000"] = 200, ["[::1]:9000"] = 200, ["LAB.example.org"] = 200 }) do
      assert.same({ host, status }, { host, call("/whoami", { headers = { "Host: " .. host } }).status })
    end
    assert.equal(400, call("/whoami", { headers = { "Host:" } }).status)
  end)

  it("gives pages a cookie that scripts cannot read, and that alone changes nothing", function()
    local jar, login = files.temporary_folder() .. "/jar", { name = "bob", password = support.PASSWORD, cookie = true }
    local function from_page(path, options)
      options.words = { "--cookie", jar, "--cookie-jar", jar }
      return server:curl("/api/v1" .. path, options)
    end
    refused(403, "X%-Requested%-With", from_page("/login", { json = login }))
    local reply = from_page("/login", { json = login, headers = { OWN_PAGE } })
    assert.same({ user = { name = "bob", admin = false }, expires = reply.json.expires }, reply.json)
    local token = reply.headers["set-cookie"]
      :match("^dlrun_%x+=(%x+); Path=/; Max%-Age=604800; HttpOnly; SameSite=Lax$")
    assert.equal("bob", from_page("/whoami", {}).json.user.name)
    refused(403, "X%-Requested%-With", from_page("/logout", { method = "POST" }))
    refused(403, "X%-Requested%-With", from_page("/logout",
      { method = "POST", headers = { "Authorization: Basic a" } }))
    assert.equal("{}\n", from_page("/logout", { method = "POST", headers = { OWN_PAGE } }).body)
    assert.not_matches(token, files.read(jar))
    refused(401, "ended", server:curl("/api/v1/whoami", { headers = { cookie_of(token) } }))
  end)

  it("throttles guesses that come all at once", function()
    local words = { "--parallel", "--parallel-immediate" }
    for index = 3, 9 do words[index] = server.url .. "/api/v1/login" end
    local replies = server:curl("/api/v1/login", { json = { name = "cy", password = "wrong" }, words = words }).body
    assert.same({ 5, 3 }, { select(2, replies:gsub('"status":401', "")), select(2, replies:gsub('"status":429', "")) })
    local reply = server:curl("/api/v1/login", { json = { name = "cy", password = support.PASSWORD } })
    refused(429, "try again in " .. reply.headers["retry-after"] .. " s", reply)
    assert.equal(200, call("/whoami", { token = admin }).status)
  end)

  it("sends users' files so that none runs as its own page", function()
    for name, expected in pairs({ ["a.png"] = { "image/png", "inline" }, ["a.svg"] = { "image/svg+xml", "attachment" },
      ["a.html"] = { "application/octet-stream", "attachment" },
      ['é "%41?#\r\nSet-Cookie: a=1\255.js'] = { "application/octet-stream", "attachment" } }) do
      files.write(out .. name, "<script>alert(1)</script>")
      local reply = call("/trials/1/files/" .. url.escape(name))
      assert.equal("<script>alert(1)</script>", reply.body)
      assert.same(expected, { reply.headers["content-type"],
        reply.headers["content-disposition"]:match('^(%a+); filename="[%w._-]+"; filename%*=UTF%-8\'\'[%w%%._-]+$') })
      assert.matches("^sandbox; default%-src 'none'", reply.headers["content-security-policy"])
      assert.same({ "nosniff" }, { reply.headers["x-content-type-options"], reply.headers["set-cookie"] })
    end
    files.write(out .. "empty", "")
    assert.same({ 200, "" }, { call("/trials/1/files/empty").status, call("/trials/1/files/empty").body })
  end)

  it("reads nothing outside a trial's folder or the pages", function()
    assert.equal(0, process.shell("ln -s ../../../../../lab.sqlite link; mkfifo pipe", { cwd = out }).status)
    for _, name in ipairs({ "link", "pipe", "../log", "%2e%2e/log", "..%2Flog", "." }) do
      assert.same({ name, 404 }, { name, call("/trials/1/files/" .. name).status })
    end
    for _, name in ipairs({ "../init.lua", "%2e%2e/../chart.min.js", "login.js/../../init.lua", "" }) do
      assert.same({ name, 404 }, { name, server:curl("/static/" .. name, { token = ada }).status })
    end
    for _, path in ipairs({ "/api/v1/trials/1/files/summary.json%00.png", "/static/chart.min.js%00.js" }) do
      assert.matches("^40[04]$", tostring(server:curl(path, { token = ada }).status)) -- newer libmicrohttpds give 400
    end
    local open_file = require("lab.server.descriptors").open_file -- as if they had been swapped in after the check
    assert.same({}, { open_file(out .. "link"), (open_file(out .. "pipe")) })
  end)

  it("sends a visitor to sign in, and then serves the pages under a strict policy", function()
    assert.equal("/login?next=%2Ftrials%2F1%3Fa%3Db", server:curl("/trials/1?a=b").headers.location)
    assert.equal("/login?next=%2Fexample.org", server:curl("//\\example.org").headers.location)
    for _, name in ipairs({ "chart.min.js", "index.html", "login.js/../index.html" }) do
      refused(401, "sign in", server:curl("/static/" .. name))
    end
    refused(405, "only be read", server:curl("/", { method = "POST" }))
    for path, name in pairs({ ["/login"] = "login.html", ["/trials/1"] = "index.html" }) do
      local reply = server:curl(path, { headers = { name == "index.html" and cookie_of(ada) or nil } })
      assert.equal(disk.read("lab/pages/" .. name), (reply.body:gsub("/static/%x+/", "/static/")))
      assert.matches("^default%-src 'none'; script%-src 'self';.*frame%-ancestors 'none'",
        reply.headers["content-security-policy"])
      assert.not_matches("unsafe", reply.headers["content-security-policy"])
    end
    local chart = server:curl("/static/chart.min.js", { token = ada })
    assert.matches("Chart.js v3", chart.body:sub(1, 100))
    local again = server:curl("/static/chart.min.js",
      { token = ada, headers = { "If-None-Match: " .. chart.headers.etag } })
    assert.same({ 304, "" }, { again.status, again.body })
    local lasting = server:curl("/", { token = ada }).body:match("/static/%x+/app%.js")
    assert.matches("immutable", server:curl(lasting, { token = ada }).headers["cache-control"])
    assert.matches("no%-cache", server:curl("/static/ffffffff/app.js", { token = ada }).headers["cache-control"])
    refused(401, "sign in", server:curl(lasting))
  end)

  it("answers damaged requests without a failure of its own", function()
    local random = math.random
    math.randomseed(9)
    local sound = ("PATCH /api/v1/experiments/1 HTTP/1.1\r\nHost: localhost:1\r\nOrigin: http://localhost:1\r\n"
      .. "%s\r\n%s\r\n"
      .. 'Content-Type: application/json\r\nContent-Length: 31\r\n\r\n{"labels":["a"],"notes":"text"}'):format(
      cookie_of(ada), OWN_PAGE)
    local statuses = {}
    for _ = 1, 150 do
      local text, connection = sound, server:connect()
      for _ = 1, random(2) do
        local at, signs = random(#text), '\0\255\r\n %:/?[{"\\,9-'
        local sign = random(#signs)
        text = text:sub(1, at - 1) .. signs:sub(sign, sign) .. text:sub(at + random(0, 1))
      end
      connection.send(text .. ("\r\n"):rep(500)) -- so that no request waits for its end
      statuses[connection.await("\r\n"):match("^HTTP/1.%d (%d+)") or "closed"] = true
      connection.close()
    end
    assert.is_true(statuses["200"] and statuses["400"] and statuses["401"])
    assert.is_nil(statuses["500"])
    assert.equal(0, server:stop())
    assert.equal("Listening on " .. server.url .. "\n", files.read(server.log))
  end)
end)

describe("lab.url", function()
  it("reads back any query that it writes", function()
    math.randomseed(4)
    local function text()
      local bytes = {}
      for index = 1, math.random(12) do bytes[index] = math.random(0, 255) end
      return string.char(unpack(bytes))
    end
    for _ = 1, 200 do
      local values = { [text()] = text(), [text()] = text() }
      assert.same(values, url.read_query(url.query(values):sub(2)))
    end
    assert.equal("?a=1,9007199254740991&b=false", url.query({ a = { 1, 2 ^ 53 - 1 }, b = false }))
  end)

  it("takes for the loopback only what cannot be a name elsewhere", function()
    for _, host in ipairs({ "localhost", "127.0.0.1", "127.8.9.255", "::1" }) do
      assert.is_true(url.is_loopback(host))
    end
    for _, host in ipairs({ "0.0.0.0", "::", "127.0.0.256", "127.0.0.09", "127.0.0.1.example.org",
      "localhost.example" }) do
      assert.is_false(url.is_loopback(host))
    end
  end)
end)
