-- A subcommand with verbs, such as `dlrun experiment list`. lua-argparse reads the words and lays out the help.
local argparse = require("argparse")
local disk = require("lab.disk")
local refuse = require("lab.refuse")

local verbs = {}

---@class lab.Verb
---@field [1] string its name, then any other names
---@field [2] string what it does
---@field arguments string[]? ID and any other name that ends so is a whole number; `?` after a name makes it optional,
---and `*` takes any number of words. The values are under the lower-case names
---@field flags string[][]? each as { "-n --name [VALUE]", help }; the value N is a whole number, and KEY=VALUE repeats,
---as does any with `...` after it
---@field lists boolean? it takes --json and --csv
---@field run fun(client: lab.Client, options: table): integer? returns the exit status

---@param text string
---@return number?
---@return string? problem
local function whole(text)
  if text:find("^%d+$") and #text <= 15 then return (tonumber(text)) end
  return nil, ("expected a whole number, got '%s'"):format(text)
end

---@param parser any
---@param flag string[]
local function add_flag(parser, flag)
  local names, value, dots = flag[1]:match("^(.-) ?([%u=]*)(%.*)$")
  if value == "" then return parser:flag(names, flag[2]) end
  local option = parser:option(names, flag[2]):argname(value)
  if value == "N" then option:convert(whole) end
  if value == "KEY=VALUE" or dots ~= "" then option:count("*") end
end

verbs.LAB_FLAG = { "--lab DIR", "The lab's folder. Default: $DLR_LAB, or else ~/.dlrun/lab." }

--- The flags that say which lab is meant. Every verb takes them.
local CONNECTION_FLAGS = { verbs.LAB_FLAG, { "--server URL", "Use the lab of this server. Default: $DLR_SERVER." },
  { "--ca-file FILE", "Trust these certificates for it. Default: those of the login, or else the system's." } }

---@param options table
---@return lab.Client
local function connect(options)
  if options.lab and options.server then refuse(400, "give --lab or --server, not both") end
  local url = options.server or not options.lab and (os.getenv("DLR_SERVER") or ""):match(".+")
  if url then return require("lab.remote").open(url, options.ca_file) end
  if options.ca_file then refuse(400, "--ca-file is for a server; name one with --server or $DLR_SERVER") end
  local is_new = options.lab and disk.is_gone(options.lab)
  local client = require("lab.client").open(options.lab)
  if is_new then io.stderr:write("Note: ", options.lab, " did not exist, and is now a new lab\n") end
  return client
end

---@param parser any
---@param verb { arguments: string[]?, flags: string[][]? }
local function add_words(parser, verb)
  for _, argument in ipairs(verb.arguments or {}) do
    local word, count = argument:match("^([%u_]+)([?*]?)$")
    local added = parser:argument(word:lower()):argname(word):args(count ~= "" and count or 1)
    if word:find("ID$") then added:convert(whole) end
  end
  for _, flag in ipairs(verb.flags or {}) do add_flag(parser, flag) end
end

---@param name string
---@param description string
---@param list lab.Verb[]
---@return any parser
local function build_parser(name, description, list)
  local parser = argparse("dlrun " .. name, description):command_target("verb"):help_max_width(100)
  for _, flag in ipairs(CONNECTION_FLAGS) do add_flag(parser, flag) end
  for _, verb in ipairs(list) do
    local command = parser:command(verb[1], verb[2])
    add_words(command, verb)
    if verb.lists then command:mutex(command:flag("--json", "Print JSON."), command:flag("--csv", "Print CSV.")) end
    for _, flag in ipairs(CONNECTION_FLAGS) do add_flag(command, flag) end
  end
  return parser
end

--- Reads a subcommand's words, or says on standard error what is wrong with them.
---@param name string
---@param parser any
---@param words string[]
---@return table? options
function verbs.parse(name, parser, words)
  local ok, options = parser:pparse(words)
  if ok then return options end
  io.stderr:write(("dlrun %s: %s\nTry `dlrun %s --help`.\n"):format(name, options:gsub("\n", "; "), name))
end

---@param name string
---@param parser any
---@param arguments string[]
---@param run fun(options: table): integer?
---@return integer? status
local function execute(name, parser, arguments, run)
  local words, are_flags = {}, true
  for index, word in ipairs(arguments) do
    are_flags = are_flags and word ~= "--"
    words[index] = are_flags and word:gsub("^%-%-[^=]*", function(flag) return (flag:gsub("_", "-")) end) or word
  end
  local options = verbs.parse(name, parser, words)
  if not options then return 2 end
  local succeeded, result = xpcall(run, function(problem)
    return (os.getenv("DLR_TRACEBACK") or "0") ~= "0" and debug.traceback(problem) or problem
  end, options)
  if succeeded then return result end
  io.stdout:flush()
  io.stderr:write(("dlrun %s: %s\n"):format(name, require("lab.cli.output").plain(tostring(result))))
  return type(result) == "table" and result.status == 400 and 2 or 1
end

--- The function that cli/subcommands.lua wants of a module.
---@param name string
---@param description string
---@param list lab.Verb[]
---@return fun(arguments: string[]): integer?
function verbs.subcommand(name, description, list)
  local by_name = {}
  for _, verb in ipairs(list) do by_name[verb[1]:match("%S+")] = verb end
  return function(arguments)
    return execute(name, build_parser(name, description, list), arguments,
      function(options) return by_name[options.verb].run(connect(options), options) end)
  end
end

--- The same for a subcommand without verbs, which opens no client.
---@param name string
---@param description string
---@param action { arguments: string[]?, flags: string[][]?, run: fun(options: table): integer? }
---@return fun(arguments: string[]): integer?
function verbs.single(name, description, action)
  return function(arguments)
    local parser = argparse("dlrun " .. name, description):help_max_width(100)
    add_words(parser, action)
    return execute(name, parser, arguments, action.run)
  end
end

return verbs
