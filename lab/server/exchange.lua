-- One request, from its first line to its reply. Nothing here waits: while a worker has it, the connection rests.
local Daemon = require("lab.server.microhttpd")
local descriptors = require("lab.server.descriptors")
local guards = require("lab.server.guards")
local replies = require("lab.server.replies")
local url = require("lab.url")

---@class lab.Exchange
---@field is_waiting boolean? for a worker
---@field is_welcome boolean? it is a call of the API by someone who has signed in
---@field private server lab.Server
---@field private connection number
---@field private target string
---@field private request lab.Request
---@field private reply lab.Reply?
---@field private received integer bytes of the body
---@field private pieces string[] of a small body
---@field private spool file*? holds a large one
local Exchange = {}
Exchange.__index = Exchange

-- A larger body is read only after a worker has seen the login and the route, and it goes to a file.
local SMALL_BODY = 2 ^ 14
local HEAVY_BODY = 2 ^ 22

---@param server lab.Server
---@param connection number
---@param target string
---@return lab.Exchange
function Exchange.new(server, connection, target)
  return setmetatable({ server = server, connection = connection, target = target, received = 0, pieces = {} },
    Exchange)
end

--- Hands the request to a worker.
---@private
function Exchange:ask()
  local request, server = self.request, self.server
  local path = url.unescape(request.target)
  local hashes = request.method == "POST" and (path:find("^/api/v1/login") or path:find("^/api/v1/users")) ~= nil
  local refusal = server.pool:add({ errand = { request = request, shown_folders = server.shown_folders },
    is_heavy = not request.is_early and (hashes or request.length > HEAVY_BODY), done = function(reply)
      self.reply, self.is_waiting = reply, false
      self.is_welcome = path:find("^/api/") ~= nil and (not reply or reply.status == 200)
      Daemon.resume(self.connection)
    end })
  if refusal then error({ status = 503, message = refusal }) end
  self.is_waiting = true
  Daemon.suspend(self.connection)
end

---@private
---@param method string
function Exchange:begin(method)
  local request = { method = method, target = self.target, headers = {}, address = Daemon.address(self.connection) }
  for _, name in ipairs(guards.HEADERS) do request.headers[name] = Daemon.header(self.connection, name) end
  self.request = request
  guards.check(request, self.server.site)
  request.is_early = request.length > SMALL_BODY
  if request.is_early then self:ask() end
end

---@private
---@param piece string
function Exchange:take(piece)
  self.received = self.received + #piece
  if self.reply then return end
  if not self.request.is_early then
    self.pieces[#self.pieces + 1] = piece
    return
  end
  local written, problem
  if not self.spool then self.spool, problem = io.tmpfile() end
  if self.spool then written, problem = self.spool:write(piece) end
  if written and self.received == self.request.length then written, problem = self.spool:flush() end
  if not written then error("cannot keep a request's body in a temporary file: " .. tostring(problem), 0) end
end

---@private
function Exchange:finish_body()
  local request = self.request
  request.is_early, request.body_file = false, self.spool and descriptors.path_of(self.spool)
  request.body = not self.spool and table.concat(self.pieces) or nil
  self:ask()
end

---@private
---@return boolean
function Exchange:respond()
  local reply, descriptor, size = assert(self.reply), nil, nil
  if reply.file then descriptor, size = descriptors.open_file(reply.file) end
  if reply.file and not descriptor then
    reply = replies.failure({ status = 404, message = "the file cannot be read" })
  end
  for name, value in pairs(replies.HEADERS) do reply.headers[name] = reply.headers[name] or value end
  self.reply = nil
  return Daemon.respond(self.connection, reply.status, reply.headers, descriptor or reply.body or "", size)
end

--- As `progressed` in lab.HttpListener.
---@param method string
---@param piece string?
---@return boolean
function Exchange:progress(method, piece)
  local ok, problem = true, nil
  if not self.request then
    ok, problem = pcall(self.begin, self, method)
  elseif piece then
    ok, problem = pcall(self.take, self, piece)
  elseif not self.reply and not self.is_waiting and self.received == self.request.length then
    ok, problem = pcall(self.finish_body, self)
  end
  if not ok then self.reply = replies.failure(problem) end
  return piece ~= nil or not self.reply or self:respond()
end

function Exchange:close()
  if self.spool then self.spool:close() end
end

return Exchange
