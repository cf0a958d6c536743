-- The files of lab/pages, and Chart.js.
local disk = require("lab.disk")
local refuse = require("lab.refuse")
local url = require("lab.url")

local pages = {}

local MODULES = assert(package.searchpath("dl_build", package.path)):match("^.*/")
local CHART = "chart.min.js"
local MEDIA_TYPES = { html = "text/html; charset=utf-8", js = "text/javascript; charset=utf-8",
  css = "text/css; charset=utf-8", json = "application/json", svg = "image/svg+xml", png = "image/png" }

--- Whether the sign-in page may need this file.
---@param name string
---@return boolean
local function is_public(name) return name:find("^login%.%l+$") ~= nil or name == "style.css" or name == "icon.svg" end

---@param request lab.Request
---@param name string
---@return lab.Reply
local function send(request, name)
  local media_type = name:find("^[%w_/.-]+$") and not ("/" .. name):find("/%.") and MEDIA_TYPES[name:match("%.(%l+)$")]
  local path = media_type and disk.real_path(MODULES .. (name == CHART and "" or "lab/pages/") .. name)
  local status = path and disk.status(path)
  if not status and name == CHART then
    refuse(404, "this dlrun was built without Chart.js (Debian: libjs-chart.js); see docs/install.md")
  end
  if not status or status.kind ~= "file" then return refuse(404, "there is no page '%s'", name:sub(1, 200)) end
  local tag = ('"%d-%.3f"'):format(status.size, status.modified)
  return { status = request.headers["if-none-match"] == tag and 304 or 200, file = path,
    headers = { ["Content-Type"] = media_type, ["Cache-Control"] = "private, no-cache", ETag = tag } }
end

--- Answers any request outside the API. The pages find their way by the address, so all but one are index.html.
---@param request lab.Request
---@param path string
---@param is_signed_in fun(): any
---@return lab.Reply
function pages.answer(request, path, is_signed_in)
  if request.method ~= "GET" and request.method ~= "HEAD" then refuse(405, "a page can only be read") end
  if request.length > 0 then refuse(400, "a request for a page takes no body") end
  local name = path == "/login" and "login.html" or path:match("^/static/(.*)")
  if name and is_public(name) or is_signed_in() then return send(request, name or "index.html") end
  if name then refuse(401, "sign in first") end
  -- With one slash in front, since a browser takes two for another host.
  local back = request.target:sub(1, 2000):gsub("^[/\\%c ]*", "/")
  return { status = 303, headers = { Location = "/login?next=" .. url.escape(back) } }
end

return pages
