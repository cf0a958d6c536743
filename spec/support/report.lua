-- A busted output handler: each failure as it happens, the skips by reason, then `N passed, N failed, N skipped`.
local pretty = require("pl.pretty")

local function text_of(message)
  return type(message) == "table" and pretty.write(message) or tostring(message)
end

return function(options)
  local busted = require("busted")
  local handler = require("busted.outputHandlers.base")()

  local function on_failure(element, _, message, trace)
    local place = element.trace and element.trace.short_src and element.trace
    print(("FAILED %s%s"):format(place and ("%s:%d: "):format(place.short_src, place.currentline) or "",
      element.descriptor and handler.getFullName(element) or ""))
    print("  " .. text_of(message):gsub("\n", "\n  "))
    if options.verbose and trace and trace.traceback then print(trace.traceback) end
    return nil, true
  end

  local function on_exit()
    local reasons, counts = {}, {}
    for _, skipped in ipairs(handler.pendings) do
      local reason = text_of(skipped.message or skipped.name):gsub("^%S+:%d+: ", "")
      if not counts[reason] then reasons[#reasons + 1] = reason end
      counts[reason] = (counts[reason] or 0) + 1
    end
    for _, reason in ipairs(reasons) do print(("skipped %d: %s"):format(counts[reason], reason)) end
    local failed = #handler.failures + #handler.errors
    print(("%d passed, %d failed, %d skipped"):format(handler.successesCount, failed, handler.pendingsCount))
    os.exit(failed == 0 and 0 or 1)
  end

  busted.subscribe({ "failure" }, on_failure)
  busted.subscribe({ "error" }, on_failure)
  busted.subscribe({ "exit" }, on_exit)
  return handler
end
