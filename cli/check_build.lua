-- `dlrun --check-build`: what was built, what works on this machine, and how to get the rest.
local build = require("dl_build")

local CPU_PATHS = { "portable", "avx2", "avx512" }
local SHOWN_LIBRARIES = " dlrun luajit hdf zip z png jansson yaml zmq sodium cuda cublasLt cudnn "

---@return string
local function processor()
  local file = io.open("/proc/cpuinfo")
  if not file then return jit.arch end
  local name = (file:read(4096) or ""):match("model name%s*:%s*([^\n]+)")
  file:close()
  return name and ("%s (%s)"):format(name, jit.arch) or jit.arch
end

---@param label string
---@param text string
local function row(label, text)
  print(("%-10s %s"):format(label, text))
end

local function report_engine()
  local dl, native = require("dl"), require("dl.native")
  native.run(native.C.dlr_check_device, "cpu")
  local available = {}
  for _, path in ipairs(CPU_PATHS) do
    if native.C.dlr_isa_available(path) then available[#available + 1] = path end
  end
  row("Engine", "works")
  row("CPU path", ("%s (available: %s; DLR_ISA chooses)"):format(dl.isa(), table.concat(available, ", ")))
  row("Threads", ("%d (--threads or DLR_THREADS chooses)"):format(dl.get_num_threads()))
end

local function report_files()
  if not build.io_library then
    return row("Files", "not built: configure with -DDLR_IO=ON, which names the libraries to install")
  end
  local library = require("dl.native").io()
  row("Files", "HDF5, .npy, .npz, safetensors, PNG")
  row("", ("YAML (libyaml %s), TOML"):format(require("ffi").string(library.dlr_yaml_version())))
end

local function report_sites()
  local zmq = require("dl.zmq")
  local problem = zmq.problem()
  if problem then return row("Sites", "federated learning is simulated only: " .. problem) end
  zmq.new_keys()
  row("Sites", ("ZeroMQ %s with CURVE"):format(zmq.version()))
end

local function report_lab()
  local problems = {}
  for _, key in ipairs({ "sqlite", "http", "sodium", "curl" }) do
    local ok, problem = pcall(require("lab.libraries"), key)
    if not ok then problems[#problems + 1] = problem end
  end
  row("Lab", problems[1] or "SQLite; libmicrohttpd, libsodium and libcurl for its server")
  for index = 2, #problems do row("", problems[index]) end
end

local function report_modules()
  row("Modules", ("argparse %s, %s"):format(require("argparse").version, require("dkjson").version))
end

--- The libraries that the dynamic linker really chose, which on a cluster may not be those of the build.
local function report_libraries()
  local maps = io.open("/proc/self/maps")
  if not maps then return end
  local paths, seen = {}, {}
  for line in maps:lines() do
    local path, name = line:match("%s(/.*/lib([%a]+)[^/]*%.so[^/]*)$")
    if name and SHOWN_LIBRARIES:find(" " .. name .. " ", 1, true) and not seen[path] then
      paths[#paths + 1], seen[path] = path, true
    end
  end
  maps:close()
  table.sort(paths)
  for index, path in ipairs(paths) do row(index == 1 and "Libraries" or "", path) end
end

--- Each part prints its rows. It fails by raising, or by returning false once it has given the cause and the remedy.
---@type { label: string, report: (fun(row: function, host: cli.Host): boolean?), remedy: string }[]
local PARTS = {
  {
    label = "Engine",
    report = report_engine,
    remedy = "unset any DLR_ variable named above, or delete the build folder and use ./run",
  },
  {
    label = "CUDA",
    report = function() return require("cli.check_cuda")(row) end,
    remedy = "mend the engine first",
  },
  {
    label = "Launcher",
    report = require("cli.check_launcher"),
    remedy = "one rank works without it; see docs/cluster.md",
  },
  {
    label = "Collectives",
    report = require("cli.check_transports"),
    remedy = "one rank works without them; rebuild with ./run",
  },
  {
    label = "Files",
    report = report_files,
    remedy = "load the modules or the conda environment of the build, or rebuild with ./run",
  },
  {
    label = "Sites",
    report = report_sites,
    remedy = "a simulation works without it; install a libzmq that has libsodium (Debian: libzmq5), then use ./run",
  },
  {
    label = "Lab",
    report = report_lab,
    remedy = "scripts work without it; rebuild with ./run",
  },
  {
    label = "Modules",
    report = report_modules,
    remedy = "install argparse and dkjson (Debian: lua-argparse lua-dkjson), then use ./run",
  },
}

---@param host cli.Host
---@return integer status 1 if something that was built does not work
return function(host)
  row("dlrun", build.version)
  row("Lua", jit.version .. (jit.status() and "" or " (its compiler is off)"))
  row("CPU", processor())
  local status = 0
  for _, part in ipairs(PARTS) do
    local ok, result = pcall(part.report, row, host)
    if not ok then
      row(part.label, "FAILS: " .. tostring(result):match("[^\n]*"))
      row("", "Remedy: " .. part.remedy)
    end
    if not ok or result == false then status = 1 end
  end
  report_libraries()
  return status
end
