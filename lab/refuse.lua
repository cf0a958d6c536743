-- How any part of the lab turns a request down. lab.api makes of it a status and a message.

---@class lab.Refusal
---@field status integer as in HTTP
---@field message string

local Refusal = { __tostring = function(refusal) return refusal.message end }

--- Raises a lab.Refusal.
---@param status integer
---@param format string
---@param ... any
---@return any
return function(status, format, ...) error(setmetatable({ status = status, message = format:format(...) }, Refusal)) end
