--- Files that only their owner may read; see io/secrets.h.
local check = require("dl.io.check")
local errors = require("dl.errors")
local ffi = require("ffi")
local files = require("dl.io.files")
local native = require("dl.native")

ffi.cdef([[
  dlr_status dlr_write_secret(dlr_context *ctx, const char *path, const char *text);
  bool dlr_is_exposed(const char *path);
]])

local C = native.io()
local secrets = {}

--- Never replaces a file.
---@param path string
---@param text string
function secrets.write(path, text)
  native.run(C.dlr_write_secret, check.text("write", "the path", path), check.text("write", "the text", text))
end

--- Refuses a file that is open to others.
---@param path string
---@return string
function secrets.read(path)
  local text = files.read_text(path)
  if C.dlr_is_exposed(path) then errors.raise("%s is secret, but open to other users; run chmod 600 %s", path, path) end
  return text
end

return secrets
