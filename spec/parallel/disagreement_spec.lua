-- Ranks that disagree, stall or leave. The timeout is 600 s unless a test sets it, so the others must not need it.
local jobs = require("spec.support.jobs")
local ranks = require("spec.support.ranks")

local CASES = {
  {
    "different collectives",
    "if rank == 2 then world:barrier() else world:all_reduce(dl.ones({ 2, 3 })) end",
    { "collective 1 of the world", "calls all_reduce (sum) of float32 [2, 3], but rank 2 calls barrier" },
  },
  {
    "different shapes of one size",
    "world:barrier() world:all_gather(dl.ones(rank == 1 and { 3, 2 } or { 2, 3 }))",
    { "collective 2 of the world", "calls all_gather of float32 [2, 3]", "rank 1 calls all_gather of float32 [3, 2]" },
  },
  {
    "different types, in a step",
    'dl.step(function() world:all_reduce(dl.ones({ 500000 }, { dtype = rank == 2 and "int32" or "float32" })) end)()',
    { "of float32 [500000]", "rank 2 calls all_reduce (sum) of int32 [500000]" },
  },
  {
    "different roots",
    "world:broadcast(dl.ones({ 0 }), rank == 2 and 2 or 0)",
    { "of float32 [0] from rank 0", "rank 2 calls broadcast of float32 [0] from rank 2" },
  },
  {
    "different reductions",
    'world:reduce_scatter(dl.ones({ 3 }), rank == 2 and "max" or "sum")',
    { "reduce_scatter (sum)", "rank 2 calls reduce_scatter (max)" },
    only = "dlrun",
  },
  {
    "a receive of another shape",
    "if rank == 0 then world:send(dl.ones({ 4 }), 2) elseif rank == 2 then world:recv(dl.ones({ 5 }), 0) end",
    { "rank 0 calls send of float32 [4] to rank 2, but rank 2 calls recv of float32 [5] from rank 0" },
  },
  {
    "crossing sends",
    "if rank ~= 1 then world:send(dl.ones({ 4 }), 2 - rank) end",
    { "rank 2 calls send of float32 [4] to rank 0; one of them must send while the other receives" },
  },
  {
    "a ring of receives",
    "world:recv(dl.ones({ 4 }), (rank + 1) % 3)",
    {
      "wait for each other",
      "rank 0 calls recv of float32 [4] from rank 1",
      "rank 2 calls recv of float32 [4] from rank 0",
    },
  },
  {
    "calls on different groups",
    "local group = world:split(0); (rank == 1 and group or world):barrier()",
    { "rank 1 calls barrier in sub-group 1", "rank 0 calls barrier" },
  },
  {
    "a rank that has left",
    "world:barrier() if rank ~= 2 then world:all_reduce(dl.ones({ 4 })) end",
    { "has finished and left the job, but rank", "rank 2 on ", "waits for it in all_reduce (sum) of float32 [4]" },
  },
}

describe("the job fails, and says why, on", function()
  for _, name in ipairs({ "dlrun", "hosts" }) do
    for _, case in ipairs(CASES) do
      if not case.only or case.only == name then
        jobs.it(name, case[1], function(launcher) ranks.failed(ranks.run(launcher, 3, case[2]), unpack(case[3])) end)
      end
    end

    -- Rank 0 waits for rank 1, which is not to blame.
    jobs.it(name, "a stalled rank", function(launcher)
      local result = ranks.run(
        launcher,
        3,
        [[
        set_timeout(3)
        if rank == 2 then os.execute("exec sleep 100") end
        if rank == 1 then world:recv(dl.ones({ 4 }), 2) end
        world:barrier()]]
      )
      ranks.failed(
        result,
        "rank 2 on ",
        "has stalled",
        "raise --timeout",
        "rank 0: waiting in barrier",
        "rank 1: waiting in recv of float32 [4] from rank 2",
        "rank 2: not in a collective"
      )
    end)
  end

  jobs.it("dlrun", "a rank that has left while another is still busy", function(launcher)
    local result =
      ranks.run(launcher, 3, 'if rank == 1 then os.execute("exec sleep 100") end if rank == 0 then world:barrier() end')
    ranks.failed(result, "rank 2 on ", "has finished and left the job")
  end)

  jobs.it("hosts", "hosts that cannot reach each other", function(launcher)
    local options = { env = { OMPI_MCA_btl_tcp_if_include = "lo" } }
    ranks.failed(
      ranks.run(launcher, 2, "world:barrier()", options, { "--timeout", "2" }),
      "MPI did not start within 2 s"
    )
  end)

  jobs.it(
    "dlrun",
    "a mismatch that the script catches",
    function(launcher)
      ranks.failed(
        ranks.run(launcher, 2, "assert(not pcall(world.all_gather, world, dl.ones({ rank })))"),
        "the ranks disagree"
      )
    end
  )
end)

describe("the job goes on", function()
  for _, name in ipairs({ "dlrun", "hosts" }) do
    -- Each wait is long enough for the ranks to look at each other.
    jobs.it(name, "when ranks are merely late, and when one works on after the others have left", function(launcher)
      local result = ranks.run(
        launcher,
        3,
        [[
        local x = dl.zeros({ 1 })
        for turn = 0, 5 do
          if rank == turn % 3 then os.execute("sleep 0.1") end
          if rank > 0 then world:recv(x, rank - 1) end
          if rank < 2 then world:send(x + 1, rank + 1) end
          world:broadcast(x, 2)
        end
        if rank == 0 then os.execute("sleep 0.3") print(x:item()) end]]
      )
      assert.same({ 0, "12\n" }, { result.status, result.stdout }, result.stderr)
    end)

    -- Processor time, which a busy machine does not add to.
    jobs.it(name, "with no work for a rank that waits", function(launcher)
      ranks.succeed(
        launcher,
        2,
        [[
        local x = dl.zeros({ 1 })
        for _, call in ipairs({ "all_reduce", rank == 0 and "send" or "recv" }) do
          world:barrier()
          local used = os.clock()
          if rank == 0 then os.execute("sleep 0.4") end
          world[call](world, x, call ~= "all_reduce" and 1 - rank or nil)
          used = os.clock() - used
          assert(used < 0.1, ("%s took %.2f s of processor time"):format(call, used))
        end]]
      )
    end)
  end
end)
