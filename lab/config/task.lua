-- The configuration of a command, a shell or a notebook, with Determined's keys.
local job = require("lab.config.job")
local reader = require("lab.config.reader")

local task = {}

---@class lab.TaskConfig: lab.JobConfig
---@field description string?
---@field entrypoint string[]?
---@field work_dir string?
---@field idle_timeout integer? seconds

local SECONDS = { s = 1, m = 60, h = 3600 }
local LONGEST_IDLE = 365 * 86400

--- Seconds, or a span such as 1h30m.
---@type lab.Reader
local function duration(node)
  local seconds = type(node.value) == "number" and node.value or 0
  local text = type(node.value) == "string" and #node.value < 40 and node.value or ""
  local rest = text:gsub("(%d+%.?%d*)([smh])", function(count, unit)
    seconds = seconds + tonumber(count) * SECONDS[unit]
    return ""
  end)
  if rest == "" and seconds >= 1 and seconds <= LONGEST_IDLE then return math.floor(seconds) end
  return reader.expected(node, "a span from a second to a year, such as 90m or 1h30m")
end

---@type lab.Reader
local function entrypoint(node, notes)
  local word = reader.text(2 ^ 16)
  return node.kind == "list" and reader.list(word, 1000)(node, notes) or { word(node, notes) }
end

---@param kind lab.TaskKind
---@param text string
---@param name string for messages
---@param overrides string[]?
---@return lab.TaskConfig config
---@return string[] notes
function task.read(kind, text, name, overrides)
  local notes, is_notebook = {}, kind == "notebook"
  local for_experiments = function(node) reader.fail(node, "is a key of experiments; see `dlrun experiment create`") end
  return job.read(reader.parse(text, name, overrides), notes, {
    keys = {
      description = reader.text(1000),
      entrypoint = is_notebook and reader.ignored("a notebook runs JupyterLab") or entrypoint,
      work_dir = reader.matching("^/[^%c]*$", "an absolute path"),
      idle_timeout = is_notebook and duration or reader.ignored("only a notebook ends for being idle"),
      notebook_idle_type = reader.ignored("a notebook is idle while no kernel works and nobody uses the page"),
      tensorboard_args = reader.unsupported("TensorBoard"),
      searcher = for_experiments,
      hyperparameters = for_experiments,
    },
    resources = { slots = reader.whole(0, job.MOST_SLOTS) },
    resource_defaults = { slots = 1 },
  }), notes
end

return task
