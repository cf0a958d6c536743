--- The `dl` table itself, apart from init.lua so that the files that fill it can require it.
---@class dl
---@field [string] any
local dl = {}

return dl
