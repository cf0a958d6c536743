-- The cases of spec/pytorch as models in float32, each with inputs: between them they use every op.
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
  local names, inputs = { "dl", "real", "inf", "nan" }, {}
  for index, spec in ipairs(record.inputs) do names[index + 4], inputs[index] = spec.name, make_input(spec) end
  local body = record.lua:find("%f[%w_]return%f[^%w_]") and record.lua or "return " .. record.lua
  local expression = assert(loadstring(("local %s = ...; %s"):format(table.concat(names, ", "), body), "=case"))
  local function model(...)
    local copies = { ... } -- a case may write to its input
    for index, x in ipairs(copies) do copies[index] = x:clone() end
    local results = { expression(dl, "float32", math.huge, 0 / 0, unpack(copies)) }
    return unpack(dl.is_tensor(results[1]) and results or results[1])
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
