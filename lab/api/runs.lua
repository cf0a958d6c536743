-- The routes of plain --out folders: those in `lab.shown_folders`, and the runs below them. They only read, and
-- follow no link.
local access = require("lab.api.access")
local curves = require("lab.store.curves")
local disk = require("lab.disk")
local errors = require("dl.errors")
local json = require("dl.train.json")
local metrics = require("lab.experiments.metrics")
local refuse = require("lab.refuse")
local summaries = require("cli.compare.summaries")

local MOST_DEPTH, MOST_RUNS, MOST_NAMES = 3, 2000, 100000 -- of a search
local MOST_METRIC_BYTES, MOST_CURVES = 16 * 2 ^ 20, 1024
local MARKS = { "summary.json", "run.json", "metrics.jsonl" } -- any of them makes a folder a run
local COUNTERS = { "epoch", "round", "step" }

---@class lab.RunPlace
---@field id string the number of the shown folder, then each name on the way down after a `~`
---@field name string
---@field folder string its real path
---@field depth integer

---@param lab lab.Lab
---@param number integer?
---@return lab.RunPlace?
local function shown_place(lab, number)
  local folder = (lab.shown_folders or {})[number]
  return folder and { id = tostring(number), name = folder:match("[^/]*$"), folder = folder, depth = 0 }
end

--- Whether a path is the lab's own, which holds its users' hashes, and variables that no route shows.
---@param lab lab.Lab
---@param path string
---@return boolean
local function is_in_lab(lab, path) return (path .. "/"):sub(1, #lab.folder + 1) == lab.folder .. "/" end

--- A subfolder in which runs may be looked for.
---@param lab lab.Lab
---@param place lab.RunPlace
---@param name string
---@return lab.RunPlace?
local function below(lab, place, name)
  local folder = place.folder:gsub("^/$", "") .. "/" .. name
  local found = place.depth < MOST_DEPTH and name:find("^[^./%z][^/%z]*$") and disk.status(folder, true)
  if not found or found.kind ~= "folder" or is_in_lab(lab, folder) then return nil end
  local escaped = name:gsub("[^%w._-]", function(byte) return ("=%02X"):format(byte:byte()) end)
  return { id = place.id .. "~" .. escaped, name = place.name .. "/" .. name, folder = folder, depth = place.depth + 1 }
end

---@param place lab.RunPlace
---@param name string
---@return lab.FileStatus? status of a plain file in it
local function plain_file(place, name)
  local status = disk.status(place.folder .. "/" .. name, true)
  return status and status.kind == "file" and status or nil
end

--- When a run last wrote one of its marks, or nil for another folder.
---@param place lab.RunPlace
---@return number?
local function last_change(place)
  local latest
  for _, name in ipairs(MARKS) do
    local status = plain_file(place, name)
    latest = status and math.max(latest or 0, status.modified) or latest
  end
  return latest
end

---@param lab lab.Lab
---@param id string
---@return lab.RunPlace
local function find(lab, id)
  local place = shown_place(lab, tonumber(id:match("^%d+") or "") --[[@as integer?]])
  for escaped in id:gmatch("~([^~]*)") do
    local name = escaped:gsub("=(%x%x)", function(digits) return string.char(tonumber(digits, 16)) end)
    place = place and below(lab, place, name)
  end
  if place and place.id == id and last_change(place) then return place end
  return refuse(404, "there is no run '%s'", id:sub(1, 200))
end

--- What summary.json says, or before the end run.json.
---@param place lab.RunPlace
---@return table
local function read_record(place)
  local function read(name)
    return disk.read(place.folder .. "/" .. name, 0, math.min(assert(plain_file(place, name)).size,
      summaries.MOST_BYTES + 1)) or error(name .. " cannot be read", 0)
  end
  if plain_file(place, "summary.json") then return summaries.decode(read("summary.json")) end
  if not plain_file(place, "run.json") then return { settings = {} } end
  local record = json.decode_format(read("run.json"), "run.json", "dlrun run record", 1)
  if type(record.settings) ~= "table" then error("run.json is damaged: it lacks its settings", 0) end
  return record
end

---@param place lab.RunPlace
---@return table
local function describe(place)
  local shown = { id = place.id, name = place.name, folder = place.folder, modified = last_change(place),
    state = plain_file(place, "summary.json") and "COMPLETED" or "UNFINISHED", settings = json.map({}),
    results = json.map({}) }
  local ok, problem = pcall(function()
    local record = read_record(place)
    local run = summaries.run_of(place.folder, record)
    shown.settings, shown.results = json.map(run.settings), json.map(run.results)
    shown.command = type(record.command) == "string" and record.command or nil
  end)
  if not ok then shown.state, shown.problem = "DAMAGED", tostring(problem):gsub("^[^\n]-%.lua:%d+: ", "") end
  return shown
end

--- Looks level by level, so that a large folder of data does not use up the search before the runs beside it.
---@param lab lab.Lab
---@return table
local function list(lab)
  local folders, runs, queue, seen, looked_at = { unpack(lab.shown_folders or {}) }, {}, {}, {}, 0
  local reply = { folders = folders, runs = runs, incidental = summaries.INCIDENTAL, problems = {} }
  for number in ipairs(folders) do queue[number] = shown_place(lab, number) end
  for _, place in ipairs(queue) do
    if #runs == MOST_RUNS or looked_at > MOST_NAMES then
      reply.problems[1] = ("The search has stopped after %d runs; name smaller folders to see all."):format(#runs)
      break
    elseif last_change(place) then
      runs[#runs + 1] = not seen[place.folder] and describe(place) or nil
      seen[place.folder] = true
    elseif place.depth < MOST_DEPTH then
      for _, name in ipairs(disk.list(place.folder)) do
        queue[#queue + 1], looked_at = below(lab, place, name), looked_at + 1
      end
    end
  end
  return reply
end

--- The curves of a metrics.jsonl, along the first of COUNTERS that it has, or else its lines.
---@param text string
---@param most integer points of a curve
---@return lab.Series[]
---@return string counter
local function parse_curves(text, most)
  local by_key, count, line_number, length, counter = {}, 0, 0, 0, nil
  for line in text:gmatch("[^\r\n]+") do
    local values, part = metrics.parse_line(line)
    if values and next(values) then
      for _, name in ipairs(COUNTERS) do counter = counter or values[name] and name end
      counter, line_number = counter or "line", line_number + 1
      local counted = counter == "line" and line_number or values[counter]
      length = counted == counted and counted or length
      for _, name in ipairs(errors.names_in(values)) do
        local key = name .. "\0" .. part
        if not by_key[key] and count < MOST_CURVES then
          by_key[key], count = { name = name, part = part ~= "" and part or nil, count = 0, numbers = {} }, count + 1
        end
        local curve = by_key[key]
        if curve then
          local numbers, at = curve.numbers, 3 * curve.count
          numbers[at], numbers[at + 1], numbers[at + 2] = line_number, length, values[name]
          curve.count = curve.count + 1
        end
      end
    end
  end
  local all = {}
  for index, key in ipairs(errors.names_in(by_key)) do
    local curve = by_key[key]
    all[index] = { name = curve.name, part = curve.part, x = {}, y = {} }
    curves.thin(all[index], curve.numbers, 0, curve.count, most)
  end
  return all, counter or "line"
end

--- As for a trial, but a file that has changed is sent whole.
---@param lab lab.Lab
---@param _ lab.User
---@param parameters table
---@return table
local function read_curves(lab, _, parameters)
  local place, most = find(lab, parameters.run), access.curve_points(parameters.points)
  local finished = plain_file(place, "summary.json") ~= nil
  local status = plain_file(place, "metrics.jsonl") or { size = 0, modified = 0 }
  if status.size > MOST_METRIC_BYTES then refuse(413, "the metrics.jsonl of %s is larger than 16 MB", place.name) end
  local reply = { cursor = ("%d-%.6f"):format(status.size, status.modified), finished = finished, series = {} }
  reply.is_whole = parameters.since ~= reply.cursor
  if reply.is_whole then
    local text = status.size > 0 and disk.read(place.folder .. "/metrics.jsonl", 0, status.size) or ""
    reply.series, reply.counter = parse_curves(text, most)
    if not reply.series[1] and text:find("%S\r?\n") then
      refuse(409, "no line in the metrics.jsonl of %s is a JSON object with a number", place.name)
    end
  end
  return reply
end

--- A run as lab.api.access takes it: the folder around it in a lab's place, and its name there.
---@param lab lab.Lab
---@param id string
---@return lab.Lab
---@return string
local function as_lab_folder(lab, id)
  local parent, name = find(lab, id).folder:match("^(.*)/([^/]*)$")
  return setmetatable({ folder = parent }, { __index = lab }), name
end

---@param lab lab.Lab
---@param _ lab.User
---@param parameters table
---@return table
local function list_files(lab, _, parameters)
  local outer, name = as_lab_folder(lab, parameters.run)
  local files = {}
  for _, file in ipairs(access.files(outer, name)) do
    files[#files + 1] = not is_in_lab(lab, outer:path("%s/%s", name, file.path)) and file or nil
  end
  return { files = files }
end

---@param lab lab.Lab
---@param _ lab.User
---@param parameters table
---@return lab.Download
local function download(lab, _, parameters)
  local outer, name = as_lab_folder(lab, parameters.run)
  local path = outer:path("%s/%s", name, parameters.path)
  if ("/" .. parameters.path):find("/%.") or disk.real_path(path) ~= path or is_in_lab(lab, path) then
    refuse(404, "there is no file '%s'", parameters.path:sub(1, 200))
  end
  return access.download(outer, name, parameters.path)
end

---@type lab.Route[]
return {
  { "GET", "/runs", is_unlocked = true, run = list },
  { "GET", "/runs/$run", is_unlocked = true,
    run = function(lab, _, parameters) return describe(find(lab, parameters.run)) end },
  { "GET", "/runs/$run/curves", is_unlocked = true, takes = { since = "string", points = "integer" },
    run = read_curves },
  { "GET", "/runs/$run/files", is_unlocked = true, run = list_files },
  { "GET", "/runs/$run/files/*path", is_unlocked = true, gives_file = true, takes = access.PICTURE_PARAMETERS,
    run = download },
}
