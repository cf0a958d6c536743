-- `dlrun slot`.
local output = require("lab.cli.output")

---@param name string
---@return fun(slot: table): any
local function of_job(name)
  return function(slot) return slot.job and slot.job[name] end
end

local COLUMNS = { { "pool" }, { "host" }, { "number" }, { "device" }, { "name" }, { "job_id", get = of_job("id") },
  { "owner", get = of_job("owner") }, { "description", get = of_job("description") } }

return require("lab.cli.verbs").subcommand("slot", "Shows the lab's GPUs or cores. See docs/lab.md.", {
  { "list ls", "List the slots, and the jobs that hold them.", lists = true,
    run = function(client, options) output.list(options, COLUMNS, client:call("GET", "/slots").slots) end },
})
