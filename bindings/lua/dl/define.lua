--- Ways to put an op into the API; see dl.signature for the arguments.
local Tensor = require("dl.tensor")
local dl = require("dl.namespace")
local op = require("dl.signature")

local define = {}

--- dl.NAME(x, ...), which is also x:NAME(...).
---@param signature string
---@param body function
function define.both(signature, body)
  local name = signature:match("^[%w_]+")
  dl[name] = op(signature, body)
  Tensor[name] = dl[name]
end

--- x:NAME_(...), which returns the very object that it was called on.
---@param signature string
---@param body function
function define.in_place(signature, body)
  local write = op(signature, body)
  Tensor[signature:match("^[%w_]+")] = function(self, ...)
    write(self, ...)
    return self
  end
end

--- The last parameters of every op that makes a tensor from nothing.
define.FACTORY_OPTIONS = "dtype: dtype?, requires_grad: bool = false, device: device?"

--- Gives such an op's result the `requires_grad` that was asked for.
---@param x dl.Tensor
---@param requires_grad boolean
---@return dl.Tensor
function define.made(x, requires_grad) return requires_grad and x:requires_grad_() or x end

return define
