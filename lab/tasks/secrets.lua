-- The folder in a job's own where a shell or a notebook keeps its keys. Only the lab's Unix account can enter it, and
-- it goes when the job ends. `connection.json` appears in it once the task can be opened.
local disk = require("lab.disk")
local jobs = require("lab.jobs")
local json = require("dl.train.json")

local secrets = { FOLDER = ".secrets" }

local FORMAT, VERSION, FILE = "dlrun lab connection", 1, "connection.json"

---@class lab.Connection
---@field port integer?
---@field token string? of a notebook
---@field account string? of a shell, like the following
---@field is_public boolean? the port is open on all addresses, and not only on loopback
---@field key string? the client's, private
---@field host_key string? the server's, public
---@field terminal string? the socket of its tmux

---@param lab lab.Lab
---@param job_id integer
---@return string
function secrets.folder(lab, job_id) return lab:path("%s/%s", jobs.folder(job_id), secrets.FOLDER) end

---@param folder string
---@param connection lab.Connection
function secrets.publish(folder, connection)
  disk.write_json(folder .. "/" .. FILE, { format = FORMAT, format_version = VERSION, connection = connection })
end

---@param folder string
---@return boolean
function secrets.is_published(folder)
  -- Listing a folder gets round NFS's memory of what was absent.
  if not disk.kind(folder) then disk.list(folder:match("^(.*)/")) end
  for _, name in ipairs(disk.list(folder)) do
    if name == FILE then return true end
  end
  return false
end

---@param folder string
---@return lab.Connection?
function secrets.read(folder)
  local text = secrets.is_published(folder) and disk.read(folder .. "/" .. FILE, 0, 2 ^ 16)
  return text and json.decode_format(text, "the task's " .. FILE, FORMAT, VERSION).connection or nil
end

return secrets
