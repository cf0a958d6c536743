-- What the server answers, and the headers that keep a browser from misusing it.
local json = require("dl.train.json")
local url = require("lab.url")

---@class lab.Reply
---@field status integer
---@field headers table<string, string>
---@field body string?
---@field file string? the real path of a file to send in its place

local replies = {}

--- A reply has these unless it sets them itself.
replies.HEADERS = {
  ["Content-Security-Policy"] = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    .. "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
  ["X-Content-Type-Options"] = "nosniff",
  ["Referrer-Policy"] = "same-origin",
  ["Cross-Origin-Resource-Policy"] = "same-origin",
  ["Cross-Origin-Opener-Policy"] = "same-origin",
  ["Cache-Control"] = "no-store",
}

local SHOWN_IN_PLACE = { ["image/png"] = true, ["image/jpeg"] = true }

---@param value table
---@return lab.Reply
function replies.json(value)
  return { status = 200, headers = { ["Content-Type"] = "application/json" }, body = json.encode(value) .. "\n" }
end

--- The reply to an error: a lab.Refusal, or any other, which is the server's own failure.
---@param problem any
---@return lab.Reply
function replies.failure(problem)
  local status = type(problem) == "table" and problem.status or 500
  local message = type(problem) == "table" and problem.message or tostring(problem)
  local reply = replies.json({ error = { status = status, message = message } })
  reply.status = status
  reply.headers["WWW-Authenticate"] = status == 401 and "Bearer" or nil
  reply.headers["Retry-After"] = status == 429 and message:match("(%d+) s$") or nil
  if status == 500 then io.stderr:write(("%s %s\n"):format(os.date("%F %T"), (message:gsub("%c", " ")))) end
  return reply
end

--- A file that a user's job wrote. Whatever it holds, it gets no script and not our origin.
---@param download lab.Download
---@return lab.Reply
function replies.download(download)
  local name = json.is_utf8(download.name) and download.name or download.name:gsub("[\128-\255]", "_")
  return { status = 200, file = download.path, headers = {
    ["Content-Type"] = download.media_type,
    ["Content-Security-Policy"] = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    ["Content-Disposition"] = ('%s; filename="%s"; filename*=UTF-8\'\'%s'):format(
      SHOWN_IN_PLACE[download.media_type] and "inline" or "attachment", name:gsub("[^%w._-]", "_"), url.escape(name)),
  } }
end

return replies
