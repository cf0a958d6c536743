-- footprint.lua ROOT [FLAGS FOR train_cot.lua]: prints the table of bench/footprint.
local dl = require("dl")
local ffi = require("ffi")

ffi.cdef([[
  struct footprint_usage { long times[4], peak_kilobytes, rest[13]; };
  int posix_spawnp(int *pid, const char *file, const void *actions, const void *attributes, const char **argv,
                   char **environment);
  int posix_spawn_file_actions_init(void *actions);
  int posix_spawn_file_actions_addopen(void *actions, int descriptor, const char *path, int flags, unsigned mode);
  int wait4(int pid, int *status, int options, struct footprint_usage *usage);
  extern char **environ;
]])

local root, program = arg[1], arg[-1]
local STDOUT, WRITE_ONLY = 1, 1
local quiet = ffi.new("int64_t[64]") -- a posix_spawn_file_actions_t, with room to spare
assert(ffi.C.posix_spawn_file_actions_init(quiet) == 0)
assert(ffi.C.posix_spawn_file_actions_addopen(quiet, STDOUT, "/dev/null", WRITE_ONLY, 0) == 0)

--- Runs a program with no shell in between, which would be timed too.
---@param words string[]
---@return number seconds
---@return number megabytes its peak resident memory
local function spawn(words)
  local argv = ffi.new("const char *[?]", #words + 1)
  for index, word in ipairs(words) do argv[index - 1] = word end
  local pid, status = ffi.new("int[1]"), ffi.new("int[1]")
  local usage = ffi.new("struct footprint_usage") --[[@as { peak_kilobytes: integer }]]
  local start = dl.time()
  assert(ffi.C.posix_spawnp(pid, words[1], quiet, nil, argv, ffi.C.environ) == 0, "cannot start " .. words[1])
  assert(ffi.C.wait4(pid[0], status, 0, usage) > 0 and status[0] == 0, "this failed: " .. table.concat(words, " "))
  return dl.time() - start, tonumber(usage.peak_kilobytes) * 1024 / 1e6
end

---@param count integer
---@param measure fun(): number
---@return number
local function median(count, measure)
  local values = {}
  for index = 1, count do values[index] = measure() end
  table.sort(values)
  return values[math.ceil(count / 2)]
end

---@param label string
---@param format string
---@param ... any
local function row(label, format, ...)
  print(("| %s | %s |"):format(label, format:format(...)))
end

print("| Measure | Result |\n| --- | ---: |")
for _, start in ipairs({
  { "dlrun", program, "print(1)" },
  { "./run", root .. "/run", "print(1)" },
  { "dlrun", program, "print(dl.ones({ 2 }):sum())" },
}) do
  local seconds = median(31, function() return (spawn({ start[2], "-e", start[3] })) end)
  row(("`%s -e '%s'`, median of 31"):format(start[1], start[3]), "%.1f ms", 1000 * seconds)
end

for _, job in ipairs({ { ranks = "2", reductions = 1 }, { ranks = "32", reductions = 1000 } }) do
  local code = ("for _ = 1, %d do dl.world:all_reduce(dl.ones({ 1 })) end"):format(job.reductions)
  local seconds = median(5, function() return (spawn({ program, "-np", job.ranks, "-e", code })) end)
  row(("`dlrun -np %s` with %d all-reduce(s), from start to exit"):format(job.ranks, job.reductions), "%.2f s", seconds)
end

local out = os.tmpname()
os.remove(out)
local flags = { "--model_name", "okamura", "--batch_size", "128", "--lr", "0.01", "--epochs", "5", unpack(arg, 2) }
local seconds, megabytes = spawn({ program, root .. "/scripts/train_cot.lua", "--out", out, unpack(flags) })
row(("`train_cot.lua %s`"):format(table.concat(flags, " ")), "peak %.0f MB, %.1f s", megabytes, seconds)

local build, retrieval, model = program:match("^(.*)/bin/[^/]*$"), out .. "/retrieval", out .. "/cot.dlr"
spawn({ program, "export", out, model })
spawn({ "cmake", "--build", build, "--target", "dlrun_serve" })
spawn({ "cc", "-O2", "-static", "-s", "-Wl,--gc-sections", "-I", root .. "/engine", root .. "/examples/retrieval.c",
  build .. "/lib/libdlrun_serve.a", "-lm", "-pthread", "-o", retrieval })
seconds = median(31, function() return (spawn({ retrieval, model, "1" })) end)
row("`examples/retrieval.c`, static and stripped; from its start to its exit after one answer", "%.2f MB; %.1f ms",
  #dl.io.read_text(retrieval) / 1e6, 1000 * seconds)
spawn({ "rm", "-rf", out })

seconds, megabytes = spawn({ program, "-e", "for _ = 1, 100000 do dl.ones({ 1000, 1000 }) end" })
row("Making and dropping a 4 MB tensor of ones 100,000 times", "peak %.0f MB, %.1f s", megabytes, seconds)

local inside, outside = require("eager_op")()
row("An eager `x + y` of 16 elements in a scope, and outside", "%.2f µs, %.2f µs", 1e6 * inside, 1e6 * outside)
