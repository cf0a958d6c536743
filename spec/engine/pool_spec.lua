local process = require("spec.support.process")

describe("more threads than processors", function()
  it("start no more workers than can run, and give the same bits", function()
    local code = [[
      dl.manual_seed(1)
      local weight = dl.randn(16, 16, 3, 3):requires_grad_()
      dl.step(function() dl.conv2d(dl.randn(64, 16, 12, 12), weight):tanh():sum():backward() end)()
      print(("%.17g"):format(weight.grad:double():square():sum():item()))
      print(assert(io.open("/proc/self/status")):read("*a"):match("Threads:%s*(%d+)"))]]
    local first = assert(io.open("/proc/self/status")):read("*a"):match("Cpus_allowed_list:%s*(%d+)")
    local free = process.dlrun({ "--threads", "8", "-e", code })
    local pinned = process.run({ "taskset", "-c", first, process.program, "--threads", "8", "-e", code })
    assert.equal(free.stdout:match("^%d+%.%d+") .. "\n1\n", pinned.stdout)
  end)
end)
