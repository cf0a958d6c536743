-- The parts of web addresses, for the server and its client.
local url = {}

---@param text string
---@param kept string? more characters to leave as they are
---@return string
function url.escape(text, kept)
  return (text:gsub("[^%w._~" .. (kept or "") .. "-]", function(byte) return ("%%%02X"):format(byte:byte()) end))
end

---@param text string
---@return string
function url.unescape(text)
  return (text:gsub("%%(%x%x)", function(digits) return string.char(tonumber(digits, 16)) end))
end

--- The host and port of `example.org:8080` or `[::1]`, or nil if it is neither.
---@param authority string
---@return string? host in lower case, without brackets
---@return integer? port
function url.host_and_port(authority)
  local host, rest = authority:lower():match("^%[([%x.]*:[%x:.]*)%](.*)$")
  if not host then host, rest = authority:lower():match("^([%w_][%w._-]*)(.*)$") end
  local port = host and tonumber(rest:match("^:(%d%d?%d?%d?%d?)$"))
  if not host or #host > 255 or rest ~= "" and not (port and port <= 65535) then return nil end
  return host, port
end

---@param scheme string
---@param host string
---@param port integer?
---@return string
function url.origin(scheme, host, port)
  return ("%s://%s%s"):format(scheme, host:find(":") and "[" .. host .. "]" or host, port and ":" .. port or "")
end

--- Whether a name or address can only mean this machine.
---@param host string
---@return boolean
function url.is_loopback(host)
  for number in host:gmatch("%d+") do
    if tonumber(number) > 255 or number:find("^0.") then return false end -- a resolver would take it for a name
  end
  return host == "localhost" or host == "::1" or host:find("^127%.%d+%.%d+%.%d+$") ~= nil
end

--- A query's values by name.
---@param query string without the question mark
---@return table<string, string>? values
---@return string? repeated a name that is given twice
function url.read_query(query)
  local values = {}
  for pair in query:gsub("%+", " "):gmatch("[^&]+") do
    local name, value = pair:match("^([^=]*)=?(.*)$")
    name = url.unescape(name)
    if values[name] then return nil, name end
    values[name] = url.unescape(value)
  end
  return values
end

--- The query for a route's parameters, with its question mark, or nothing.
---@param parameters table<string, string|number|boolean|table>
---@return string
function url.query(parameters)
  local function text_of(value) return type(value) == "number" and ("%.17g"):format(value) or tostring(value) end
  local list = {}
  for name, value in pairs(parameters) do
    local items = {}
    for index, item in ipairs(type(value) == "table" and value or { value }) do items[index] = text_of(item) end
    list[#list + 1] = url.escape(name) .. "=" .. url.escape(table.concat(items, ","), ",")
  end
  table.sort(list)
  return list[1] and "?" .. table.concat(list, "&") or ""
end

return url
