-- Runs a piece of Lua on several ranks, which have `dl`, `world`, `rank`, `same` and `set_timeout` at hand.
local assert = require("luassert")

local ranks = {}

--- Defines set_timeout(seconds). A short --timeout would also limit the start of the job, whose length is up to the
--- machine's load; this one counts from when all ranks have come here. The struct is the start of dlr_job.
ranks.SET_TIMEOUT = [[
local function set_timeout(seconds)
  local ffi = require("ffi")
  ffi.cdef("struct job { int places[4]; void *lists[3]; double timeout; }; int dlr_job_join(struct job **, char *);")
  local job = ffi.new("struct job *[1]")
  assert(require("dl.native").parallel().dlr_job_join(job, nil) == 0 and job[0].timeout == 600)
  require("dl").world:barrier()
  job[0].timeout = seconds
end
]]

local PRELUDE = ranks.SET_TIMEOUT .. [[
local dl = require("dl")
local world = dl.world
local rank = world.rank
local function same(actual, expected)
  if type(actual) == "cdata" then actual = actual:tolist() end
  if type(expected) ~= "table" then
    return assert(actual == expected, ("got %s, not %s"):format(tostring(actual), tostring(expected)))
  end
  for key, value in pairs(expected) do same(actual[key], value) end
  for key in pairs(actual) do assert(expected[key] ~= nil, "an extra entry") end
end
]]

--- `options` are as for process.shell, and `flags` come before the code.
function ranks.run(launcher, count, code, options, flags)
  local arguments = { unpack(flags or {}) }
  table.insert(arguments, "-e")
  table.insert(arguments, PRELUDE .. code)
  return launcher.run(count, arguments, options)
end

--- Expects every rank to reach the end of `code`.
function ranks.succeed(launcher, count, code, options, flags)
  local result = ranks.run(launcher, count, code .. '\nworld:barrier() dl.printf("all done")', options, flags)
  assert(result.status == 0 and result.stdout:find("all done", 1, true), result.stdout .. result.stderr)
  return result
end

--- Expects the job to have failed by itself, with each of the texts that follow in its errors.
function ranks.failed(result, ...)
  assert(result.status ~= 0 and result.status ~= 124, ("status %d: %s"):format(result.status, result.stderr))
  assert.is_nil(result.stderr:find("CUDA double:", 1, true), result.stderr)
  for _, text in ipairs({ ... }) do
    assert(result.stderr:find(text, 1, true), ("expected '%s' in: %s"):format(text, result.stderr))
  end
end

return ranks
