-- first_commands.lua FROM TO: copies a compilation database, keeping one command a source, and lists the sources.
local json = require("dkjson")

local input = assert(io.open(arg[1]))
local commands = assert(json.decode(input:read("*a")))
input:close()

local kept, seen = {}, {}
for _, command in ipairs(commands) do
  if not seen[command.file] then
    command.command = command.command:gsub(" %-mstringop%-strategy=%S+", "") -- which clang does not know
    kept[#kept + 1], seen[command.file] = command, true
    print(command.file)
  end
end

local output = assert(io.open(arg[2], "w"))
assert(output:write(json.encode(kept)))
assert(output:close())
