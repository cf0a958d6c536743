local dl = require("dl")
local files = require("spec.support.files")
local json = require("dkjson")
local nn = dl.nn

local function profile(action, options)
  dl.profiler.start(options)
  local ok, problem = pcall(action)
  local report = dl.profiler.stop()
  assert(ok, problem)
  return report
end

--- The one entry that has these fields.
local function only(report, fields)
  local found = {}
  for _, entry in ipairs(report.entries) do
    local matches = true
    for name, value in pairs(fields) do matches = matches and entry[name] == value end
    if matches then found[#found + 1] = entry end
  end
  assert(#found == 1, ("%d entries match %s in\n%s"):format(#found, json.encode(fields), tostring(report)))
  return found[1]
end

local function trace()
  local path = files.temporary_folder() .. "/trace.json"
  dl.profiler.write_trace(path)
  return assert(json.decode(files.read(path)))
end

local function training(wrap)
  dl.manual_seed(1)
  local model = nn.Sequential { nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Sequential { nn.Flatten(), nn.Linear(36, 5) } }
  local optimizer, x = dl.optim.SGD(model, { lr = 0.1 }), dl.randn(3, 2, 5, 5)
  return wrap(function()
    optimizer:zero_grad()
    local loss = model(x):square():mean()
    loss:backward()
    optimizer:step()
    return loss
  end)
end

describe("dl.profiler", function()
  for mode, wrap in pairs({ eager = function(action) return action end, planned = dl.step }) do
    it("ascribes " .. mode .. " kernels to their layers and passes, and changes no result", function()
      local plain, profiled, loss = training(wrap), training(wrap), nil
      local report = profile(function() loss = profiled() and profiled() end)
      assert.equal((plain() and plain()):item(), loss:item())
      local conv = only(report, { kernel = "conv" })
      assert.same({ "Sequential.0 (Conv2d)", "forward", 2 }, { conv.layer, conv.pass, conv.calls })
      assert.equal(mode == "eager" and "conv2d" or "conv2d + relu", conv.op)
      assert.equal("[3, 2, 5, 5] [4, 2, 3, 3] [4] -> [3, 4, 3, 3]", conv.shapes)
      assert.equal(2 * 2 * (3 * 4 * 3 * 3) * (2 * 3 * 3), conv.flops)
      assert.equal(2 * 4 * (150 + 72 + 4 + 108), conv.bytes)
      assert.equal(conv.flops, only(report, { kernel = "conv_weight", layer = conv.layer, pass = "backward" }).flops)
      local linear = { kernel = "matmul", layer = "Sequential.2.1 (Linear)", pass = "forward" }
      assert.equal(2 * 2 * 3 * 36 * 5, only(report, linear).flops)
      assert.equal("", only(report, { pass = "update", shapes = "[5] -> [5]" }).layer)
      local sum = 0
      for _, entry in ipairs(report.entries) do
        assert.is_true(entry.least_seconds > 0 and entry.least_seconds <= entry.seconds)
        sum = sum + entry.seconds
      end
      assert.near(sum, report.kernel_seconds, 1e-9)
      assert.is_true(sum + report.planning_seconds < report.seconds)
      assert.matches("\nSequential%.2%.1 %(Linear%) +backward +%d", tostring(report))
    end)
  end

  it("names a chain by its links", function()
    local x = dl.ones(64)
    local report = profile(dl.step(function() return (x:exp() * 2):tanh() end))
    assert.equal("exp + mul + tanh", only(report, { kernel = "chain" }).op)
  end)

  it("shares a band's time among its kernels", function()
    local x, weight = dl.ones(128, 16, 16, 16), dl.ones(16, 16, 3, 3)
    local report = profile(dl.step(function() return dl.avg_pool2d(dl.conv2d(x, weight), 2) end))
    local events = {}
    for _, event in ipairs(trace().traceEvents) do events[event.name] = event end
    assert.equal(2 * 128 * 16 * 14 * 14 * 16 * 9, only(report, { kernel = "conv" }).flops)
    assert.is_true(events.conv2d.ts >= events.band.ts and events.avg_pool2d.ts > events.conv2d.ts)
    assert.is_true(events.avg_pool2d.ts + events.avg_pool2d.dur <= events.band.ts + events.band.dur + 0.002)
  end)

  it("counts a recurrent layer's products", function()
    local lstm, x = nn.LSTM(3, 8), dl.randn(5, 2, 3)
    local report = profile(function() lstm(x):sum():backward() end)
    assert.equal(2 * 10 * 32 * (3 + 8), only(report, { kernel = "recurrent" }).flops)
    assert.equal(2 * 10 * 32 * (3 + 2 * 8), only(report, { kernel = "recurrent_grad" }).flops)
  end)

  it("leaves a layer that fails, and names regions", function()
    local layer, x = nn.Linear(2, 2), dl.ones(3)
    local report = profile(function()
      assert.matches("in Linear", select(2, pcall(layer, x)))
      x:neg()
      assert.equal(7, dl.profiler.region("head", function(n) return layer(x:narrow(0, 0, 2):exp()) and n end, 7))
    end)
    assert.equal("", only(report, { op = "neg" }).layer)
    assert.equal("head", only(report, { op = "exp" }).layer)
    assert.equal("head.Linear (Linear)", only(report, { kernel = "matmul" }).layer)
  end)

  it("takes in nothing once stopped, and refuses misuse", function()
    local x = dl.ones(3)
    profile(function() assert.error_matches(dl.profiler.start, "running already") end)
    x:neg()
    assert.same({}, dl.profiler.stop().entries)
    assert.error_matches(function() dl.profiler.start({ max_events = 0 }) end, "at least 1")
    assert.error_matches(function() dl.profiler.region(x) end, "expected a name and a function")
    assert.error_matches(function() dl.profiler.write_trace("/no/such/folder.json") end, "cannot write /no/such")
  end)

  it("writes a trace whose kernels lie within their step, with any name escaped", function()
    local x = dl.ones(3)
    profile(dl.step(function() return dl.profiler.region('"\\\n\1é\255\237\160\128', x.neg, x) end))
    local events = {}
    for _, event in ipairs(trace().traceEvents) do events[event.name] = event end
    assert.equal('"\\\n\1é' .. ("\239\191\189"):rep(4), events.neg.args.layer)
    assert.is_true(events.step.ts <= events.neg.ts)
    assert.is_true(events.neg.ts + events.neg.dur <= events.step.ts + events.step.dur)
  end)

  it("bounds its events and its entries, and still counts every call", function()
    local x, count = dl.ones(1), 0
    local report = profile(function()
      for index = 1, 25000 do dl.profiler.region(tostring(index), x.neg, x) end
    end, { max_events = 10 })
    for _, entry in ipairs(report.entries) do count = count + entry.calls end
    assert.same({ 25000, 10, 24990 }, { count, report.events, report.dropped_events })
    assert.equal(25000 - 24576, only(report, { layer = "", shapes = "" }).calls)
    assert.equal(11, #trace().traceEvents)
  end)
end)
