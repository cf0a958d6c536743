-- The logins that `dlrun user login` keeps: a file for each server, which only its owner may read.
local disk = require("lab.disk")
local ffi = require("ffi")
local json = require("dl.train.json")
local url = require("lab.url")

ffi.cdef([[ unsigned lab_saved_umask(unsigned mask) __asm__("umask"); ]])

local C = ffi.C ---@type any
local FORMAT, VERSION = "dlrun login", 1

local saved = {}

---@param server string its address, as lab.remote spells it
---@return string
local function path_of(server)
  local home = (os.getenv("HOME") or ""):match(".+") or error("HOME is not set, and logins are kept there", 0)
  return ("%s/.dlrun/logins/%s.json"):format(home, url.escape((server:gsub("://", "_"):gsub(":(%d+)$", "_%1"))))
end

---@param server string
---@return { token: string?, ca_file: string? } login empty if there is none
---@return string? problem why its token cannot be used
function saved.read(server)
  local path = path_of(server)
  local status = disk.status(path)
  if not status then return {} end
  if not status.is_private then return {}, path .. " is open to other users, so it is not used" end
  local ok, login = pcall(json.decode_format, disk.read(path, 0, 2 ^ 16) or "", path, FORMAT, VERSION)
  if not ok then return {}, tostring(login) end
  if login.server ~= server or type(login.token or "") ~= "string" or (login.token or ""):find("%X")
    or type(login.ca_file or "") ~= "string" then
    return {}, path .. " is damaged"
  end
  return login
end

---@param server string
---@param token string?
---@param ca_file string?
function saved.write(server, token, ca_file)
  local path = path_of(server)
  if not token and not ca_file then return disk.remove(path) end
  local mask = C.lab_saved_umask(tonumber("077", 8))
  local ok, problem = pcall(disk.write_json, path, { format = FORMAT, format_version = VERSION, server = server,
    token = token, ca_file = ca_file })
  C.lab_saved_umask(mask)
  if not ok then error(problem, 0) end
end

return saved
