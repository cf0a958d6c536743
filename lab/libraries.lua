-- The libraries that the lab opens on first use: the one that the build found, or else the system's.
local build = require("dl_build")
local ffi = require("ffi")

local LIBRARIES = {
  sqlite = { "libsqlite3.so.0", name = "SQLite", debian = "libsqlite3-0", conda = "libsqlite" },
  http = { "libmicrohttpd.so.12", name = "libmicrohttpd", debian = "libmicrohttpd12" },
  curl = { "libcurl.so.4", name = "libcurl", debian = "libcurl4" },
  sodium = { "libsodium.so.26", "libsodium.so.23", name = "libsodium", debian = "libsodium23" },
}

---@param key "sqlite"|"http"|"curl"|"sodium"
---@return any library which the caller has to keep
return function(key)
  local wanted = LIBRARIES[key]
  for _, file in ipairs({ build[key .. "_library"] or wanted[1], unpack(wanted) }) do
    local ok, library = pcall(ffi.load, file)
    if ok then return library end
  end
  error(("%s is not installed (Debian: %s; conda-forge: %s)"):format(wanted.name, wanted.debian,
    wanted.conda or wanted.name), 0)
end
