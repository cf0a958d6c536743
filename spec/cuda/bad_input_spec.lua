-- Hosts with something missing or wrong, as the doubles stage them, and the choice of a device on each.
local files = require("spec.support.files")
local gpu = require("spec.support.gpu")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")

local PRODUCT = "print(dl.ones(2, 2):matmul(dl.ones(2, 2)):sum():item())"
local CONVOLUTION = "print(dl.conv2d(dl.ones(1, 8, 4, 4), dl.ones(8, 8, 3, 3)):sum():item())"
local RECURRENCE = "local w = dl.ones(3, 1); print(dl.gru(w, nil, { w, w }, false):numel())"

--- Runs `code` as a script, after the flags in `arguments`.
local function run(env, code, ...)
  local settings = { DLR_DEVICE = "", DLR_SELF_CHECK = "off" }
  for name, value in pairs(env) do settings[name] = value end
  local arguments = { ... }
  arguments[#arguments + 1] = "-"
  return process.dlrun(arguments, { env = settings, stdin = 'local dl = require("dl"); ' .. code })
end

local function assert_says(text, ...)
  for _, part in ipairs({ ... }) do
    assert(text:find(part, 1, true), ("expected %q in: %s"):format(part, text))
  end
end

local function assert_one_message(result, ...)
  assert.same({ 1, "" }, { result.status, result.stdout }, result.stderr)
  assert.matches("^dlrun: [^\n]*\n$", result.stderr)
  assert_says(result.stderr, ...)
end

local function assert_prints(expected, result)
  assert.same({ 0, expected }, { result.status, result.stdout }, result.stderr)
  return result.stderr
end

gpu.describe_staged("dlrun", function()
  it("fails at its end on bad data that nothing has read", function()
    local bad = "dl.cross_entropy(dl.ones(1, 3), dl.tensor({ 3 }):long()) "
    for _, ending in ipairs({ "", "os.exit(0)", "os.exit()" }) do
      assert_one_message(run({}, bad .. ending, "--device", "cuda"), "cross_entropy: label 3")
    end
  end)

  jobs.it("dlrun", "fails a job on bad data that one rank has not read", function(launcher)
    local bad = "if dl.world.rank == 1 then dl.cross_entropy(dl.ones(1, 3), dl.tensor({ 3 }):long()) end "
    for _, ending in ipairs({ "", "os.exit(0)" }) do
      local result = launcher.run(2, { "--device", "cuda", "-e", bad .. ending })
      assert.equal(1, result.status)
      assert_says(result.stderr, "rank 1", "cross_entropy: label 3")
    end
  end)

  it("moves the default with the current GPU, and takes an index in to()", function()
    local code = "local x = dl.ones(1); dl.cuda.set_device(1); print(dl.ones(1):device(), x:to(1):device(), x:device())"
    assert_prints("cuda:1\tcuda:1\tcuda:0\n", run({ DLR_DOUBLE_GPUS = 2 }, code))
  end)

  it("takes a GPU by itself and says so once, also for -e", function()
    local said = assert_prints("cuda:0\tcuda:0\n", run({}, "print(dl.ones(1):device(), dl.zeros(1):device())"))
    assert.matches("^dlrun: using cuda:0 %([^\n]+%)\n$", said)
    assert.equal(said, process.dlrun({ "-e", "dl.ones(1)" }, { env = { DLR_DEVICE = "" } }).stderr)
    assert.equal("", assert_prints("cpu\n", run({}, "print(dl.ones(1):device())", "--device", "cpu")))
  end)

  for _, host in ipairs({
    { "no driver", { DLR_DOUBLE_DRIVER = 0 }, "no NVIDIA driver", "GPU node" },
    { "an old driver", { DLR_DOUBLE_DRIVER = 11080 }, "too old", "CUDA 11.8", "install driver" },
    { "no visible GPU", { CUDA_VISIBLE_DEVICES = "" }, "no GPU", "CUDA_VISIBLE_DEVICES" },
    { "a damaged plug-in", { DLR_CUDA_PLUGIN = "./README.md" }, "cannot be loaded", "build it again" },
  }) do
    local env = host[2]
    it("refuses cuda with " .. host[1] .. ", and for auto takes the CPU and says why", function()
      assert_one_message(run(env, PRODUCT, "--device", "cuda"), "--device cpu", unpack(host, 3))
      assert_says(assert_prints("8\n", run(env, PRODUCT)), "using cpu, because", unpack(host, 3))
      local report = process.dlrun({ "--check-build" }, { env = env })
      assert.equal(0, report.status)
      assert_says(report.stdout, unpack(host, 3))
    end)
  end

  it("refuses a GPU that is not there, or too old", function()
    assert_one_message(run({ DLR_DOUBLE_GPUS = 2 }, PRODUCT, "--device", "cuda:2"), "'cuda:2'", "sees 2 GPUs")
    assert_one_message(run({}, "dl.ones({ 1 }, { device = 'cpu' }):cuda(1)"), "'cuda:1'", "sees 1 GPU")
    assert_one_message(run({ DLR_DOUBLE_CAPABILITY = 35 }, PRODUCT, "--device", "cuda"), "compute capability 3.5")
  end)

  it("names a missing cuDNN and how to get it, but only to a model that needs it", function()
    local env = { DLR_CUDNN_FOLDER = files.temporary_folder(), XDG_CACHE_HOME = files.temporary_folder() }
    assert_one_message(run(env, CONVOLUTION, "--device", "cuda"), "cuDNN", "pip install", "DLR_CUDNN_FOLDER")
    env.DLR_SELF_CHECK = "on"
    assert_prints("8\n", run(env, PRODUCT, "--device", "cuda"))
    assert_one_message(run(env, CONVOLUTION, "--device", "cuda"), "conv2d: ", "cuDNN", "pip install")
    assert_one_message(run(env, RECURRENCE, "--device", "cuda"), "gru: ", "cuDNN", "pip install", "PRODUCTS=own")
    assert_prints("3\n", run(env, RECURRENCE, "--device", "cuda", "--deterministic"))
    local report = process.dlrun({ "--check-build" }, { env = env })
    assert.equal(1, report.status)
    assert_says(report.stdout, "FAILS", "pip install")
  end)

  it("keeps two GPUs apart", function()
    local result = run({ DLR_DOUBLE_GPUS = 2 }, [[
      local x = dl.ones({ 2 }, { device = "cuda", requires_grad = true })
      dl.cuda.set_device(1)
      local y = x:cuda()
      local loss = (y * y):sum()
      loss:backward()
      print(y:device(), x.grad:device(), x.grad:sum():item(), select(2, pcall(dl.add, x, y)))]])
    assert_says(result.stdout, "cuda:1\tcuda:0\t4\t", "got cuda:0 and cuda:1", ":to(")
  end)

  it("survives arbitrary arguments on three devices", function()
    local result = process.dlrun({ "--device", "cuda", "spec/bindings/hostile_calls.lua", "1", "4000" },
      { env = { DLR_MEMORY_LIMIT = "64M", DLR_DOUBLE_GPUS = 2 } })
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.is_true(tonumber(result.stdout) > 400)
  end)
end)

gpu.describe_staged("out of device memory, dlrun", function()
  local SMALL = { DLR_DOUBLE_MEMORY = 16 * 2 ^ 20 }

  it("first collects what is unused", function()
    local code = "for _ = 1, 8 do dl.empty({ 1.5e6 }) end print(dl.stats().bytes_peak < 2 ^ 24)"
    assert_prints("true\n", run(SMALL, code, "--device", "cuda"))
  end)

  it("says what was asked, held and free, and goes on", function()
    local path = files.temporary_folder() .. "/large.npy"
    local result = run(SMALL, ([[
      local held, host = dl.ones({ 2 ^ 20 }), dl.zeros({ 2 ^ 22 }, { device = "cpu" })
      dl.io.save(%q, host)
      for _, large in ipairs({
        function() return held:expand({ 4, -1 }) + 1 end,
        dl.step(function() return (held:expand({ 4, -1 }) + 1):sum() end),
        function() return host:cuda() end,
        function() return dl.io.load(%q) end,
      }) do
        print(select(2, pcall(large)), held:narrow(0, 0, 5):sum():item())
      end]]):format(path, path), "--device", "cuda")
    assert.equal(0, result.status, result.stderr)
    local line = "out of memory on cuda:0: asked for 16[^\n]* in use and [^\n]* free[^\n]*\t5\n"
    assert.equal(4, select(2, result.stdout:gsub(line, "")), result.stdout)
    assert_says(result.stdout, 'onto the device "cpu"')
  end)

  -- `total` grows before the product, which cuBLASLt refuses for want of memory, and `after` grows behind it.
  local HALF_WAY = [[
    local ffi = require("ffi")
    ffi.cdef("int setenv(const char *name, const char *value, int overwrite);")
    local x, total, after = dl.ones(8, 8), dl.zeros(1), dl.zeros(1)
    dl.scope(function() x:matmul(x) dl.ones(2 ^ 18) end) -- chooses the algorithm, and fills the cache
    ffi.C.setenv("DLR_DOUBLE_FAIL", %q, 1)
    local ok, y = pcall(dl.step(function()
      total:add_(1)
      local y = x:matmul(x)
      after:add_(1)
      return y
    end))
    print(total:item(), after:item(), ok and y:sum():item() or y)]]
  local LIBRARIES = { DLR_CUDA_PRODUCTS = "libraries" }

  it("repeats nothing of a step in which a library runs out half-way", function()
    assert_prints("1\t1\t512\n", run(LIBRARIES, HALF_WAY:format("cublasLtMatmul:1:3"), "--device", "cuda"))
    local result = run(LIBRARIES, HALF_WAY:format("cublasLtMatmul:1+:3"), "--device", "cuda")
    assert.matches("^1\t0\t[^\n]*matmul: [^\n]*ALLOC_FAILED", result.stdout)
  end)

  it("leaves a module whole if it does not fit", function()
    assert_prints("false\tcpu\tcpu\n", run(SMALL, [[
      local model = dl.nn.Sequential { dl.nn.Linear(4, 4), dl.nn.Linear(2048, 2048) }
      print((pcall(model.cuda, model)), model:parameters()[1]:device(), model:parameters()[3]:device())]],
      "--device", "cpu"))
  end)
end)

gpu.describe_staged("the self-check", function()
  local SHOW = [[
    local stats = dl.stats("cuda")
    print(stats.waits + stats.system_allocations + stats.kernels_run + stats.graphs_launched + stats.bytes_peak,
      dl.get_rng_state():sum():item() - dl.initial_seed(), dl.are_deterministic_algorithms_enabled())]]

  local function checked(cache, env)
    env.DLR_SELF_CHECK, env.XDG_CACHE_HOME = "on", cache
    return run(env, SHOW, "--device", "cuda")
  end

  it("passes without a trace, and runs again only for another driver or for --check-build", function()
    local cache, broken = files.temporary_folder() .. "/not/yet", "copy"
    assert_prints("0\t0\tfalse\n", checked(cache, {}))
    assert.equal(1, #files.list(cache .. "/dlrun"))
    assert_prints("0\t0\tfalse\n", checked(cache, { DLR_DOUBLE_CORRUPT = broken }))
    assert_one_message(checked(cache, { DLR_DOUBLE_CORRUPT = broken, DLR_DOUBLE_DRIVER = 13090 }), "self-check", "COPY")
    local report = process.dlrun({ "--check-build" }, { env = { XDG_CACHE_HOME = cache, DLR_DOUBLE_CORRUPT = broken } })
    assert.equal(1, report.status)
    assert_says(report.stdout, "compute capability", "cuDNN 9", "FAILS", "the kernel COPY")
    assert.equal(1, #files.list(cache .. "/dlrun"))
  end)

  jobs.it("dlrun", "runs in ranks that start together, each of which names its GPU", function(launcher)
    local cache = files.temporary_folder()
    local env = { DLR_DEVICE = "", DLR_SELF_CHECK = "on", XDG_CACHE_HOME = cache, DLR_DOUBLE_GPUS = 2 }
    local result = launcher.run(2, { "-e", "dl.ones(1)" }, { env = env })
    assert_says(assert_prints("", result), "rank 0: using cuda:0", "rank 1: using cuda:1")
    assert.equal(1, #files.list(cache .. "/dlrun"))
  end)

  it("needs no cache folder", function()
    assert_prints("0\t0\tfalse\n", checked(files.write(files.temporary_folder() .. "/a file", ""), {}))
  end)

  it("stops the models that use a library which computes wrongly, also under auto", function()
    local env = { DLR_SELF_CHECK = "on", XDG_CACHE_HOME = files.temporary_folder() }
    for _, case in ipairs({ { "cublasLtMatmul", "MATMUL", PRODUCT }, { "cudnnBackendExecute", "CONV", CONVOLUTION },
      { "cudnnRNN", "RECURRENT", RECURRENCE } }) do
      env.DLR_DOUBLE_CORRUPT = case[1]
      local result = run(env, case[3])
      result.stderr = result.stderr:gsub("^dlrun: using [^\n]*\n", "")
      assert_one_message(result, "failed its self-check in the kernel " .. case[2], "where the CPU has")
    end
    assert_prints("2304\n", run(env, CONVOLUTION))
    assert_prints("3\n", run({ DLR_SELF_CHECK = "on", XDG_CACHE_HOME = env.XDG_CACHE_HOME }, RECURRENCE))
    assert.equal(3, #files.list(env.XDG_CACHE_HOME .. "/dlrun"))
  end)
end)

describe("the real plug-in, on a host without a driver,", function()
  it("says so", function()
    local plugin = require("dl_build").library:match("^(.*/)") .. "libdlrun_cuda.so"
    if not files.exists(plugin) then return pending("needs the CUDA toolkit") end
    if pcall(require("ffi").load, "libcuda.so.1") then return pending("this host has a GPU driver") end
    assert_one_message(run({ DLR_CUDA_PLUGIN = plugin }, PRODUCT, "--device", "cuda"), "no NVIDIA driver", "GPU node")
  end)
end)
