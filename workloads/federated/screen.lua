-- Checks an update from a client that may be faulty.
local dl = require("dl")
local errors = require("dl.errors")
local filters = require("workloads.federated.filters")

local screen = {}

local MOST_COUNT, MOST_NORM = 2 ^ 31, 1e15 -- their product is still far from float32's largest

---@param task federated.Task
---@return table<string, table<string, { dtype: string, size: integer }>> forms of an update's `tensors` and `extras`
local function forms_of(task)
  local extras = {}
  for name, size in pairs(task.algorithm.returns(task.layout)) do extras[name] = { dtype = "float32", size = size } end
  return { tensors = filters.forms(task.layout, task.experiment.clients.update_bits), extras = extras }
end

--- The size of a valid update's tensors.
---@param task federated.Task
---@return integer
function screen.bytes(task)
  local total = 0
  for _, forms in pairs(forms_of(task)) do
    for _, form in pairs(forms) do total = total + form.size * (form.dtype == "int8" and 1 or 4) end
  end
  return total
end

---@param value any
---@param least number
---@param most number
---@return boolean
local function is_within(value, least, most)
  return type(value) == "number" and value >= least and value <= most
end

---@param update table
---@return string? reason
local function check_numbers(update)
  for _, name in ipairs({ "samples", "steps" }) do
    if not is_within(update[name], 1, MOST_COUNT) or update[name] % 1 ~= 0 then
      return ("its count of %s is not a whole number from 1 to 2^31"):format(name)
    end
  end
  if not is_within(update.loss, -MOST_NORM, MOST_NORM) then
    return "its loss is NaN, huge or missing; a lower learning rate may help"
  end
  if not is_within(update.seconds, 0, MOST_NORM) then return "its time is not a number of seconds" end
  if update.accuracy ~= nil and not is_within(update.accuracy, 0, 1) then return "its accuracy is not from 0 to 1" end
end

--- Whether a value is a vector of that type and length.
---@param value any
---@param form { dtype: string, size: integer }
---@return boolean
function screen.fits(value, form)
  return dl.is_tensor(value) and value:dtype() == form.dtype and value:dim() == 1 and value:size(0) == form.size
end

--- Also moves the tensors to the default device.
---@param tensors any
---@param forms table<string, { dtype: string, size: integer }>
---@return string? reason
local function check_forms(tensors, forms)
  if type(tensors) ~= "table" then return "it lacks its tensors" end
  for name in pairs(tensors) do
    if not forms[name] then return "it holds a tensor that was not asked for" end
  end
  for _, name in ipairs(errors.names_in(forms)) do
    local tensor, form = tensors[name], forms[name]
    if not screen.fits(tensor, form) then
      return ("its %s must be %s [%d], but is %s"):format(name, form.dtype, form.size, dl.is_tensor(tensor)
        and ("%s [%s]"):format(tensor:dtype(), table.concat(tensor:shape(), ", ")) or "no tensor")
    end
    tensors[name] = tensor:to(dl.get_default_device())
  end
end

---@param name string
---@param vector dl.Tensor
---@param limit number
---@return string? reason
local function check_norm(name, vector, limit)
  local norm = vector:norm():item()
  if norm <= limit then return nil end
  if norm ~= norm or norm == math.huge then return ("its %s holds NaN or infinity"):format(name) end
  return ("the norm of its %s, %.4g, is past the limit of %.4g"):format(name, norm, limit)
end

---@param task federated.Task
---@param update table
---@return dl.Tensor? progress the change of the client's weights
---@return string? reason why the update is refused
function screen.update(task, update)
  local forms, layout = forms_of(task), task.layout
  local reason = check_numbers(update) or check_forms(update.tensors, forms.tensors)
    or check_forms(update.extras, forms.extras)
  if reason then return nil, reason end
  local progress = filters.decode(layout, update.tensors)
  reason = check_norm("update", layout:trainable_part(progress), task.experiment.server.max_update_norm)
    or layout.size > layout.trainable and check_norm("update of buffers", layout:buffer_part(progress), MOST_NORM)
    or nil
  for _, name in ipairs(errors.names_in(forms.extras)) do
    reason = reason or check_norm(name, update.extras[name], MOST_NORM)
  end
  if reason then return nil, reason end
  return progress
end

return screen
