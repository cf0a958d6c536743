local dl = require("dl.namespace")
local errors = require("dl.errors")
local op = require("dl.signature")
local parts = require("dl.nn.parts")

--- A leaf that shares the memory of `data`, and that a module which holds it lists, trains and saves.
---@type fun(data: dl.Tensor, requires_grad?: boolean|table): dl.Tensor
return op("Parameter(data: any, requires_grad: bool = true)", function(data, requires_grad)
  if not dl.is_tensor(data) then errors.raise("Parameter: expected a tensor, got %s", parts.describe(data)) end
  local parameter = dl.keep(data:detach())
  parameter:requires_grad_(requires_grad)
  parts.mark_parameter(parameter)
  return parameter
end)
