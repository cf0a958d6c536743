-- Where a server is: HOST:PORT, and the file in its results in which it publishes that.
local dl = require("dl")

local address = { LOOPBACK = "127.0.0.1" }

--- An IPv6 host stands in brackets, and keeps them.
---@param text string HOST or HOST:PORT
---@return string? host nil if the text is neither
---@return integer? port
function address.parse(text)
  local host, rest = text:match("^(%[[%x:.]+%])(.*)$")
  if not host then host, rest = text:match("^(%w[%w._-]*)(.*)$") end
  local port = host and tonumber(rest:match("^:(%d+)$") or "")
  if not host or rest ~= "" and not (port and port < 2 ^ 16) then return nil end
  return host == "localhost" and address.LOOPBACK or host, port
end

---@param folder string the server's results
---@return string
function address.path(folder) return folder .. "/address" end

---@param folder string
---@return string? host nil if nothing is published
---@return integer? port
function address.published(folder)
  local ok, text = pcall(dl.io.read_text, address.path(folder))
  local host, port = address.parse(ok and text:match("^%S+") or "")
  return port and host, port
end

--- A server on all interfaces is published under its host's name.
---@param folder string
---@param endpoint string as ZeroMQ gives it
---@return string HOST:PORT
function address.publish(folder, endpoint)
  local host, port = endpoint:match("^tcp://(.*):(%d+)$")
  if host == "0.0.0.0" or host == "[::]" then host = dl.io.read_text("/proc/sys/kernel/hostname"):match("%S+") end
  dl.io.write_text(address.path(folder), ("%s:%s\n"):format(host, port))
  return host .. ":" .. port
end

return address
