-- lab.api as JSON under /api/v1, and the login that a request carries.
local api = require("lab.api")
local disk = require("lab.disk")
local json = require("dl.train.json")
local logins = require("lab.users.logins")
local refuse = require("lab.refuse")
local replies = require("lab.server.replies")
local url = require("lab.url")

local endpoints = {}

-- Bytes of a body: without a login; for most routes; and for one that takes files, which Base64 makes a third larger.
local PUBLIC_BODY, BODY, BODY_WITH_FILES = 2 ^ 14, 2 ^ 22, 100 * 2 ^ 20

--- A browser sends a cookie to every port of a host, so each lab's has its own name.
---@param lab lab.Lab
---@return string
local function cookie_name(lab) return "dlrun_" .. lab.name end

--- Who has sent the request, or nil.
---@param lab lab.Lab
---@param request lab.Request
---@return lab.User?
function endpoints.user_of(lab, request)
  local token = (request.headers.authorization or ""):lower():match("^bearer +(%x+)%s*$")
  if token then return logins.user_of(lab, token) end
  token = (" " .. (request.headers.cookie or "")):match("[; ]" .. cookie_name(lab) .. "=(%x+)")
  return token and logins.user_of(lab, token)
end

--- No other site's page can set this header without leave, which the server never gives.
---@param request lab.Request
local function check_own_page(request)
  if request.headers["x-requested-with"] ~= "dlrun" then
    refuse(403, "a change with a cookie needs the header X-Requested-With: dlrun")
  end
end

---@param lab lab.Lab
---@param request lab.Request
---@param token string empty to remove the cookie
---@return string
local function cookie(lab, request, token)
  return ("%s=%s; Path=/; Max-Age=%d; HttpOnly; SameSite=Lax%s"):format(cookie_name(lab), token,
    token == "" and 0 or logins.LIFETIME, request.is_secure and "; Secure" or "")
end

---@param request lab.Request
---@param route lab.Route
---@param query string
local function check_body(request, route, query)
  local takes_body = route[1] == "POST" or route[1] == "PATCH"
  local limit = route.is_public and PUBLIC_BODY or route.takes and route.takes.files and BODY_WITH_FILES or BODY
  if request.length > limit then refuse(413, "the body of this request may have at most %d bytes", limit) end
  if takes_body and query ~= "" then refuse(400, "%s takes its parameters as JSON in the body", route[1]) end
  if request.length == 0 then return end
  if not takes_body then refuse(400, "%s takes its parameters in the query, and no body", route[1]) end
  if (request.headers["content-type"] or ""):lower():match("^[^; ]*") ~= "application/json" then
    refuse(415, "the body must have the Content-Type application/json")
  end
end

---@param request lab.Request
---@param query string
---@return table
local function parameters_of(request, query)
  if request.length == 0 then
    local values, repeated = url.read_query(query)
    return values or refuse(400, "the parameter '%s' is given twice", assert(repeated):sub(1, 60))
  end
  local text = request.body or assert(disk.read(assert(request.body_file)), "the request's body was lost")
  local ok, values = pcall(json.decode, text, "the body")
  local place = not ok and tostring(values):match(" at line %d+, column %d+")
  if place then refuse(400, "the body must be one JSON object, and goes wrong%s", place) end
  if not ok or not text:find("^[%s\239\187\191]*{") then refuse(400, "the body must be one JSON object") end
  for name in pairs(values) do
    if type(name) ~= "string" then refuse(400, "the body must be one JSON object") end
  end
  return values
end

---@param lab lab.Lab
---@param request lab.Request
---@param full_path string with its escapes undone
---@param query string
---@return lab.Reply? reply nil for an early request whose body is welcome
function endpoints.answer(lab, request, full_path, query)
  local method, path = request.method == "HEAD" and "GET" or request.method, full_path:match("^/api/v1(/.*)") or ""
  local route, status = api.find(method, path)
  local user = route and route.is_public and { name = "" } or endpoints.user_of(lab, request)
    or refuse(401, "sign in first: there is no login, or it has ended")
  user.address = request.address
  if not route then
    return refuse(status --[[@as integer]], "there is no %s %s", method:sub(1, 20), full_path:sub(1, 200))
  end
  local has_cookie = user.token_id and not (request.headers.authorization or ""):lower():find("^bearer +%x+%s*$")
  if has_cookie and method ~= "GET" then check_own_page(request) end
  check_body(request, route, query)
  if request.is_early then return nil end

  local parameters = parameters_of(request, query)
  local wants_cookie = path == "/login" and tostring(parameters.cookie) == "true"
  if wants_cookie then check_own_page(request) end
  local result, failure, message = api.call(lab, user, method, path, parameters)
  if not result then return refuse(failure --[[@as integer]], "%s", message) end
  if route.gives_file then return replies.download(result) end
  local token = wants_cookie and result.token or path == "/logout" and has_cookie and ""
  if token then result.token = nil end -- no script ever sees it
  local reply = replies.json(result)
  reply.headers["Set-Cookie"] = token and cookie(lab, request, token) or nil
  return reply
end

return endpoints
