-- --profile: a profile of the whole run, which is reported however the run ends.
local profile = {}

---@type string? the trace's file, while the report is still owed
local path

--- Shows the tables, on rank 0, and writes the trace.
---@return boolean ok
function profile.finish()
  if not path then return true end
  local dl, file = require("dl"), path
  path = nil
  io.stdout:flush()
  local ok, problem = pcall(function()
    local report = dl.profiler.stop()
    local text = dl.world.rank == 0 and tostring(report) .. "\n\n" or ""
    io.stderr:write(text)
    dl.profiler.write_trace(file)
    local cut = ("; it is cut after the first %d of %d events, but the tables count all"):format(report.events,
      report.events + report.dropped_events)
    io.stderr:write(("dlrun: wrote %s, a trace for ui.perfetto.dev%s\n"):format(file,
      report.dropped_events > 0 and cut or ""))
  end)
  if not ok then io.stderr:write("dlrun: ", tostring(problem), "\n") end
  return ok
end

---@param host cli.Host
---@param request cli.Request
function profile.start(host, request)
  local dl, file = require("dl"), request.trace or "dlrun-trace.json"
  if dl.world.size > 1 then
    local stem, extension = file:match("^(.*[^/])(%.[^./]*)$")
    file = ("%s.%d%s"):format(stem or file, dl.world.rank, extension or "")
  end
  -- Now, so that a long run does not find this out at its end.
  local opened, problem = io.open(file, "a")
  if not opened then error(("cannot write the trace %s; name another file with --trace"):format(problem), 0) end
  opened:close()
  dl.profiler.start()
  path = file
  local exit = os.exit
  rawset(os, "exit", function(status, ...)
    local succeeds = status == nil or status == true or status == 0
    exit(not profile.finish() and succeeds and 1 or status, ...)
  end)
  if dl.world.size == 1 and request.command ~= "repl" then host.catch_interrupt(true) end
end

return profile
