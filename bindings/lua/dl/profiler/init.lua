--- dl.profiler: Where the time goes, by op and by layer. See docs/profiling.md.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")
local parts = require("dl.nn.parts")

local C, ctx = native.C, native.ctx

--- The calls of one kernel, for one op of one layer, on operands of the same shapes. The figures are their sums.
---@class dl.profiler.Entry
---@field op string
---@field kernel string
---@field shapes string
---@field layer string
---@field device string
---@field pass "forward"|"backward"|"update"
---@field calls integer
---@field seconds number
---@field least_seconds number of the quickest call
---@field flops number
---@field bytes number

--- The figures of a profile. Printing it shows its tables.
---@class dl.profiler.Report
---@field entries dl.profiler.Entry[] in the order of their first calls
---@field seconds number
---@field kernel_seconds number
---@field planning_seconds number
---@field events integer
---@field dropped_events integer
local Report = { __tostring = require("dl.profiler.tables") }

local PASSES = { [C.DLR_PASS_FORWARD] = "forward", [C.DLR_PASS_BACKWARD] = "backward", [C.DLR_PASS_UPDATE] = "update" }
local WEAK = { __mode = "k" }

local profiler = {}

--- A module, or a region, as one caller runs it.
---@class dl.profiler.Place
---@field path string
---@field label string
---@field module dl.nn.Module?
---@field outer dl.profiler.Place?

---@type dl.profiler.Place
local current = { path = "", label = "" }

---@param place dl.profiler.Place
local function move_to(place)
  current = place
  C.dlr_profile_set_layer(ctx, place.label)
end

---@param place dl.profiler.Place
---@param action function
---@param ... any
---@return any ...
local function enter(place, action, ...)
  place.outer = current
  move_to(place)
  return errors.restoring(move_to, place.outer, action, ...)
end

---@type table<dl.nn.Module, table<dl.nn.Module, string|false>> what parts.path_between() has said in this profile
local known_paths

---@param outer dl.nn.Module
---@param inner dl.nn.Module
---@return string|false
local function path_between(outer, inner)
  local known = known_paths[outer] or setmetatable({}, WEAK)
  known_paths[outer] = known
  if known[inner] == nil then known[inner] = parts.path_between(outer, inner) or false end
  return known[inner]
end

--- The path from the nearest running module that holds `module`. One that has no such holder goes by its class.
---@param module dl.nn.Module
---@return string
local function path_of(module)
  ---@type dl.profiler.Place?
  local place = current
  while place do
    local step = place.module and path_between(place.module, module)
    if step then return step == "" and place.path or parts.join(place.path, step) end
    place = place.outer
  end
  return parts.join(current.path, module.class_name)
end

---@param module dl.nn.Module
---@param ... any
---@return any ...
local function call_module(module, ...)
  local path = path_of(module)
  local label = path == module.class_name and path or ("%s (%s)"):format(path, module.class_name)
  return enter({ path = path, label = label, module = module }, module.forward, module, ...)
end

--- Discards the last profile and starts another.
---@type fun(max_events?: integer|{ max_events: integer })
profiler.start = op("profiler.start(max_events: int?)", function(max_events)
  if max_events and max_events < 1 then
    errors.raise("profiler.start: max_events must be at least 1, got %d", max_events)
  end
  native.run(C.dlr_flush)
  native.run(C.dlr_profile_start, ffi.new("dlr_profile_options", ffi.sizeof("dlr_profile_options"), max_events or 0))
  known_paths, parts.caller = setmetatable({}, WEAK), call_module
end)

---@param entry any a dlr_profile_entry
---@return dl.profiler.Entry
local function read_entry(entry)
  ---@type table<string, any>
  local fields = { pass = PASSES[tonumber(entry.pass)] }
  for name in ("op kernel shapes layer device"):gmatch("%S+") do
    fields[name] = ffi.string(entry[name])
  end
  for name in ("calls seconds least_seconds flops bytes"):gmatch("%S+") do
    fields[name] = tonumber(entry[name])
  end
  return fields
end

--- Ends the profile, if one is running, and returns the last one's figures. Printing those shows the tables.
---@return dl.profiler.Report
function profiler.stop()
  C.dlr_flush(ctx)
  C.dlr_profile_stop(ctx)
  parts.caller = false
  native.check()
  ---@type any, table<string, any>
  local totals, report = ffi.new("dlr_profile_totals", ffi.sizeof("dlr_profile_totals")), { entries = {} }
  C.dlr_profile_get_totals(ctx, totals)
  for name in ("seconds kernel_seconds planning_seconds events dropped_events"):gmatch("%S+") do
    report[name] = tonumber(totals[name])
  end
  local entry = C.dlr_profile_entry_at(ctx, 0)
  while entry ~= nil do
    table.insert(report.entries, read_entry(entry))
    entry = C.dlr_profile_entry_at(ctx, #report.entries)
  end
  return setmetatable(report, Report)
end

--- Writes the trace of the running profile, or else of the last one.
---@type fun(path: string)
profiler.write_trace = op("profiler.write_trace(path: string)", function(path)
  if path:find("%z") then errors.raise("profiler.write_trace: a path cannot hold a zero byte") end
  native.run(C.dlr_profile_write_trace, path, dl.world.rank)
end)

--- Calls `action` with the further arguments, and returns its results. A profile shows its ops as the layer `name`.
---@param name string
---@param action function
---@param ... any
---@return any ...
function profiler.region(name, action, ...)
  if type(name) ~= "string" or type(action) ~= "function" and type(action) ~= "table" then
    errors.raise("profiler.region: expected a name and a function, got %s and %s", native.describe(name),
      native.describe(action))
  end
  if not parts.caller then return action(...) end
  local path = parts.join(current.path, name)
  return enter({ path = path, label = path }, action, ...)
end

return profiler
