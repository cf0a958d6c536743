-- Collectives on GPU tensors, between real processes that have the doubles of CUDA and NCCL in place of GPUs.
local files = require("spec.support.files")
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

local doubles = process.program:gsub("[^/]*/[^/]*$", "spec/")
if not files.exists(doubles .. "doubles/libdlrun_nccl.so") then return pending("needs the CUDA doubles and nccl.h") end

local STAGE = [[
local ffi = require("ffi")
ffi.cdef("int64_t dlr_double_count(const char *); int setenv(const char *, const char *, int);")
local function count(name) return tonumber(ffi.load(os.getenv("DLR_CUDA_DOUBLES")).dlr_double_count(name)) end
local function stage(name, value) ffi.C.setenv("DLR_DOUBLE_" .. name, value, 1) end
]]

local function with_gpus(launcher, gpus, variables)
  local wrapped = {}
  function wrapped.run(count, arguments)
    local settings = ("DLR_DOUBLE_GPUS=%d DLR_DEVICE=cuda %s "):format(gpus, variables or "")
    return launcher.shell(
      settings .. "exec " .. process.quote(doubles .. "with-doubles") .. " " .. launcher.command(count, arguments)
    )
  end
  return wrapped
end

local TOUR = [[
local pair = dl.tensor({ { rank, 1 }, { 2, 3 } })
if rank == 0 then world:send(pair, 1) elseif rank == 1 then same(world:recv(pair * 0, 0), { { 0, 1 }, { 2, 3 } }) end
same(world:all_reduce(pair:clone():permute({ 1, 0 })), { { 3, 6 }, { 3, 9 } })
same(world:all_reduce(dl.tensor({ rank }, { dtype = "int16" }), "max"), { 2 })
same(world:broadcast(dl.tensor({ rank }), 1), { 1 })
same(world:all_gather(dl.tensor(rank)), { 0, 1, 2 })
same(world:reduce_scatter(dl.arange(3)), { 3 * rank })
same(world:all_gather(dl.zeros({ 0 })):device(), pair:device())
]]

describe("tensors on GPUs", function()
  for _, case in ipairs({
    { 3, 3, "nccl", "over NCCL on 3" },
    { 1, 1, "nccl", "over NCCL on 1" },
    { 1, 2, "host", "through the host on 2" },
  }) do
    local gpus, count, route, text = unpack(case)
    jobs.it("dlrun", "pass the check that is meant for real GPUs, " .. text, function(launcher)
      local result =
        with_gpus(launcher, gpus, "DLR_TRANSPORTS_FOR_ONE_RANK=1").run(count, { "bench/gpu/nccl.lua", route })
      assert(result.status == 0 and result.stdout:find("checks passed " .. text), result.stderr)
    end)
  end

  for _, name in ipairs({ "dlrun", "srun" }) do
    jobs.it(name, "go over NCCL, which ends in order", function(launcher)
      local code = STAGE
        .. [[
        stage("NODE", tostring(rank))
        dl.set_default_device("cuda")
        ]]
        .. TOUR
        .. [[
        same({ world:gpu_route(), count("ncclAllReduce"), count("ncclAllGather") }, { "nccl", 1, 1 })
        require("dl.groups").leave()
        same({ count("ncclCommFinalize"), count("ncclCommDestroy"), count("ncclCommAbort") }, { 1, 1, 0 })]]
      local result = ranks.run(with_gpus(launcher, 1), 3, code, nil, { "--device", "cpu" })
      assert(result.status == 0, result.stderr)
    end)
  end

  jobs.it("dlrun", "go through the host if ranks share a GPU, and say which", function(launcher)
    local result = ranks.succeed(
      with_gpus(launcher, 2),
      3,
      STAGE .. TOUR .. 'same({ world:gpu_route(), count("ncclGetUniqueId") }, { "host", 0 })'
    )
    assert.equal(1, select(2, result.stderr:gsub("rank 0 and rank 2 on %S+ share the GPU cuda:0", "")), result.stderr)
  end)

  jobs.it("dlrun", "go through the host without a usable NCCL, and say why", function(launcher)
    for setting, cause in pairs({
      ["DLR_NCCL_LIBRARY=/absent"] = "/absent",
      ["DLR_DOUBLE_NCCL_VERSION=21200"] = "too old",
    }) do
      local result = ranks.succeed(with_gpus(launcher, 3, setting), 3, TOUR)
      assert.truthy(result.stderr:find("cannot use NCCL: [^\n]*" .. cause), result.stderr)
    end
  end)

  jobs.it(
    "dlrun",
    "never make the host wait in a step, between graphs or for gradient buckets",
    function(launcher)
      ranks.succeed(with_gpus(launcher, 2), 2, STAGE .. [[
      local weights = { dl.zeros({ 400 }, { requires_grad = true }), dl.zeros({ 300 }, { requires_grad = true }) }
      local optimizer = dl.optim.SGD(weights, { lr = 1, group = world, bucket_cap_mb = 0.001 })
      local step = dl.step(function()
        optimizer:zero_grad()
        local loss = (weights[1]:sum() * 2 + weights[2]:sum()) * (rank + 1)
        loss:backward()
        optimizer:step()
        return world:all_reduce(loss:detach() * 0 + 1) * 2
      end)
      for _ = 1, 4 do step() end
      local waits, launches, last = count("waits"), dl.stats().graphs_launched, nil
      for _ = 1, 3 do last = step() end
      same(count("waits"), waits)
      assert(dl.stats().graphs_launched > launches, "no graph ran")
      assert(count("cudaStreamWaitEvent") > 0, "no second stream")
      same({ last:item(), weights[1]:min():item(), weights[2]:max():item() }, { 4, -21, -10.5 })]])
    end
  )
end)

describe("with NCCL the job fails, and says why, on", function()
  local function fails(title, code, texts)
    jobs.it("dlrun", title, function(launcher)
      local result = ranks.run(with_gpus(launcher, 2), 2, STAGE .. code .. ' print("went on")')
      ranks.failed(result, unpack(texts))
      assert.equal("", result.stdout)
    end)
  end
  local ONCE = "world:all_reduce(dl.ones({ 4 })):sum():item() "

  fails(
    "different shapes",
    ONCE .. "world:all_reduce(dl.ones({ 4 + rank }))",
    { "float32 [4] on a GPU, but rank 1 calls all_reduce (sum) of float32 [5] on a GPU" }
  )
  fails(
    "different devices",
    'world:all_reduce(dl.ones({ 4 }, { device = rank == 0 and "cpu" or "cuda" }))',
    { "float32 [4], but rank 1 calls all_reduce (sum) of float32 [4] on a GPU" }
  )
  fails(
    "a second GPU in one rank",
    ONCE .. 'world:all_reduce(dl.ones({ 4 }, { device = "cuda:0" })):sum():item()',
    { "collectives use one GPU, but after cuda:1 of rank 1" }
  )
  fails(
    "a start that fails",
    'if rank == 1 then stage("FAIL", "ncclCommInitRankConfig:1") end ' .. ONCE,
    { "NCCL failed on cuda:1 of rank 1", "ncclCommInitRankConfig" }
  )
  fails(
    "a launch that fails",
    'if rank == 1 then stage("FAIL", "ncclAllReduce:2") end ' .. ONCE .. ONCE,
    { "NCCL failed on cuda:1 of rank 1", "ncclAllReduce" }
  )
  fails(
    "an error in the network",
    'if rank == 1 then stage("NCCL_BREAK", "2") end ' .. ONCE .. ONCE,
    { "NCCL failed on cuda:1 of rank 1", "remote error" }
  )
  fails(
    "work that never ends",
    'if rank == 1 then stage("NCCL_STALL", "2") end ' .. ONCE .. "set_timeout(2) " .. ONCE,
    { "2 s for NCCL to finish all_reduce (sum) of float32 [4] on a GPU" }
  )

  -- The launcher would end a rank that hangs, too. This one shows that it got an error instead, and no rubbish.
  jobs.it("dlrun", "a dead peer, while the host waits for a value", function(launcher)
    local result = ranks.run(with_gpus(launcher, 2), 2, STAGE .. [[
      if rank == 1 then stage("NCCL_STALL", "1") end
      local x = world:all_reduce(dl.ones({ 1 }))
      world:barrier()
      if rank == 1 then error("out of luck") end
      local ok, message = pcall(x.item, x)
      print(ok, message:find("out of luck") ~= nil, count("ncclCommAbort"))]])
    ranks.failed(result, "rank 1 on ", "out of luck")
    assert.equal("false\ttrue\t1\n", result.stdout)
  end)
end)
