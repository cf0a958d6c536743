-- The methods of a tensor, which dl/ops/ fills in. dl.native makes the objects.

--- An array of numbers on a device. The operators `+ - * / % ^` take tensors or numbers on either side. There is no
--- x[i], #x or x < y: write x:select(0, i), x:size(0) and x:lt(y). See docs/tensors.md.
---@class dl.Tensor
---@field grad dl.Tensor? what backward passes have added up for a leaf; assign nil to clear it
---@field requires_grad boolean whether ops on it are tracked; it can be assigned
---@field is_leaf boolean whether it was made without a tracked op
---@field grad_fn string? the name of the tracked op that made it
---@field is_cuda boolean whether it is on a GPU
---@field ndim integer as x:dim()
---@field data dl.Tensor as x:detach()
---@field T dl.Tensor as x:t()
---@field [string] any
---@operator add(dl.Tensor|number): dl.Tensor
---@operator sub(dl.Tensor|number): dl.Tensor
---@operator mul(dl.Tensor|number): dl.Tensor
---@operator div(dl.Tensor|number): dl.Tensor
---@operator mod(dl.Tensor|number): dl.Tensor
---@operator pow(dl.Tensor|number): dl.Tensor
---@operator unm: dl.Tensor
local Tensor = {}

return Tensor
