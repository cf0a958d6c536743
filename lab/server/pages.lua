-- The files of lab/pages, and Chart.js.
local disk = require("lab.disk")
local refuse = require("lab.refuse")
local url = require("lab.url")

local pages = {}

local MODULES = assert(package.searchpath("dl_build", package.path)):match("^.*/")
local CHART, MOST_FILES = "chart.min.js", 1000
local MEDIA_TYPES = { html = "text/html; charset=utf-8", js = "text/javascript; charset=utf-8",
  css = "text/css; charset=utf-8", json = "application/json", svg = "image/svg+xml", png = "image/png" }

--- Whether the sign-in page may need this file.
---@param name string
---@return boolean
local function is_public(name) return name:find("^login%.%l+$") ~= nil or name == "style.css" or name == "icon.svg" end

--- Eight digits that change with any of the files. index.html names them under /static/EDITION/, so a browser may keep
--- them without asking, and never mixes those of two installs.
---@return string
local function edition()
  local files, sum = disk.files_under(MODULES .. "lab/pages", MOST_FILES), 0
  files[#files + 1] = disk.status(MODULES .. CHART) --[[@as any]]
  local text = require("dl_build").version
  for _, file in ipairs(files) do text = ("%s %d-%.3f"):format(text, file.size, file.modified) end
  for index = 1, #text do sum = (sum * 131 + text:byte(index)) % 2147483647 end
  return ("%08x"):format(sum)
end

---@return lab.Reply
local function send_index()
  local text = assert(disk.read(MODULES .. "lab/pages/index.html"), "index.html cannot be read")
  return { status = 200, body = text:gsub('"/static/', "%0" .. edition() .. "/"),
    headers = { ["Content-Type"] = MEDIA_TYPES.html, ["Cache-Control"] = "private, no-cache" } }
end

---@param request lab.Request
---@param name string
---@param is_lasting boolean whether its address is of this edition
---@return lab.Reply
local function send(request, name, is_lasting)
  local media_type = name:find("^[%w_/.-]+$") and not ("/" .. name):find("/%.") and MEDIA_TYPES[name:match("%.(%l+)$")]
  local path = media_type and disk.real_path(MODULES .. (name == CHART and "" or "lab/pages/") .. name)
  local status = path and disk.status(path)
  if not status and name == CHART then
    refuse(404, "this dlrun was built without Chart.js (Debian: libjs-chart.js); see docs/install.md")
  end
  if not status or status.kind ~= "file" then return refuse(404, "there is no page '%s'", name:sub(1, 200)) end
  local tag = ('"%d-%.3f"'):format(status.size, status.modified)
  return { status = request.headers["if-none-match"] == tag and 304 or 200, file = path,
    headers = { ["Content-Type"] = media_type, ETag = tag,
      ["Cache-Control"] = is_lasting and "private, max-age=31536000, immutable" or "private, no-cache" } }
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
  local asked_edition, rest = (name or ""):match("^(" .. ("%x"):rep(8) .. ")/(.*)")
  name = rest or name
  if name and is_public(name) or is_signed_in() then
    return name and send(request, name, rest ~= nil and asked_edition == edition()) or send_index()
  end
  if name then refuse(401, "sign in first") end
  -- With one slash in front, since a browser takes two for another host.
  local back = request.target:sub(1, 2000):gsub("^[/\\%c ]*", "/")
  return { status = 303, headers = { Location = "/login?next=" .. url.escape(back) } }
end

return pages
