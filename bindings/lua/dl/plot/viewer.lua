-- Lets a front end, such as the Jupyter kernel, show each plot once it is written.
local viewer = {}

local show ---@type fun(path: string, media_type: string)?

---@param action fun(path: string, media_type: string)
function viewer.open(action) show = action end

---@param path string
---@param media_type string
function viewer.offer(path, media_type)
  if show then show(path, media_type) end
end

return viewer
