-- The keys that experiments and tasks share: where a job runs, and in what.
local errors = require("dl.errors")
local reader = require("lab.config.reader")

local job = { MOST_SLOTS = 4096 }

---@class lab.Mount
---@field host_path string
---@field container_path string
---@field read_only boolean?

---@class lab.JobConfig
---@field resources { priority: integer, weight: number, resource_pool: string?, shm_size: string?, [string]: any }
---@field environment { image: table<string, string>?, environment_variables: table<string, string[]>? } by cpu and cuda
---@field bind_mounts lab.Mount[]?
---@field slurm { sbatch_args: string[]?, slots_per_node: integer?, gpu_type: string? }?

-- The lab finds its jobs by name, reads their logs, and starts them again itself.
local OWN_SBATCH_OPTIONS = { "job-name", "output", "error", "open-mode", "wrap", "array", "requeue", "wait", "clusters",
  "test-only", "ntasks" }
local OWN_SBATCH_LETTERS = "^%-[JoeaWMn]"

--- Splits a command line as sh would, but expands nothing.
---@param line string
---@return string[]? words nil if a quote is left open
---@return boolean? is_plain whether sh would have found nothing to expand or to redirect
function job.split(line)
  local words, word, position, is_plain = {}, nil, 1, true
  while position <= #line do
    local letter, piece, after = line:sub(position, position), nil, position + 1
    if letter == "'" or letter == '"' then
      piece, after = line:match("^([^" .. letter .. "]*)" .. letter .. "()", position + 1)
      if not piece then return nil end
      is_plain = is_plain and not (letter == '"' and piece:find("[$`\\]"))
    elseif letter == "\\" then
      piece, after = line:match("^([^\n]?)\n?()", position + 1)
      if piece ~= "" then after = position + 2 else piece = nil end
    elseif letter:find("%s") then
      words[#words + 1], word = word and table.concat(word), nil
    else
      piece, after = line:match("^([^%s'\"\\]+)()", position)
      is_plain = is_plain and not piece:find("[$`|&;<>(){}*?~#]")
    end
    if piece then
      word = word or {}
      word[#word + 1] = piece
    end
    position = after
  end
  words[#words + 1] = word and table.concat(word)
  return words, is_plain
end

--- Each item holds an option, perhaps with its value. They become words of sbatch's command line, never of a script.
---@type lab.Reader
function job.sbatch_args(node, notes)
  local all = {}
  reader.list(function(item)
    local words = job.split(reader.matching("^%-%-?%a", "an option such as --partition=gpu")(item, notes))
      or reader.fail(item, "a quote is left open")
    for index, word in ipairs(words) do
      local name = word:match("^%-%-([^=]*)")
      local is_own = word:find(OWN_SBATCH_LETTERS) ~= nil
      for _, own in ipairs(OWN_SBATCH_OPTIONS) do is_own = is_own or name ~= nil and own:sub(1, #name) == name end
      if is_own then reader.fail(item, "the lab sets %s itself; leave it out", word:match("^[^=]*")) end
      if not word:find("^%-") and not words[index - 1]:find("^%-[^=]*$") then
        reader.fail(item, "expected options only; put a value with spaces in quotes")
      end
      all[#all + 1] = word
    end
  end, 100)(node, notes)
  return all
end

--- One value, or one for each kind of slot.
---@param read lab.Reader
---@return lab.Reader
local function by_device(read)
  return function(node, notes)
    if node.kind ~= "map" then
      local value = read(node, notes)
      return { cpu = value, cuda = value }
    end
    local values = reader.map({ cpu = read, cuda = read, gpu = read, rocm = reader.ignored("dlrun has no ROCm") })(node,
      notes)
    return { cpu = values.cpu, cuda = values.cuda or values.gpu }
  end
end

local NO_KUBERNETES = reader.unsupported("Kubernetes")
local PATH = "^[^:,%c]+$"

local KEYS = {
  bind_mounts = reader.list(reader.map({
    host_path = reader.matching("^/[^:,%c]*$", "an absolute path without ':' or ','"),
    container_path = reader.matching(PATH, "a path without ':' or ','"),
    read_only = reader.boolean,
    propagation = reader.ignored("mounts are private"),
  }, nil, { "host_path", "container_path" }), 100),
  environment = reader.map({
    image = by_device(reader.matching("^[%w/][^%c]*$", "an image's name, or the absolute path of its file")),
    environment_variables = by_device(reader.list(reader.matching("^[%a_][%w_]*=", "NAME=value"), 1000)),
    force_pull_image = reader.ignored("the container program decides when to pull"),
    registry_auth = reader.unsupported("a registry's login", "log in with the container program"),
    add_capabilities = reader.unsupported("changing capabilities"),
    drop_capabilities = reader.unsupported("changing capabilities"),
    pod_spec = NO_KUBERNETES,
  }),
  slurm = reader.map({
    sbatch_args = job.sbatch_args,
    slots_per_node = reader.whole(1, job.MOST_SLOTS),
    gpu_type = reader.matching("^[%w_.-]+$", "a name such as a100"),
  }),
  pbs = reader.unsupported("PBS"),
  workspace = reader.ignored("a lab has no workspaces"),
  project = reader.ignored("a lab has no projects"),
  debug = reader.ignored("DLR_TRACEBACK=1 in the environment gives full tracebacks"),
}

local RESOURCES = {
  priority = reader.whole(1, 99),
  weight = reader.number(0),
  resource_pool = reader.matching("^%w[%w_.,-]*$", "local, slurm or the name of a Slurm partition"),
  shm_size = reader.matching("^%d+%a?$", "bytes, or a size such as 4g"),
  native_parallel = reader.ignored("ranks are always processes"),
  agent_label = reader.ignored("a lab has no agents"),
  devices = reader.unsupported("passing devices to a container"),
}

---@param ... table
---@return table
local function merged(...)
  local result = {}
  for _, part in ipairs({ ... }) do
    for _, key in ipairs(errors.names_in(part)) do result[key] = part[key] end
  end
  return result
end

---@class lab.JobKeys what an experiment or a task has beside the shared keys, in the forms that reader.map takes
---@field keys table<string, lab.Reader>
---@field defaults table?
---@field required string[]?
---@field resources table<string, lab.Reader>
---@field resource_defaults table?

--- Reads a whole configuration.
---@param root dl.config.Node from reader.parse
---@param notes string[] receives remarks for the user
---@param own lab.JobKeys
---@return any config a lab.JobConfig with the own keys
function job.read(root, notes, own)
  local resource_defaults = merged({ priority = 42, weight = 1 }, own.resource_defaults or {})
  local keys = merged(KEYS, own.keys, { resources = reader.map(merged(RESOURCES, own.resources), resource_defaults) })
  local defaults = merged({ resources = resource_defaults, environment = {} }, own.defaults or {})
  local config = reader.map(keys, defaults, own.required)(root, notes)
  if config.bind_mounts and config.bind_mounts[1] and not config.environment.image then
    reader.note(notes, root.by_key.bind_mounts,
      "has no effect without environment.image: the job sees the host's paths")
  end
  return config
end

return job
