-- The cases of spec/pytorch as models in float32, each with inputs: between them they use every op.
local compile = require("spec.pytorch.compile")
local dl = require("dl")
local json = require("dkjson")
local numbers = require("spec.pytorch.numbers")

local FOLDER = "spec/pytorch/recorded"

local function make_input(spec)
  local x
  if spec.values then
    x = dl.tensor(numbers.parse(spec.values), { dtype = "float64" }):reshape(spec.shape)
  else
    local low, high = unpack(spec.range or spec.whole)
    x = dl.rand(spec.shape, { dtype = "float64" }) * (high - low) + low
  end
  return (spec.whole and x:floor() or x):to(spec.dtype == "real" and "float32" or spec.dtype)
end

local function make_case(record)
  local results_of, inputs = compile(record), {}
  for index, spec in ipairs(record.inputs) do inputs[index] = make_input(spec) end
  local function model(...)
    local copies = { ... } -- a case may write to its input
    for index, x in ipairs(copies) do copies[index] = x:clone() end
    return unpack(results_of(dl, "float32", copies))
  end
  return { model = model, inputs = inputs[1] and inputs or { dl.zeros({ 1 }) }, lua = record.lua }
end

--- Calls `visit` with each case's name and the case, inside a scope.
return function(visit)
  dl.manual_seed(1)
  for _, file in ipairs(dl.io.list_directory(FOLDER)) do
    for line in io.lines(FOLDER .. "/" .. file) do
      local head = file ~= "autocast.jsonl" and line:match('^({"name":.-),"float%d%d":%[')
      if head then
        local record = assert(json.decode(head .. "}"))
        dl.scope(function() visit(file:gsub("jsonl$", "") .. record.name, make_case(record)) end)
      end
    end
  end
end
