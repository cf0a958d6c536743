-- The files in a job's folder, which are all that passes between the manager and a supervisor:
--
--   job.json      from the manager: what to run
--   claim/        made by whoever comes first: a supervisor, to run the job, or the manager, to cancel it
--   lock          held by a local supervisor from before its claim until its end
--   started.json  from the supervisor
--   stop, kill    from the manager
--   ended.json    from the supervisor, once nothing of the job is left
local disk = require("lab.disk")
local json = require("dl.train.json")

local records = {}

local FORMAT, VERSION = "dlrun lab job", 1

--- A lab.JobPlan with absolute paths, and with what the pool has decided.
---@class lab.JobOrder: lab.JobPlan
---@field name string unique among all labs' jobs
---@field pool "local"|"slurm"
---@field device "cpu"|"cuda"
---@field threads integer for each rank
---@field cores integer[]? to bind it to
---@field gpus string[]? its GPUs, unless Slurm chooses them
---@field container string? the program that the site wants

---@class lab.JobEnding
---@field exit_status integer?
---@field problem string? if the status does not tell it
---@field is_interrupted boolean? the manager ended it, or it never began
---@field was_signalled boolean? by someone else, such as Slurm at its time limit
---@field is_hopeless boolean? another try would fail alike
---@field time number?

---@param folder string
---@param order lab.JobOrder
function records.write_order(folder, order)
  disk.write_json(folder .. "/job.json", { format = FORMAT, format_version = VERSION, job = order })
end

---@param folder string
---@return lab.JobOrder
function records.read_order(folder)
  local path = folder .. "/job.json"
  return json.decode_format(disk.read(path) or "", path, FORMAT, VERSION).job
end

--- True for one caller only, ever.
---@param folder string
---@return boolean
function records.claim(folder)
  disk.make_parents(folder .. "/claim")
  return disk.make_folder(folder .. "/claim")
end

--- The names that the folder holds now. Listing it gets round NFS's memory of what was absent.
---@param folder string
---@return table<string, boolean>
function records.present(folder)
  local present = {}
  for _, name in ipairs(disk.list(folder)) do present[name] = true end
  return present
end

--- The variable that all processes of a job have.
---@param folder string
---@return string
function records.mark(folder) return "DLR_JOB_FOLDER=" .. folder end

return records
