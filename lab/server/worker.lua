-- A process that answers the server's requests, one at a time. It ends when the server closes its input.
local Channel = require("lab.server.channel")
local Lab = require("lab")
local descriptors = require("lab.server.descriptors")
local disk = require("lab.disk")
local endpoints = require("lab.server.endpoints")
local pages = require("lab.server.pages")
local replies = require("lab.server.replies")
local url = require("lab.url")

---@class lab.Errand
---@field request lab.Request? without one, the worker only sees to it that work has a manager
---@field shown_folders string[]

local worker = {}

local ROOMY = 2 ^ 13 -- kB of Lua's heap
local lab ---@type lab.Lab?

---@param folder string
---@param errand lab.Errand
---@return lab.Reply?
local function perform(folder, errand)
  if disk.is_gone(folder .. "/lab.sqlite") then error("the lab in " .. folder .. " is gone", 0) end
  lab = lab or Lab.open(folder)
  lab.shown_folders = errand.shown_folders
  local request = errand.request
  if not request then return lab:wake() end
  local path, query = request.target:match("^([^?]*)%??(.*)$")
  if path:find("^/api/") then return endpoints.answer(lab, request, url.unescape(path), query) end
  return pages.answer(request, url.unescape(path), function() return endpoints.user_of(lab, request) end)
end

--- Does the next errand.
---@param folder string
---@param channel lab.Channel
---@return boolean is_open
local function serve(folder, channel)
  local is_open, errand = channel:receive()
  if not errand then return is_open end
  local ok, result = pcall(perform, folder, errand)
  return channel:send({ reply = not ok and replies.failure(result) or result })
end

---@param folder string the lab's
function worker.main(folder)
  local channel = Channel.new(0, true)
  while serve(folder, channel) do
    if collectgarbage("count") > ROOMY then descriptors.release_memory() end
  end
end

return worker
