-- Gathers a folder of code, for a route that takes `files`.
local base64 = require("lab.base64")
local creation = require("lab.api.creation")
local disk = require("lab.disk")
local refuse = require("lab.refuse")

local code = {}

local ALWAYS_IGNORED = ".git\n__pycache__\n"

--- The rules of .gitignore and .detignore, without `!`.
---@param folder string
---@return { pattern: string, is_anchored: boolean, is_for_folders: boolean }[]
local function ignore_rules(folder)
  local rules, text = {}, ALWAYS_IGNORED .. (disk.read(folder .. "/.gitignore") or "") .. "\n"
    .. (disk.read(folder .. "/.detignore") or "")
  for line in text:gsub("\239\187\191", ""):gmatch("[^\r\n]+") do
    local glob, slash = line:sub(1, 1000):match("^(.-)(/?)%s*$")
    glob = glob:gsub("^%*%*/", ""):gsub("/%*%*$", "")
    if glob:find("^[^#!]") and select(2, glob:gsub("%*+", "")) <= 4 then
      local pattern = glob:gsub("^/", ""):gsub("[%^$().%%+%[%]-]", "%%%0"):gsub("%%%[([%w%%-]+)%%%]", function(set)
        return "[" .. set:gsub("%%", "") .. "]"
      end):gsub("%?", "[^/]"):gsub("%*+", function(stars) return #stars == 1 and "[^/]*" or ".*" end)
      rules[#rules + 1] = { pattern = "^" .. pattern .. "$", is_anchored = glob:find("/") ~= nil,
        is_for_folders = slash ~= "" }
    end
  end
  return rules
end

--- The files of `folder`, less what its .gitignore and .detignore name, links to folders, and labs.
---@param folder string
---@param prefix string? goes before their paths
---@return lab.CodeFile[] files
---@return string[] notes
function code.gather(folder, prefix)
  if disk.kind(folder) ~= "folder" then refuse(400, "there is no folder %s", folder) end
  local rules, files, notes, bytes = ignore_rules(folder), {}, {}, 0
  local function is_ignored(path, name, status)
    for _, rule in ipairs(rules) do
      if (status.kind == "folder" or not rule.is_for_folders)
        and (rule.is_anchored and path or name):find(rule.pattern) then
        return true
      end
    end
    return status.kind == "other" or status.kind == "folder"
      and disk.kind(folder .. "/" .. path .. "/lab.sqlite") ~= nil
  end
  local function visit(parent)
    for _, name in ipairs(disk.list(folder .. "/" .. parent)) do
      local path = parent .. name
      local status = disk.status(folder .. "/" .. path) or { kind = "other" }
      local is_wanted = not is_ignored(path, name, status)
      if is_wanted and status.kind == "file" then
        bytes, files[#files + 1] = bytes + status.size, { path = path, executable = status.executable or nil }
        if bytes > creation.MOST_BYTES or #files > creation.MOST_FILES then
          refuse(400, "%s holds more than %d MB or %d files (the last was %s). Keep data outside the code, or list "
            .. "it in .detignore", folder, creation.MOST_BYTES / 2 ^ 20, creation.MOST_FILES, path)
        end
      elseif is_wanted and assert(disk.status(folder .. "/" .. path, true)).kind == "link" then
        notes[#notes + 1] = ("%s/%s is a link to a folder, and is not copied"):format(folder, path)
      elseif is_wanted then
        visit(path .. "/")
      end
    end
  end
  visit("")
  for _, file in ipairs(files) do
    local path = folder .. "/" .. file.path
    file.content = base64.encode(disk.read(path) or refuse(400, "cannot read %s: %s", path, disk.cause()))
    file.path = (prefix or "") .. file.path
  end
  return files, notes
end

--- The text of a configuration file.
---@param path string
---@return string
function code.read_config(path)
  local file, problem = io.open(path, "rb")
  if not file then return refuse(400, "cannot read %s", problem) end
  local text, cause = file:read(2 ^ 20 + 1)
  file:close()
  if cause then refuse(400, "cannot read %s: %s", path, cause) end
  if (text or ""):find("%z") then refuse(400, "%s is not text in UTF-8; save it as that", path) end
  return text or ""
end

return code
