-- Runs one recorded case in every variant, and raises at the first difference from PyTorch.
local compile = require("spec.pytorch.compile")
local dl = require("dl")
local numbers = require("spec.pytorch.numbers")

-- On a GPU, a variant that is `away` runs while the default device is the CPU, so that an op which makes a temporary
-- there, and not beside its inputs, fails.
local VARIANTS = {
  { precision = "float64", layout = "contiguous" }, -- first, since it supplies the exact values for float32
  { precision = "float64", layout = "gaps", away = true },
  { precision = "float64", layout = "steps", step = true },
  { precision = "float32", layout = "contiguous", away = true },
  { precision = "float32", layout = "permuted" },
  { precision = "float32", layout = "mixed", away = true },
  { precision = "float32", layout = "gaps" },
  { precision = "float32", layout = "steps" },
  { precision = "float32", layout = "contiguous", step = true },
  { precision = "float32", layout = "permuted", step = true, away = true },
}

local DEVICE = dl.get_default_device()
local MOST_ROUNDS = 6 -- of a step on a GPU, which becomes a graph once it has shown which addresses change

-- The dl that cases see: its factories make tensors on DEVICE, whatever the default is.
local placed = setmetatable({}, { __index = dl })
for name in ("tensor zeros ones empty full arange linspace eye rand randn randint randperm"):gmatch("%S+") do
  placed[name] = function(...) return dl.with_device(DEVICE, dl[name], ...) end
end

local function fail(format, ...)
  error(format:format(...), 0)
end

local function from_list(values, shape, dtype)
  if #values == 0 then
    return dl.zeros(shape, { dtype = dtype, device = "cpu" })
  end
  return dl.tensor(values, { dtype = "float64", device = "cpu" }):reshape(shape):to(dtype)
end

local function to_list(x)
  return x:numel() == 0 and {} or x:detach():cpu():to("float64"):reshape({ -1 }):tolist()
end

-- A copy of the `number`-th tensor on DEVICE in the given layout. Gaps hold a value that spoils any result.
local function lay_out(source, layout, number)
  local shape, dtype = source:shape(), source:dtype()
  if layout == "mixed" then
    layout = number % 2 == 1 and "permuted" or "contiguous"
  end
  local order = {}
  for d = 1, #shape do
    order[d] = d
  end
  if #shape >= 2 and (layout == "permuted" or layout == "gaps") then
    table.insert(order, table.remove(order, #shape == 2 and 1 or 2))
  end
  local sizes, back = {}, {}
  for place, d in ipairs(order) do
    local stretched = layout == "steps" and place == #shape
    sizes[place] = stretched and 2 * shape[d] + 1 or shape[d] + (layout == "gaps" and 1 or 0)
    back[d] = place - 1
  end
  local x
  if layout == "gaps" or layout == "steps" then
    x = placed.full(#shape > 0 and sizes or { 2 }, dtype:find("float") and 0 / 0 or 101, { dtype = dtype })
    x = #shape > 0 and x or x:select(0, 1)
    for place, d in ipairs(order) do
      if sizes[place] > shape[d] then
        x = x:slice(place - 1, 1, sizes[place], layout == "steps" and 2 or 1)
      end
    end
  else
    x = placed.zeros(sizes, { dtype = dtype })
  end
  if #shape >= 2 then
    x = x:permute(back)
  end
  x:copy_(source)
  return x:detach()
end

local function input_values(spec, number)
  if spec.values then
    local values = numbers.parse(spec.values)
    return spec.dtype == "real" and numbers.rounded(values) or values
  end
  local low, high = unpack(spec.range or spec.whole)
  local values = numbers.sequence(numbers.INPUT_SEED + number, numbers.count(spec.shape), low, high)
  if spec.range then
    return numbers.rounded(values)
  end
  for i = 1, #values do
    values[i] = math.floor(values[i])
  end
  return values
end

local Case = {}
Case.__index = Case

function Case.new(record)
  local self = setmetatable({ record = record, skip = {}, sources = {}, upstream = {}, exact = {} }, Case)
  for _, name in ipairs(record.skip or {}) do
    self.skip[name] = true
  end
  for number, spec in ipairs(record.inputs) do
    self.sources[number] = from_list(input_values(spec, number), spec.shape, "float64")
  end
  self.results_of = compile(record)
  for k, expected in ipairs(record.float64 or {}) do
    if expected.tracked then
      local values = numbers.sequence(numbers.UPSTREAM_SEED + k, numbers.count(expected.shape), -1, 2)
      self.upstream[k] = from_list(numbers.rounded(values), expected.shape, "float64")
    end
  end
  return self
end

function Case:inputs(precision, layout)
  local inputs = {}
  for number, spec in ipairs(self.record.inputs) do
    inputs[number] = lay_out(self.sources[number]:to(spec.dtype == "real" and precision or spec.dtype), layout, number)
    if spec.grad then
      inputs[number]:requires_grad_()
    end
  end
  return inputs
end

function Case:results(precision, inputs)
  return self.results_of(placed, precision, inputs)
end

local function check_header(x, expected)
  if not dl.is_tensor(x) then
    fail("%s is %s, not a tensor", expected.label, tostring(x))
  end
  local got = ("%s [%s]"):format(x:dtype(), table.concat(x:shape(), ", "))
  local wanted = ("%s [%s]"):format(expected.dtype, table.concat(expected.shape, ", "))
  if got ~= wanted then
    fail("%s is %s, expected %s", expected.label, got, wanted)
  end
  if x:device() ~= DEVICE then
    fail("%s is on %s, expected %s", expected.label, x:device(), DEVICE)
  end
end

-- Returns the results, and the weighted sum of those that have a gradient.
function Case:forward(precision, inputs, upstream)
  local results, loss, count = self:results(precision, inputs), nil, 0
  for k, expected in ipairs(self.record[precision]) do
    if expected.label:find("^result") then
      count = k
      check_header(results[k], expected)
      if results[k].requires_grad ~= (expected.tracked or false) then
        fail("%s has requires_grad = %s, unlike PyTorch's", expected.label, tostring(results[k].requires_grad))
      end
      if expected.tracked then
        local term = (results[k] * upstream[k]):sum()
        loss = loss and loss + term or term
      end
    end
  end
  if #results ~= count then
    fail("got %d results, expected %d", #results, count)
  end
  return results, loss
end

function Case:check_values(precision, inputs, results)
  local gradients = {}
  for number, spec in ipairs(self.record.inputs) do
    gradients["gradient of " .. spec.name] = spec.grad and (inputs[number].grad or dl.zeros_like(inputs[number]))
  end
  for k, expected in ipairs(self.record[precision]) do
    local x = results[k] or gradients[expected.label]
    check_header(x, expected)
    local values = to_list(x)
    local problem = numbers.compare(values, expected, self.exact[expected.label])
    if problem then
      fail("%s: %s", expected.label, problem)
    end
    self.exact[expected.label] = self.exact[expected.label] or values
  end
end

function Case:check_variant(variant, precision)
  local upstream = {}
  for k, expected in ipairs(self.record[precision]) do
    upstream[k] = expected.tracked and lay_out(self.upstream[k]:to(expected.dtype), variant.layout, k + 1)
  end
  local function run(...)
    local results, loss = self:forward(precision, { ... }, upstream)
    if loss then
      loss:backward()
    end
    return unpack(results)
  end
  run = variant.step and dl.step(run) or run
  local held = {} -- so that each round's inputs have new addresses
  for round = 1, not variant.step and 1 or DEVICE == "cpu" and 2 or MOST_ROUNDS do
    local inputs, before = self:inputs(precision, variant.layout), dl.stats(DEVICE)
    local results = { run(unpack(inputs)) }
    local after = dl.stats(DEVICE)
    held[round] = inputs
    self:check_values(precision, inputs, results)
    if after.graphs_launched > before.graphs_launched and after.graphs_captured == before.graphs_captured then
      break
    elseif round == MOST_ROUNDS and after.kernels_run > before.kernels_run then
      fail("it was not replayed as a graph in %d rounds", round)
    end
    for _, x in ipairs(variant.step and held[round] or {}) do
      x:detach():fill_(0) -- a replay that kept an old address now goes wrong
    end
  end
end

-- Compares each gradient with a central difference along a seeded direction.
function Case:check_differences()
  for number, spec in ipairs(self.record.inputs) do
    local gradient = self.exact["gradient of " .. spec.name]
    if gradient then
      local direction = numbers.sequence(numbers.DIRECTION_SEED + number, #gradient, -1, 1)
      local slope, size, source = 0, 1, self.sources[number]
      for i = 1, #gradient do
        slope, size = slope + gradient[i] * direction[i], size + math.abs(gradient[i] * direction[i])
      end
      local function loss_at(distance)
        self.sources[number] = source + from_list(direction, spec.shape, "float64") * distance
        local _, loss = self:forward("float64", self:inputs("float64", "contiguous"), self.upstream)
        self.sources[number] = source
        return loss:item()
      end
      local estimate = (loss_at(numbers.STEP) - loss_at(-numbers.STEP)) / (2 * numbers.STEP)
      if estimate ~= estimate or math.abs(estimate - slope) > 2e-6 * size then
        fail("the gradient of %s gives the slope %.12g, finite differences %.12g", spec.name, slope, estimate)
      end
    end
  end
end

-- The gradients, by the inputs that have one, of a loss that is quadratic in the results, so that even a linear op's
-- gradient depends on its inputs. Each such input is first moved by `distance` along its direction.
function Case:curved_gradients(layout, distance, directions, options)
  local inputs, leaves, loss = self:inputs("float64", layout), {}, 0
  for _, x in ipairs(inputs) do
    leaves[#leaves + 1] = x.requires_grad and x or nil
    if x.requires_grad and distance ~= 0 then
      x:detach():add_(directions[#leaves] * distance)
    end
  end
  for k, y in ipairs(self:results("float64", inputs)) do
    if self.upstream[k] then
      loss = ((options.linear and y or y + y * y / 4) * self.upstream[k]:to(y:device())):sum() + loss
    end
  end
  return dl.autograd.grad(loss, leaves, { create_graph = options.create_graph, materialize_grads = true }), leaves
end

local function check_close(what, got, expected, tolerance)
  got, expected = to_list(got), to_list(expected)
  local size = 1
  for _, value in ipairs(expected) do
    size = math.abs(value) < math.huge and math.max(size, math.abs(value)) or size
  end
  for i, value in ipairs(expected) do
    if not (got[i] == value or math.abs(got[i] - value) <= tolerance * size or got[i] ~= got[i] and value ~= value) then
      fail("element %d of %s is %.12g, expected %.12g", i - 1, what, got[i], value)
    end
  end
end

-- Under create_graph the gradients stay the same, and the Hessian times a direction is their central difference.
function Case:check_second_order()
  local directions, coarse = {}, false
  for number, spec in ipairs(self.record.inputs) do
    if spec.grad then
      local values = numbers.sequence(numbers.DIRECTION_SEED + number, numbers.count(spec.shape), -1, 1)
      directions[#directions + 1] = from_list(values, spec.shape, "float64"):to(DEVICE)
    end
  end
  for _, expected in ipairs(self.record.float64) do
    coarse = coarse or expected.dtype:find("float") and expected.dtype ~= "float64"
  end
  local linear = self.skip.differences
  local plain = self:curved_gradients("contiguous", 0, directions, { linear = linear })
  local tracked, leaves = self:curved_gradients(self.skip.layouts and "contiguous" or "gaps", 0, directions,
    { linear = linear, create_graph = true })
  local slope = placed.zeros({}, { dtype = "float64" })
  for k, gradient in ipairs(tracked) do
    check_close("gradient " .. k, gradient, plain[k], coarse and 3e-2 or 1e-9)
    slope = slope + (gradient * directions[k]):sum()
  end
  local products = slope.requires_grad and dl.autograd.grad(slope, leaves, { materialize_grads = true }) or {}
  if self.skip.differences or DEVICE ~= "cpu" then
    return
  end
  local above = self:curved_gradients("contiguous", numbers.STEP, directions, {})
  local below = self:curved_gradients("contiguous", -numbers.STEP, directions, {})
  for k = 1, #leaves do -- at a kink the gradient jumps, or the differences to either side disagree
    local change, bend = (above[k] - below[k]):abs(), (above[k] - plain[k] * 2 + below[k]):abs()
    if change:gt((plain[k]:abs() + 1) / 100):logical_or(bend:gt(change / 100 + 1e-9)):any():item() then
      return
    end
  end
  for k, leaf in ipairs(leaves) do
    local estimate = (above[k] - below[k]) / (2 * numbers.STEP)
    check_close("the derivative of gradient " .. k, products[k] or dl.zeros_like(leaf), estimate, 1e-5)
  end
end

function Case:check_refusal()
  local inputs = self:inputs("float32", "contiguous")
  local accepted, message = pcall(function()
    self:results("float32", inputs)
    dl.synchronize() -- where a GPU reports bad data
  end)
  if accepted or not tostring(message):find(self.record.error, 1, true) then
    fail("expected an error with %q, got %s", self.record.error, accepted and "none" or tostring(message))
  end
end

-- With the `number`-th input left on the CPU, a case is refused with the remedy, unless that input may be there.
function Case:check_two_devices(number)
  local inputs = self:inputs("float64", "contiguous")
  inputs[number] = inputs[number]:detach():cpu():requires_grad_(inputs[number].requires_grad)
  local accepted, message = pcall(function()
    for _, result in ipairs(self:results("float64", inputs)) do
      if result.requires_grad then
        result:sum():backward({ retain_graph = true })
      end
    end
    dl.synchronize()
  end)
  if not accepted and not tostring(message):find("on one device", 1, true) then
    fail("expected an error about devices, got %s", tostring(message))
  end
end

function Case:try(title, check, ...)
  local passed, message = pcall(check, self, ...)
  if not passed then
    pcall(dl.synchronize) -- so that the next case is not blamed
    fail("%s (%s): %s\n  %s", self.record.name, title, tostring(message), self.record.lua)
  end
end

return function(record)
  local case = Case.new(record)
  if record.error then
    return case:try("refusal", Case.check_refusal)
  end
  for _, variant in ipairs(VARIANTS) do
    -- A case of fixed types has one recording, and still meets every layout.
    local precision = record[variant.precision] and variant.precision or "float64"
    if not (case.skip.layouts and variant.layout ~= "contiguous" or case.skip.step and variant.step) then
      local title = ("%s, %s, %s"):format(precision, variant.layout, variant.step and "in dl.step" or "eager")
      local default = variant.away and "cpu" or DEVICE
      title = default == DEVICE and title or title .. ", with the CPU as the default device"
      dl.with_device(default, case.try, case, title, Case.check_variant, variant, precision)
    end
  end
  for number = 1, DEVICE ~= "cpu" and #record.inputs > 1 and #record.inputs or 0 do
    case:try(record.inputs[number].name .. " on the CPU", Case.check_two_devices, number)
  end
  -- These test the gradients' formulas, which all devices share.
  if DEVICE == "cpu" and not case.skip.differences then
    case:try("finite differences", Case.check_differences)
  end
  -- Runs with another CPU path or allocator would only repeat these.
  if next(case.upstream) and not (os.getenv("DLR_ISA") or os.getenv("DLR_CUDA_UNCACHED")) then
    case:try("second derivatives", function() dl.scope(Case.check_second_order, case) end)
  end
end
