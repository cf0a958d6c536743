-- The routes of experiments.
local access = require("lab.api.access")
local brackets_of = require("lab.search.brackets")
local checkpoints = require("lab.experiments.checkpoints")
local jobs = require("lab.jobs")
local json = require("dl.train.json")
local litter = require("lab.store.litter")
local refuse = require("lab.refuse")
local views = require("lab.api.views")

local LONGEST_TEXTS = { name = 200, description = 4000, notes = 100000 }

---@param lab lab.Lab
---@param user lab.User
---@param id integer
---@return table row
local function owned(lab, user, id)
  local row = access.find(lab, "experiment", id)
  access.check_owner(user, row)
  return row
end

---@param lab lab.Lab
---@param id integer
---@return table
local function summary(lab, id) return views.experiments(lab.database, "id = ?", id)[1] end

--- A route that puts an experiment into a state. Asking for the state that it has changes nothing.
---@param verb string
---@param state string
---@param from string the states that allow it
---@return lab.Route
local function transition(verb, state, from)
  return { "POST", "/experiments/:id/" .. verb, run = function(lab, user, parameters)
    local row = owned(lab, user, parameters.id)
    if not (" " .. from .. " " .. state .. " "):find(" " .. row.state .. " ", 1, true) then
      refuse(409, "cannot %s experiment %d, which is %s", verb, row.id, row.state)
    end
    lab.database:update("experiments", row, { state = state, stirred = true })
    return summary(lab, row.id)
  end }
end

---@param lab lab.Lab
---@param user lab.User
---@param parameters table
---@return table
local function edit(lab, user, parameters)
  local row, labels = owned(lab, user, parameters.id), parameters.labels and json.encode(parameters.labels)
  for _, name in ipairs({ "name", "description", "notes" }) do
    if #(parameters[name] or "") > LONGEST_TEXTS[name] then
      refuse(400, "the %s may have at most %d bytes", name, LONGEST_TEXTS[name])
    end
  end
  if #(labels or "") > 10000 then refuse(400, "the labels may have at most 10000 bytes") end
  if parameters.archived and not row.ended then
    refuse(409, "cannot archive experiment %d, which is %s", row.id, row.state)
  end
  lab.database:update("experiments", row, { name = parameters.name or row.name, description = parameters.description,
    notes = parameters.notes, labels = labels, archived = parameters.archived })
  return summary(lab, row.id)
end

---@param lab lab.Lab
---@param user lab.User
---@param parameters table
---@return table
local function delete(lab, user, parameters)
  local row = owned(lab, user, parameters.id)
  if not row.ended then refuse(409, "cannot delete experiment %d, which is %s; kill it first", row.id, row.state) end
  for _, trial in ipairs(lab.database:rows("SELECT id, experiment_id FROM trials WHERE experiment_id = ?", row.id)) do
    litter.add(lab.database, lab.trial_folder(trial)) -- one by one, so that the manager can do other work between
  end
  for _, job in ipairs(lab.database:rows("SELECT id FROM jobs WHERE experiment_id = ?", row.id)) do
    litter.add(lab.database, jobs.folder(job.id))
  end
  litter.add(lab.database, ("experiments/%d"):format(row.id))
  lab.database:run("DELETE FROM experiments WHERE id = ?", row.id)
  return { id = row.id }
end

---@type lab.Route[]
return {
  { "GET", "/experiments", takes = { owner = "string", state = "string", archived = "boolean" },
    run = function(lab, _, parameters)
      return { experiments = views.experiments(lab.database,
        "(?1 IS NULL OR owner = ?1) AND (?2 IS NULL OR state = ?2) AND (?3 OR archived IS NULL)",
        parameters.owner, parameters.state, parameters.archived) }
    end },
  { "POST", "/experiments", is_unlocked = true,
    takes = { config = "string!", config_name = "string", overrides = "strings", files = "table",
      environment = "strings", paused = "boolean", dry_run = "boolean" },
    run = function(...) return require("lab.api.creation").create(...) end },
  { "GET", "/experiments/:id", run = function(lab, user, parameters)
    local row = access.find(lab, "experiment", parameters.id)
    local shown = summary(lab, row.id)
    shown.config, shown.config_text = access.config(user, row)
    shown.notes = row.notes or ""
    shown.problem = row.state == "ERROR" and lab.database:value([[SELECT 'Trial ' || id || ': ' || problem FROM trials
      WHERE experiment_id = ? AND problem IS NOT NULL ORDER BY id LIMIT 1]], row.id) or nil
    shown.brackets, shown.folder = brackets_of(shown.config.searcher), lab:path("experiments/%d", row.id)
    return shown
  end },
  { "PATCH", "/experiments/:id", run = edit,
    takes = { name = "string", description = "string", notes = "string", labels = "strings", archived = "boolean" } },
  { "DELETE", "/experiments/:id", run = delete },
  transition("pause", "PAUSED", "ACTIVE"),
  transition("activate", "ACTIVE", "PAUSED"),
  transition("cancel", "STOPPING_CANCELED", "ACTIVE PAUSED"),
  transition("kill", "STOPPING_KILLED", "ACTIVE PAUSED STOPPING_CANCELED"),
  { "GET", "/experiments/:id/trials", run = function(lab, _, parameters)
    return { trials = views.trials(lab.database, "experiments.id = ?",
      access.find(lab, "experiment", parameters.id).id) }
  end },
  { "GET", "/experiments/:id/checkpoints", takes = { best = "integer" }, run = function(lab, _, parameters)
    local list = {}
    for place, row in ipairs(checkpoints.ranked(lab.database, access.find(lab, "experiment", parameters.id))) do
      if parameters.best and (place > parameters.best or not row.value) then break end
      list[place] = views.checkpoint(row)
    end
    return { checkpoints = list }
  end },
}
