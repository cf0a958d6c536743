--- dl.flags: A script's command-line flags, typed, range-checked and documented by one table. See docs/training.md.
local argparse = require("argparse")
local dl = require("dl")
local errors = require("dl.errors")

local flags = {}

--- The chunk name of the script that asked for `plain_errors`, for whoever reports uncaught errors.
---@type string?
flags.plain_script = nil

---@class dl.Flag
---@field [1] string the name, with `_` between words
---@field [2] "string"|"int"|"number"|"bool"|nil the type; "string" if left out
---@field help string?
---@field default any
---@field required boolean?
---@field choices string[]? the only words allowed or, for a numeric flag, words allowed beside numbers
---@field min number?
---@field max number?
---@field above number? an exclusive lower bound
---@field aliases string[]? other names; one letter makes a short flag
---@field folder_for string? of a bool: a folder may follow it, and is then this other flag's value
---@field repeats boolean? it may be given many times, and its value is the list of them; not for a bool
---@field value_name string? what the help calls the value

---@class dl.FlagSet
---@field [integer] dl.Flag
---@field description string?
---@field epilog string?
---@field standard { out: string, epochs: integer?, rounds: integer? }? adds the flags of all training scripts
---@field plain_errors boolean? errors from dl.train, dl.datasets and workloads name no line of the script

local LARGEST_INT = 2 ^ 53 - 1
local TRUTH = { ["true"] = true, t = true, yes = true, y = true, on = true, ["1"] = true }
local FALSEHOOD = { ["false"] = true, f = true, no = true, n = true, off = true, ["0"] = true }
local VALUE_NAMES = { string = "TEXT", int = "N", number = "X" }
local DLRUN_FLAGS = { ["--threads"] = "N", ["--device"] = "D", ["--precision"] = "P", ["-np"] = "N",
  ["--np"] = "N", ["--trace"] = "FILE", ["--eager"] = "", ["--detect_anomaly"] = "", ["--profile"] = "" }

---@param defaults { out: string, epochs: integer?, rounds: integer? }
---@return dl.Flag[]
local function standard_flags(defaults)
  local unit = defaults.rounds and "rounds" or "epochs"
  return {
    { "data", value_name = "PATH", help = "The data. Without it the script runs on generated data." },
    { "out", value_name = "DIR", default = defaults.out, help = "The folder for results." },
    { "seed", "int", default = 0, min = 0, help = "Seeds everything random." },
    { unit, "int", default = defaults[unit], min = 1, help = "The most " .. unit .. " to train for." },
    { "model", value_name = "FILE.lua", help = "A Lua file that returns your own model, or a built-in model's name." },
    { "resume", "bool", folder_for = "out", help = "Go on from the checkpoint in --out, or in a folder named here." },
    { "checkpoint_interval", "number", min = 0, value_name = "SECONDS",
      help = "The time between checkpoints within an epoch. Default: 300." },
    { "stop_after", "int", min = 1, help = "Save and stop after this many " .. unit .. ", for --resume to go on." },
    { "stop_after_batches", "int", min = 1, help = "The same, after this many batches." },
    { "tensorboard", "bool", help = "Also write the metrics for TensorBoard, into tensorboard/ in --out." },
    { "device", value_name = "D", help = "cpu, cuda, cuda:N, or auto: a GPU if there is one. Default: auto." },
    { "precision", choices = { "float32", "tf32", "bfloat16" }, help = "Of products and convolutions." },
    { "deterministic", "bool", help = "Make a GPU's results repeat bit for bit." },
  }
end

--- The set's flags in order. One that has a standard flag's name overrides that flag's fields.
---@param set dl.FlagSet
---@return dl.Flag[]
local function all_flags(set)
  local list, standard = set.standard and standard_flags(set.standard) or {}, {}
  for _, flag in ipairs(list) do standard[flag[1]] = flag end
  for index, flag in ipairs(set) do
    if type(flag) ~= "table" or type(flag[1]) ~= "string" or not flag[1]:find("^%a[%w_]*$") then
      errors.raise('flags: entry %d must start with a name, as in { "batch_size", "int" }', index)
    end
    if flag[2] ~= nil and flag[2] ~= "bool" and not VALUE_NAMES[flag[2]] then
      errors.raise("flags: the type of --%s must be string, int, number or bool, got %s", flag[1], tostring(flag[2]))
    end
    if standard[flag[1]] then
      for key, value in pairs(flag) do standard[flag[1]][key] = value end
    else
      list[#list + 1] = flag
    end
  end
  return list
end

---@param flag dl.Flag
---@return string[] spellings with their dashes, the main one first
local function spellings(flag)
  local list = { "--" .. flag[1] }
  for _, alias in ipairs(flag.aliases or {}) do list[#list + 1] = (#alias == 1 and "-" or "--") .. alias end
  return list
end

---@param word string
---@param candidates string[]
---@return string hint empty if nothing is near
local function hint(word, candidates)
  return (errors.suggest(word, candidates):gsub("'", ""))
end

--- What a flag takes, in words.
---@param flag dl.Flag
---@return string
local function expectation(flag)
  local shown = {}
  for index, choice in ipairs(flag.choices or {}) do
    shown[index] = choice:find("%w") and choice or "'" .. choice .. "'"
  end
  local words = flag.choices and table.concat(shown, ", ")
  if flag[2] == "bool" then return "true or false" end
  if flag[2] ~= "int" and flag[2] ~= "number" then return words and "one of " .. words or "a value" end
  local text = flag[2] == "int" and "a whole number" or "a number"
  if flag.min and flag.max then
    text = ("%s from %s to %s"):format(text, flag.min, flag.max)
  else
    if flag.min then text = ("%s of at least %s"):format(text, flag.min) end
    if flag.above then text = ("%s above %s"):format(text, flag.above) end
    if flag.max then text = ("%s%s at most %s"):format(text, flag.above and " and" or " of", flag.max) end
  end
  return words and text .. " or " .. words or text
end

---@param flag dl.Flag
---@param text string
---@return number?
local function number_of(flag, text)
  local value = text:find("^[%d.eE+-]+$") and tonumber(text)
  if not value or math.abs(value) == math.huge then return nil end
  if flag[2] == "int" and (value % 1 ~= 0 or math.abs(value) > LARGEST_INT) then return nil end
  if value < (flag.min or value) or value > (flag.max or value) or value <= (flag.above or -math.huge) then
    return nil
  end
  return value + 0 -- "-0" is 0
end

---@param flag dl.Flag
---@param text string
---@return any value nil if the flag does not take this text
local function value_of(flag, text)
  local lower = text:lower()
  for _, choice in ipairs(flag.choices or {}) do
    if choice:lower():gsub("-", "_") == lower:gsub("-", "_") then return choice end
  end
  if flag[2] == "int" or flag[2] == "number" then return number_of(flag, text) end
  if flag[2] == "bool" then
    if TRUTH[lower] or FALSEHOOD[lower] then return TRUTH[lower] == true end
  elseif not flag.choices and text ~= "" then
    return text
  end
end

---@param flag dl.Flag
---@return string
local function help_of(flag)
  local parts = { flag.help }
  if flag.choices and not flag.value_name then parts[#parts + 1] = "Takes " .. expectation(flag) .. "." end
  if flag.default ~= nil then parts[#parts + 1] = ("Default: %s."):format(tostring(flag.default)) end
  if flag.aliases then parts[#parts + 1] = ("Also %s."):format(table.concat(spellings(flag), ", ", 2)) end
  return table.concat(parts, " ")
end

---@return string
local function program_name()
  local arguments = rawget(_G, "arg")
  return arguments and arguments[0] and arguments[0]:match("[^/]*$") or "script"
end

---@param set dl.FlagSet
---@param list dl.Flag[]
---@return table parser
local function build_parser(set, list)
  local parser = argparse(program_name(), set.description, set.epilog)
  parser:usage(("Usage: %s [flags]"):format(program_name())):help_max_width(100):help_description_margin(28)
  for _, flag in ipairs(list) do
    local option = parser:option("--" .. flag[1], help_of(flag)):target(flag[1])
    if flag[2] == "bool" then
      option:args("?"):argname("BOOL"):action(function(result, name, words) result[name] = words[1] ~= "false" end)
    else
      option:argname(flag.value_name or VALUE_NAMES[flag[2] or "string"])
      if flag.repeats then option:count("*") end
    end
  end
  return parser
end

--- Rewrites the words so that argparse reads them as we mean: each flag under its main name, and joined to its value,
--- which may then start with a dash.
---@param list dl.Flag[]
---@param words string[]
---@return string[]? rewritten
---@return string? problem
local function normalise(list, words)
  local by_spelling, known = {}, { "--help" }
  for _, flag in ipairs(list) do
    for _, spelling in ipairs(spellings(flag)) do
      by_spelling[spelling], known[#known + 1] = flag, spelling
    end
  end
  local rewritten, index, overriding = {}, 1, nil
  while words[index] do
    local word, following = words[index], words[index + 1]
    local dashes, name, text = word:match("^(%-%-?)(%a[^=]*)=?(.*)$")
    if not name then return nil, ("expected a flag, got '%s'; --help lists the flags"):format(word) end
    local spelling = dashes .. name:gsub("-", "_")
    local flag = by_spelling[spelling]
    if not flag and DLRUN_FLAGS[spelling] then
      local usage = ("%s%s %s"):format(dashes, name, DLRUN_FLAGS[spelling]):gsub(" $", "")
      return nil, ("%s%s is dlrun's own flag and goes before the script's name: dlrun %s %s ..."):format(dashes, name,
        usage, program_name())
    end
    if not flag then return nil, ("unknown flag %s%s%s"):format(dashes, name, hint(spelling, known)) end
    if not word:find("=", 1, true) then
      local may_be_folder = flag.folder_for and following and not following:find("^%-")
      if flag[2] == "bool" and not (may_be_folder or following and value_of(flag, following) ~= nil) then
        text = "true"
      elseif not following or following:find("^%-%-%a") then
        return nil, ("%s needs %s"):format(word, expectation(flag))
      else
        text, index = following, index + 1
      end
    end
    local value = value_of(flag, text)
    if value == nil and flag.folder_for then
      if text == "" or dl.io.kind(text) ~= "directory" then
        return nil, ("%s%s takes true, false or a run's folder, and there is no folder '%s'"):format(dashes, name, text)
      end
      value, overriding = true, ("--%s=%s"):format(flag.folder_for, text)
    elseif value == nil then
      local near = flag.choices and hint(text, flag.choices) or ""
      return nil, ("%s%s needs %s, got '%s'%s"):format(dashes, name, expectation(flag), text, near)
    end
    rewritten[#rewritten + 1] = ("--%s=%s"):format(flag[1], flag[2] == "bool" and tostring(value) or text)
    index = index + 1
  end
  rewritten[#rewritten + 1] = overriding
  return rewritten
end

--- The text that --help prints.
---@param set dl.FlagSet
---@return string
function flags.help(set)
  return build_parser(set, all_flags(set)):get_help()
end

--- As `parse`, but returns nil and the problem instead of exiting, and does not know --help.
---@param set dl.FlagSet
---@param words string[]
---@return table<string, any>? values
---@return table<string, boolean>|string given_or_problem
function flags.try_parse(set, words)
  local list = all_flags(set)
  local rewritten, problem = normalise(list, words)
  if not rewritten then return nil, problem --[[@as string]] end
  local ok, found = build_parser(set, list):pparse(rewritten)
  if not ok then return nil, found end
  local values, given = {}, {}
  for _, flag in ipairs(list) do
    local name, value = flag[1], found[flag[1]]
    if flag.repeats and flag[2] ~= "bool" and value[1] then
      given[name] = true
      for index, text in ipairs(value) do value[index] = value_of(flag, text) end
    elseif value ~= nil and type(value) ~= "table" then
      given[name] = true
      if type(value) == "string" then value = value_of(flag, value) end
    elseif flag.required then
      return nil, ("--%s is required: it needs %s"):format(name, expectation(flag))
    else
      value = value or flag.default
      if value == nil and flag[2] == "bool" then value = false end
    end
    values[name] = value
  end
  return values, given
end

--- Reports a mistake on the command line and exits with status 2.
---@param format string
---@param ... any
function flags.fail(format, ...)
  local message, rank = program_name() .. ": " .. format:format(...), package.loaded["cli.rank"]
  -- The launcher shows it once. No rank waits for the others, which may not have made the same mistake.
  if rank and dl.world.size > 1 then rank.fail(2, message) end
  io.stdout:flush()
  io.stderr:write(message, "\n")
  os.exit(2)
end

--- Puts the standard flags that say how to compute into effect. Those left out keep what dlrun's own flags set.
---@param values table<string, any>
---@param given table<string, boolean>
local function apply_standard(values, given)
  if values.device then
    local device = values.device:lower()
    if device ~= "auto" and device ~= "cpu" and device ~= "cuda" and not device:find("^cuda:%d+$") then
      flags.fail("--device needs cpu, cuda, cuda:N or auto, got '%s'", values.device)
    end
    local ok, problem = pcall(dl.set_default_device, device)
    if not ok then error("--device: " .. tostring(problem):gsub("^.-set_default_device: ", ""), 0) end
  end
  if values.precision then dl.set_precision(values.precision) end
  if given.deterministic or values.deterministic then dl.use_deterministic_algorithms(values.deterministic) end
end

--- Reads the command line. Prints the help and exits on --help; exits with status 2 on a mistake.
---@param set dl.FlagSet
---@param words string[]? the script's own arguments if left out
---@return table<string, any> values by flag name
---@return table<string, boolean> given which flags the user typed
function flags.parse(set, words)
  words = words or rawget(_G, "arg") or {}
  if set.plain_errors then flags.plain_script = debug.getinfo(2, "S").source end
  for _, word in ipairs(words) do
    if word == "--help" or word == "-h" then
      dl.printf("%s", flags.help(set))
      os.exit(0)
    end
  end
  local values, given = flags.try_parse(set, words)
  if not values then flags.fail("%s", given) end
  if set.standard then apply_standard(values --[[@as table]], given --[[@as table]]) end
  return values --[[@as table]], given --[[@as table]]
end

return flags
