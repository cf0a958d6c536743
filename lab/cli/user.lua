-- `dlrun user`.
local output = require("lab.cli.output")
local passwords = require("lab.cli.passwords")
local refuse = require("lab.refuse")
local system = require("lab.system")

local FROM_INPUT = { "--password-stdin", "Read each password as a line of standard input." }
local COLUMNS = { { "name" }, { "admin" }, { "active" }, { "created", output.time } }

---@param client lab.Client
---@return lab.Remote
local function remote(client)
  if client.lab then refuse(400, "a lab's folder needs no login; name a server with --server URL or $DLR_SERVER") end
  return client --[[@as lab.Remote]]
end

---@param name string
---@param action string
---@return string
local function route(name, action)
  if not name:find("^[^/]+$") then refuse(404, "there is no user '%s'", name) end
  return ("/users/%s/%s"):format(name, action)
end

---@param client lab.Client
---@param options table
local function create(client, options)
  if not client:call("GET", "/whoami").user.admin then refuse(403, "only an admin may create a user") end
  local user = client:call("POST", "/users", { name = options.name, admin = options.admin,
    password = passwords.read_new(options, output.cell(options.name)) })
  print(("Created %s %s"):format(user.admin and "the admin" or "the user", output.cell(user.name)))
end

---@param client lab.Client
---@param options table
local function log_in(client, options)
  local server, name = remote(client), options.name or system.account()
  local prompt = ("Password for %s at %s"):format(output.cell(name), server.url)
  local login = server:log_in(name, passwords.read(options, prompt))
  print(("Signed in to %s as %s, until %s"):format(server.url, output.cell(name), output.time(login.expires)))
  if options.server and options.server ~= os.getenv("DLR_SERVER") then
    print("To use it without --server: export DLR_SERVER=" .. server.url)
  end
end

---@param client lab.Client
---@param options table
local function change_password(client, options)
  local own_name = client:call("GET", "/whoami").user.name
  local name = options.name or own_name
  local current = not client.lab and name == own_name and passwords.read(options, "Current password") or nil
  client:call("POST", route(name, "password"), { current_password = current,
    password = passwords.read_new(options, output.cell(name)) })
  print("Changed the password of " .. output.cell(name))
end

---@param verb string
---@param help string
---@return lab.Verb
local function activation(verb, help)
  return { verb, help, arguments = { "NAME" }, run = function(client, options)
    local user = client:call("POST", route(options.name, verb))
    print(("%s is %s"):format(output.cell(user.name), user.active and "active" or "deactivated"))
  end }
end

return require("lab.cli.verbs").subcommand("user", "Manages who may use `dlrun server`. See docs/lab-server.md.", {
  { "create", "Make a user, and ask for the password.", arguments = { "NAME" }, run = create,
    flags = { { "--admin", "One who manages users, and may change everyone's work." }, FROM_INPUT } },
  { "list ls", "List the users.", lists = true,
    run = function(client, options) output.list(options, COLUMNS, client:call("GET", "/users").users) end },
  { "login", "Sign in to a server for 7 days, by default under your Unix account's name.", arguments = { "NAME?" },
    flags = { FROM_INPUT }, run = log_in },
  { "logout", "End that login.", run = function(client)
    remote(client):log_out()
    print("Signed out of " .. remote(client).url)
  end },
  { "whoami", "Show who you are to the lab.", flags = { { "--json", "Print JSON." } }, run = function(client, options)
    local user = client:call("GET", "/whoami").user
    if options.json then return output.json(user) end
    print(output.cell(user.name) .. (user.admin and " (admin)" or ""))
  end },
  { "change-password", "Change your password, or as an admin another's. Other logins end.", arguments = { "NAME?" },
    flags = { FROM_INPUT }, run = change_password },
  activation("activate", "Let a user sign in again."),
  activation("deactivate", "End a user's logins, and allow no more. Work that runs goes on."),
})
