-- `dlrun job`.
local output = require("lab.cli.output")

local COLUMNS = { { "id" }, { "description" }, { "owner" }, { "state" }, { "pool" }, { "slots" }, { "priority" },
  { "host" }, { "slurm_id" }, { "created", output.time }, { "reason", is_wide = true } }

return require("lab.cli.verbs").subcommand("job", "Shows the lab's queue. See docs/lab.md.", {
  { "list ls", "List the jobs that run or wait.", lists = true,
    run = function(client, options) output.list(options, COLUMNS, client:call("GET", "/jobs").jobs) end },
})
