-- The settings and results in a run's summary.json. The lab's server uses this too, and so it must not load dl.
local json = require("dl.train.json")

local summaries = {}

summaries.MOST_BYTES = 16 * 2 ^ 20

--- Settings that say where and how a run computes, or what else it writes. The data count by their hash.
summaries.INCIDENTAL = { "checkpoint_interval", "data", "data.data_path", "deterministic", "device", "download",
  "general.base_path", "maps", "out", "results.result_path", "resume", "stop_after", "stop_after_batches",
  "tensorboard" }

-- Beside its results, a summary holds these.
local NO_RESULTS = { format_version = true, metrics_lines = true, ranks = true, settings = true, threads = true }

---@class compare.Run
---@field path string
---@field settings table<string, string|number|boolean> by dotted names, with `script`, `ranks` and `data_hash`
---@field results table<string, number> by dotted names

--- Adds `value` to `flat`: the fields of an object under dotted names, and a list as its JSON.
---@param flat table<string, any>
---@param name string
---@param value any
local function flatten(flat, name, value)
  if type(value) ~= "table" then
    flat[name] = value
  elseif value[1] ~= nil then
    flat[name] = json.encode(value)
  else
    for key, item in pairs(value) do flatten(flat, name .. "." .. key, item) end
  end
end

---@param folder string
---@param summary table or what run.json holds, which has no results
---@return compare.Run
function summaries.run_of(folder, summary)
  if type(summary.settings) ~= "table" then error("summary.json is damaged: it lacks its settings", 0) end
  local settings, fields, results = {}, {}, {}
  for name, value in pairs(summary.settings) do flatten(settings, tostring(name), value) end
  for _, name in ipairs({ "data_hash", "precision", "ranks" }) do flatten(settings, name, summary[name]) end
  settings.script = settings.script or tostring(summary.command):sub(1, 4096):match("%f[^/ ']([^/ ']+%.lua)")
  for name, value in pairs(summary) do
    if not NO_RESULTS[name] then flatten(fields, name, value) end
  end
  for name, value in pairs(fields) do results[name] = type(value) == "number" and value or nil end
  return { path = folder, settings = settings, results = results }
end

---@param text string
---@return table summary
function summaries.decode(text)
  if #text > summaries.MOST_BYTES then error("summary.json is larger than 16 MB", 0) end
  return json.decode_format(text, "summary.json", "dlrun summary", 1)
end

return summaries
