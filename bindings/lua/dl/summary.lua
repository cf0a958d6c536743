-- dl.summary: a model's layers with their output shapes, parameters and work, from one pass in evaluation mode.
local dl = require("dl.namespace")
local errors = require("dl.errors")
local parts = require("dl.nn.parts")
local shape_text = require("dl.nn.state").shape_text

--- One call of a layer.
---@class dl.summary.Row
---@field module dl.nn.Module
---@field depth integer
---@field shape string
---@field bytes integer of the output
---@field mult_adds integer

---@param x dl.Tensor
---@return integer
local function bytes_of(x)
  return x:numel() * x:element_size()
end

---@param number integer
---@return string
local function with_commas(number)
  return (("%.0f"):format(number):reverse():gsub("(%d%d%d)", "%1,"):reverse():gsub("^,", ""))
end

--- One multiply-add for each use of a weight or a bias in a linear layer or a convolution; 0 for other layers.
---@param module dl.nn.Module
---@param input any
---@param output any
---@return integer
local function count_mult_adds(module, input, output)
  local weight = module.weight
  if not (module.reset_parameters and (module.in_features or module.in_channels) and dl.is_tensor(weight)
    and dl.is_tensor(input) and dl.is_tensor(output) and weight:numel() > 0) then
    return 0
  end
  local side = module.output_padding and input or output -- a transposed convolution spreads each input
  return side:numel() * weight:numel() / weight:size(0) + (module.bias and output:numel() or 0)
end

--- Makes each call of `module` add a row. Returns the function that undoes this.
---@param module dl.nn.Module
---@param rows dl.summary.Row[]|{ depth: integer }
---@return fun()
local function observe(module, rows)
  local fields = getmetatable(module).fields
  local own, forward, training = rawget(fields, "forward"), module.forward, module.training
  ---@param row dl.summary.Row
  ---@param input any
  ---@param ... any the layer's results
  ---@return any ...
  local function finish(row, input, ...)
    local output = ...
    if parts.is_plain_table(output) then output = output[1] end
    if dl.is_tensor(output) then row.shape, row.bytes = shape_text(output), bytes_of(output) end
    row.mult_adds, rows.depth = count_mult_adds(module, input, output), row.depth
    return ...
  end
  fields.training = false
  fields.forward = function(self, ...)
    local row = { module = module, depth = rows.depth, shape = "--", bytes = 0, mult_adds = 0 }
    rows[#rows + 1], rows.depth = row, rows.depth + 1
    return finish(row, (...), forward(self, ...))
  end
  return function()
    fields.forward, fields.training = own, training
  end
end

--- Runs the model, and restores its modes, its buffers and the random state even if that fails.
---@param model dl.nn.Module
---@param inputs dl.Tensor[]
---@return dl.summary.Row[]
local function trace(model, inputs)
  local rows, undo, random = { depth = 0 }, {}, dl.get_rng_state()
  local buffers, copies = model:buffers(), {}
  for index, buffer in ipairs(buffers) do
    copies[index] = buffer:clone()
  end
  for index, module in ipairs(model:modules()) do
    undo[index] = observe(module, rows)
  end
  local ok, problem = pcall(model --[[@as function]], unpack(inputs))
  for _, restore in ipairs(undo) do
    restore()
  end
  for index, buffer in ipairs(buffers) do
    -- Only if changed: a write would spoil a graph that has saved the buffer.
    if buffer:ne(copies[index]):any():item() then buffer:copy_(copies[index]) end
  end
  dl.set_rng_state(random)
  if not ok then error(problem, 0) end
  return rows
end

---@param model dl.nn.Module
---@param given any[] tensors or shapes
---@return dl.Tensor[]
local function make_inputs(model, given)
  local inputs, first = {}, model:parameters()[1]
  for index = 1, math.max(#given, 1) do
    local input = given[index]
    if parts.is_plain_table(input) and type(input[1]) == "number" then
      input = dl.zeros(input, { dtype = first and first:dtype(), device = first and first:device() })
    elseif not dl.is_tensor(input) then
      errors.raise("summary: expected an input tensor or a shape such as { 1, 3, 32, 32 }, got %s",
        parts.describe(input))
    end
    inputs[index] = input
  end
  return inputs
end

--- Lines of aligned columns: text on the left, numbers on the right.
---@param cells string[][]
---@return string[]
local function align(cells)
  local widths, lines = { 0, 0, 0, 0 }, {}
  for _, row in ipairs(cells) do
    for column, text in ipairs(row) do
      widths[column] = math.max(widths[column], #text)
    end
  end
  for index, row in ipairs(cells) do
    for column, text in ipairs(row) do
      local gap = (" "):rep(widths[column] - #text)
      row[column] = column <= 2 and text .. gap or gap .. text
    end
    lines[index] = table.concat(row, "   ")
  end
  return lines
end

---@param model dl.nn.Module
---@param inputs dl.Tensor[]
---@return string
local function summarise(model, inputs)
  local names, counted = {}, {}
  for path, module in model:named_modules() do
    names[module] = path == "" and "" or (" (%s)"):format(path:match("[^.]*$"))
  end
  local rows = trace(model, inputs)
  local cells, mult_adds, output_bytes = { { "Layer", "Output shape", "Parameters", "Mult-adds" } }, 0, 0
  for index, row in ipairs(rows) do
    local count, shared = 0, false
    for _, parameter in ipairs(row.module:parameters(false)) do
      count, shared = count + (counted[parameter] and 0 or parameter:numel()), shared or counted[parameter]
      counted[parameter] = true
    end
    local innermost = not rows[index + 1] or rows[index + 1].depth <= row.depth
    mult_adds, output_bytes = mult_adds + row.mult_adds, output_bytes + (innermost and row.bytes or 0)
    cells[index + 1] = { ("  "):rep(row.depth) .. row.module.class_name .. names[row.module], row.shape,
      count > 0 and with_commas(count) or shared and "(shared)" or "--",
      row.mult_adds > 0 and with_commas(row.mult_adds) or "--" }
  end

  local total, trainable, parameter_bytes, input_bytes = model:num_parameters(), 0, 0, 0
  for _, parameter in ipairs(model:parameters()) do
    trainable = trainable + (parameter.requires_grad and parameter:numel() or 0)
    parameter_bytes = parameter_bytes + bytes_of(parameter)
  end
  for _, input in ipairs(inputs) do
    input_bytes = input_bytes + bytes_of(input)
  end
  local lines = align(cells)
  local rule = ("="):rep(#lines[1])
  return table.concat({
    rule, lines[1], rule, table.concat(lines, "\n", 2), rule,
    "Total parameters: " .. with_commas(total),
    "Trainable parameters: " .. with_commas(trainable),
    "Frozen parameters: " .. with_commas(total - trainable),
    "Total mult-adds: " .. with_commas(mult_adds),
    rule,
    ("Input size: %.2f MB"):format(input_bytes / 1e6),
    ("Layer outputs and their gradients: %.2f MB"):format(2 * output_bytes / 1e6),
    ("Parameter size: %.2f MB"):format(parameter_bytes / 1e6),
    ("Estimated total: %.2f MB"):format((input_bytes + 2 * output_bytes + parameter_bytes) / 1e6),
    rule,
  }, "\n")
end

--- A table, as text, of a model's layers with their output shapes, parameters and work, from one pass in evaluation
--- mode. The model's state and mode, and the random state, are left as they were.
---@param model dl.nn.Module
---@param ... dl.Tensor|integer[] each of the model's inputs, or its shape with the batch size first
---@return string
return function(model, ...)
  if not parts.is_module(model) then errors.raise("summary: expected a module, got %s", parts.describe(model)) end
  local given = { ... }
  return dl.scope(function()
    return dl.no_grad(function()
      return summarise(model, make_inputs(model, given))
    end)
  end)
end
