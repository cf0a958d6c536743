-- The routes of users and their logins.
local json = require("dl.train.json")
local logins = require("lab.users.logins")
local refuse = require("lab.refuse")
local secrets = require("lab.users.secrets")
local system = require("lab.system")

local LONGEST_NAME, SHORTEST_PASSWORD, LONGEST_PASSWORD = 64, 8, 1024

---@param row table
---@return table
local function describe(row)
  return { name = row.name, admin = row.admin == 1, active = row.active == 1, created = row.created }
end

---@param lab lab.Lab
---@param name string
---@return table row
local function find(lab, name)
  return lab.database:row("SELECT * FROM users WHERE name = ?", name)
    or refuse(404, "there is no user '%s'", name:sub(1, LONGEST_NAME))
end

---@param user lab.User
---@param action string
local function check_admin(user, action)
  if not user.admin then refuse(403, "only an admin may %s", action) end
end

--- Refuses a password that would be weak, or that a page could not send.
---@param password string
local function check_new_password(password)
  if #password > LONGEST_PASSWORD or select(2, password:gsub("[^\128-\191]", "")) < SHORTEST_PASSWORD then
    refuse(400, "a password needs at least %d characters, and may have %d bytes", SHORTEST_PASSWORD, LONGEST_PASSWORD)
  end
  if password:find("%c") or not json.is_utf8(password) then
    refuse(400, "a password must be text in UTF-8, without control characters")
  end
end

---@param lab lab.Lab
---@param user lab.User
---@param parameters table
---@return table
local function create(lab, user, parameters)
  local name = parameters.name
  check_admin(user, "create a user")
  if #name > LONGEST_NAME or not name:find("^[%w_][%w_.@-]*$") then
    refuse(400, "a user's name is up to %d letters, digits and _ . @ -, and starts with none of the last three",
      LONGEST_NAME)
  end
  check_new_password(parameters.password)
  local hash = secrets.hash_password(parameters.password)
  return lab.database:transaction(function()
    local taken = lab.database:value("SELECT name FROM users WHERE name = ? COLLATE NOCASE", name)
    if taken then refuse(409, "there is a user '%s' already", taken) end
    lab.database:insert("users", { name = name, password_hash = hash, admin = parameters.admin, active = true,
      created = system.now() })
    return describe(find(lab, name))
  end)
end

---@param lab lab.Lab
---@param user lab.User
---@param parameters table
---@return table
local function change_password(lab, user, parameters)
  local is_own = parameters.name == user.name
  if not is_own then check_admin(user, "change another user's password") end
  local row = find(lab, parameters.name)
  check_new_password(parameters.password)
  if is_own and user.token_id then -- a login that was left open must not be enough
    local current = parameters.current_password or refuse(400, "give your current password too, as current_password")
    if not logins.check_password(lab, row.name, current, user.address or "") then
      refuse(403, "the current password is wrong")
    end
  end
  local hash = secrets.hash_password(parameters.password)
  return lab.database:transaction(function()
    lab.database:update("users", row, { password_hash = hash })
    logins.reset(lab, row, user.token_id)
    return describe(row)
  end)
end

---@param is_active boolean
---@return lab.Route
local function activation(is_active)
  local verb = is_active and "activate" or "deactivate"
  return { "POST", "/users/$name/" .. verb, run = function(lab, user, parameters)
    check_admin(user, verb .. " a user")
    local row = find(lab, parameters.name)
    if not is_active and user.token_id and row.name == user.name then refuse(409, "you cannot deactivate yourself") end
    lab.database:update("users", row, { active = is_active and 1 })
    if not is_active then logins.reset(lab, row) end
    return describe(row)
  end }
end

---@param lab lab.Lab
---@param user lab.User
---@param parameters table
---@return table
local function log_in(lab, user, parameters)
  local row = logins.check_password(lab, parameters.name, parameters.password, user.address or "")
  local login = row and logins.start(lab, row)
  if not (row and login) then return refuse(401, "the name or the password is wrong") end
  return { user = { name = row.name, admin = row.admin == 1 }, token = login.token, expires = login.expires }
end

---@type lab.Route[]
return {
  { "POST", "/login", takes = { name = "string!", password = "string!", cookie = "boolean" }, run = log_in,
    is_public = true, is_unlocked = true },
  { "POST", "/logout", run = function(lab, user)
    lab.database:run("DELETE FROM tokens WHERE id = ?", user.token_id)
    return json.map({})
  end },
  { "GET", "/whoami", run = function(_, user) return { user = { name = user.name, admin = user.admin == true } } end },
  { "GET", "/users", run = function(lab)
    local users = lab.database:rows("SELECT * FROM users ORDER BY name")
    for index, row in ipairs(users) do users[index] = describe(row) end
    return { users = users }
  end },
  { "POST", "/users", takes = { name = "string!", password = "string!", admin = "boolean" }, run = create,
    is_unlocked = true },
  { "POST", "/users/$name/password", takes = { password = "string!", current_password = "string" },
    run = change_password, is_unlocked = true },
  activation(true),
  activation(false),
}
