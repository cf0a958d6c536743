-- `dlrun kernel`: dlrun as a kernel of Jupyter. The process that Jupyter starts runs the cells (worker.lua). A child of
-- it has the sockets (front.lua), and so passes on output and answers heartbeats whatever a cell is doing.
local argparse = require("argparse")
local verbs = require("lab.cli.verbs")

---@return any parser
local function build_parser()
  local parser = argparse("dlrun kernel", "Makes dlrun a kernel of Jupyter. See docs/lab-tasks.md.")
    :command_target("verb"):help_max_width(100)
  local install = parser:command("install", "Make it known to Jupyter, for this account.")
  install:option("--prefix", "Install it into this Python environment instead."):argname("DIR")
  install:option("--name", "What Jupyter calls it. Default: dlrun."):argname("NAME")
  local run = parser:command("run", "Serve the sockets that a connection file names. Jupyter does this.")
  run:argument("file"):argname("FILE")
  run:argument("rest"):args("*"):hidden(true) -- `jupyter run` passes on its own words
  return parser
end

---@type table<string, fun(options: table, host: cli.Host): integer?>
local VERBS = {
  install = function(options)
    local kernelspec = require("cli.kernel.kernelspec")
    local data = options.prefix and options.prefix .. "/share/jupyter" or kernelspec.user_folder()
    print("Installed the kernel in " .. kernelspec.install(data, options.name or "dlrun"))
  end,
  run = function(options, host)
    return require("cli.kernel.worker")(host, require("cli.kernel.channels").read_connection(options.file))
  end,
}

---@param arguments string[]
---@param host cli.Host
---@return integer? status
return function(arguments, host)
  local options = verbs.parse("kernel", build_parser(), arguments)
  if not options then return 2 end
  return VERBS[options.verb](options, host)
end
