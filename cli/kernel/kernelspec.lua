-- The file by which Jupyter finds the kernel.
local disk = require("lab.disk")
local system = require("lab.system")

local kernelspec = {}

---@param name string
---@return string?
local function variable(name) return os.getenv(name) ~= "" and os.getenv(name) or nil end

--- Where every Jupyter of this account looks.
---@return string
function kernelspec.user_folder()
  return variable("JUPYTER_DATA_DIR") or (variable("XDG_DATA_HOME")
    or (variable("HOME") or error("HOME is not set; name a Python environment with --prefix", 0)) .. "/.local/share")
    .. "/jupyter"
end

---@param data string one of Jupyter's data folders
---@param name string
---@return string folder
function kernelspec.install(data, name)
  if not name:find("^%w[%w._-]*$") then error("a kernel's name has only letters, digits, '.', '_' and '-'", 0) end
  local folder = data .. "/kernels/" .. name:lower()
  disk.write_json(folder .. "/kernel.json", { argv = { system.program, "kernel", "run", "{connection_file}" },
    display_name = name, language = "lua", metadata = { supported_encryption = { "curve" } } })
  return folder
end

return kernelspec
