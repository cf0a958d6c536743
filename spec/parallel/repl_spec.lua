-- The REPL on several ranks.
local jobs = require("spec.support.jobs")
local process = require("spec.support.process")
local terminal = require("spec.support.terminal")

local SET_TIMEOUT = require("spec.support.ranks").SET_TIMEOUT
local SUM = "dl.world:all_reduce(dl.ones({ 3000 }) * (dl.world.rank + 1)):mean():item()"

local function open(launcher, ...)
  local screen = terminal.open(launcher.command(2, { ... }), { launcher = launcher })
  screen:await("on 2 ranks.*\n> ")
  return screen
end

describe("the REPL on ranks", function()
  for _, name in ipairs({ "dlrun", "salloc" }) do
    jobs.it(name, "merges answers on a terminal, and survives errors and Ctrl-C", function(launcher)
      local screen = open(launcher)
      assert.equal("", screen:enter("local world, rank = dl.world, dl.world.rank"))
      assert.equal("[0] 0\n[1] 1\n", screen:enter("rank"))
      if name == "salloc" then assert.equal("[0] n1\n[1] n2\n", screen:enter("os.getenv('SLURMD_NODENAME')")) end
      assert.equal("[0-1] 3\n", screen:enter(SUM))

      assert.matches(
        "^%[0%] error: stdin:1: all_reduce: rank 1 on %S+ has ended this entry.*\n%[1%] error: stdin:1: mine\n$",
        screen:enter("assert(rank == 0, 'mine') world:all_reduce(dl.ones({ 2 }))")
      )
      assert.equal("[0-1] 3\n", screen:enter(SUM))
      assert.matches("the ranks disagree", screen:enter("world:all_reduce(dl.ones({ 5000 + rank }))"))
      assert.equal("[0-1] 3\n", screen:enter(SUM))

      local said = screen:interrupt("if rank == 1 then print('going') while true do end end world:barrier()")
      assert.matches("%[0%] error: .*\n%[1%] error: stdin:1: interrupted\n", said)
      assert.equal("[0-1] 3\n", screen:enter(SUM))

      screen:type("wor\t.siz\t\r")
      assert.matches("^%[0%-1%] ", screen:answer())
      screen:type("\4")
      assert.equal(0, screen:status())
    end)
  end

  jobs.it("dlrun", "keeps replicas equal on Ctrl-C, lets the user think, and ends with its terminal", function(launcher)
    local screen = open(launcher, "-i", "-e", SET_TIMEOUT .. [[
      local model = dl.nn.Linear(2, 1)
      local optimizer = dl.optim.SGD(model, { lr = 1e-3, group = dl.world })
      local function train() optimizer:zero_grad() model(dl.rand({ 1, 2 })):sum():backward() optimizer:step() end
      train() set_timeout(2)]])
    screen:interrupt("train() print('going') while true do train() end")
    process.run({ "sleep", "2.5" })
    assert.matches("^%[0%-1%] %S+\n$", screen:enter("train() model.weight:sum():item()"))
    local ranks = {}
    for id in screen:enter("io.open('/proc/self/stat'):read('*n')"):gmatch("%] (%d+)") do ranks[#ranks + 1] = id end
    assert.equal(2, #ranks)
    screen:hang_up()
    local waiting = ("while grep -qs '^State:.[^Z]' /proc/%s/status /proc/%s/status; do sleep 0.1; done")
    assert.equal(0, process.shell(waiting:format(unpack(ranks)), { timeout = 30 }).status)
  end)

  jobs.it("dlrun", "merges what is printed, mends sub-groups and sends, and ends on an exit", function(launcher)
    local result = launcher.run(3, {}, { stdin = [[
      local world, rank, x = dl.world, dl.world.rank, dl.ones({ 1 })
      print("all") if rank ~= 1 then print("ends") end local _ = io.write("open")
      local pair = world:new_group({ 0, 2 })
      if rank == 0 then pair:barrier() elseif rank == 1 then world:send(x, 2) end
      if pair then pair:all_reduce(x) end
      if rank == 2 then world:send(x, 1) elseif rank == 1 then world:recv(x, 2) end
      x:item(), #("a"):rep(5000), io.read()
      if rank == 1 then os.exit(3) end
      "too late"
    ]] })
    assert.equal("[0-2] all\n[0,2] ends\n[0-2] open\n[0-2] 2\t5000\tnil\n", result.stdout)
    assert.matches("^%[0%] error: [^\n]* in sub%-group[^\n]*\n%[1%] error: [^\n]*send[^\n]*\n$", result.stderr)
    assert.equal(3, result.status)
  end)

  jobs.it("hosts", "can use every group again after any mix of calls", function(launcher)
    local calls = { "", "error('x')", "world:barrier()", "world:all_reduce(dl.ones({ 2 }))",
      "world:all_reduce(dl.ones({ 300000 }))", "half:all_gather(dl.ones({ 5000 }))",
      "world:broadcast(dl.ones({ 9000 }), 3)", "world:send(dl.ones({ 9000 }), (rank + 2) % 4)",
      "world:recv(dl.ones({ 9000 }), (rank + 2) % 4)" }
    local function any() return calls[math.random(#calls)] end
    local lines, rounds = { "local world, rank = dl.world, dl.world.rank; local half = world:split(rank % 2)" }, 12
    math.randomseed(3)
    for _ = 1, rounds do
      local common, parts = any(), {}
      for rank = 0, 3 do
        local first = math.random(3) == 1 and any() or common
        parts[rank + 1] = ("if rank == %d then pcall(function() %s end) %s end"):format(rank, first, any())
      end
      lines[#lines + 1] = table.concat(parts, " ")
      lines[#lines + 1] = "world:all_reduce(dl.ones({ 70000 })):sum():item() + half:all_reduce(dl.ones({ 1 })):item()"
    end
    local result = launcher.run(4, {}, { stdin = table.concat(lines, "\n") })
    assert.same({ 1, ("[0-3] 280002\n"):rep(rounds) }, { result.status, result.stdout })
  end)

  jobs.it("dlrun", "ends with the cause when a rank dies", function(launcher)
    local result = launcher.run(2, {}, { stdin = "if dl.world.rank == 1 then os.execute('kill -9 $PPID') end\n1\n" })
    assert.same({ 137, "" }, { result.status, result.stdout })
    assert.matches("rank 1 on %S+ was killed by SIGKILL", result.stderr)
  end)

  jobs.it("srun", "joins all tasks of `srun --pty`", function(slurm)
    local screen = terminal.open('srun --nodes=2 --mpi=pmix --pty "$DLRUN"', { launcher = slurm })
    screen:await("reading entries for 2 ranks")
    screen:type(SUM .. "\r")
    screen:await("%[0%-1%] 3\n")
    screen:type("\4")
    assert.equal(0, screen:status())
  end)

  jobs.it("mpirun", "takes its entries from rank 0's input", function(launcher)
    local result = launcher.run(2, {}, { stdin = "assert(dl.world.rank == 0) dl.world:barrier()\n" .. SUM .. "\n" })
    assert.same({ 0, "[0-1] 3\n" }, { result.status, result.stdout })
    assert.matches("[1] error: stdin:1: assertion failed", result.stderr, 1, true)
  end)
end)
