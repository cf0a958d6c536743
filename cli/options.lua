-- dlrun's own flags. They end at the script's name: what follows belongs to the script, whatever it looks like.
local options = {}

---@class cli.Request
---@field command "script"|"code"|"repl"|"subcommand"|"help"|"version"|"check_build"|"complete"
---@field script string?
---@field subcommand cli.Subcommand?
---@field code string[] the pieces given with -e
---@field arguments string[] for the script, the code or the command
---@field launch cli.Launch
---@field rank_words string[] the command line without the launcher's flags
---@field stays_open boolean? the REPL follows the script or the code
---@field threads integer?
---@field device string?
---@field precision string?
---@field deterministic boolean?
---@field eager boolean?
---@field detect_anomaly boolean?
---@field profile boolean?
---@field trace string? the profile's file

---@class cli.Flag
---@field names string[]
---@field help string?
---@field value string? what its value is called, if it takes one
---@field choices string[]? values that completion offers
---@field command string? the command that it selects
---@field switch string? the field of the request that it turns on
---@field store (fun(request: any, value: string): string?)? returns what is wrong with the value

local MAX_THREADS = 1024

---@type cli.Flag[]
local FLAGS = {
  {
    names = { "-e" },
    value = "CODE",
    help = "run CODE, in which `dl` is defined",
    store = function(request, value) request.code[#request.code + 1] = value end,
  },
  { names = { "-i" }, switch = "stays_open", help = "start the REPL after the script or CODE, with its locals" },
  {
    names = { "--device" },
    value = "D",
    choices = { "auto", "cpu", "cuda" },
    help = "the default device: auto (a GPU if there is one), cpu, cuda or cuda:N",
    store = function(request, value)
      if value ~= "auto" and value ~= "cpu" and value ~= "cuda" and not value:find("^cuda:%d%d?%d?%d?%d?%d?$") then
        return ("expected cpu, cuda, cuda:N or auto, got '%s'"):format(value)
      end
      request.device = value
    end,
  },
  {
    names = { "--precision" },
    value = "P",
    choices = { "float32", "tf32", "bfloat16" },
    help = "of products and convolutions: float32, tf32 or bfloat16",
    store = function(request, value)
      if value ~= "float32" and value ~= "tf32" and value ~= "bfloat16" then
        return ("expected float32, tf32 or bfloat16, got '%s'"):format(value)
      end
      request.precision = value
    end,
  },
  { names = { "--deterministic" }, switch = "deterministic", help = "make a GPU's results repeat bit for bit" },
  {
    names = { "--threads" },
    value = "N",
    help = "CPU threads (default: the cores that this process may use)",
    store = function(request, value)
      local count = value:find("^%d+$") and tonumber(value)
      if not count or count < 1 or count > MAX_THREADS then
        return ("expected a whole number from 1 to %d, got '%s'"):format(MAX_THREADS, value)
      end
      request.threads = count
    end,
  },
  { names = { "--eager" }, switch = "eager", help = "run the ops of a dl.step one by one, with no plan" },
  { names = { "--detect-anomaly" }, switch = "detect_anomaly", help = "stop at the first NaN; name its op and line" },
  { names = { "--profile" }, switch = "profile", help = "at exit, show the time by op and layer, and write a trace" },
  {
    names = { "--trace" },
    value = "FILE",
    help = "--profile, with its trace in FILE (default: dlrun-trace.json)",
    switch = "profile",
    store = function(request, value)
      if value == "" then return "expected a file's name" end
      request.trace = value
    end,
  },
  { names = { "--check-build" }, command = "check_build", help = "show what was built and what works here" },
  { names = { "--version" }, command = "version", help = "show the version" },
  { names = { "-h", "--help" }, command = "help", help = "show this text" },
}

local MARKED = "--marked-words"

--- Loaded only for a flag that is not in FLAGS. Their values go to the request's `launch`.
---@return cli.Flag[]
local function launch_flags() return require("cli.launch_flags") end

--- The ways to call dlrun: what follows its name, and what that does.
---@return string[][]
function options.forms()
  local forms = {
    { "[OPTIONS] SCRIPT.lua [ARGS]", "run a script (- reads it from standard input)" },
    { "[OPTIONS] -e CODE [ARGS]", "run a line of Lua" },
    { "[OPTIONS]", "start the REPL" },
  }
  for _, entry in ipairs(require("cli.subcommands")) do
    forms[#forms + 1] = { entry.name .. " " .. entry.usage, entry.help }
  end
  return forms
end

--- All flags. Those without `help` are not to be listed.
---@return { title: string, flags: cli.Flag[] }[]
function options.sections()
  return {
    { title = "Options", flags = FLAGS },
    { title = "Several ranks (`srun --mpi=pmix dlrun` and `mpirun dlrun` need no flag)", flags = launch_flags() },
  }
end

---@return string
function options.help()
  local lines = {}
  for index, form in ipairs(options.forms()) do
    lines[index] = ("%-6s dlrun %-29s %s\n"):format(index == 1 and "Usage:" or "", form[1], form[2])
  end
  for _, section in ipairs(options.sections()) do
    lines[#lines + 1] = ("\n%s:\n"):format(section.title)
    for _, flag in ipairs(section.flags) do
      local form = table.concat(flag.names, ", ") .. " " .. (flag.value or "")
      lines[#lines + 1] = flag.help and ("  %-19s %s\n"):format(form, flag.help) or nil
    end
  end
  return table.concat(lines)
end

---@param typed string
---@return cli.Flag? flag
---@return boolean|string whether it is the launcher's, or the problem
local function find_flag(typed)
  local wanted, known = typed:gsub("_", "-"), {}
  if wanted == "-cb" then wanted = "--check-build" end -- as horovodrun has it
  for _, is_launcher in ipairs({ false, true }) do
    for _, flag in ipairs(is_launcher and launch_flags() or FLAGS) do
      for _, name in ipairs(flag.names) do
        if name == wanted then return flag, is_launcher end
        if #name > 2 and flag.help then known[#known + 1] = name end
      end
    end
  end
  return nil, ("unknown flag %s%s"):format(typed, require("dl.errors").suggest(wanted, known))
end

--- Reads the flags into `request`.
---@param words string[]
---@param request cli.Request
---@return integer? position of the first word that is no flag
---@return string? problem
local function read_flags(words, request)
  local position = 1
  while words[position] and words[position]:find("^%-.") do
    local word, first = words[position], position
    if word == "--" then break end
    position = position + 1
    local name, value = word:match("^(.-)=(.*)$")
    name = name or word
    local flag, is_launcher = find_flag(name)
    if not flag then return nil, tostring(is_launcher) end
    local target = is_launcher and request.launch or request
    if flag.value and not value then
      value, position = words[position], position + 1
      if not value then return nil, ("%s needs a value: %s %s"):format(name, name, flag.value) end
    elseif value and not flag.value then
      return nil, name .. " takes no value"
    end
    local problem = flag.store and flag.store(target, value)
    if problem then return nil, name .. ": " .. problem end
    if flag.switch then target[flag.switch] = true end
    request.command = flag.command or request.command
    for index = first, is_launcher and 0 or position - 1 do table.insert(request.rank_words, words[index]) end
  end
  for index = position, #words do table.insert(request.rank_words, words[index]) end
  return words[position] == "--" and position + 1 or position
end

--- A command line that reaches dlrun unchanged through srun or mpirun. Both take a lone colon for the start of another
--- program, and mpirun picks some flags of its own from anywhere.
---@param words string[]
---@return string[]
function options.protect(words)
  local marked, is_needed = { MARKED }, false
  for index, word in ipairs(words) do
    marked[index + 1] = "+" .. word
    is_needed = is_needed or word == ":" or word == "" or (word:find("^%-%-?%a*mca$") or word:find("^%-%-?am$")
      or word:find("^%-%-?tune$")) ~= nil
  end
  return is_needed and marked or words
end

---@param words string[]
---@return string[]
local function unprotect(words)
  if words[1] ~= MARKED then return words end
  local plain = {}
  for index = 2, #words do plain[index - 1] = words[index]:sub(2) end
  return plain
end

local PROGRAMS = { dlrun = true, run = true, python = true, lua = true, luajit = true, bash = true, sh = true }

--- horovodrun and mpirun take a command where dlrun takes a script.
---@param path string
---@return string? problem
local function mistaken_program(path)
  local name = path:match("[^/]*$"):match("^(%a+)[%d.]*$")
  if not PROGRAMS[name] then return nil end
  local file = io.open(path, "rb")
  local start = file and file:read(64)
  if file then file:close() end
  if start and not start:find("^\127ELF") and not start:find("^#![^\n]*sh\n") then return nil end
  local other = (name == "dlrun" or name == "run") and "" or ". To run another program as ranks, put --exec first"
  return ("the Lua script comes right after the flags: leave out '%s'%s"):format(path, other)
end

---@param word string?
---@return cli.Subcommand?
local function find_subcommand(word)
  for _, entry in ipairs(require("cli.subcommands")) do
    if entry.name == word then return entry end
  end
end

---@param words string[] the command line, without the program's name
---@return cli.Request? request
---@return string? problem a usage error
function options.parse(words)
  ---@type cli.Request
  local request = { command = "repl", code = {}, arguments = {}, launch = {}, rank_words = {} }
  if words[1] == "--complete" then
    request.command, request.arguments = "complete", table.move(words, 2, #words, 1, {})
    return request
  end
  words = unprotect(words)
  local position, problem = read_flags(words, request)
  if not position then return nil, problem end
  if request.command ~= "repl" then return request end

  local subcommand = #request.code == 0 and find_subcommand(words[position])
  if #request.code > 0 then
    request.command = "code"
  elseif subcommand then
    if subcommand.needs and not words[position + 1] then
      return nil, subcommand.name .. " needs " .. subcommand.needs
    end
    request.command, request.subcommand, position = "subcommand", subcommand, position + 1
  elseif words[position] then
    problem = not request.launch.is_program and mistaken_program(words[position]) or nil
    if problem then return nil, problem end
    request.command, request.script, position = "script", words[position], position + 1
  end
  if request.stays_open then
    if subcommand or request.script == "-" or request.launch.is_program then
      return nil, "-i goes with a script file or -e CODE"
    end
    request.command = "repl"
  end
  for index = position, #words do request.arguments[#request.arguments + 1] = words[index] end
  return request
end

return options
