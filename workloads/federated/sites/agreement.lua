-- The settings that a client must share with its server. The data, and whatever only the server uses, may differ.
local errors = require("dl.errors")
local flatten = require("workloads.federated.experiment").flatten
local json = require("dl.train.json")
local schedule = require("workloads.federated.schedule")
local wire = require("workloads.federated.sites.wire")

local agreement = {}

local SECTIONS = { clients = true, trainer = true, parameters = true, algorithm = true }
local FREE = { "clients.per_round", "trainer.rounds", "trainer.target_accuracy" }

--- A user's file counts by its contents.
---@param task federated.Task
---@return table<string, string> values by key
function agreement.settings(task)
  local values, settings = flatten(task.experiment), {}
  for name, value in pairs(values) do
    if SECTIONS[name:match("^%a+")] then settings[name] = json.encode(value) end
  end
  for _, name in ipairs(FREE) do settings[name] = nil end
  if schedule.spans_run(task.experiment) then settings["trainer.rounds"] = json.encode(values["trainer.rounds"]) end
  for name, source in pairs({ ["trainer.model_name"] = task.model_source, ["algorithm.type"] = task.algorithm }) do
    settings[name] = source.hash and "a file with the hash " .. source.hash or source.name
  end
  settings["the model's size"] = tostring(task.layout.size)
  return settings
end

---@param server table<string, string>
---@param client table<string, any> untrusted
---@return string? difference the first
function agreement.compare(server, client)
  for _, side in ipairs({ server, client }) do
    for _, name in ipairs(errors.names_in(side)) do
      if server[name] ~= client[name] then
        return ("%s is %s at the client, but %s at the server; give both the same configuration and flags"):format(
          wire.printable(name), wire.printable(client[name] or "not set"), server[name] or "not set")
      end
    end
  end
end

return agreement
