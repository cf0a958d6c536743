-- Makes a task and queues its job.
local Keeper = require("lab.tasks.keeper")
local code = require("lab.api.creation")
local disk = require("lab.disk")
local job_config = require("lab.config.job")
local jobs = require("lab.jobs")
local json = require("dl.train.json")
local pools = require("lab.jobs.pools")
local refuse = require("lab.refuse")
local system = require("lab.system")

---@alias lab.TaskKind "command"|"shell"|"notebook"

local MOST_WORDS, MOST_BYTES = 1000, 2 ^ 15
local GRACE = 15 -- seconds for a keeper to end what it has started

--- The words that run. A lone word may be a line for sh, and a Lua script gets a rank for each slot.
---@param given string[]
---@param slots integer
---@return string[] words
---@return boolean has_ranks
local function command_of(given, slots)
  local words = { unpack(given) }
  if #given == 1 then
    local split, is_plain = job_config.split(given[1])
    words = split and is_plain and not (split[1] or ""):find("=") and split or { "sh", "-c", given[1] }
  end
  if (words[1] or "") == "" then refuse(400, "the command is empty") end
  if words[1]:find("%.lua$") then
    local launcher = slots > 1 and { "dlrun", "-np", tostring(slots) } or { "dlrun" }
    words = table.move(words, 1, #words, #launcher + 1, launcher)
  end
  return words, words[1] == "dlrun" and words[2] == "-np"
end

---@param parameters table
---@param config lab.TaskConfig
---@return string[]? words nil for a plain shell or a notebook
---@return boolean? has_ranks
local function choose_command(parameters, config)
  local given, slots = parameters.command and parameters.command[1] and parameters.command, config.resources.slots
  if parameters.repl and (given or parameters.kind ~= "shell") then
    refuse(400, "--repl is for a shell with no command")
  end
  if given and parameters.kind == "notebook" then refuse(400, "a notebook takes no command") end
  given = parameters.repl and { slots > 1 and "dlrun -np " .. slots or "dlrun" } or given or config.entrypoint
  if not given and parameters.kind == "command" then
    refuse(400, "name a command, or an entrypoint in the configuration")
  end
  if not given then return nil end
  if #given > MOST_WORDS or #table.concat(given) > MOST_BYTES then
    refuse(400, "a command may have at most %d words and %d kB; put it in a script", MOST_WORDS, MOST_BYTES / 1024)
  end
  return command_of(given, slots)
end

--- What is known to be missing before the job starts. A Slurm node or an image may have what this host lacks.
---@param parameters table
---@param config lab.TaskConfig
---@return string?
local function local_obstacle(parameters, config)
  if parameters.kind == "command" or config.environment.image then return nil end
  local path, variables = nil, config.environment.environment_variables or {}
  for _, list in ipairs({ parameters.environment or {}, variables.cpu or {}, variables.cuda or {} }) do
    for _, variable in ipairs(list) do path = variable:match("^PATH=(.*)") or path end
  end
  return require("lab.tasks." .. parameters.kind).obstacle(path)
end

---@param lab lab.Lab
---@param user lab.User
---@param parameters table as docs/lab-api.md lists them
---@return integer id
---@return string[] notes
return function(lab, user, parameters)
  local kind, text, files = parameters.kind, parameters.config or "", parameters.files or {}
  if kind ~= "command" and kind ~= "shell" and kind ~= "notebook" then
    refuse(400, "the kind must be command, shell or notebook")
  end
  local config, notes = require("lab.config.task").read(kind, text,
    (parameters.config_name or ""):sub(1, 1000):gsub("^$", "config.yaml"), parameters.overrides)
  local command, has_ranks = choose_command(parameters, config)
  local pool, obstacle = pools.choose(lab, config, config.resources.slots)
  if pool == "local" then obstacle = obstacle or local_obstacle(parameters, config) end
  if obstacle then refuse(400, "%s", obstacle) end
  code.check_files(files)
  -- In a container, work_dir is a path of the container's.
  local inner = config.environment.image and config.work_dir
  local folder = not inner and config.work_dir or not files[1] and parameters.working_folder or nil
  if folder and files[1] then refuse(400, "work_dir would leave the copied files behind; give only one of the two") end
  if folder and not (folder:find("^/") and (pool == "slurm" or disk.kind(folder) == "folder")) then
    refuse(400, "there is no folder %s to work in; it needs an absolute path", folder:sub(1, 200))
  end
  local is_public = parameters.public or parameters.public == nil and pool == "slurm" or nil
  local words = kind == "command" and assert(command) or Keeper.command(kind,
    kind == "shell" and { command = command, is_public = is_public } or { idle_timeout = config.idle_timeout })
  if inner then words = { "sh", "-c", 'cd "$0" && exec "$@"', inner, unpack(words) } end
  local description = config.description or command and system.quote(command):sub(1, 200) or kind
  return code.with_files(lab, files, function(staged)
    local id = lab.database:insert("tasks", { kind = kind, owner = user.name, description = description,
      command = command and json.encode(command), working_folder = folder, config = json.encode(config),
      config_text = require("lab.config.reader").with_overrides(text, parameters.overrides), created = system.now() })
    local own = ("tasks/%d"):format(id)
    if not folder then
      disk.remove(lab:path("%s", own)) -- of a creation that was cut short
      disk.make_parents(lab:path("%s", own))
      assert(os.rename(staged, lab:path("%s", own)))
    end
    jobs.submit(lab, { config = config, owner = user.name, description = ("%s %d"):format(kind, id), task_id = id,
      pool = pool, slots = config.resources.slots, command = words, has_ranks = has_ranks, grace = GRACE,
      working_folder = folder or own, base_environment = parameters.environment })
    return id
  end), notes
end
