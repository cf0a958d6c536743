-- A folder of CURVE keys: NAME.key is secret and NAME.pub public, where NAME is "server" or "client_N". The server
-- admits the clients whose .pub files it has.
local dl = require("dl")
local errors = require("dl.errors")
local secrets = require("dl.io.secrets")
local zmq = require("dl.zmq")

local keys = { SERVER = 0 }

---@param folder string
---@param id integer a client, or SERVER
---@param extension "key"|"pub"
---@return string
function keys.path(folder, id, extension)
  return ("%s/%s.%s"):format(folder, id == keys.SERVER and "server" or "client_" .. id, extension)
end

--- Makes a site's pair, unless either half exists.
---@param folder string
---@param id integer
---@return boolean made
function keys.make(folder, id)
  local secret_path, public_path = keys.path(folder, id, "key"), keys.path(folder, id, "pub")
  if dl.io.kind(secret_path) or dl.io.kind(public_path) then return false end
  local public, secret = zmq.new_keys()
  dl.io.make_directories(folder)
  secrets.write(secret_path, "secret " .. secret .. "\n")
  dl.io.write_text(public_path, "public " .. public .. "\n")
  return true
end

---@param path string
---@param kind "secret"|"public"
---@return string
local function read(path, kind)
  if not dl.io.kind(path) then
    errors.raise("there is no %s; make the keys with --role keys, or name their folder with --keys", path)
  end
  local text = kind == "secret" and secrets.read(path) or dl.io.read_text(path)
  local key = text:gsub("^\239\187\191", ""):match("^%s*" .. kind .. " (%S+)%s*$")
  if not key or not zmq.is_key(key) then errors.raise("%s is not a %s key that --role keys made", path, kind) end
  return key
end

---@param folder string
---@param id integer
---@return string
function keys.secret(folder, id) return read(keys.path(folder, id, "key"), "secret") end

---@param folder string
---@param id integer
---@return string
function keys.public(folder, id) return read(keys.path(folder, id, "pub"), "public") end

--- The clients that the folder lists. A file that is damaged, or whose key another has too, admits nobody.
---@param folder string
---@param total integer files of later clients are passed over
---@return table<string, integer> clients by public key
---@return string? problem the first
function keys.listed(folder, total)
  local clients, owners, problem = {}, {}, nil
  for _, name in ipairs(dl.io.list_directory(folder)) do
    local id = tonumber(name:match("^client_([1-9]%d*)%.pub$") or "")
    if id and id <= total then
      local ok, key = pcall(keys.public, folder, id)
      if not ok then
        problem = problem or key
      elseif owners[key] then
        clients[key] = nil
        problem = problem or ("%s and %s in %s hold the same key; each client needs its own"):format(owners[key], name,
          folder)
      else
        clients[key], owners[key] = id, name
      end
    end
  end
  return clients, problem
end

return keys
