-- run.json, which says what a run was started with, and the decision whether to resume that run.
local dl = require("dl")
local errors = require("dl.errors")
local checkpoint = require("dl.train.checkpoint")
local json = require("dl.train.json")

local record = {}

local NAME, FORMAT, VERSION = "run.json", "dlrun run record", 1

--- Settings that say where and how a run computes, not what. The data count by their hash, not their path.
record.INCIDENTAL = { checkpoint_interval = true, data = true, deterministic = true, device = true, out = true,
  precision = true, resume = true, stop_after = true, stop_after_batches = true, tensorboard = true }
local LENGTH_SETTINGS = { "epochs", "rounds", "patience" }

-- Those who start a job again: the variables with the job's identity and with its count of restarts.
local RESTARTERS = { { "SLURM_JOB_ID", "SLURM_RESTART_COUNT" }, { "DLR_LAUNCH_ID", "DLR_RESTART_COUNT" } }

---@param ... string[]
---@return string[]
local function joined(...)
  local list = {}
  for _, part in ipairs({ ... }) do
    for _, item in ipairs(part) do list[#list + 1] = item end
  end
  return list
end

---@param folder string
---@return table
local function read(folder)
  local path = folder .. "/" .. NAME
  local stored = json.decode_format(dl.io.read_text(path), path, FORMAT, VERSION)
  if type(stored.settings) ~= "table" or type(stored.outputs) ~= "table" then
    errors.raise("%s is damaged: it lacks its settings or outputs", path)
  end
  return stored
end

--- Whether this job is a restart of the one that made the run in `folder`. Any other run there is an older one, and a
--- job that failed before its first write must not pass that off as its own.
---@param folder string
---@return boolean
local function is_restart(folder)
  for _, variables in ipairs(RESTARTERS) do
    local job, restarts = os.getenv(variables[1]), tonumber(os.getenv(variables[2]) or "") or 0
    if job and restarts > 0 then
      local readable, stored = pcall(read, folder)
      if readable and type(stored.job) == "table" and stored.job[variables[1]] == job then return true end
    end
  end
  return false
end

--- Whether this rank is meant to resume a run, and sees it.
---@param options dl.RunOptions
---@return boolean
function record.would_resume(options)
  local folder = options.settings.out
  return dl.io.kind(folder .. "/" .. NAME) ~= nil and (options.settings.resume and true or is_restart(folder))
end

--- Raises, naming every difference, unless the run that `stored` describes is the one that `options` asks for.
---@param stored table
---@param options dl.RunOptions
---@param rank_count integer
local function check_same_run(stored, options, rank_count)
  local skip, changes = {}, {}
  for _, name in ipairs(joined(errors.names_in(record.INCIDENTAL), LENGTH_SETTINGS, options.free or {})) do
    skip[name] = true
  end
  -- A batch size is per rank, so it may change with the ranks to keep the global batch.
  local size_before, size_now = tonumber(stored.settings.batch_size), tonumber(options.settings.batch_size)
  if size_before and size_now and size_before * (tonumber(stored.ranks) or 1) == size_now * rank_count then
    skip.batch_size = true
  end
  for _, settings in ipairs({ stored.settings, options.settings }) do
    for name in pairs(settings) do
      local before, now = json.encode(stored.settings[name]), json.encode(options.settings[name])
      if not skip[name] and before ~= now then
        changes[#changes + 1] = ("%s was %s and is now %s"):format(name, before, now):gsub("null", "not set")
      end
      skip[name] = true
    end
  end
  table.sort(changes)
  if stored.data_hash ~= options.data_hash then
    changes[#changes + 1] = ("the data differ from those it read (%s)"):format(stored.settings.data or "generated")
  end
  if #changes > 0 then
    errors.raise("cannot resume the run in %s: %s. Give what it was started with, or leave out --resume to start anew",
      options.settings.out, table.concat(changes, "; "))
  end
end

--- Raises if starting anew would pass over work that was meant to be resumed.
---@param folder string
---@param options dl.RunOptions
---@param sightings boolean[]
local function check_nothing_to_resume(folder, options, sightings)
  for index, seen in ipairs(sightings) do
    if seen then
      errors.raise("cannot resume the run in %s: rank %d sees it, but rank 0, which reads it for all, does not. Put "
        .. "the folder on a file system that the hosts share, or copy it to rank 0's host", folder, index - 1)
    end
  end
  if not options.settings.resume then return end
  if dl.io.kind(folder .. "/" .. checkpoint.NAME) or dl.io.kind(folder .. "/" .. checkpoint.PREVIOUS) then
    errors.raise("cannot resume the run in %s: its %s is missing", folder, NAME)
  end
  dl.printf("Nothing to resume in %s: starting anew", folder)
end

--- Decides, on rank 0, between going on and starting anew. Writes nothing.
---@param folder dl.Folder
---@param options dl.RunOptions
---@param standard_outputs string[]
---@param sightings boolean[] each rank's `would_resume`
---@return boolean resuming
function record.prepare(folder, options, standard_outputs, sightings)
  if record.would_resume(options) then
    check_same_run(read(folder.path), options, #sightings)
    if not options.settings.resume then dl.printf("This job was restarted: resuming the run in %s", folder.path) end
    return true
  end
  check_nothing_to_resume(folder.path, options, sightings)
  local outputs, job = joined({ NAME }, standard_outputs, options.outputs or {}), {}
  for _, variables in ipairs(RESTARTERS) do job[variables[1]] = os.getenv(variables[1]) end
  local readable, earlier = pcall(read, folder.path)
  local text = json.encode({ format = FORMAT, format_version = VERSION, settings = options.settings,
    data_hash = options.data_hash, outputs = outputs, ranks = #sightings, job = next(job) and job }, { indent = true })
  folder:at_first_write(joined(outputs, readable and earlier.outputs or {}), { [NAME] = text .. "\n" })
  return false
end

return record
