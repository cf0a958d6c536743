-- A job's command inside a container of Apptainer, Podman or Docker.
local disk = require("lab.disk")
local system = require("lab.system")

local container = {}

local PROGRAMS = { "apptainer", "singularity", "podman", "docker" }
local MODULES = debug.getinfo(1, "S").source:match("^@(.*)/lab/jobs/container%.lua$") or "."

--- The container program of this host.
---@param wanted string?
---@return string? name
---@return string? problem
function container.find(wanted)
  for _, name in ipairs(wanted and { wanted } or PROGRAMS) do
    if system.find_program(name) then return name end
  end
  return nil, ("an image needs %s, and %s on the PATH of %s. Install one or load its module, or leave the "
    .. "image out"):format(wanted or "Apptainer, Podman or Docker", wanted and "it is not" or "none is",
    system.host_name())
end

--- The folders that this dlrun needs. In a checkout its modules are links into the sources.
---@return string[]
local function own_folders()
  local prefix, folders = system.program:match("^(.*)/[^/]*/[^/]*$") or "", {}
  if prefix == "" or prefix == "/usr" or prefix == "/usr/local" then return {} end -- they would hide the image's own
  for _, name in ipairs({ "bin/dlrun", "lib", "share/dlrun" }) do
    folders[#folders + 1] = disk.real_path(prefix .. "/" .. name)
  end
  for _, name in ipairs(disk.list(MODULES)) do
    local path = MODULES .. "/" .. name
    if assert(disk.status(path, true)).kind == "link" then folders[#folders + 1] = disk.real_path(path) end
  end
  return folders
end

--- Each as HOST:CONTAINER or HOST:CONTAINER:ro.
---@param order lab.JobOrder
---@param folder string the job's
---@return string[]
local function volumes(order, folder)
  local list, places = {}, {}
  local function add(from, to, is_read_only)
    if (from .. to):find("[:,]") then
      error(("a container cannot mount %s, whose path has ':' or ','"):format(from), 0)
    end
    places[to] = places[to] or #list + 1 -- Docker refuses two mounts on one path, so the later stands
    list[places[to]] = from .. ":" .. to .. (is_read_only and ":ro" or "")
  end
  for _, path in ipairs(own_folders()) do add(path, path, true) end
  for _, path in ipairs({ order.working_folder, folder, unpack(order.writes) }) do add(path, path) end
  for _, mount in ipairs(order.bind_mounts) do
    local target = mount.container_path
    add(mount.host_path, target:find("^/") and target or order.working_folder .. "/" .. target, mount.read_only)
  end
  return list
end

---@class lab.Launch
---@field words string[]
---@field variables string[] to set for `words`
---@field clean_up string[]? removes the container if `words` was killed

--- Values travel in the environment, so that `ps` does not show them.
---@param order lab.JobOrder
---@param folder string the job's
---@param variables string[] for the command
---@return lab.Launch
function container.launch(order, folder, variables)
  local program, problem = container.find(order.container)
  if not program then error(problem, 0) end
  local image, words, outer, clean_up = order.environment.image[order.device], { program }, {}, nil
  local function add(...)
    for _, word in ipairs({ ... }) do words[#words + 1] = word end
  end
  if program == "apptainer" or program == "singularity" then
    add("exec", "--pwd", order.working_folder, order.device == "cuda" and "--nv" or nil)
    for _, volume in ipairs(volumes(order, folder)) do add("--bind", volume) end
    for index, variable in ipairs(variables) do outer[index] = program:upper() .. "ENV_" .. variable end
    outer[#outer + 1] = program:upper() .. "_NO_EVAL=1" -- or it would run any $(...) in their values
    add((image:find("^/") or image:find("://", 1, true)) and image or "docker://" .. image)
  else
    add("run", "--rm", "--init", "--name", order.name, "--network=host", "--workdir", order.working_folder,
      "--shm-size=" .. (order.shm_size or "4g"))
    -- Rootless Podman's root is this account already.
    if program == "docker" then add(("--user=%d:%d"):format(system.account_ids())) end
    if program == "docker" and order.cores then add("--cpuset-cpus=" .. table.concat(order.cores, ",")) end
    local gpus = order.gpus and table.concat(order.gpus, ",") or os.getenv("CUDA_VISIBLE_DEVICES") or ""
    if order.device == "cuda" and program == "docker" then add("--gpus", ('"device=%s"'):format(gpus)) end
    for gpu in (order.device == "cuda" and program == "podman" and gpus or ""):gmatch("[^,]+") do
      add("--device", "nvidia.com/gpu=" .. gpu)
    end
    for _, volume in ipairs(volumes(order, folder)) do add("--volume", volume) end
    for _, variable in ipairs(variables) do
      local name = variable:match("^[^=]*")
      if name == "PATH" or name == "HOME" then -- the container program needs its own
        add("--env", variable)
      elseif name ~= "CUDA_VISIBLE_DEVICES" then
        add("--env", name)
        outer[#outer + 1] = variable
      end
    end
    add((image:gsub("^docker://", "")))
    clean_up = { program, "rm", "--force", order.name }
  end
  -- An image's own dlrun comes first.
  add("sh", "-c", 'PATH=$PATH:$0 && exec "$@"', system.program:match("^(.*)/"))
  add(unpack(order.command))
  return { words = words, variables = outer, clean_up = clean_up }
end

return container
