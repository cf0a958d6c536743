-- What routes share: finding a row, the right to change it, and reading files without leaving the lab.
local disk = require("lab.disk")
local json = require("dl.train.json")
local refuse = require("lab.refuse")

local access = {}

local LOG_BLOCK, MOST_FILES = 2 ^ 18, 10000
local DEFAULT_POINTS, MOST_POINTS = 1000, 100000 -- of a curve
local MEDIA_TYPES = { png = "image/png", jpg = "image/jpeg", jpeg = "image/jpeg", svg = "image/svg+xml" }

--- A row by its id.
---@param lab lab.Lab
---@param kind "experiment"|"trial"|"checkpoint"|"task"|"job"
---@param id integer
---@return table
function access.find(lab, kind, id)
  return lab.database:row(("SELECT * FROM %ss WHERE id = ?"):format(kind), id)
    or refuse(404, "there is no %s %d", kind, id)
end

---@param user lab.User
---@param row { owner: string }
---@return boolean
function access.is_owner(user, row) return user.admin or user.name == row.owner end

---@param user lab.User
---@param row { owner: string }
function access.check_owner(user, row)
  if not access.is_owner(user, row) then refuse(403, "only %s or an admin may change this", row.owner) end
end

--- An experiment's or a task's configuration. Its variables often hold passwords, so others get only their names, and
--- in place of a text that has any, the same as JSON.
---@param user lab.User
---@param row { owner: string, config: string, config_text: string }
---@return table config
---@return string text
function access.config(user, row)
  local config, has_hidden = json.decode(row.config, "the configuration"), false
  config.environment = json.map(config.environment)
  if access.is_owner(user, row) then return config, row.config_text end
  for _, variables in pairs(config.environment.environment_variables or {}) do
    for index, variable in ipairs(variables) do variables[index] = variable:match("^[^=]*=") .. "..." end
    has_hidden = true
  end
  return config, has_hidden and json.encode(config, { indent = true }) .. "\n" or row.config_text
end

--- Checks the parameter `points` of a route that gives curves.
---@param points integer?
---@return integer
function access.curve_points(points)
  if points and (points < 2 or points > MOST_POINTS) then refuse(400, "points must be from 2 to %d", MOST_POINTS) end
  return points or DEFAULT_POINTS
end

--- The real path of a plain file, or nil. A job can leave links in its folder, and none may lead out of `folder`.
---@param lab lab.Lab
---@param folder string from the lab's
---@param name string from `folder`
---@return string?
function access.confined(lab, folder, name)
  local root = lab:path("%s/", folder)
  local path = disk.real_path(root .. name)
  return path and path:sub(1, #root) == root and disk.kind(path) == "file" and path or nil
end

---@class lab.Download
---@field path string absolute, and checked
---@field name string
---@field size integer
---@field media_type string

---@param name string
---@return string?
local function picture_type(name) return MEDIA_TYPES[(name:match("%.(%a+)$") or ""):lower()] end

---@param lab lab.Lab
---@param folder string from the lab's
---@param name string from `folder`
---@return lab.Download
function access.download(lab, folder, name)
  local path = access.confined(lab, folder, name) or refuse(404, "there is no file '%s'", name:sub(1, 200))
  return { path = path, name = name:match("[^/]*$"), size = assert(disk.status(path)).size,
    media_type = picture_type(name) or "application/octet-stream" }
end

--- The files under a folder of the lab.
---@param lab lab.Lab
---@param folder string from the lab's
---@return { path: string, size: integer, modified: number, is_picture: boolean }[]
function access.files(lab, folder)
  local root = lab:path("%s", folder)
  local files = disk.real_path(root) == root and disk.files_under(root, MOST_FILES) or {} ---@type table[]
  for _, file in ipairs(files) do file.is_picture = picture_type(file.path) ~= nil end
  return files
end

--- The parameters of a route that gives a picture. A page changes `version` to make the browser fetch it again.
access.PICTURE_PARAMETERS = { version = "string" }

--- The parameters of a route that calls access.log.
access.LOG_PARAMETERS = { offset = "integer", tail = "integer" }

--- Where the last `lines` lines begin.
---@param path string
---@param size integer
---@param lines integer
---@return integer offset
local function tail_offset(path, size, lines)
  local start = size - 1 -- the last line's end does not count
  while start > 0 and lines > 0 do
    local from = math.max(0, start - LOG_BLOCK)
    local block = disk.read(path, from, start - from) or ""
    for index = #block, 1, -1 do
      if block:byte(index) == 10 then lines = lines - 1 end
      if lines == 0 then return from + index end
    end
    start = from
  end
  return lines == 0 and size or 0
end

--- A stretch of a log, which never ends inside a character.
---@param lab lab.Lab
---@param log string from the lab's folder
---@param parameters { offset: integer?, tail: integer? }
---@param has_ended boolean whether nothing more will be written
---@return { text: string, next_offset: integer, size: integer, finished: boolean }
function access.log(lab, log, parameters, has_ended)
  local path = access.confined(lab, log:match("^(.*)/([^/]*)$"))
  local size = path and assert(disk.status(path)).size or 0
  local offset = math.min(parameters.offset or path and parameters.tail and tail_offset(path, size, parameters.tail)
    or 0, size)
  local text = path and disk.read(path, offset, math.min(LOG_BLOCK, size - offset)) or ""
  local last = text:sub(-4):match("[\192-\255][\128-\191]*$")
  local has_more = not has_ended or offset + #text < size
  if last and has_more and not json.is_utf8(last) then text = text:sub(1, -#last - 1) end
  return { text = text, next_offset = offset + #text, size = size, finished = has_ended and offset + #text >= size }
end

return access
