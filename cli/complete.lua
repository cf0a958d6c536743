-- `dlrun --complete WORD...`, which the scripts in packaging/completion call: what the last word may become.
-- The first line printed says which paths fit as well: "none", "files", "folders" or "scripts". Each further line has a
-- word, a tab and what it means. No script is run, so a script's own flags are not known.
local options = require("cli.options")
local read_usage = require("cli.usage")
local subcommands = require("cli.subcommands")

local HELP = { names = { "-h", "--help" }, help = "show the help" }
local NOT_PATHS = { ID = true, NAME = true, USER = true, URL = true }

--- Where the words so far have led.
---@class cli.Completing
---@field names string[] the subcommand and its verb, as far as they are given
---@field flags cli.Flag[]
---@field verbs { names: string[], help: string }[] what may come next in place of a path
---@field paths string

---@return cli.Completing
local function top_level()
  local level = { names = {}, flags = {}, verbs = {}, paths = "scripts" }
  for _, section in ipairs(options.sections()) do
    table.move(section.flags, 1, #section.flags, #level.flags + 1, level.flags)
  end
  for index, entry in ipairs(subcommands) do level.verbs[index] = { names = { entry.name }, help = entry.help } end
  return level
end

--- The paths that a command takes beside its flags.
---@param synopsis string
---@return string
local function positional_paths(synopsis)
  local paths = "none"
  for name in synopsis:gsub("%b[]", function(part) return part:find("^%[%-") and "" end):gmatch("%u[%u_]+") do
    local kind = name:match("%u*$")
    if not NOT_PATHS[kind] then paths = kind == "DIR" and paths ~= "files" and "folders" or "files" end
  end
  return paths
end

---@param program string
---@param names string[]
---@return cli.Completing
local function level_of(program, names)
  local usage = read_usage(program, names) or { synopsis = "FILE", flags = {}, verbs = {} }
  table.insert(usage.flags, HELP)
  return { names = names, flags = usage.flags, verbs = usage.verbs, paths = positional_paths(usage.synopsis) }
end

--- The flag or verb that has this name. Flags take `-` or `_` alike.
---@generic T: { names: string[] }
---@param list T[]
---@param word string
---@return T?
local function named(list, word)
  for _, entry in ipairs(list) do
    for _, name in ipairs(entry.names) do
      if name:gsub("_", "-") == word:gsub("_", "-") then return entry end
    end
  end
end

---@param flag cli.Flag?
---@param before string what the word has before the value
---@return string paths
---@return string[][] candidates
local function values_of(flag, before)
  local candidates, value = {}, flag and flag.value or ""
  for index, choice in ipairs(flag and flag.choices or {}) do candidates[index] = { before .. choice, "" } end
  local is_file = value:find("FILE") or value:find("PATH")
  return is_file and "files" or value:find("DIR") and "folders" or "none", candidates
end

---@param program string
---@param words string[] those before the last
---@param partial string
---@return string paths
---@return string[][] candidates
local function candidates_for(program, words, partial)
  local level, waiting, candidates = top_level(), nil, {}
  for _, word in ipairs(words) do
    local verb = named(level.verbs, word)
    if waiting then
      waiting = nil
    elseif word:find("^%-.") and word ~= "--" then
      local flag = named(level.flags, word)
      waiting = flag and flag.value and flag
    elseif verb then
      table.insert(level.names, verb.names[1])
      level = level_of(program, level.names)
    elseif word == "--" or not level.names[1] then -- the rest is a script's, or a command
      return "files", {}
    end
  end
  local name = partial:match("^(%-.-)=")
  if waiting or name then return values_of(waiting or named(level.flags, name), waiting and "" or name .. "=") end
  local is_flag = partial:find("^%-")
  for _, entry in ipairs(is_flag and level.flags or level.verbs) do
    for index = 1, is_flag and #entry.names or 1 do
      if entry.help then table.insert(candidates, { entry.names[index], entry.help }) end
    end
  end
  return is_flag and "none" or level.paths, candidates
end

---@param words string[] the command line after the program's name, up to the cursor
---@param host cli.Host
return function(words, host)
  local partial = table.remove(words) or ""
  local paths, candidates = candidates_for(host.program, words, partial)
  print(paths)
  for _, candidate in ipairs(candidates) do
    local start, rest = candidate[1]:sub(1, #partial), candidate[1]:sub(#partial + 1)
    if start:gsub("_", "-") == partial:gsub("_", "-") then print(partial .. rest, candidate[2]) end
  end
end
