-- The losses as modules, which hold their options.
local dl = require("dl.namespace")
local layer = require("dl.nn.layer")

local layers = {}

local REDUCTIONS = { mean = true, sum = true, none = true }

---@param name string the class
---@param operation string the function in dl
---@param settings string its options, as in a signature
local function define(name, operation, settings)
  local Loss = layer.define(name .. "(" .. settings .. ")")
  layers[name] = Loss
  local names = {}
  for setting in settings:gmatch("([%w_]+):") do
    names[#names + 1] = setting
  end

  function Loss:build()
    layer.check(self, REDUCTIONS[self.reduction], "reduction", '"mean", "sum" or "none"')
    for _, buffer in ipairs({ "weight", "pos_weight" }) do
      local tensor = self[buffer]
      layer.check(self, tensor == nil or dl.is_tensor(tensor), buffer, "a tensor")
      self[buffer] = nil
      if tensor then self:register_buffer(buffer, tensor) end
    end
  end

  ---@param input dl.Tensor
  ---@param target dl.Tensor
  ---@return dl.Tensor
  function Loss:forward(input, target)
    local options = {}
    for _, setting in ipairs(names) do
      options[setting] = self[setting]
    end
    return dl[operation](input, target, options)
  end
end

local REDUCTION = 'reduction: string = "mean"'
local CLASSES = "weight: any?, ignore_index: int = -100, " .. REDUCTION

--- dl.nn.MSELoss, dl.nn.L1Loss: The squared or absolute error, as a module; see dl.mse_loss.
--- dl.nn.HuberLoss, dl.nn.SmoothL1Loss: An error that is squared near 0 and linear beyond; see dl.huber_loss and
--- dl.smooth_l1_loss.
--- dl.nn.BCELoss: The log loss of probabilities, as a module; see dl.binary_cross_entropy.
--- dl.nn.BCEWithLogitsLoss: The log loss of logits for two classes; see dl.binary_cross_entropy_with_logits.
--- dl.nn.NLLLoss: Minus the log probability of each label, as a module; see dl.nll_loss.
--- dl.nn.CrossEntropyLoss: The log loss of logits against labels that count from 0; see dl.cross_entropy.
define("MSELoss", "mse_loss", REDUCTION)
define("L1Loss", "l1_loss", REDUCTION)
define("HuberLoss", "huber_loss", REDUCTION .. ", delta: number = 1")
define("SmoothL1Loss", "smooth_l1_loss", REDUCTION .. ", beta: number = 1")
define("BCELoss", "binary_cross_entropy", "weight: any?, " .. REDUCTION)
define("BCEWithLogitsLoss", "binary_cross_entropy_with_logits", "weight: any?, " .. REDUCTION .. ", pos_weight: any?")
define("NLLLoss", "nll_loss", CLASSES)
define("CrossEntropyLoss", "cross_entropy", CLASSES .. ", label_smoothing: number = 0")

return layers
