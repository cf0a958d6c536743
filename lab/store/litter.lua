-- Files that are no longer wanted. A transaction only lists them, so that one which is rolled back has removed nothing
-- and none waits for a slow file system. The manager removes them afterwards.
local disk = require("lab.disk")
local system = require("lab.system")

local litter = {}

local BATCH, LONGEST_SWEEP = 1000, 0.5 -- paths; seconds

---@param database lab.Database
---@param path string of a file or folder, from the lab's folder. It must never be used again
function litter.add(database, path) database:insert("litter", { path = path }) end

--- Removes some of what is listed. It can be repeated.
---@param lab lab.Lab
---@param write fun(action: function, ...: any): any runs a transaction
function litter.sweep(lab, write)
  local database, deadline, last = lab.database, system.clock() + LONGEST_SWEEP, nil
  for _, row in ipairs(database:rows("SELECT id, path FROM litter ORDER BY id LIMIT ?", BATCH)) do
    disk.remove(lab:path("%s", row.path))
    last = row.id
    if system.clock() > deadline then break end
  end
  if last then write(database.run, database, "DELETE FROM litter WHERE id <= ?", last) end
end

return litter
