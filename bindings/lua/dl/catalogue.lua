local errors = require("dl.errors")

--- Makes `entries` answer an unknown name with an error that suggests the nearest, instead of with nil.
---@generic T: table
---@param title string such as "dl.nn"
---@param entries T
---@param names? string[] those to suggest, if not all
---@return T
return function(title, entries, names)
  return setmetatable(entries, {
    __index = function(_, name)
      errors.raise_unknown(title .. " has no", name, names or errors.names_in(entries))
    end,
  })
end
