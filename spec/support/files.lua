-- Files for specs: temporary folders, whole-file reads and writes, and the optional data beside the checkout.
local lfs = require("lfs")
local process = require("spec.support.process")

local files = {}

local scratch
local made = 0

--- A new empty folder. All of them are removed when the run ends.
function files.temporary_folder()
  if not scratch then
    scratch = assert(process.shell("mktemp -d -t dlrun-spec.XXXXXX").stdout:match("[^\n]+"))
    require("busted").subscribe({ "suite", "end" }, function()
      process.shell(("chmod -R u+rwx %s; rm -rf %s"):format(process.quote(scratch), process.quote(scratch)))
      return nil, true
    end)
  end
  made = made + 1
  local folder = scratch .. "/" .. made
  assert(lfs.mkdir(folder))
  return folder
end

function files.read(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read("*a")
  file:close()
  return content
end

--- Returns `path`.
function files.write(path, content)
  local file = assert(io.open(path, "wb"))
  assert(file:write(content))
  assert(file:close())
  return path
end

function files.exists(path)
  return lfs.attributes(path) ~= nil
end

--- The names in a folder, sorted.
function files.list(folder)
  local names = {}
  for name in lfs.dir(folder) do
    if name ~= "." and name ~= ".." then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

--- The paths of a folder's Markdown files, sorted.
function files.pages_in(folder)
  local paths = {}
  for _, name in ipairs(files.list(folder)) do
    if name:find("%.md$") then paths[#paths + 1] = folder .. "/" .. name end
  end
  return paths
end

--- The path of `name` under ../shared/data (or $DLR_DATA), or nil if it is not there.
function files.shared_data(name)
  local path = (os.getenv("DLR_DATA") or lfs.currentdir() .. "/../shared/data") .. "/" .. name
  return files.exists(path) and path or nil
end

return files
