-- The words that dlrun takes in place of a script's name. A module is loaded only when its word is used.

---@class cli.Subcommand
---@field name string
---@field usage string what follows the name
---@field help string
---@field module string returns fun(arguments: string[], host: cli.Host): integer?, whose result is the exit status
---@field needs string? the usage error if nothing follows the name
---@field computes boolean? it follows --device and $DLR_DEVICE, as a script does; the others stay on the CPU
---@field is_session boolean? it runs the user's code with the globals of the REPL

---@type cli.Subcommand[]
return {
  { name = "compare", usage = "DIR...", help = "tabulate runs, averaged over seeds", module = "cli.compare",
    needs = "at least one run folder" },
  { name = "inspect", usage = "FILE...", help = "list what data or model files hold", module = "dl.inspect",
    needs = "at least one file" },
  { name = "export", usage = "RUN FILE", help = "write a run's model, with its scaling, as .dlr or .onnx",
    module = "workloads.export_run", needs = "a run's folder and the file to write" },
  { name = "experiment", usage = "VERB ...", help = "run and follow searches", module = "lab.cli.experiment" },
  { name = "trial", usage = "VERB ID", help = "look at one trial of a search", module = "lab.cli.trial" },
  { name = "task", usage = "VERB ...", help = "run a command on the lab's slots", module = "lab.cli.task" },
  { name = "shell", usage = "VERB ...", help = "work in a shell or a REPL on them", module = "lab.cli.shell" },
  { name = "notebook", usage = "VERB ...", help = "work in JupyterLab on them", module = "lab.cli.notebook" },
  { name = "kernel", usage = "install", help = "make dlrun a kernel of any Jupyter", module = "cli.kernel",
    computes = true, is_session = true },
  { name = "slot", usage = "list", help = "show the lab's GPUs or cores", module = "lab.cli.slot" },
  { name = "job", usage = "list", help = "show the lab's queue", module = "lab.cli.job" },
  { name = "server", usage = "[DIR...]", help = "serve the lab's pages and API", module = "lab.cli.server" },
  { name = "user", usage = "VERB ...", help = "manage the server's logins", module = "lab.cli.user" },
}
