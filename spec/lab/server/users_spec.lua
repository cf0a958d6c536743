-- Users, passwords and tokens, without a server.
local api = require("lab.api")
local disk = require("lab.disk")
local labs = require("spec.lab.support")
local logins = require("lab.users.logins")
local process = require("spec.support.process")
local secrets = require("lab.users.secrets")
local support = require("spec.lab.server.support")
local system = require("lab.system")
local terminal = require("spec.support.terminal")

local PASSWORD, ROOT = support.PASSWORD, { name = "root", admin = true }

describe("users", function()
  local fixture, lab, token
  before_each(function()
    fixture = labs.open()
    lab, fixture.user = fixture.lab, ROOT
    token = support.sign_up(lab, "ada")
  end)

  local function log_in(name, password, address)
    return api.call(lab, { name = "", address = address or "192.0.2.1" }, "POST", "/login",
      { name = name, password = password })
  end

  local function add_guesses(count, name, address)
    lab.database:transaction(function()
      for index = 1, count do
        lab.database:insert("guesses", { name_hash = secrets.digest(name or "user " .. index), time = system.now(),
          address = address or "198.51.100." .. index })
      end
    end)
  end

  it("do not exist at first", function() assert.same({}, labs.open():call("GET", "/users").users) end)

  it("are stored with Argon2id, and their tokens with SHA-256", function()
    fixture:call("POST", "/users", { name = "bob", password = PASSWORD })
    local hashes = lab.database:rows("SELECT password_hash FROM users")
    assert.matches("^%$argon2id%$v=19%$m=65536,t=2,p=1%$", hashes[2].password_hash)
    assert.not_equal(hashes[1].password_hash, hashes[2].password_hash)
    assert.matches("^" .. ("%x"):rep(64) .. "$", token)
    assert.equal(process.shell("sha256sum", { stdin = token }).stdout:sub(1, 64),
      lab.database:value("SELECT hash FROM tokens"))
    assert.is_nil(log_in("my secret in the wrong field", "x"))
    for _, secret in ipairs({ PASSWORD, token, "my secret" }) do
      assert.is_nil(disk.read(lab.database.path):find(secret, 1, true))
    end
    assert.same({ "active", "admin", "created", "name" },
      require("dl.errors").names_in(fixture:call("GET", "/users").users[2]))
  end)

  it("need a plain name and a real password", function()
    for _, name in ipairs({ "", "a b", "a/b", "-a", "..", "<b>", "é", "a\n", ("a"):rep(65) }) do
      assert.matches("a user's name",
        select(2, fixture:refusal("POST", "/users", { name = name, password = PASSWORD })))
    end
    for _, password in ipairs({ "", "seven77", "ééééééé", ("a"):rep(1025), "tab\tinside", "latin \233 one" }) do
      assert.equal(400, (fixture:refusal("POST", "/users", { name = "bob", password = password })))
    end
    assert.equal(400, (fixture:refusal("POST", "/users", { name = "bob" })))
    assert.same({ 409, "there is a user 'ada' already" },
      { fixture:refusal("POST", "/users", { name = "Ada", password = PASSWORD }) })
  end)

  it("are managed only by admins", function()
    support.sign_up(lab, "bob")
    local ada = logins.user_of(lab, token)
    for path, parameters in pairs({ ["/users"] = { name = "eve", password = PASSWORD }, ["/users/bob/activate"] = {},
      ["/users/bob/deactivate"] = {}, ["/users/bob/password"] = { password = PASSWORD } }) do
      assert.equal(403, (fixture:refusal("POST", path, parameters, ada)))
    end
    assert.equal(404, (fixture:refusal("POST", "/users/eve/activate")))
    local admin = logins.user_of(lab, support.sign_up(lab, "cy", true))
    assert.equal(409, (fixture:refusal("POST", "/users/cy/deactivate", {}, admin)))
  end)

  it("have tokens that last a week, and only so many", function()
    local login = assert(log_in("ada", PASSWORD))
    assert.near(system.now() + 7 * 86400, login.expires, 600)
    assert.equal("ada", logins.user_of(lab, login.token).name)
    lab.database:run("UPDATE tokens SET expires = ? WHERE hash = ?", system.now() - 1, secrets.digest(login.token))
    assert.is_nil(logins.user_of(lab, login.token))
    local row = lab.database:row("SELECT * FROM users")
    lab.database:transaction(function()
      for _ = 1, 100 do login = logins.start(lab, row) end
    end)
    assert.equal(100, lab.database:value("SELECT count(*) FROM tokens"))
    assert.is_nil(logins.user_of(lab, token))
    assert.truthy(logins.user_of(lab, login.token))
  end)

  it("lose their logins for good when deactivated", function()
    local row = lab.database:row("SELECT * FROM users")
    assert.is_false(fixture:call("POST", "/users/ada/deactivate").active)
    assert.same({ nil, 401, "the name or the password is wrong" }, { log_in("ada", PASSWORD) })
    assert.is_nil(logins.start(lab, row))
    assert.is_true(fixture:call("POST", "/users/ada/activate").active)
    assert.is_nil(logins.user_of(lab, token))
    assert.truthy(logins.start(lab, row))
  end)

  it("change their password with the current one, which ends their other logins", function()
    local row = lab.database:row("SELECT * FROM users")
    local other, path = logins.start(lab, row).token, "/users/ada/password"
    fixture.user = logins.user_of(lab, token)
    assert.equal(400, (fixture:refusal("POST", path, { password = "the next one" })))
    assert.equal(403, (fixture:refusal("POST", path, { password = "the next one", current_password = "wrong" })))
    fixture:call("POST", path, { password = "the next one", current_password = PASSWORD })
    assert.truthy(logins.user_of(lab, token))
    assert.is_nil(logins.user_of(lab, other))
    assert.is_nil(logins.start(lab, row)) -- a sign-in that was under way
    assert.truthy(log_in("ada", "the next one"))
  end)

  it("get five guesses from an address, and then must wait even with the right password", function()
    add_guesses(4, "ada", "192.0.2.1")
    assert.equal(401, select(2, log_in("ada", "wrong")))
    local _, status, message = log_in("ada", PASSWORD)
    assert.equal(429, status)
    assert.matches("try again in %d+ s", message)
    assert.truthy(log_in("ada", PASSWORD, "192.0.2.2"))
    assert.equal(429, select(2, log_in("ada", PASSWORD)))
    lab.database:run("UPDATE guesses SET time = time - 300")
    assert.truthy(log_in("ada", PASSWORD))
    assert.equal(0, lab.database:value("SELECT count(*) FROM guesses"))
  end)

  it("are guarded against many addresses, and against one that tries many names", function()
    add_guesses(100, "ada")
    assert.equal(429, select(2, log_in("ada", PASSWORD)))
    fixture:call("POST", "/users/ada/password", { password = "from the admin" })
    assert.truthy(log_in("ada", "from the admin"))
    add_guesses(100, nil, "192.0.2.1")
    assert.equal(429, select(2, log_in("nobody", "x")))
  end)

  it("type a new password twice and unseen", function()
    local function start()
      local screen = terminal.open([[sh -c '"$DLRUN" user create bob; echo "status $?"; stty -a']],
        { env = { DLR_LAB = lab.folder } })
      screen:await("New password for bob: ")
      return screen
    end
    for _, case in ipairs({ { "another one\r", "differ\nstatus 1" }, { "half\3", "interrupted\nstatus 1" },
      { "typed unseen\r", "Created the user bob\nstatus 0" } }) do
      local screen = start()
      screen:type("typed unseen\r")
      assert.equal("\nThe same again: ", screen:await("again: "))
      screen:type(case[1])
      assert.matches("^\n[%a :]*" .. case[2], screen:await("status %d"))
      assert.matches(" echo echoe", screen:await("echoe"))
    end
    assert.truthy(log_in("bob", "typed unseen"))
    assert.matches("give it with --password-stdin", fixture:dlrun("user", "create", "cy").stderr, 1, true)
    assert.matches("needs no login", fixture:dlrun("user", "login").stderr)
  end)
end)
