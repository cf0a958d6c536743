--- Turns a model and an example into a graph that holds for any batch size, by tracing it at several.
local Trace = require("dl.export.trace")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local generalise = require("dl.export.generalise")
local native = require("dl.native")
local nested = require("dl.export.nested")
local parts = require("dl.nn.parts")

local C, ctx = native.C, native.ctx

--- Traced without being computed, at the first that the model and the memory limit allow.
local LARGE_BATCHES = { 100003, 1009, 101 }

---@class dl.export.Subject
---@field model any
---@field arguments any[] tensors, other values and tables of them
---@field inputs dl.Tensor[] the tensors among those
---@field batch_dims (integer|false)[] for each
---@field batch integer|false the example's
---@field modes? table<dl.nn.Module, boolean> what `training` was in the modules that have been met
---@field names? table<number, string> of their tensors, by address

--- A call's inputs and what the model made of them.
---@class dl.export.Sample
---@field batch integer|false
---@field inputs dl.Tensor[]
---@field outputs dl.Tensor[]

--- The example's samples, repeated to make `batch`. Each is shrunk a little, by a factor of its own, so that a graph
--- that holds only for the example's values, or mixes up samples, fails the check.
---@param subject dl.export.Subject
---@param batch integer|false
---@param round integer
---@return dl.Tensor[]
local function make_inputs(subject, batch, round)
  local inputs = {}
  for index, x in ipairs(subject.inputs) do
    local dim, shrinkage = subject.batch_dims[index], round
    if dim then
      local rows, shape = dl.arange(batch, { device = x:device() }), {}
      for place = 1, x:dim() do shape[place] = place == dim + 1 and -1 or 1 end
      x, shrinkage = x:index_select(dim, rows % x:size(dim)), rows:view(shape) + round
    end
    if x:is_floating_point() then x = (x * (1 - shrinkage / 256)):to(x:dtype()) end
    inputs[index] = x:contiguous():clone()
  end
  return inputs
end

--- Inside a step, these have no memory.
---@param subject dl.export.Subject
---@param batch integer
---@return dl.Tensor[]
local function make_hollow_inputs(subject, batch)
  local inputs = {}
  for index, x in ipairs(subject.inputs) do
    local shape = x:shape()
    if subject.batch_dims[index] then shape[subject.batch_dims[index] + 1] = batch end
    inputs[index] = dl.zeros(shape, { dtype = x:dtype(), device = x:device() })
  end
  return inputs
end

--- Puts a module that is called for the first time into evaluation mode, and notes its tensors' names.
---@param subject dl.export.Subject
---@param module dl.nn.Module
local function meet(subject, module)
  if subject.modes[module] ~= nil then return end
  for _, part in ipairs(module:modules()) do
    if subject.modes[part] == nil then subject.modes[part] = part.training end
  end
  module:eval()
  for _, part in ipairs(parts.under(module)) do
    if dl.is_tensor(part.value) then
      subject.names[native.address(native.pointer(part.value))] = part.name
    end
  end
end

--- Calls the model while `trace` records it.
---@param subject dl.export.Subject
---@param trace dl.export.Trace
---@param inputs dl.Tensor[]
---@return dl.Tensor[] outputs
local function record(subject, trace, inputs)
  for _, x in ipairs(inputs) do trace:add_input(x) end
  native.set_tracer(function(action)
    return function(...) return trace:call(action, ...) end
  end)
  local results = nested.pack(subject.model(nested.unpack(nested.replace(subject.arguments, inputs))))
  native.set_tracer(nil)
  local outputs, names, others = nested.tensors(results)
  if #outputs == 0 or #others > 0 then
    trace:refuse("the model must return tensors, or tables of them, but it returned %s",
      #others > 0 and native.describe(others[1]) or "none")
  end
  for index, y in ipairs(outputs) do trace.graph.outputs[index] = trace:value_of(native.pointer(y, "export")) end
  trace.graph.output_names = names
  return outputs
end

--- Traces one call, and compares it with the graph if there is one.
---@param subject dl.export.Subject
---@param inputs dl.Tensor[]
---@param comparison dl.export.Comparison?
---@return dl.export.Graph? graph nil if the model failed; a refusal is raised
---@return any outputs or the model's error
local function trace_call(subject, inputs, comparison)
  local trace = Trace.new(function(node, place) return comparison and generalise.node(comparison, node, place) end)
  local ok, outputs = pcall(record, subject, trace, inputs)
  native.set_tracer(nil)
  trace:release()
  if trace.refusal then error(trace.refusal, 0) end
  local problem = ok and comparison and generalise.graph(comparison, trace.graph)
  if problem then errors.raise("export: %s", problem) end
  return ok and trace.graph or nil, outputs
end

---@param subject dl.export.Subject
---@param batch integer|false
---@param round integer
---@param comparison dl.export.Comparison?
---@return dl.export.Graph
---@return dl.export.Sample
local function trace_sample(subject, batch, round, comparison)
  local graph
  local sample = dl.scope(function()
    local inputs = make_inputs(subject, batch, round)
    local traced, outputs = trace_call(subject, inputs, comparison)
    graph = traced
    if graph then return { batch = batch, inputs = inputs, outputs = outputs } end
    if type(outputs) == "string" and batch and batch ~= subject.batch then
      outputs = ("%s\n  while exporting, with a batch of %d in place of the example's %d. If the batch is not "
        .. "dimension 0 of each input, give batch_dim; with { batch_dim = false } all shapes are fixed")
        :format(outputs, batch, subject.batch)
    end
    error(outputs, 0)
  end)
  return graph, sample
end

--- Compares a trace whose ops are recorded in a step and then dropped, so that its size costs nothing.
---@param subject dl.export.Subject
---@param comparison dl.export.Comparison
---@return boolean traced false if the model, or the memory limit, does not allow this size
local function probe(subject, comparison)
  native.run(C.dlr_flush)
  local depth, scope = native.open(true)
  local ok, traced = pcall(function()
    local made, inputs = pcall(make_hollow_inputs, subject, comparison.batch)
    return made and trace_call(subject, inputs, comparison) ~= nil
  end)
  C.dlr_step_discard(ctx)
  if not native.close(depth, scope) then native.raise_pending() end
  if not ok then error(traced, 0) end
  return traced
end

---@param subject dl.export.Subject
---@return dl.export.Graph
---@return dl.export.Sample[]
local function trace_all(subject)
  local varies = subject.batch and true
  -- The first call may fill caches, and one sample may take short cuts, so only its results are compared.
  local _, single = trace_sample(subject, varies and 1, 0)
  local graph = trace_sample(subject, varies and 2, 1)
  local function at(batch, fitting) return { graph = graph, first = varies and 2, batch = batch, fitting = fitting } end
  if varies then trace_sample(subject, 3, 2, at(3, true)) end
  if varies and not graph.reads then
    if subject.batch > 3 then probe(subject, at(subject.batch)) end
    for _, batch in ipairs(LARGE_BATCHES) do
      if probe(subject, at(batch)) then break end
    end
  end
  local _, last = trace_sample(subject, varies and 5, 3, at(varies and 5))
  return graph, { single, last }
end

--- Leaves the modules' modes, the random state and the engine's settings as they were.
---@param subject dl.export.Subject
---@return dl.export.Graph
---@return dl.export.Sample[]
return function(subject)
  if native.traced(false) then errors.raise("export: the model that is being exported calls dl.export") end
  local random, mixed, caller = dl.get_rng_state(), C.dlr_set_autocast(ctx, false), parts.caller
  subject.modes, subject.names = {}, {}
  parts.caller = function(module, ...)
    meet(subject, module)
    if caller then return caller(module, ...) end
    return module:forward(...)
  end
  local ok, graph, samples = pcall(dl.no_grad, trace_all, subject)
  parts.caller = caller
  for module, training in pairs(subject.modes) do module.training = training end
  C.dlr_set_autocast(ctx, mixed)
  dl.set_rng_state(random)
  if not ok then error(graph, 0) end
  for index, weight in ipairs(graph.weights) do
    weight.name = subject.names[weight.identity] or ("constant_" .. index)
  end
  return graph, samples
end
