-- What `dlrun task`, `dlrun shell` and `dlrun notebook` share.
local code = require("lab.cli.code")
local disk = require("lab.disk")
local output = require("lab.cli.output")
local refuse = require("lab.refuse")
local verbs = require("lab.cli.verbs")

local tasks = { ID = { "ID" } }

local COLUMNS = { { "id" }, { "kind" }, { "owner" }, { "description" }, { "state" }, { "exit_status" }, { "pool" },
  { "slots" }, { "host" }, { "created", output.time },
  { "note", is_wide = true, get = function(task) return task.problem or task.reason or task.killed and "killed" end } }

--- The flags of a verb that starts a task, and then `more`.
---@param ... string[] more
---@return string[][]
function tasks.start_flags(...)
  return { { "--config-file FILE", "The task's configuration, in YAML." },
    { "--config KEY=VALUE", "Set one of its keys, as in resources.slots=4." },
    { "-c --context DIR", "Work in a copy of this folder. Default: in the current folder itself, or through a server "
      .. "in an empty one." },
    { "-d --detach", "Print the task's id, and do not wait for it." }, ... }
end

--- Tells the user something that is not the command's result.
---@param format string
---@param ... any
function tasks.say(format, ...) io.stderr:write(output.plain(format:format(...)), "\n") end

---@param client lab.Client
---@param kind lab.TaskKind
---@param options table
---@return table task
function tasks.start(client, kind, options)
  local files, notes = nil, {}
  if options.context then files, notes = code.gather(options.context) end
  for _, word in ipairs(not client.lab and not options.context and options.command or {}) do
    if word:find("^[^/]") and disk.kind(word) == "file" and not notes[1] then
      notes[1] = ("%s is not sent to the server; `--context .` sends this folder"):format(word)
    end
  end
  local task = client:call("POST", "/tasks", { kind = kind, config_name = options.config_file, files = files,
    config = options.config_file and code.read_config(options.config_file), overrides = options.config,
    command = options.command, repl = options.repl, public = options.public, environment = client:environment(),
    working_folder = client.lab and not options.context and disk.real_path(".") or nil })
  for _, list in ipairs({ notes, task.notes }) do
    for _, note in ipairs(list) do tasks.say("Note: %s", note) end
  end
  if options.detach then
    print(task.id)
  else
    tasks.say("Started %s %d. It goes on without this terminal; %s`dlrun %s kill %d` ends it.", kind, task.id,
      kind == "shell" and ("`dlrun shell open %d` returns to it, and "):format(task.id) or "",
      kind == "command" and "task" or kind, task.id)
  end
  return task
end

---@param client lab.Client
---@param kind lab.TaskKind? nil for any
---@param id integer
---@return table task
function tasks.find(client, kind, id)
  local task = client:call("GET", "/tasks/" .. id)
  if kind and task.kind ~= kind then refuse(400, "task %d is a %s, not a %s", id, task.kind, kind) end
  return task
end

--- Waits until a task runs or has ended, and says why if that takes a while.
---@param client lab.Client
---@param kind lab.TaskKind
---@param id integer
---@return table task
function tasks.await(client, kind, id)
  local task, told, began = nil, nil, os.time()
  output.follow(true, function()
    task = tasks.find(client, kind, id)
    local news = task.reason and (task.pool == "slurm" and "Waiting for Slurm: " or "Waiting: ") .. task.reason
      or task.state == "PENDING" and ("Waiting for %d slot(s); `dlrun job list` shows the queue."):format(task.slots)
    if news and news ~= told and os.time() > began + 1 then
      told = news
      tasks.say("%s", news)
    end
    return task.state == "RUNNING" or task.state == "TERMINATED"
  end)
  return assert(task)
end

--- Waits until a shell or a notebook can be opened.
---@param client lab.Client
---@param kind lab.TaskKind
---@param id integer
---@return table connection
---@return table task
function tasks.connect(client, kind, id)
  local task = tasks.await(client, kind, id)
  if task.state == "TERMINATED" and not task.killed then
    local log = client:call("GET", ("/tasks/%d/log"):format(id), { tail = 10 }).text
    refuse(409, "%s %d has ended. Its log ends with:\n%s", kind, id, (log:gsub("\n$", "")))
  end
  return client:call("GET", ("/tasks/%d/connection"):format(id)), task
end

---@param client lab.Client
---@param id integer
---@param options { follow: boolean?, tail: integer? }
function tasks.print_log(client, id, options)
  local reader = { path = ("/tasks/%d/log"):format(id), tail = options.tail }
  output.follow(options.follow, function() return output.log(client, reader) end)
end

---@param kind lab.TaskKind? nil for all
---@return lab.Verb[]
local function shared_verbs(kind)
  return {
    { "list ls", "List yours that run or wait.", lists = true,
      flags = { { "-a --all", "Also those of others, and the latest that have ended." } },
      run = function(client, options)
        local owner = not options.all and client:call("GET", "/lab").user.name or nil
        local found = client:call("GET", "/tasks", { kind = kind, owner = owner, all = options.all })
        output.list(options, COLUMNS, found.tasks)
      end },
    { "logs", "Print its log.", arguments = tasks.ID, flags = output.LOG_FLAGS,
      run = function(client, options) tasks.print_log(client, tasks.find(client, kind, options.id).id, options) end },
    { "config", "Print its configuration.", arguments = tasks.ID,
      flags = { { "--json", "As it was read, with the defaults." } },
      run = function(client, options)
        local task = tasks.find(client, kind, options.id)
        if options.json or (task.config_text or "") == "" then return output.json(task.config) end
        io.write(output.plain((task.config_text:gsub("\r\n", "\n"))))
      end },
    { "kill", "End it, and free its slots.", arguments = tasks.ID, run = function(client, options)
      local task = client:call("POST", ("/tasks/%d/kill"):format(tasks.find(client, kind, options.id).id))
      print(("Killed %s %d"):format(task.kind, task.id))
    end },
  }
end

--- Puts `--` before the command that `verb` takes, so that the command's own flags stay its own.
---@param arguments string[]
---@param verb lab.Verb
---@return string[]
local function mark_command(arguments, verb)
  local switches, words, at, has_verb = " -h --help ", table.move(arguments, 1, #arguments, 1, {}), 1, false
  for _, flag in ipairs(verb.flags) do switches = switches .. (flag[1]:find("%u") and "" or flag[1] .. " ") end
  while words[at] and words[at] ~= "--" do
    local word = words[at]
    if word:find("^%-") then
      at = at + ((word:find("^%-%-.*=") or switches:find(" " .. word .. " ", 1, true)) and 1 or 2)
    elseif has_verb then
      table.insert(words, at, "--")
    elseif word == verb[1] then
      at, has_verb = at + 1, true
    else
      break
    end
  end
  return words
end

--- The function that cli/subcommands.lua wants of a module.
---@param name string
---@param description string
---@param kind lab.TaskKind? to which list, logs, config and kill keep
---@param own lab.Verb[] the first starts a task
---@return fun(arguments: string[]): integer?
function tasks.subcommand(name, description, kind, own)
  for _, verb in ipairs(shared_verbs(kind)) do own[#own + 1] = verb end
  local run = verbs.subcommand(name, description .. " See docs/lab-tasks.md.", own)
  return function(arguments) return run(own[1].arguments and mark_command(arguments, own[1]) or arguments) end
end

return tasks
