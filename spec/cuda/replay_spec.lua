-- The plug-in's graphs, uploads and memory. It needs a GPU or the doubles.
local dl = require("dl")
local gpu = require("spec.support.gpu")

local function gap(a, b) return (a:cpu() - b:cpu()):abs():max():item() end

--- Runs `action` with the same seeds on the CPU and on the GPU, and compares the tensors that it returns.
local function agree(action)
  local results = {}
  for index, device in ipairs({ "cpu", "cuda" }) do
    dl.manual_seed(7)
    math.randomseed(7)
    results[index] = dl.with_device(device, action)
  end
  assert.is_true(#results[1] > 0)
  for index, expected in ipairs(results[1]) do
    assert.is_true(gap(expected, results[2][index]) < 1e-4, "result " .. index)
  end
end

gpu.describe("a step on a GPU", function()
  it("runs kernel by kernel in a profile, and as a graph again after it", function()
    local x = dl.ones(4, { device = "cuda" })
    local step = dl.step(function() return x:matmul(x):exp() end)
    local expected, report = step() and step(), nil
    local seen = gpu.counts(function()
      dl.profiler.start()
      local result = step()
      report = dl.profiler.stop()
      assert.equal(0, gap(expected, result))
    end)
    assert.equal(0, seen.graphs_launched)
    assert.same({ "matmul", "cuda:0", 8 }, { report.entries[1].op, report.entries[1].device, report.entries[1].flops })
    assert.matches("waited for after each kernel", tostring(report))
    assert.equal(1, gpu.counts(step).graphs_launched)
  end)

  it("follows slices, numbers and draws that change at random times, with few captures", function()
    local seen = gpu.counts(function()
      agree(function()
        local data, results = dl.randn(64, 7), {}
        local weights = { dl.randn(5, 7), dl.randn(5, 7) }
        local step = dl.step(function(row, weight, column, scale)
          local y = dl.linear(data:narrow(0, row, 6), weight):relu() -- a row of 7 is rarely aligned
          return dl.dropout(y:narrow(1, column, 2) * scale, 0.25) + dl.rand(6, 2)
        end)
        local row, which, column, scale = 0, 1, 0, 1
        for index = 1, 80 do
          if index > 10 and math.random() < 0.3 then row = math.random(0, 58) end
          if index > 25 and math.random() < 0.2 then which = 3 - which end
          if index > 40 and math.random() < 0.2 then column = math.random(0, 3) end
          if index > 55 then scale = math.random() end
          results[index] = step(row, weights[which], column, scale)
        end
        return results
      end)
    end)
    assert.is_true(seen.graphs_launched >= 74, seen.graphs_launched .. " launches")
    assert.is_true(seen.graphs_captured <= 8, seen.graphs_captured .. " captures")
  end)

  it("survives other plans that move the arena and the scratch, and an emptied cache", function()
    agree(function()
      local results = {}
      local step = dl.step(function(x, weight) return (x:matmul(weight):tanh() + 1):sum({ dim = 0 }) end)
      for _, size in ipairs({ 3, 3, 3, 3, 3, 201, 201, 201, 201, 3, 3, 3, 0, 3, 3, 201, 3, 3 }) do
        if size == 0 then
          dl.cuda.empty_cache()
        else
          results[#results + 1] = step(dl.randn(size + 1, size):narrow(0, 1, size), dl.randn(size, 3) / size)
        end
      end
      return results
    end)
  end)

  it("updates one parameter twice in a row, and many at once", function()
    agree(function()
      local parameters = {}
      for index = 1, 40 do parameters[index] = dl.randn(index):requires_grad_() end
      local all, last = dl.optim.Adam(parameters, { lr = 0.1 }), dl.optim.Adam({ parameters[40] }, { lr = 0.1 })
      local step = dl.step(function()
        all:zero_grad()
        dl.cat(parameters):square():sum():backward()
        all:step()
        last:step()
        last:step()
      end)
      for _ = 1, 5 do step() end
      return parameters
    end)
  end)

  it("keeps the program's order when it uses the CPU and the GPU in turn", function()
    local x = dl.ones({ 3 }, { device = "cpu" }):requires_grad_()
    local step = dl.step(function(factor)
      x.grad = nil
      local y = (((x * factor):cuda():square():cpu() + 1):cuda() * dl.tensor(2, { device = "cpu" })):sum()
      y:backward()
      return y
    end)
    for factor = 1, 4 do
      assert.equal(6 * (factor ^ 2 + 1), step(factor):item())
      assert.same({ 4 * factor ^ 2, 4 * factor ^ 2, 4 * factor ^ 2 }, x.grad:tolist())
      assert.equal("cpu", x.grad:device())
    end
  end)
end)

gpu.describe("a GPU's memory", function()
  it("stays bounded in a loop that drops its tensors", function()
    local before = dl.cuda.memory_allocated()
    dl.cuda.reset_peak_memory_stats()
    for _ = 1, 300 do dl.empty({ 2 ^ 20 }, { device = "cuda" }) end
    assert.is_true(dl.cuda.max_memory_allocated() - before < 2 ^ 28) -- of 1,200 MB in all
  end)
end)

gpu.describe("an upload", function()
  it("keeps every byte, at each size where the way changes", function()
    for _, bytes in ipairs({ 0, 1, 7, 9, 256, 257, 4000, 4003, 16000, 16001, 2 ^ 20, 2 ^ 20 + 1, 9.5 * 2 ^ 20 }) do
      local x = dl.randint(0, 256, { bytes }, { dtype = "uint8", device = "cpu" })
      assert.is_true(dl.equal(x, x:cuda():cpu()), bytes .. " bytes")
    end
  end)

  it("neither waits nor overwrites a block that queued kernels still read", function()
    local host, total = dl.zeros({ 5000 }, { device = "cpu" }), dl.zeros({ 5000 }, { device = "cuda" })
    local function add(value) total:add_(host:fill_(value):cuda()) end
    dl.scope(add, 0)
    local seen = gpu.counts(function()
      for value = 1, 40 do dl.scope(add, value) end
    end)
    assert.same({ 820, 820 }, { total:min():item(), total:max():item() })
    if seen.system_allocations == 0 then assert.equal(0, seen.waits) end -- without the cache, freeing waits
  end)
end)
