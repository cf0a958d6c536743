-- A subcommand with verbs, such as `dlrun experiment list`. lua-argparse reads the words and lays out the help.
local argparse = require("argparse")

local verbs = {}

---@class lab.Verb
---@field [1] string its name, then any other names
---@field [2] string what it does
---@field arguments string[]? ID and any other name that ends so is a whole number; `?` after a name makes it optional,
---and `*` takes any number of words. The values are under the lower-case names
---@field flags string[][]? each as { "-n --name [VALUE]", help }; the value N is a whole number, and KEY=VALUE repeats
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
  local names, value = flag[1]:match("^(.-) ?([%u=]*)$")
  if value == "" then return parser:flag(names, flag[2]) end
  local option = parser:option(names, flag[2]):argname(value)
  if value == "N" then option:convert(whole) end
  if value == "KEY=VALUE" then option:count("*") end
end

--- The flags that say which lab is meant. Every verb takes them.
local CONNECTION_FLAGS = { { "--lab DIR", "The lab's folder. Default: $DLR_LAB, or else ~/.dlrun/lab." } }

---@param options table
---@return lab.Client
local function connect(options) return require("lab.client").open(options.lab) end

---@param name string
---@param description string
---@param list lab.Verb[]
---@return any parser
local function build_parser(name, description, list)
  local parser = argparse("dlrun " .. name, description):command_target("verb"):help_max_width(100)
  for _, flag in ipairs(CONNECTION_FLAGS) do add_flag(parser, flag) end
  for _, verb in ipairs(list) do
    local command = parser:command(verb[1], verb[2])
    for _, argument in ipairs(verb.arguments or {}) do
      local word, count = argument:match("^([%u_]+)([?*]?)$")
      local added = command:argument(word:lower()):argname(word):args(count ~= "" and count or 1)
      if word:find("ID$") then added:convert(whole) end
    end
    for _, flag in ipairs(verb.flags or {}) do add_flag(command, flag) end
    if verb.lists then command:mutex(command:flag("--json", "Print JSON."), command:flag("--csv", "Print CSV.")) end
    for _, flag in ipairs(CONNECTION_FLAGS) do add_flag(command, flag) end
  end
  return parser
end

--- The function that cli/subcommands.lua wants of a module.
---@param name string
---@param description string
---@param list lab.Verb[]
---@return fun(arguments: string[]): integer?
function verbs.subcommand(name, description, list)
  return function(arguments)
    local words, are_flags = {}, true
    for index, word in ipairs(arguments) do
      are_flags = are_flags and word ~= "--"
      words[index] = are_flags and word:gsub("^%-%-[^=]*", function(flag) return (flag:gsub("_", "-")) end) or word
    end
    local ok, options = build_parser(name, description, list):pparse(words)
    if not ok then
      io.stderr:write(("dlrun %s: %s\nTry `dlrun %s --help`.\n"):format(name, options:gsub("\n", "; "), name))
      return 2
    end
    local by_name = {}
    for _, verb in ipairs(list) do by_name[verb[1]:match("%S+")] = verb end
    local verb = by_name[options.verb]
    local succeeded, result = xpcall(function() return verb.run(connect(options), options) end, function(problem)
      return (os.getenv("DLR_TRACEBACK") or "0") ~= "0" and debug.traceback(problem) or problem
    end)
    if succeeded then return result end
    io.stdout:flush()
    io.stderr:write(("dlrun %s: %s\n"):format(name, require("lab.cli.output").plain(tostring(result))))
    return type(result) == "table" and result.status == 400 and 2 or 1
  end
end

return verbs
