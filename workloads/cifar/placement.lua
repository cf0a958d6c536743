-- Starts and places the ranks that --blocks, --n_mpi_process, --hostfile, --world and --on_cuda ask for.
local dl = require("dl")
local ffi = require("ffi")
local options = require("workloads.cifar.options")

ffi.cdef("int execv(const char *path, const char *const *words);")

--- Replaces this process by dlrun's launcher, with the same command line, so that signals and the status are the job's.
---@param count integer
---@param hostfile string?
local function launch(count, hostfile)
  if not arg[-1] then dl.flags.fail("only the dlrun program can start %d ranks", count) end
  local words = { "-np", tostring(count), hostfile and "--hostfile", hostfile }
  local file = assert(io.open("/proc/self/cmdline", "rb"))
  for word in file:read("*a"):match("^%Z*%z(.*)$"):gmatch("(%Z*)%z") do words[#words + 1] = word end
  file:close()
  table.insert(words, 1, arg[-1])
  local list = ffi.new("const char *[?]", #words + 1) --[[@as any]]
  for index, word in ipairs(words) do list[index - 1] = word end
  io.stdout:flush()
  ffi.C.execv(words[1], list)
  error(("cannot start %s for the ranks (errno %d)"):format(words[1], ffi.errno()), 0)
end

---@param flags table
---@param given table<string, boolean>
local function choose_device(flags, given)
  local ids = options.list(flags, "world", 0)
  if given.device or not (given.on_cuda or ids[1]) then return end
  if given.on_cuda and not flags.on_cuda then return dl.set_default_device("cpu") end
  if #ids > 1 and #ids ~= dl.world.size then
    dl.flags.fail("--world lists %d GPUs for %d ranks; give one for each rank", #ids, dl.world.size)
  end
  local ok, problem = pcall(dl.set_default_device, ids[1] and "cuda:" .. (ids[dl.world.rank + 1] or ids[1]) or "cuda")
  if not ok then
    error(tostring(problem):gsub("^.-set_default_device: ", "") .. " (--on_cuda False trains on the CPU)", 0)
  end
end

--- Does not return in a process that becomes the launcher.
---@param flags table
---@param given table<string, boolean>
---@return dl.Group? block this rank's, for hierarchical local SGD
return function(flags, given)
  local blocks, total, color, world = options.list(flags, "blocks", 1), 0, 0, dl.world
  for index, size in ipairs(blocks) do
    if world.rank >= total then color = index end
    total = total + size
  end
  local count = flags.n_mpi_process or blocks[1] and total or world.size
  if total > 1 and total ~= count then
    dl.flags.fail("--blocks adds up to %d ranks, but --n_mpi_process is %d; give one of them", total, count)
  elseif count > 1 and not package.loaded["cli.rank"] then -- no launcher is waiting for this process
    launch(count, flags.hostfile)
  elseif world.size ~= count then
    dl.flags.fail("the launcher started %d rank(s), but --%s asks for %d; leave out either that flag or the launcher",
      world.size, flags.n_mpi_process and "n_mpi_process" or "blocks", count)
  elseif count == 1 and flags.hostfile then
    dl.printf("Note: --hostfile has no effect on one rank; --blocks starts more")
  end
  choose_device(flags, given)
  return #blocks > 1 and flags.block_step > 1 and world:split(color) or nil
end
