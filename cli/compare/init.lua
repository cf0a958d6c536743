-- `dlrun compare DIR...`: a table of runs, as mean and deviation over seeds. See docs/compare.md.
local dl = require("dl")
local errors = require("dl.errors")
local find_runs = require("cli.compare.runs")
local formats = require("cli.compare.formats")
local group_runs = require("cli.compare.groups")
local printable = require("dl.printable")

local FLAGS = {
  description = "Tabulates run folders, or the runs below a folder. Runs that differ only in their seed share a row.",
  { "format", choices = { "text", "csv", "latex" }, default = "text", help = "The table's form." },
  { "results", value_name = "NAME,...", help = "The results to show, or all. Default: the losses and accuracies." },
  { "ignore", value_name = "NAME,...", help = "Settings to average over, as over the seed." },
  { "digits", "int", default = 4, min = 1, max = 17, help = "Significant digits in text and LaTeX." },
}

---@param lines string[]
local function report(lines)
  io.stdout:flush()
  for _, line in ipairs(lines) do io.stderr:write("dlrun compare: ", printable(line), "\n") end
end

---@param arguments string[]
---@return string[] words the flags, with their values
---@return string[] folders
local function separate(arguments)
  local words, folders, index, flags_ended = {}, {}, 1, false
  while arguments[index] do
    local word = arguments[index]
    if flags_ended or not word:find("^%-") then
      folders[#folders + 1] = word
    elseif word == "--" then
      flags_ended = true
    else
      words[#words + 1] = word
      if not word:find("=") then words[#words + 1], index = arguments[index + 1], index + 1 end
    end
    index = index + 1
  end
  return words, folders
end

--- The names of the settings or of the results that any run has.
---@param runs compare.Run[]
---@param kind "settings"|"results"
---@return string[]
local function names_of(runs, kind)
  local found = {}
  for _, run in ipairs(runs) do
    for name in pairs(run[kind]) do found[name] = true end
  end
  return errors.names_in(found)
end

--- The names in a flag's value.
---@param flag string
---@param text string?
---@param known string[]
---@return string[] names
---@return string? problem if one is not known
local function chosen(flag, text, known)
  local names, is_known = {}, {}
  for _, name in ipairs(known) do is_known[name] = true end
  for word in (text or ""):gmatch("[^, ]+") do
    local name = is_known[word] and word or word:gsub("-", "_")
    if not is_known[name] then
      return {}, ("--%s: no run has '%s'; they have %s"):format(flag, word, table.concat(known, ", "))
    end
    names[#names + 1] = name
  end
  return names
end

--- The losses and accuracies, those of the test first; or else all.
---@param known string[]
---@return string[]
local function usual_results(known)
  local names, tests = {}, 0
  for _, name in ipairs(known) do
    if name:find("loss$") or name:find("accuracy$") then
      if name:find("^test_") then tests = tests + 1 end
      table.insert(names, name:find("^test_") and tests or #names + 1, name)
    end
  end
  return names[1] and names or known
end

---@param arguments string[]
---@return integer status 1 if a folder was left out, and 2 for a mistake in the arguments
return function(arguments)
  local words, folders = separate(arguments)
  for _, word in ipairs(words) do
    if word == "--help" or word == "-h" then
      print((dl.flags.help(FLAGS):gsub("^[^\n]*", "Usage: dlrun compare [flags] DIR...")))
      return 0
    end
  end
  local flags, problem = dl.flags.try_parse(FLAGS, words)
  if not flags or #folders == 0 then
    report({ flags and "expected at least one run folder" or problem --[[@as string]] })
    return 2
  end

  local search = find_runs(folders)
  if #search.runs == 0 then
    report(search.problems)
    return 1
  end
  local known = names_of(search.runs, "results")
  local results, unknown_result = chosen("results", flags.results ~= "all" and flags.results or nil, known)
  local ignored, unknown_setting = chosen("ignore", flags.ignore, names_of(search.runs, "settings"))
  if unknown_result or unknown_setting then
    report({ unknown_result or unknown_setting --[[@as string]] })
    return 2
  end
  if #results == 0 then results = flags.results == "all" and known or usual_results(known) end

  local comparison = group_runs(search.runs, results, ignored)
  io.stdout:write(formats[flags.format](comparison, flags.digits))
  for _, lines in ipairs({ search.repeats, comparison.notes, search.problems }) do report(lines) end
  return #search.problems > 0 and 1 or 0
end
