-- The API of a `dlrun server`, with the methods of lab/client.lua.
local Curl = require("lab.remote.curl")
local disk = require("lab.disk")
local dkjson = require("dkjson")
local json = require("dl.train.json")
local refuse = require("lab.refuse")
local saved = require("lab.remote.saved")
local url = require("lab.url")

---@class lab.Remote: lab.Client
---@field url string
---@field private curl lab.Curl
---@field private token string?
---@field private problem string? why there is none
---@field private ca_file string?
local Remote = {}
Remote.__index = Remote

local LONGEST_ERROR = 2 ^ 16
local MAP = getmetatable(json.map({}))

--- Without a scheme, it is HTTP for this machine and HTTPS for any other.
---@param text string
---@return string address in one spelling
---@return boolean is_loopback
local function read_address(text)
  local scheme, authority = text:lower():match("^(%a+)://([^/]*)/*$")
  local host, port = url.host_and_port(authority or text:match("^([^/]*)/*$") or "")
  if not host or scheme and scheme ~= "http" and scheme ~= "https" then
    refuse(400, "a server's address is like https://lab.example.org:8080, got '%s'", text:sub(1, 200))
  end
  ---@cast host string
  scheme = scheme or url.is_loopback(host) and "http" or "https"
  if scheme == "http" and not url.is_loopback(host) then
    refuse(400, "a password would travel to %s in the clear; use https://, or an SSH tunnel to localhost", host)
  end
  return url.origin(scheme, host, port), url.is_loopback(host)
end

---@param text string the server's address
---@param ca_file string?
---@return lab.Remote
function Remote.open(text, ca_file)
  local address, is_loopback = read_address(text)
  local login, problem = saved.read(address)
  ca_file = ca_file or login.ca_file
  ca_file = ca_file and (disk.kind(ca_file) == "file" and disk.real_path(ca_file)
    or refuse(400, "there is no file of certificates %s; name one with --ca-file", ca_file))
  return setmetatable({ url = address, token = login.token, problem = problem, ca_file = ca_file,
    curl = Curl.new(ca_file, is_loopback) }, Remote)
end

--- The server's JSON as lab.api gave it: null is NaN, and an empty object stays one.
---@param text string
---@return table?
local function decode(text)
  local ok, value = pcall(dkjson.decode, text, 1, 0 / 0, MAP, nil)
  return ok and type(value) == "table" and value or nil
end

--- Sends a request, and raises a lab.Refusal unless it succeeds.
---@private
---@param method string
---@param path string
---@param parameters table
---@param output file* receives the body; it must be open for reading too
function Remote:send(method, path, parameters, output)
  local advice = ("run `dlrun user login NAME --server %s`"):format(self.url)
  if not self.token and path ~= "/login" then refuse(401, "%s; %s", self.problem or "you are not signed in", advice) end
  local has_body = method == "POST" or method == "PATCH"
  local status, problem = self.curl:perform({ method = method,
    url = self.url .. "/api/v1" .. url.escape(path, "/") .. (has_body and "" or url.query(parameters)),
    headers = { "Content-Type: application/json", self.token and "Authorization: Bearer " .. self.token },
    body = has_body and json.encode(next(parameters) and parameters or json.map({})) or nil }, output)
  if not status then return refuse(503, "the request to %s failed: %s", self.url, problem) end
  if status == 200 then return end
  if status == 401 and path ~= "/login" then refuse(401, "your login has ended; %s", advice) end
  output:seek("set")
  local failure = (decode(output:read(LONGEST_ERROR) or "") or {}).error
  refuse(status, "%s", type(failure) == "table" and type(failure.message) == "string" and failure.message
    or ("%s answers with status %d, and not as a dlrun server would"):format(self.url, status))
end

---@param method string
---@param path string
---@param parameters table?
---@return table result
function Remote:call(method, path, parameters)
  local file, cause = io.tmpfile()
  if not file then error("cannot make a temporary file: " .. tostring(cause), 0) end
  local ok, problem = pcall(self.send, self, method, path, parameters or {}, file)
  local text = ok and file:seek("set") and file:read("*a")
  file:close()
  if not ok then error(problem, 0) end
  return decode(text or "") or refuse(502, "%s does not answer as a dlrun server would", self.url)
end

---@param path string
---@param destination string
function Remote:download(path, destination)
  local sent, refusal = true, nil
  local written, problem = pcall(disk.replace, destination, function(file)
    sent, refusal = pcall(self.send, self, "GET", path, {}, file)
    return sent
  end)
  if not written then error(sent and problem or refusal, 0) end
end

--- Work runs under the server's account, and with its variables.
---@return string[]?
function Remote:environment() return nil end

--- Gets a token, and keeps it for later commands.
---@param name string
---@param password string
---@return { expires: number }
function Remote:log_in(name, password)
  local login = self:call("POST", "/login", { name = name, password = password })
  if type(login.token) ~= "string" or login.token:find("%X") or type(login.expires) ~= "number" then
    refuse(502, "%s does not answer as a dlrun server would", self.url)
  end
  saved.write(self.url, login.token, self.ca_file)
  if self.token then pcall(self.call, self, "POST", "/logout") end
  self.token = login.token
  return login
end

--- Forgets the token, also if the server cannot be told.
function Remote:log_out()
  local ok, refusal = pcall(self.call, self, "POST", "/logout")
  saved.write(self.url, nil, self.ca_file)
  self.token = nil
  if ok or type(refusal) == "table" and refusal.status == 401 then return end
  error(("the token is removed here, but stays valid until it expires: %s"):format(tostring(refusal)), 0)
end

return Remote
