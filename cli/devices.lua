-- The default device and its settings, from the command line and $DLR_DEVICE.
local devices = {}

local COMPUTES = { script = true, code = true, repl = true }

---@param request cli.Request
---@return string
local function wanted(request)
  if not (COMPUTES[request.command] or request.subcommand and request.subcommand.computes) then return "cpu" end
  local variable = os.getenv("DLR_DEVICE")
  return request.device or variable ~= "" and variable or "auto"
end

--- For the line that names the device. A script that does obey its --device never gets that line.
---@param arguments string[]
---@return string?
local function misplaced_flag(arguments)
  for index, word in ipairs(arguments) do
    local value = word == "--device" and arguments[index + 1] or word:match("^%-%-device=(.*)")
    if value and value:lower() ~= "auto" then
      return ("; --device %.20s went to the script, and dlrun takes it only before the script's name"):format(value)
    end
  end
end

--- Makes "auto" the default device of dl, whenever that loads. It must not have loaded yet.
---@param host cli.Host
---@param request cli.Request
function devices.prepare(host, request)
  if wanted(request) ~= "auto" then return end
  ---@param native any dl.native
  package.loaded.dl_on_start = function(native)
    local reporter = host.device_reporter(request.command ~= "code", misplaced_flag(request.arguments))
    native.C.dlr_set_log_sink(native.ctx, require("ffi").cast("dlr_log_sink *", reporter)[0], nil)
    native.C.dlr_set_default_device(native.ctx, "auto")
  end
end

--- Bad data that a GPU has met and that no read has reported yet, which must not pass for success.
---@return string? problem
function devices.unreported()
  local native = package.loaded["dl.native"]
  if type(native) ~= "table" then return nil end
  local ok, problem = pcall(native.run, native.C.dlr_synchronize)
  return not ok and tostring(problem) or nil
end

--- Makes os.exit() fail in that case.
function devices.guard_exit()
  local exit = os.exit
  rawset(os, "exit", function(status, ...)
    local problem = (status == nil or status == true or status == 0) and devices.unreported()
    if problem then io.stderr:write("dlrun: ", problem, "\n") end
    exit(problem and 1 or status, ...)
  end)
end

--- Applies the settings, and opens a device that was named, so that a fault shows before any work is done.
---@param request cli.Request
function devices.apply(request)
  if request.precision then require("dl").set_precision(request.precision) end
  if request.deterministic then require("dl").use_deterministic_algorithms(true) end
  local device = wanted(request)
  if device == "auto" or device == "cpu" then return end
  local native = require("dl.native")
  native.run(native.C.dlr_set_default_device, native.device(device, request.device and "--device" or "DLR_DEVICE"))
end

return devices
