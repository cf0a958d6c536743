--- dl.export: Writes a model's graph and weights as one file, for C programs or for ONNX. Calling it is
--- dl.export.save. See docs/export.md.
local capture = require("dl.export.capture")
local check = require("dl.io.check")
local dl = require("dl.namespace")
local errors = require("dl.errors")
local file = require("dl.export.file")
local loaded = require("dl.export.loaded")
local native = require("dl.native")
local nested = require("dl.export.nested")
local parts = require("dl.nn.parts")

local C = native.C

---@overload fun(model: any, example: any, path: string, options: table?)
local export = {}

local OPTIONS = { batch_dim = "any", input_names = "table", output_names = "table", metadata = "table" }
local MAX_TENSORS, MAX_NAME, MAX_TEXT = 1024, 1024, 2 ^ 20

--- Of an output's scale. Only the order of sums can differ, since a file's weights are row-major.
local TOLERANCES = { float64 = 1e-8, float32 = 1e-3, float16 = 3e-2, bfloat16 = 1e-1 }

--- The batch's dimension in each input, and its size in the example.
---@param inputs dl.Tensor[]
---@param option any
---@return (integer|false)[]
---@return integer|false
local function find_batch(inputs, option)
  if type(option) == "table" and #option ~= #inputs then
    errors.raise("export: batch_dim has %d entries for %d input tensors", #option, #inputs)
  end
  local dims, batch = {}, nil
  for index, x in ipairs(inputs) do
    local dim = option
    if type(option) == "table" then dim = option[index] end
    if type(dim) == "nil" then dim = x:dim() > 0 and 0 end
    if dim ~= false then
      check.that(type(dim) == "number" and dim % 1 == 0 and dim >= -x:dim() and dim < x:dim(), "export", "batch_dim",
        ("false or one of the %d dimensions of input %d"):format(x:dim(), index), dim)
      dim, batch = dim % x:dim(), batch or x:size(dim)
      if x:size(dim) ~= batch then
        errors.raise("export: input %d has %d samples along dimension %d, and an earlier one %d; give batch_dim a list "
          .. "with each input's dimension, or false for one without a batch", index, x:size(dim), dim, batch)
      end
    end
    dims[index] = dim
  end
  if batch == 0 then errors.raise("export: the example needs at least one sample") end
  return dims, batch or false
end

---@param what string
---@param name any
local function check_name(what, name)
  local valid = type(name) == "string" and #name > 0 and #name <= MAX_NAME and not name:find("%c")
  check.that(valid, "export", what, ("a line of 1 to %d bytes"):format(MAX_NAME), name)
end

--- The given names, or else the tensors' keys in tables, or else "input", or "input_0" and so on.
---@param kind string
---@param count integer
---@param given string[]?
---@param keys string[]
---@param taken table<string, boolean>
---@return string[]
local function choose_names(kind, count, given, keys, taken)
  if count > MAX_TENSORS then errors.raise("export: a model has at most %d %ss, not %d", MAX_TENSORS, kind, count) end
  if given and #check.list("export", kind .. "_names", given) ~= count then
    errors.raise("export: %s_names has %d names for %d tensors", kind, #given, count)
  end
  local names = {}
  for index = 1, count do
    local name = given and given[index] or not taken[keys[index]] and keys[index]
      or count == 1 and kind or kind .. "_" .. index - 1
    check_name("an " .. kind .. "'s name", name)
    if taken[name] then errors.raise("export: two inputs or outputs are named '%s'", name) end
    names[index], taken[name] = name, true
  end
  return names
end

---@param got dl.Tensor
---@param expected dl.Tensor
---@return boolean
local function agree(got, expected)
  if got:dtype() ~= expected:dtype() or tostring(got:shape()) ~= tostring(expected:shape()) then return false end
  local tolerance = TOLERANCES[got:dtype()]
  got, expected = got:cpu(), expected:detach():cpu()
  if not tolerance or got:numel() == 0 then return dl.equal(got, expected) end
  local scale = expected:double():nan_to_num(0, 0, 0):abs():max():item()
  return dl.allclose(got, expected, { rtol = 0, atol = tolerance * scale, equal_nan = true })
end

--- Loads the file's bytes as a C program would, and compares its outputs with the model's.
---@param data any
---@param count integer
---@param samples dl.export.Sample[]
local function verify(data, count, samples)
  local model = native.on(samples[1].inputs[1]:device(), loaded.open, C.dlr_model_from_data, data, count)
  local problem
  for _, sample in ipairs(samples) do
    local ok, outputs = pcall(loaded.run, C.dlr_model_call_unplanned, model, sample.inputs) ---@type boolean, any
    for index = 1, ok and math.max(#outputs, #sample.outputs) or 0 do
      if not (outputs[index] and sample.outputs[index] and agree(outputs[index], sample.outputs[index])) then
        ok, outputs = false, ("output %d differs"):format(index)
        break
      end
    end
    if not ok then problem = ("%s (%s)"):format(sample.batch and " with a batch of " .. sample.batch or "", outputs) end
  end
  loaded.free(model)
  if problem then
    errors.raise("export: the graph does not give the model's results%s; look for a branch on the batch size, or for "
      .. "something that changes from call to call", problem)
  end
end

--- Writes `model`, a module or a function, in evaluation mode: as ONNX if `path` ends in .onnx, and else for
--- dlr_model_load() and dl.export.load. `example` is its argument, or a list of its arguments. The file takes any batch
--- size, and a model that cannot is refused. The options are `batch_dim` (0; false for fixed shapes; or a list, by
--- input), `input_names`, `output_names` and `metadata` (strings by name).
---@param model any
---@param example any
---@param path string
---@param options table?
function export.save(model, example, path, options)
  local callable = type(model) == "function" or type(model) == "table" and (getmetatable(model) or {}).__call
  check.that(callable, "export", "the model", "a module or a function", model)
  local class_name = type(model) == "table" and rawget(model, "class_name")
  if class_name and not parts.is_module(model) then
    errors.raise("export: %s is a class; pass an instance, as from %s(...)", class_name, class_name)
  end
  check.text("export", "the path", path)
  options = check.fields("export", "the options", options, OPTIONS)
  local metadata = options.metadata or {}
  for key, text in pairs(metadata) do
    check_name("a key of the metadata", key)
    check.that(#check.text("export", "a value of the metadata", text) <= MAX_TEXT, "export", key, "at most 1 MiB", text)
  end
  local extension = (path:match("%.(%w+)$") or ""):lower()
  if (" safetensors npy npz h5 hdf5 pt pth lua "):find(" " .. extension .. " ", 1, true) then
    errors.raise("export: %s is named as another kind of file; end the path in .dlr or .onnx", path)
  end
  local is_list = type(example) == "table" and not getmetatable(example) and #errors.names_in(example) == 0
  local arguments = is_list and example or { example }
  local inputs, keys = nested.tensors(arguments)
  check.that(#inputs > 0, "export", "the example", "a tensor, or a list of arguments with tensors in it", example)
  local taken, batch_dims, batch = {}, find_batch(inputs, options.batch_dim)
  local input_names = choose_names("input", #inputs, options.input_names, keys, taken)

  dl.scope(function()
    local graph, samples =
      capture({ model = model, arguments = arguments, inputs = inputs, batch_dims = batch_dims, batch = batch })
    for index, input in ipairs(graph.inputs) do input.name = input_names[index] end
    graph.output_names = choose_names("output", #graph.outputs, options.output_names, graph.output_names, taken)
    local function write(data, count) native.run(native.io().dlr_write_file, path, data, count) end
    dl.scope(function()
      local data, count = file.encode(graph, metadata)
      verify(data, count, samples)
      if extension ~= "onnx" then write(data, count) end
    end)
    if extension == "onnx" then write(require("dl.export.onnx")(graph, metadata)) end
  end)
end

--- Loads an exported model onto the default device. The result is called like the model, and gives its outputs in a
--- row; its fields `inputs`, `outputs`, `weights`, `ops` and `metadata` describe it.
---@param path string
---@return dl.export.Model
function export.load(path) return loaded.open(C.dlr_model_load, check.text("export.load", "the path", path)) end

return setmetatable(export --[[@as table]], {
  __call = function(_, model, example, path, options) export.save(model, example, path, options) end,
})
