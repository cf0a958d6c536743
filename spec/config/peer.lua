-- Compares dl.config with PyYAML and tomllib.
local assert = require("luassert")
local dkjson = require("dkjson")
local dl = require("dl")
local process = require("spec.support.process")

local NULL = "(null)"

--- Returns false if no Python has both.
return function(paths)
  for _, python in ipairs({ os.getenv("DLR_PYTHON") or "python3", "/usr/bin/python3" }) do
    local result = process.run({ python, "spec/config/peer.py", unpack(paths) })
    if result.status ~= 127 and not result.stderr:find("ModuleNotFoundError") then
      assert.equal("", result.stderr)
      local outcomes = dkjson.decode(result.stdout, 1, NULL)
      for index, path in ipairs(paths) do
        local root, problem = dl.config.read(path, { includes = true })
        assert.same(outcomes[index], root and { value = dl.config.plain(root, NULL) } or NULL, problem or path)
      end
      return true
    end
  end
  return false
end
