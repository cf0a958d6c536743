-- A trial's checkpoints: second names, under checkpoints/ID, for the files that its script replaces as it goes.
local disk = require("lab.disk")
local litter = require("lab.store.litter")
local system = require("lab.system")

local checkpoints = {}

local MOST_FILES = 10000
local OWN_COPIES = { ["checkpoint.safetensors"] = true, ["checkpoint.previous.safetensors"] = true }
local COMPANIONS = { ["run.json"] = true, ["model.safetensors"] = true, ["summary.json"] = true }

--- The folder of a checkpoint, from the lab's.
---@param lab lab.Lab
---@param trial table
---@param id integer
---@return string
function checkpoints.folder(lab, trial, id) return ("%s/checkpoints/%d"):format(lab.trial_folder(trial), id) end

--- Keeps the trial's checkpoint as it is now, unless it has none or that one is kept already.
---@param lab lab.Lab
---@param trial table
---@param validation { length: number, value: number, written: number }? the latest, and when metrics.jsonl got it
---@param needs_validation boolean
function checkpoints.take(lab, trial, validation, needs_validation)
  local database, out = lab.database, lab:path("%s/out/", lab.trial_folder(trial))
  local staged, files, has_checkpoint = lab:path("%s/checkpoints/.new", lab.trial_folder(trial)), {}, false
  for _, file in ipairs(disk.files_under(out, MOST_FILES)) do
    local name = not file.path:find("^earlier_") and file.path:match("[^/]*$")
    has_checkpoint = has_checkpoint or name == "checkpoint.safetensors"
    if name == "checkpoint.safetensors" or COMPANIONS[name] then files[#files + 1] = file end
  end
  if not has_checkpoint then return end
  disk.remove(staged)
  local size, modified = 0, 0
  for _, file in ipairs(files) do
    -- The script may be replacing it. What counts is the file that the new name has got.
    local linked = pcall(disk.link, out .. file.path, staged .. "/" .. file.path)
      and disk.status(staged .. "/" .. file.path)
    if not linked then return disk.remove(staged) end
    size = size + linked.size
    if file.path:find("checkpoint%.safetensors$") then modified = math.max(modified, linked.modified) end
  end
  -- Scripts save before they write the line, so a later checkpoint is of other weights.
  if validation and modified > validation.written then validation = nil end
  if needs_validation and not validation then return disk.remove(staged) end
  local fields = { trial_id = trial.id, length = validation and validation.length or trial.length, size = size,
    value = validation and validation.value, modified = modified, created = system.now() }
  local same = database:row("SELECT id, size FROM checkpoints WHERE trial_id = ? AND modified = ?", trial.id, modified)
  if same and same.size == size then return disk.remove(staged) end
  if same then database:update("checkpoints", same, { size = size }) end -- the model and the summary have joined it
  local folder = lab:path("%s", checkpoints.folder(lab, trial, same and same.id
    or database:insert("checkpoints", fields)))
  if not same then disk.remove(folder) end -- of a transaction that was cut short
  for _, file in ipairs(files) do
    disk.make_parents(folder .. "/" .. file.path)
    assert(os.rename(staged .. "/" .. file.path, folder .. "/" .. file.path))
  end
  disk.remove(staged)
end

--- Takes the value from each checkpoint that the trial's course no longer bears out: lines were taken back, or it was
--- the mean of only the first few folds.
---@param database lab.Database
---@param trial table
---@param course { x: number[], y: number[] }
function checkpoints.review(database, trial, course)
  local index = 1
  for _, row in ipairs(database:rows([[SELECT id, length, value FROM checkpoints WHERE trial_id = ?
    AND value IS NOT NULL ORDER BY length]], trial.id)) do
    while course.x[index] and course.x[index] < row.length do index = index + 1 end
    if course.x[index] ~= row.length or course.y[index] ~= row.value then
      database:update("checkpoints", row, { value = false })
    end
  end
end

--- An experiment's checkpoints, the best first. Ties go to the earlier, and those without a value come last.
---@param database lab.Database
---@param experiment table
---@param trial_id integer? only this trial's
---@return table[] rows
function checkpoints.ranked(database, experiment, trial_id)
  return database:rows([[SELECT checkpoints.*, experiment_id FROM checkpoints JOIN trials ON trials.id = trial_id
    WHERE experiment_id = ?1 AND (?2 IS NULL OR trial_id = ?2) ORDER BY value IS NULL, value * ?3, checkpoints.id]],
    experiment.id, trial_id, experiment.smaller_is_better or -1)
end

--- Gives up a trial's checkpoints that are not `kept`, any that a crash has left unlisted, and the script's own copies.
---@param lab lab.Lab
---@param trial table
---@param kept table<integer, boolean> by id
local function discard(lab, trial, kept)
  local folder = lab.trial_folder(trial)
  for _, name in ipairs(disk.list(lab:path("%s/checkpoints", folder))) do
    if not kept[tonumber(name)] then litter.add(lab.database, folder .. "/checkpoints/" .. name) end
  end
  for _, file in ipairs(disk.files_under(lab:path("%s/out", folder), MOST_FILES)) do
    local name = file.path:match("[^/]*$")
    if OWN_COPIES[name] then litter.add(lab.database, folder .. "/out/" .. file.path) end
  end
end

--- Gives up what `checkpoint_storage` does not ask to keep.
---@param lab lab.Lab
---@param experiment table
---@param keep { save_experiment_best: integer, save_trial_best: integer, save_trial_latest: integer }
function checkpoints.retain(lab, experiment, keep)
  local rows, is_best, better, later, kept = checkpoints.ranked(lab.database, experiment), {}, {}, {}, {}
  for place, row in ipairs(rows) do
    better[row.trial_id] = (better[row.trial_id] or 0) + 1
    is_best[row.id] = row.value and (place <= keep.save_experiment_best or better[row.trial_id] <= keep.save_trial_best)
  end
  table.sort(rows, function(a, b) return a.id > b.id end)
  for _, row in ipairs(rows) do
    later[row.trial_id], kept[row.trial_id] = (later[row.trial_id] or 0) + 1, kept[row.trial_id] or {}
    if is_best[row.id] or later[row.trial_id] <= keep.save_trial_latest then
      kept[row.trial_id][row.id] = true
    else
      lab.database:run("DELETE FROM checkpoints WHERE id = ?", row.id)
    end
  end
  for trial_id, ids in pairs(kept) do discard(lab, { id = trial_id, experiment_id = experiment.id }, ids) end
end

return checkpoints
