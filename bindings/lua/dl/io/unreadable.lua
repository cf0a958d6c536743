local errors = require("dl.errors")

--- Makes `loaded` raise the reason when it is asked for an entry that is no tensor.
---@param loaded table
---@param problems table<any, string> by key
---@param path string
---@return table loaded
return function(loaded, problems, path)
  if not next(problems) then return loaded end
  return setmetatable(loaded, {
    __index = function(_, key)
      if problems[key] then errors.raise("load: '%s' in %s is no tensor: %s", tostring(key), path, problems[key]) end
    end,
  })
end
