--- A lab: a folder with a database, copies of code, and what jobs have written. See docs/lab.md.
local disk = require("lab.disk")
local json = require("dl.train.json")
local mounts = require("lab.store.mounts")
local schema = require("lab.store.schema")
local sqlite = require("lab.store.sqlite")
local system = require("lab.system")

---@class lab.Lab
---@field folder string its real path
---@field database lab.Database
---@field name string
---@field starts_manager boolean
---@field shown_folders string[]? the real paths of the plain run folders that a server shows
---@field private woken number? when `wake` last looked
local Lab = {}
Lab.__index = Lab

local WAKE_INTERVAL = 2 -- seconds

--- The folder that `--lab` leaves open.
---@return string
function Lab.default_folder()
  local chosen, home = os.getenv("DLR_LAB") or "", os.getenv("HOME") or ""
  if chosen ~= "" then return chosen end
  return home ~= "" and home .. "/.dlrun/lab" or error("HOME is not set; name the lab with --lab or $DLR_LAB", 0)
end

--- Where locks do not reach other hosts, the first host to come keeps the lab for itself.
---@param folder string
local function check_host(folder)
  local reason, marker = mounts.local_locks(folder, disk.read("/proc/self/mountinfo") or ""), folder .. "/only-host"
  local host = system.host_name()
  if reason and disk.make_folder(marker) then disk.write(marker .. "/name", host) end
  if not disk.kind(marker) then return end
  local keeper = disk.read(marker .. "/name")
  if not keeper then
    system.sleep(1) -- its maker may be about to write the name
    keeper = disk.read(marker .. "/name")
  end
  if keeper == host then return end
  error(("the lab in %s is on a file system whose locks do not reach other hosts%s, so only %s may open it. Work "
    .. "there, or through its `dlrun server`. If nothing uses the lab there any more, remove %s"):format(folder,
    reason and " (" .. reason .. ")" or "", keeper or "one host", marker), 0)
end

--- Opens a lab, making it or bringing its database up to date if need be.
---@param folder string?
---@param options { starts_manager: boolean? }? false leaves it to the caller to run a manager
---@return lab.Lab
function Lab.open(folder, options)
  folder = folder or Lab.default_folder()
  disk.make_parents(folder)
  disk.make_folder(folder, true)
  if disk.kind(folder) ~= "folder" then error(folder .. " is no folder, and a lab needs one", 0) end
  folder = assert(disk.real_path(folder))
  if not json.is_utf8(folder) then error(("the path of a lab must be UTF-8, and %s is not"):format(folder), 0) end
  check_host(folder)
  local path = folder .. "/lab.sqlite"
  local is_new = not disk.kind(path)
  local database = sqlite.open(path)
  if is_new then disk.make_private(path) end
  local ok, problem = pcall(function()
    -- The default journal stays: write-ahead logging needs memory that all users of the file share, and hosts do not.
    database:script([[PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA mmap_size = 0;
      PRAGMA secure_delete = FAST]])
    schema.migrate(database)
  end)
  if not ok then
    disk.check_locks(folder) -- SQLite calls their lack an I/O error
    error(problem, 0)
  end
  return setmetatable({ folder = folder, database = database, name = database:value("SELECT name FROM lab"),
    starts_manager = not options or options.starts_manager ~= false }, Lab)
end

--- The absolute path of something in the lab.
---@param format string
---@param ... any
---@return string
function Lab:path(format, ...) return self.folder .. "/" .. format:format(...) end

--- The folder of a trial, from the lab's. It holds `log`, `out` and `checkpoints`.
---@param trial { id: integer, experiment_id: integer }
---@return string
function Lab.trial_folder(trial) return ("experiments/%d/trials/%d"):format(trial.experiment_id, trial.id) end

--- The site's defaults, from settings.yaml as it is now.
---@return lab.Settings
function Lab:settings() return require("lab.config.settings")(self:path("settings.yaml")) end

---@return boolean
function Lab:has_work()
  return self.database:value([[SELECT EXISTS (SELECT 1 FROM jobs WHERE state IN ('PENDING', 'ASSIGNED', 'RUNNING'))
    OR EXISTS (SELECT 1 FROM experiments WHERE stirred) OR EXISTS (SELECT 1 FROM litter)]]) == 1
end

---@return boolean
function Lab:has_manager() return disk.is_locked(self:path("manager.lock")) end

--- Starts a manager if there is work and none runs.
---@param is_urgent boolean? look even if the last look was a moment ago
function Lab:wake(is_urgent)
  if not self.starts_manager or not is_urgent and system.clock() < (self.woken or -math.huge) + WAKE_INTERVAL then
    return
  end
  self.woken = system.clock()
  if not self:has_work() or self:has_manager() then return end
  system.start(system.module_command("lab.manager", self.folder), self:path("manager.log"))
end

function Lab:close() self.database:close() end

return Lab
