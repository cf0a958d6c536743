-- `./run tools/man_page.lua` prints dlrun(1), which `cmake --install` installs. It is made from the program's flags,
-- the --help of its subcommands, and the tables of docs/command-line.md.
local options = require("cli.options")
local read_usage = require("cli.usage")
local subcommands = require("cli.subcommands")

local DESCRIPTION = [[
dlrun runs Lua scripts that train neural networks, with PyTorch's names and numerics, on one core, on GPUs or across a
Slurm cluster. A script starts with `local dl = require("dl")`. Without one, dlrun starts a REPL, in which `help()`
explains any name.

dlrun's own flags end at the script's name, and what follows is the script's. Flags take `-` or `_` alike, and their
values follow a space or `=`.]]

local EXAMPLES = {
  { "dlrun --check-build", "Show what works on this host." },
  { "dlrun PREFIX/share/dlrun/scripts/train_cot.lua", "Train a cloud retrieval on generated scenes." },
  { "dlrun -np 4 train.lua --epochs 10", "Run a script on four ranks, here or in a Slurm allocation." },
  { "dlrun -i train.lua", "Run a script, and then look at its variables." },
}

local FILES = {
  { "PREFIX/share/doc/dlrun/docs/", "The manual. README.md is its index, and reference/ has every Lua and C name." },
  { "PREFIX/share/dlrun/", "Training scripts, Slurm job files, and examples in C and Lua." },
}

--- Text as one line of roff, in which nothing is a request. Code is bold, and links lose their targets.
---@param text string
---@return string
local function roff(text)
  text = text:gsub("%s+", " "):gsub("%[([^]]*)%]%b()", "%1"):gsub("\\", "\\e"):gsub("%-", "\\-")
  return (text:gsub("`(.-)`", "\\fB%1\\fR"):gsub("~", "\\(ti"):gsub("^[.']", "\\&%0"))
end

---@param request string such as "SH"
---@param text string
local function heading(request, text) print(("." .. request .. "\n%s"):format(roff(text))) end

---@param label string
---@param text string
local function item(label, text) print((".TP\n%s\n%s"):format(roff("`" .. label .. "`"), roff(text))) end

---@param flags cli.Flag[]
---@param inherited table<string, boolean>? the labels to leave out
---@return table<string, boolean> labels
local function write_flags(flags, inherited)
  local labels = {}
  for _, flag in ipairs(flags) do
    local label = table.concat(flag.names, ", ") .. (flag.value and " " .. flag.value or "")
    if flag.help and not (inherited or {})[label] then item(label, flag.help) end
    labels[label] = true
  end
  return labels
end

---@param names string[]
---@return cli.Usage
local function usage_of(names)
  return read_usage(arg[-1], names) or error(("dlrun %s --help prints no usage"):format(table.concat(names, " ")))
end

---@param name string
local function write_subcommand(name)
  local usage = usage_of({ name })
  heading("SS", usage.verbs[1] and ("dlrun %s VERB"):format(name) or usage.synopsis)
  print(roff(usage.description))
  local common = write_flags(usage.flags)
  for _, verb in ipairs(usage.verbs) do
    local own = usage_of({ name, verb.names[1] })
    local others = verb.names[2] and (" Also `%s`."):format(table.concat(verb.names, "`, `", 2)) or ""
    item(own.synopsis:gsub(" %(?%b[]%)?", function(part) return part:find("^ %(?%[%-") and "" end):gsub(" |", ""),
      verb.help .. others)
    print(".RS")
    write_flags(own.flags, common)
    print(".RE")
  end
end

--- Writes the table of docs/command-line.md that has this first column.
---@param column string
local function write_table(column)
  local file = assert(io.open((arg[0]:gsub("tools/man_page%.lua$", "docs/command-line.md"))))
  local rows = (file:read("*a") .. "\n"):match("\n| " .. column .. " |[^\n]*\n[^\n]*\n(.-\n)\n")
  file:close()
  for label, text in rows:gmatch("| (.-) | (.-) |\n") do item(label:gsub("`", ""), text) end
end

print(('.TH DLRUN 1 "" "dlrun %s" "User Commands"\n.nh\n.ad l'):format(require("dl_build").version))
heading("SH", "NAME")
print("dlrun \\- deep learning engine in C, scripted from LuaJIT")
heading("SH", "SYNOPSIS")
for _, form in ipairs(options.forms()) do item("dlrun " .. form[1], form[2]) end
heading("SH", "DESCRIPTION")
for paragraph in (DESCRIPTION .. "\n\n"):gmatch("(.-)\n\n") do print(".PP\n" .. roff(paragraph)) end
for index, section in ipairs(options.sections()) do
  heading(index == 1 and "SH" or "SS", index == 1 and "OPTIONS" or section.title)
  write_flags(section.flags)
end
heading("SH", "COMMANDS")
for _, entry in ipairs(subcommands) do write_subcommand(entry.name) end
heading("SH", "EXIT STATUS")
write_table("Status")
heading("SH", "ENVIRONMENT")
write_table("Variable")
for _, section in ipairs({ { "FILES", FILES }, { "EXAMPLES", EXAMPLES } }) do
  heading("SH", section[1])
  for _, row in ipairs(section[2]) do item(row[1], row[2]) end
end
heading("SH", "SEE ALSO")
print(roff("`luajit`(1), `mpirun`(1), `sbatch`(1), `srun`(1)"))
