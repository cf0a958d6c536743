-- The words that dlrun takes in place of a script's name. A module is loaded only when its word is used.

---@class cli.Subcommand
---@field name string
---@field usage string what follows the name
---@field help string
---@field module string returns fun(arguments: string[], host: cli.Host): integer?, whose result is the exit status
---@field needs string? the usage error if nothing follows the name
---@field computes boolean? it follows --device and $DLR_DEVICE, as a script does; the others stay on the CPU

---@type cli.Subcommand[]
return {
  { name = "inspect", usage = "FILE...", help = "list what data or model files hold", module = "dl.inspect",
    needs = "at least one file" },
}
