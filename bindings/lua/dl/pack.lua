-- Lua 5.2's table.pack, which LuaJIT has only in some builds.
---@param ... any
---@return { n: integer, [integer]: any }
return function(...) return { n = select("#", ...), ... } end
