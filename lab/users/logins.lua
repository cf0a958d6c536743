-- Proving who one is: a password, which may be guessed only slowly, buys a token that expires.
local refuse = require("lab.refuse")
local secrets = require("lab.users.secrets")
local system = require("lab.system")

local logins = { LIFETIME = 7 * 86400 }

local MOST_TOKENS = 100 -- of one user; the oldest go

-- The wrong passwords allowed in a span of seconds. One address alone cannot use up what a name has, and so cannot shut
-- its owner out elsewhere.
local MEMORY = 3600
local LIMITS = {
  { count = 5, seconds = 300, among = "name_hash = ?1 AND address = ?2" },
  { count = 100, seconds = MEMORY, among = "name_hash = ?1" },
  { count = 100, seconds = 600, among = "address = ?2" },
}

--- Counts a guess as wrong before it is checked, so that guesses made at once are all counted.
---@param database lab.Database
---@param name_hash string
---@param address string
local function count_guess(database, name_hash, address)
  local now, wait = system.now(), 0
  for _, limit in ipairs(LIMITS) do
    local time = database:value(("SELECT time FROM guesses WHERE %s ORDER BY time DESC LIMIT 1 OFFSET %d")
      :format(limit.among, limit.count - 1), name_hash, address)
    wait = math.max(wait, time and time + limit.seconds - now or 0)
  end
  if wait > 0 then refuse(429, "too many wrong passwords; try again in %d s", math.ceil(wait)) end
  database:run("DELETE FROM guesses WHERE time < ?", now - MEMORY)
  database:insert("guesses", { name_hash = name_hash, address = address, time = now })
end

--- The row of the active user who has this name and password, or nil. Call it outside a transaction: it is slow.
---@param lab lab.Lab
---@param name string
---@param password string
---@param address string the client's
---@return table?
function logins.check_password(lab, name, password, address)
  local database, name_hash = lab.database, secrets.digest(name)
  database:transaction(count_guess, database, name_hash, address)
  local row = database:row("SELECT * FROM users WHERE name = ? AND active", name)
  if not secrets.is_password(row and row.password_hash, password) then return nil end
  database:run("DELETE FROM guesses WHERE name_hash = ? AND address = ?", name_hash, address)
  return row
end

--- A new token for a row from `check_password`, unless its password or standing has changed since.
---@param lab lab.Lab
---@param row table
---@return { token: string, expires: number }?
function logins.start(lab, row)
  local database, token, now = lab.database, secrets.new_token(), system.now()
  return database:transaction(function()
    if database:value("SELECT password_hash FROM users WHERE id = ? AND active", row.id) ~= row.password_hash then
      return nil
    end
    database:run([[DELETE FROM tokens WHERE expires <= ?
      OR id IN (SELECT id FROM tokens WHERE user_id = ? ORDER BY id DESC LIMIT -1 OFFSET ?)]], now, row.id,
      MOST_TOKENS - 1)
    local expires = now + logins.LIFETIME
    database:insert("tokens", { hash = secrets.digest(token), user_id = row.id, created = now, expires = expires })
    return { token = token, expires = expires }
  end)
end

--- Whose token this is, or nil if it is nobody's any more.
---@param lab lab.Lab
---@param token string
---@return lab.User?
function logins.user_of(lab, token)
  local row = lab.database:row([[SELECT name, admin, tokens.id AS token_id FROM tokens JOIN users ON users.id = user_id
    WHERE hash = ? AND expires > ? AND active]], secrets.digest(token), system.now())
  return row and { name = row.name, admin = row.admin == 1, token_id = row.token_id }
end

--- Ends a user's logins, and forgets the wrong guesses at the password.
---@param lab lab.Lab
---@param row { id: integer, name: string }
---@param kept_id integer? a token that stays
function logins.reset(lab, row, kept_id)
  lab.database:run("DELETE FROM tokens WHERE user_id = ? AND id IS NOT ?", row.id, kept_id)
  lab.database:run("DELETE FROM guesses WHERE name_hash = ?", secrets.digest(row.name))
end

return logins
