-- `dlrun task`.
local tasks = require("lab.cli.tasks")

---@param client lab.Client
---@param options table
---@return integer? status
local function run(client, options)
  local id = tasks.start(client, "command", options).id
  if options.detach then return end
  tasks.await(client, "command", id)
  tasks.print_log(client, id, { follow = true })
  return tasks.find(client, "command", id).exit_status or 1
end

return tasks.subcommand("task", "Runs commands on the lab's slots, and lists tasks of every kind.", nil, {
  { "run", "Run a command or a Lua script, follow its log, and exit with its status.", arguments = { "COMMAND*" },
    flags = tasks.start_flags(), run = run },
})
