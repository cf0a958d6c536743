-- What a request must be before anything is done for it: meant for this server, and from no other site's page.
local refuse = require("lab.refuse")
local url = require("lab.url")

---@class lab.Request
---@field method string
---@field target string the path and query, as they were sent
---@field headers table<string, string> those of guards.HEADERS
---@field address string the client's
---@field is_secure boolean? the client uses TLS, to this server or to a proxy before it
---@field length integer? of the body
---@field body string?
---@field body_file string? holds the body in its place
---@field is_early boolean? the body has not been read: the question is whether it should be

local guards = {}

--- The headers that anything here reads.
guards.HEADERS = { "host", "origin", "sec-fetch-site", "x-requested-with", "authorization", "cookie", "content-type",
  "content-length", "transfer-encoding", "if-none-match" }

local LONGEST_TARGET = 2 ^ 14

--- Refuses a request, or fills in its `length` and `is_secure`.
---@param request lab.Request
---@param site { has_tls: boolean, has_name: fun(host: string): boolean }
function guards.check(request, site)
  local headers = request.headers
  local authority = (headers.host or ""):lower()
  local host = url.host_and_port(authority) or refuse(400, "the request needs a valid Host header")
  -- Another site can make its own name lead here, and its pages would then count as ours.
  if not site.has_name(host) then
    refuse(421, "this server does not go by the name '%s'; its --allow-host adds one", host)
  end
  if #request.target > LONGEST_TARGET then refuse(414, "an address may have at most %d bytes", LONGEST_TARGET) end
  if not request.target:find("^/") then refuse(400, "the address must be a path") end

  local origin, from = headers.origin and headers.origin:lower(), headers["sec-fetch-site"] or "none"
  request.is_secure = site.has_tls or origin == "https://" .. authority
  local is_link = (request.method == "GET" or request.method == "HEAD") and not request.target:find("^/api/")
  if origin and origin ~= (request.is_secure and "https://" or "http://") .. authority
    or from ~= "none" and from ~= "same-origin" and not is_link then
    refuse(403, "requests from another origin are refused")
  end

  if headers["transfer-encoding"] then refuse(411, "a body needs a Content-Length, and no Transfer-Encoding") end
  request.length = tonumber((headers["content-length"] or "0"):match("^(%d+)%s*$"))
    or refuse(400, "the Content-Length is no number")
end

return guards
