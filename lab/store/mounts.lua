-- Whether the locks of a file system hold between hosts. SQLite is safe on a shared one only if they do.
local mounts = {}

-- Shared file systems. Each has the mount options that keep its locks within a host, or true if that is its habit.
local LOCAL_LOCKS = {
  nfs = { "nolock", "local_lock=all", "local_lock=flock", "local_lock=posix" },
  lustre = { "localflock", "noflock" },
  cifs = { "nobrl" },
  beegfs = true,
  afs = true,
  ["9p"] = true,
  virtiofs = true,
  vboxsf = true,
  fuse = true,
}
LOCAL_LOCKS.nfs4, LOCAL_LOCKS.smb3 = LOCAL_LOCKS.nfs, LOCAL_LOCKS.cifs

--- Why only one host may use the folder, if so.
---@param folder string a real path
---@param mount_info string the text of /proc/self/mountinfo
---@return string? reason such as "nfs with nolock"
function mounts.local_locks(folder, mount_info)
  local longest, kind, options = -1, "", ""
  for line in mount_info:gmatch("[^\n]+") do
    local point, its_kind, its_options = line:match("^%S+ %S+ %S+ %S+ (%S+) .- %- (%S+) %S* (%S+)")
    point = point and point:gsub("\\(%d%d%d)", function(code) return string.char(tonumber(code, 8)) end):gsub("/$", "")
    if point and #point >= longest and (folder .. "/"):sub(1, #point + 1) == point .. "/" then
      longest, kind, options = #point, its_kind, "," .. its_options .. ","
    end
  end
  local rule = LOCAL_LOCKS[kind:match("^[^.]*")]
  if type(rule) ~= "table" then return rule and kind or nil end
  for _, option in ipairs(rule) do
    if options:find("," .. option .. ",", 1, true) then return kind .. " with " .. option end
  end
end

return mounts
