--- Threads, the world of ranks, the clock and the engine's counters.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local ffi = require("ffi")
local native = require("dl.native")
local op = require("dl.signature")

local C, ctx = native.C, native.ctx

--- dl.version: The release, as "major.minor.patch".
dl.version = ffi.string(C.dlr_version())

--- Sets the CPU's threads, from 1 to 1024. At first they follow the affinity mask, the cgroup and the ranks on this
--- host.
dl.set_num_threads = op(
  "set_num_threads(threads: int)",
  function(threads) native.run(C.dlr_set_threads, math.max(-2 ^ 31, math.min(threads, 2 ^ 31 - 1))) end
)

--- How many threads the CPU's kernels use.
---@return integer
function dl.get_num_threads() return C.dlr_threads(ctx) end

--- The CPU path in use: "avx512", "avx2", "portable" or "reference".
---@return string
function dl.isa() return ffi.string(C.dlr_isa(ctx)) end

--- Runs what a step has recorded so far, and waits for every device.
function dl.synchronize() native.run(C.dlr_synchronize) end

--- Seconds since some fixed moment, for measuring durations.
---@return number
function dl.time() return C.dlr_seconds() end

local STATS = [[bytes_in_use bytes_cached bytes_peak bytes_limit system_allocations kernels_run plans_built
                plans_replayed graphs_captured graphs_launched waits bytes_constant]]

--- The fields of dlr_stats: the memory, graphs and waits of a device, or of the default one, and the counts of kernels
--- and plans.
---@type fun(device?: string): table<string, number>
dl.stats = op("stats(device: device?)", function(device)
  local stats, fields = ffi.new("dlr_stats", ffi.sizeof("dlr_stats")), {}
  C.dlr_get_device_stats(ctx, device or dl.get_default_device(), stats)
  native.check()
  for name in STATS:gmatch("%S+") do
    fields[name] = tonumber(stats[name])
  end
  return fields
end)

--- dl.world: All processes of the job, as a dl.Group; without a launcher, only this one. It stands for
--- torch.distributed, and needs no setting up.
---@type dl.Group
dl.world = setmetatable({ rank = 0, size = 1, local_rank = 0, local_size = 1 }, {
  __index = function(world, name) return require("dl.groups") and world[name] end,
  __tostring = function() return "rank 0 of 1" end,
})

--- Prints a formatted line, on rank 0 only. A tensor with one element may stand for a number.
---@param format string
---@param ... any
function dl.printf(format, ...)
  local values, count = { ... }, select("#", ...)
  for index = 1, count do
    local value = values[index]
    if native.is_tensor(value) and value:numel() == 1 then values[index] = value:item() end
  end
  local ok, line = pcall(string.format, format, unpack(values, 1, count))
  if not ok then errors.raise("printf: %s", line) end
  if dl.world.rank == 0 then print(line) end
end
