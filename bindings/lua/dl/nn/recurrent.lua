-- LSTM, GRU and their cells. See docs/recurrent.md.
local dl = require("dl.namespace")
local init = require("dl.nn.initializers")
local layer = require("dl.nn.layer")
local op = require("dl.signature")

local layers = {}

local ROLES = { "weight_ih", "weight_hh", "bias_ih", "bias_hh" }
local MAX_LAYERS = 1000

--- The weights as dl.lstm takes them, with false for a missing bias.
---@param self dl.nn.Module
---@return any[]
local function weights_of(self)
  local weights = {}
  for index, name in ipairs(self._weight_names) do
    weights[index] = self[name] or false
  end
  return weights
end

--- Draws everything uniformly within 1 / sqrt(hidden_size).
---@param self dl.nn.Module
local function reset_parameters(self)
  local bound = 1 / math.sqrt(self.hidden_size)
  for _, weight in ipairs(self:parameters()) do
    init.uniform_(weight, -bound, bound)
  end
end

---@param self dl.nn.Module
local function build(self)
  layer.check_sizes(self, 1, "input_size", "hidden_size")
  if self.num_layers then
    layer.check(self, self.num_layers >= 1 and self.num_layers <= MAX_LAYERS, "num_layers", "from 1 to " .. MAX_LAYERS)
    layer.check(self, self.dropout >= 0 and self.dropout <= 1, "dropout", "in [0, 1]")
    layer.check(self, (self.proj_size or 0) == 0, "proj_size", "0, since there are no projections")
  end
  local directions, width, names = self.bidirectional and 2 or 1, self.gates * self.hidden_size, {}
  for index = 0, (self.num_layers or 1) * directions - 1 do
    local level = math.floor(index / directions)
    local suffix = self.num_layers and "_l" .. level .. (index % directions == 1 and "_reverse" or "") or ""
    local columns = { level == 0 and self.input_size or directions * self.hidden_size, self.hidden_size }
    for place, role in ipairs(ROLES) do
      names[#names + 1] = role .. suffix
      if columns[place] or self.bias then self[role .. suffix] = layer.parameter(self, { width, columns[place] }, 0) end
    end
  end
  self._weight_names = names
  self:reset_parameters()
end

---@param self dl.nn.Module
---@return string
local function extra_repr(self)
  local words = { self.input_size, self.hidden_size }
  for _, setting in ipairs({ { "num_layers", 1 }, { "bias", true }, { "batch_first", false }, { "dropout", 0 },
    { "bidirectional", false } }) do
    local value = self[setting[1]]
    if value ~= nil and value ~= setting[2] then words[#words + 1] = setting[1] .. "=" .. layer.show(value) end
  end
  return table.concat(words, ", ")
end

---@param name string
---@param gates integer
---@param settings string the part of the signature that differs
---@param forward function
local function define(name, gates, settings, forward)
  local Layer = layer.define(("%s(input_size: int, hidden_size: int, %s, dtype: any?)"):format(name, settings), nil,
    forward)
  Layer.gates, Layer.build, Layer.reset_parameters, Layer.extra_repr = gates, build, reset_parameters, extra_repr
  layers[name] = Layer
end

--- dl.nn.LSTM: Layers of long short-term memory over [steps, n, input_size]. A call gives the output and the last { h,
--- c }. `lengths` stands in for packed sequences, and `proj_size` must be 0. See docs/recurrent.md.
--- dl.nn.GRU: Layers of gated recurrent units over [steps, n, input_size]. A call gives the output and the last h.
--- dl.nn.LSTMCell: One step on [n, input_size], from the state { h, c } or zeros. A call gives the next h and c.
--- dl.nn.GRUCell: One step on [n, input_size], from the state h or zeros. A call gives the next h.
for _, name in ipairs({ "LSTM", "GRU" }) do
  local run, step, gates = dl[name:lower()], dl[name:lower() .. "_cell"], name == "LSTM" and 4 or 3
  local resolve = op(name .. "(input: any, hx: any?, lengths: any?)", function(...) return ... end)

  define(name, gates, "num_layers: int = 1, bias: bool = true, batch_first: bool = false, dropout: number = 0, "
    .. "bidirectional: bool = false" .. (name == "LSTM" and ", proj_size: int = 0" or ""), function(self, ...)
    local x, hx, lengths = resolve(...)
    local y, h, c = run(x, hx, weights_of(self), true, self.num_layers, self.dropout, self.training,
      self.bidirectional, self.batch_first, lengths)
    return y, c and { h, c } or h
  end)

  --- Does nothing; PyTorch's programs often call it.
  layers[name].flatten_parameters = function() end

  define(name .. "Cell", gates, "bias: bool = true", function(self, x, hx)
    return step(x, hx, unpack(weights_of(self)))
  end)
end

return layers
