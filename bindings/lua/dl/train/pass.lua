-- One pass over the data, as training and evaluation make it: a planned step for each batch, and no wait for the device
-- unless the progress bar shows the loss.
local dl = require("dl")
local errors = require("dl.errors")
local Tally = require("dl.train.tally")
local ranks = require("dl.train.ranks")
local sharding = require("dl.parallel.sharding")

local pass = {}

---@class dl.train.Pass
---@field data dl.Batches
---@field next_batch fun(): dl.Tensor?, ...
---@field count integer of the batches
---@field device string
---@field group dl.train.Group
---@field tally dl.train.Tally
---@field step fun(...: dl.Tensor) takes a batch, and records it in the tally
---@field after_step fun()?
---@field label string? of the progress bar; there is none without it

--- The names of what `options.loss` returns.
---@param options dl.EvaluateOptions
---@return string[]
function pass.names(options)
  return { "loss", unpack(options.metrics or {}) }
end

---@param model dl.nn.Module
---@return string
function pass.device_of(model)
  local parameter = model:parameters()[1]
  return parameter and parameter:device() or dl.get_default_device()
end

--- This rank's part of `data`, and the options for its batches.
---@param data dl.Batches
---@param group dl.train.Group
---@param device string
---@param shuffle boolean
---@return dl.Batches
---@return dl.io.BatchOptions
function pass.share(data, group, device, shuffle)
  local in_use = sharding.in_use
  local part = group.size > 1 and data:shard(group) or data
  sharding.in_use = in_use -- this shard is not the script's, and says nothing of its other optimisers
  return part, { shuffle = shuffle, device = data.resides_on and device }
end

--- `options.loss`, checked for what it returns.
---@param options dl.EvaluateOptions
---@param ... dl.Tensor
---@return dl.Tensor[] values the loss, then the metrics
function pass.measure(options, ...)
  local values = { options.loss(...) }
  for index = 1, 1 + #(options.metrics or {}) do
    if not dl.is_tensor(values[index]) or values[index]:numel() ~= 1 then
      errors.raise("the loss function must return the batch's mean %s as a tensor of one element",
        index == 1 and "loss" or options.metrics[index - 1])
    end
  end
  return values
end

--- How much a batch weighs in the means and in the gradient.
---@param options dl.EvaluateOptions
---@param first dl.Tensor
---@param ... dl.Tensor
---@return number
function pass.weight(options, first, ...)
  if not options.count then return first:size(0) end
  local count = options.count(first, ...) --[[@as any]]
  if dl.is_tensor(count) and count:numel() == 1 then count = count:item() end
  if type(count) ~= "number" or not (count >= 0 and count < math.huge) then
    errors.raise("the count function must return a number from 0, got %s", tostring(count))
  end
  return count
end

--- A function that takes the next batch through a planned step.
---@param work dl.train.Pass
---@return fun()
local function stepper(work)
  local function consume(first, ...)
    if first == nil then errors.raise("the data ran out before the %d batches that batch_count gave", work.count) end
    work.step(first, ...)
  end
  if work.data.resides_on and work.data:resides_on(work.device) then
    -- Gathering the batch is then part of the plan, and nothing is left for the collector.
    return dl.step(function() consume(work.next_batch()) end)
  end
  local step = dl.step(consume)
  local function take_step() step(work.next_batch()) end
  -- A source of the user's may keep the tensors that it makes.
  return work.data.resides_on and function() dl.scope(take_step) end or take_step
end

---@param work dl.train.Pass
function pass.run(work)
  ranks.check_batch_counts(work.group, work.count, work.data)
  local take_step = stepper(work)
  local bar = dl.progress.new(work.count, { label = work.label, quiet = not work.label })
  errors.restoring(bar.finish, bar, function()
    for done = 1, work.count do
      take_step()
      if bar:due() then bar:update(done, work.tally:read()) end
      if work.after_step then work.after_step() end
    end
  end)
end

--- The means over all ranks' samples, in evaluation mode and without gradients.
---@param data dl.Batches
---@param options dl.EvaluateOptions
---@param group dl.train.Group
---@param label string?
---@param after_step fun()?
---@return table<string, number>
function pass.evaluate(data, options, group, label, after_step)
  local names, device, training = pass.names(options), pass.device_of(options.model), options.model.training
  local part, order = pass.share(data, group, device, false)
  local count = part:batch_count(options.batch_size, order)
  local tally = Tally.new(Tally.zeros(#names), count, device, group)
  local function step(...)
    local weight = pass.weight(options, ...)
    tally:record(weight, weight > 0 and pass.measure(options, ...) or nil)
  end
  options.model:eval()
  local ok, problem = pcall(dl.no_grad, function()
    pass.run({ data = part, next_batch = part:batches(options.batch_size, order), count = count, device = device,
      group = group, tally = tally, step = step, after_step = after_step, label = label })
  end)
  options.model:train(training)
  if not ok then error(problem, 0) end
  tally:settle()
  return tally:means(names)
end

return pass
