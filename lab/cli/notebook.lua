-- `dlrun notebook`.
local disk = require("lab.disk")
local output = require("lab.cli.output")
local secrets = require("lab.tasks.secrets")
local system = require("lab.system")
local tasks = require("lab.cli.tasks")

local NO_BROWSER = { "--no-browser", "Only print its address." }

--- Opens a private page that leads to the address, which `ps` would show with its token.
---@param lab lab.Lab
---@param task table
---@param url string
local function browse(lab, task, url)
  local page = secrets.folder(lab, task.job_id) .. "/open.html"
  disk.write(page, ('<!doctype html><meta http-equiv="refresh" content="0;url=%s">\n'):format((url:gsub('[<>"&]', ""))))
  system.start({ "xdg-open", page }, "/dev/null")
end

---@param client lab.Client
---@param options table
local function open(client, options)
  local connection, task = tasks.connect(client, "notebook", options.id)
  local is_here = connection.host == system.host_name() and (os.getenv("SSH_CONNECTION") or "") == ""
  if not is_here then
    tasks.say("It listens on the loopback of %s. On the machine with your browser, keep this running:",
      connection.host)
    tasks.say("  %s\nThen open:", connection.tunnel)
  end
  print(output.plain(connection.url))
  local has_screen = (os.getenv("DISPLAY") or "") .. (os.getenv("WAYLAND_DISPLAY") or "") ~= ""
  if is_here and has_screen and client.lab and not options.no_browser and system.find_program("xdg-open") then
    browse(client.lab, task, connection.url)
  end
end

return tasks.subcommand("notebook", "Gives JupyterLab on the lab's slots.", "notebook", {
  { "start", "Start JupyterLab with dlrun's kernel, and open it.", flags = tasks.start_flags(NO_BROWSER),
    run = function(client, options)
      options.id = tasks.start(client, "notebook", options).id
      if not options.detach then open(client, options) end
    end },
  { "open", "Print its address, and open that in a browser.", arguments = tasks.ID, flags = { NO_BROWSER },
    run = open },
})
