-- Jobs of several ranks for specs, under each launcher:
--
--   jobs.it("srun", "sums", function(launcher)
--     local result = launcher.run(2, { "-e", code }, options)   -- arguments and result as for process.dlrun
--   end)
--
-- The test is skipped where its launcher cannot run. A cluster starts on first use and lasts until the specs end.
local busted = require("busted")
local files = require("spec.support.files")
local lfs = require("lfs")
local process = require("spec.support.process")

local jobs = {}

local function command_line(words)
  local quoted = {}
  for index, word in ipairs(words) do
    quoted[index] = process.quote(word)
  end
  return table.concat(quoted, " ")
end

local answers = {}

local function succeeds(command)
  if answers[command] == nil then answers[command] = process.shell("PATH=$PATH:/usr/sbin; " .. command).status == 0 end
  return answers[command]
end

local PMIX = { "a build with PMIx", '! "$DLRUN" -np 1 --exec true 2>&1 | grep "built without PMIx"' }
local MPIRUN = { "Open MPI", 'mpirun --version | grep "Open MPI"' }
local NAMESPACES = { "root and iproute2", "unshare --net --pid --fork --mount-proc ip link add type veth" }
local SLURM = { "Slurm", "command -v slurmctld && command -v slurmd && command -v srun" }

local clusters = {}

--- Starts spec/support/cluster.sh, and returns the words that run a line of sh inside it.
local function enter(kind)
  if clusters[kind] then return clusters[kind] end
  local note = files.temporary_folder() .. "/cluster"
  assert(process.run({ "mkfifo", note }).status == 0)
  -- The cluster lasts while this pipe is open, so it also ends if the specs crash.
  local holder = assert(
    io.popen(
      ("%s >%s 2>&1"):format(
        command_line({ "bash", "spec/support/cluster.sh", kind, "sh", "-c", 'echo "$CLUSTER"; exec cat >/dev/null' }),
        process.quote(note)
      ),
      "we"
    )
  )
  busted.subscribe({ "suite", "end" }, function()
    holder:close()
    return nil, true
  end)
  local reader = assert(io.open(note))
  local folder = reader:read("*l") or ""
  if not files.exists(folder .. "/environment") then error("no cluster: " .. folder .. "\n" .. reader:read("*a")) end
  reader:close()
  local spaces = ("/proc/%d/ns/"):format(tonumber(files.read(folder .. "/unshare.pid")))
  clusters[kind] = ("nsenter --net=%snet --uts=%suts --ipc=%sipc --mount=%smnt --pid=%spid_for_children sh -c "):format(
    spaces,
    spaces,
    spaces,
    spaces,
    spaces
  ) .. "%s sh " .. process.quote(folder)
  return clusters[kind]
end

local function mpirun(ranks, ...)
  return { "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", ranks, ... }
end

local function two_hosts(ranks) return ("alpha:%d,beta:%d"):format(math.ceil(ranks / 2), math.floor(ranks / 2)) end

local function salloc(ranks) return { "salloc", "-Q", "--nodes=2", "--exclusive", process.program, "-np", ranks } end

--- `words` gives what comes before dlrun's own arguments. Those with a cluster put ranks on both of its hosts.
local LAUNCHERS = {
  dlrun = { needs = { PMIX }, words = function(ranks) return { process.program, "-np", ranks } end },
  mpirun = { needs = { PMIX, MPIRUN }, words = function(ranks) return mpirun(ranks, process.program) end },
  srun = {
    needs = { PMIX, SLURM, NAMESPACES },
    cluster = "slurm",
    words = function(ranks) return { "srun", "--mpi=pmix", "--nodes=2", "--ntasks=" .. ranks, process.program } end,
  },
  salloc = {
    needs = { PMIX, SLURM, NAMESPACES },
    cluster = "slurm",
    words = salloc,
  },
  ["salloc without PMIx"] = {
    needs = { PMIX, SLURM, NAMESPACES, MPIRUN },
    cluster = "slurm-without-pmix",
    words = salloc,
  },
  hosts = {
    needs = { PMIX, MPIRUN, NAMESPACES },
    cluster = "hosts",
    words = function(ranks) return { process.program, "-H", two_hosts(ranks) } end,
  },
}

--- What `name` lacks on this machine, if anything.
function jobs.lacks(name)
  for _, need in ipairs(LAUNCHERS[name].needs) do
    if not succeeds(need[2]) then return need[1] end
  end
end

--- What this machine lacks for making network namespaces, if anything.
function jobs.lacks_namespaces() return not succeeds(NAMESPACES[2]) and NAMESPACES[1] or nil end

--- One of "dlrun", "mpirun", "srun", "salloc", "salloc without PMIx" and "hosts", with:
---   command(ranks, arguments)       its line of sh
---   inside(line, folder)            a line of sh that runs `line` inside its cluster
---   shell(line, options)            process.shell, inside its cluster
---   run(ranks, arguments, options)  both
function jobs.launcher(name)
  local kind, launcher = LAUNCHERS[name], {}
  function launcher.command(ranks, arguments)
    return command_line(kind.words(ranks)) .. " " .. command_line(arguments)
  end
  function launcher.inside(line, folder)
    if not kind.cluster then return line end
    folder = folder or "."
    if folder:sub(1, 1) ~= "/" then folder = lfs.currentdir() .. "/" .. folder end
    local inside = ('. "$1/environment" && cd %s || exit 1\n%s'):format(process.quote(folder), line)
    return "exec " .. enter(kind.cluster):format(process.quote(inside))
  end
  function launcher.shell(line, options)
    return process.shell(launcher.inside(line, options and options.cwd), options)
  end
  function launcher.run(ranks, arguments, options)
    return launcher.shell("exec " .. launcher.command(ranks, arguments), options)
  end
  return launcher
end

--- Declares a test that gets the launcher `name`.
function jobs.it(name, title, test)
  local lacking = jobs.lacks(name)
  if lacking then return busted.pending("needs " .. lacking) end
  busted.it(("%s (%s)"):format(title, name), function() test(jobs.launcher(name)) end)
end

--- The lines of `text`, sorted, since ranks print in any order.
function jobs.sorted_lines(text)
  local lines = {}
  for line in text:gmatch("[^\n]+") do
    lines[#lines + 1] = line
  end
  table.sort(lines)
  return lines
end

return jobs
