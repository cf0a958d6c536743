-- settings.yaml in a lab's folder: the site's defaults. It need not exist.
local disk = require("lab.disk")
local job = require("lab.config.job")
local reader = require("lab.config.reader")

---@class lab.Settings
---@field pool "auto"|"local"|"slurm"
---@field device "auto"|"cpu"|"cuda" what a slot is
---@field max_slots integer? of this machine
---@field cores_per_slot integer?
---@field container string? the program
---@field slurm { sbatch_args: string[]? }

local DEFAULTS = { pool = "auto", device = "auto", slurm = {} }

local read = reader.map({
  pool = reader.choice({ "auto", "local", "slurm" }),
  device = reader.choice({ "auto", "cpu", "cuda" }),
  max_slots = reader.whole(1, job.MOST_SLOTS),
  cores_per_slot = reader.whole(1, 1024),
  container = reader.choice({ "apptainer", "singularity", "podman", "docker" }),
  slurm = reader.map({ sbatch_args = job.sbatch_args }),
}, DEFAULTS)

local last_text, last_settings

---@param path string
---@return lab.Settings
return function(path)
  local text = disk.read(path)
  if not text then return DEFAULTS end
  if text ~= last_text then last_settings, last_text = read(reader.parse(text, path), {}), text end
  return last_settings
end
