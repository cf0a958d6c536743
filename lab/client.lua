--- The API as the command line uses it. This client works on a lab's folder; one for a server has the same methods.
local Lab = require("lab")
local api = require("lab.api")
local disk = require("lab.disk")
local refuse = require("lab.refuse")
local system = require("lab.system")

---@class lab.Client
---@field lab lab.Lab? if it is on this side
---@field private user lab.User
local Client = {}
Client.__index = Client

--- Whoever can open the folder can change all in it, and so acts as an admin, under the name of the Unix account.
---@param folder string?
---@return lab.Client
function Client.open(folder)
  return setmetatable({ lab = Lab.open(folder), user = { name = system.account(), admin = true } }, Client)
end

--- Raises a lab.Refusal if the operation fails.
---@param method string
---@param path string
---@param parameters table?
---@return table result
function Client:call(method, path, parameters)
  local result, status, message = api.call(self.lab, self.user, method, path, parameters)
  return result or refuse(status --[[@as integer]], "%s", message)
end

--- Saves the file that a route gives.
---@param path string
---@param destination string
function Client:download(path, destination) disk.copy(self:call("GET", path).path, destination) end

--- The variables that work started from here should have, or nil if it runs under another account.
---@return string[]?
function Client:environment() return system.own_environment() end

return Client
